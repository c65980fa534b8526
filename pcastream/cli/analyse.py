"""The commands that describe a model: scree, sample, loadings and regression."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from pcastream.cli.arguments import json_flag, model_flag, open_store
from pcastream.cli.printing import headline, print_json, print_scree, print_table, warn

_VARIABLES_SHOWN, _COMPONENTS_SHOWN = 30, 6
_plot = click.option("--plot", metavar="FILE", help="Also draw it, in the format of the file's extension.")
_k = click.option("--k", "-k", type=click.IntRange(1), help="Components to use. Default: all of the model's.")


def _axes(command: Callable[..., Any]) -> Callable[..., Any]:
    for axis, default in (("y", 2), ("x", 1)):
        about = f"The component on the plot's {axis} axis."
        command = click.option(f"--{axis}", type=click.IntRange(1), default=default, help=about)(command)
    return command


def _draw(kind: str, state: Any, path: str | None, **options: Any) -> None:
    if path is not None:
        from pcastream.model.plots import save

        save(kind, state, Path(path), **options)


@click.command()
@model_flag
@_plot
@json_flag
def scree(model: str | None, plot: str | None, as_json: bool) -> None:
    """Show the eigenvalues, their shares of the variance and the suggested k."""
    from pcastream.operations import answers

    store = open_store()
    meta, found = store.scree(model)
    report = answers.scree(meta, found)
    _draw("scree", plot and store.get(meta["id"]), plot)
    warn(report.get("warnings", ()))
    if as_json:
        print_json(report)
    else:
        click.echo(headline(report | {"p": meta["p"], "explained": found.cumulative[meta["k"] - 1]}) + "\n")
        print_scree(found, meta["k"])


@click.command()
@model_flag
@_k
@_plot
@_axes
@json_flag
def sample(model: str | None, k: int | None, plot: str | None, x: int, y: int, as_json: bool) -> None:
    """Print the scores of the fit's sample as CSV, or draw the score plot."""
    from pcastream.operations import answers

    store = open_store()
    state = store.with_sample(store.get(model))
    report = answers.sample(state, k)
    _draw("sample", state, plot, x=x, y=y)
    if as_json:
        print_json(report)
        return
    if plot is None:
        from pcastream.sinks.results import Results
        from pcastream.sinks.tables import write_csv

        kept = {"row": report["rows"]} | ({} if report["labels"] is None else {"label": report["labels"]})
        table = Results(report["scores"], kept).table()
        write_csv(sys.stdout.buffer, table, [table])
    click.echo(f"Model {state.id}: a sample of {len(report['rows']):,} rows", err=True)


@click.command()
@model_flag
@_k
@_plot
@_axes
@json_flag
def loadings(model: str | None, k: int | None, plot: str | None, x: int, y: int, as_json: bool) -> None:
    """Show how each variable correlates with the components."""
    from pcastream.operations import answers

    state = open_store().get(model)
    report = answers.loadings(state, k)
    _draw("loadings", state, plot, x=x, y=y)
    if as_json:
        print_json(report)
        return
    shown = k or min(state.k, _COMPONENTS_SHOWN)
    largest = sorted((-report["contribution"][:shown].max(0)).argsort(kind="stable")[:_VARIABLES_SHOWN])
    which = f"the {len(largest)} variables that contribute most" if len(largest) < state.p else "each variable"
    click.echo(f"Model {state.id}: the correlation of {which} with the components\n")
    rows = ([state.variables.label(j), *(f"{r:.3f}" for r in report["correlation"][:shown, j])] for j in largest)
    print_table(["", *(f"PC{i + 1}" for i in range(shown))], rows)


@click.command()
@model_flag
@_k
@_plot
@json_flag
def regression(model: str | None, k: int | None, plot: str | None, as_json: bool) -> None:
    """Show the regression of the model's targets on k components, in the original units."""
    from pcastream.operations import answers

    state = open_store().get(model)
    report = answers.regression(state, k)
    _draw("regression", state, plot, k=k)
    if as_json:
        print_json(report)
        return
    click.echo(f"Model {state.id}: regression on {report['k']} components\n")
    rows = [[state.variables.label(j), *column] for j, column in enumerate(report["coefficients"].T.tolist())]
    print_table(
        ["", *report["targets"]],
        [["(intercept)", *report["intercept"].tolist()], *rows, ["(R2)", *report["r2"].tolist()]],
    )


COMMANDS = (scree, sample, loadings, regression)
