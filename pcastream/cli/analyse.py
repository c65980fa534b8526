"""The commands that describe a model: scree, sample, loadings and regression."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pcastream.cli.arguments import json_flag, model_flag, open_store
from pcastream.cli.printing import headline, print_json, print_scree, print_table, warn

if TYPE_CHECKING:
    from pcastream.workspace.models import ModelStore

_VARIABLES_SHOWN, _COMPONENTS_SHOWN = 30, 6
_plot = click.option("--plot", metavar="FILE", help="Also draw it, in the format of the file's extension.")
_k = click.option("--k", "-k", type=click.IntRange(1), help="Components to use. Default: all of the model's.")


def _axes(command: Callable[..., Any]) -> Callable[..., Any]:
    for axis, default in (("y", 2), ("x", 1)):
        about = f"The component on the plot's {axis} axis."
        command = click.option(f"--{axis}", type=click.IntRange(1), default=default, help=about)(command)
    return command


def _draw(store: "ModelStore", model: str, kind: str, path: str | None, **options: Any) -> None:
    if path is not None:
        from pcastream.disk.atomic import atomic_file, output_path
        from pcastream.operations.describe import draw

        _, drawn = draw(store, model, kind, Path(path).suffix[1:].lower(), **options)
        with atomic_file(output_path(path), durable=False) as file:
            file.write(drawn)


@click.command()
@model_flag
@_plot
@json_flag
def scree(model: str | None, plot: str | None, as_json: bool) -> None:
    """Show the eigenvalues, their shares of the variance and the suggested k."""
    from pcastream.operations.describe import describe_scree

    answer, p = describe_scree(store := open_store(), model)
    _draw(store, answer.model, "scree", plot)
    warn(answer.warnings or ())
    if as_json:
        print_json(answer)
    else:
        click.echo(headline(answer.model, None, answer.n, p, answer.k, answer.cumulative[answer.k - 1]) + "\n")
        print_scree(answer, answer.k)


@click.command()
@model_flag
@_k
@_plot
@_axes
@json_flag
def sample(model: str | None, k: int | None, plot: str | None, x: int, y: int, as_json: bool) -> None:
    """Print the scores of the fit's sample as CSV, or draw the score plot."""
    from pcastream.operations.describe import describe_sample

    answer = describe_sample(store := open_store(), model, k)
    _draw(store, answer.model, "sample", plot, x=x, y=y)
    if as_json:
        print_json(answer)
        return
    if plot is None:
        from pcastream.model.projection import Projection
        from pcastream.sinks.tables import write_csv

        kept = {"row": answer.rows} | ({} if answer.labels is None else {"label": answer.labels})
        table = Projection(answer.scores, kept).table()
        write_csv(sys.stdout.buffer, table, [table])
    click.echo(f"Model {answer.model}: a sample of {len(answer.rows):,} rows", err=True)


@click.command()
@model_flag
@_k
@_plot
@_axes
@json_flag
def loadings(model: str | None, k: int | None, plot: str | None, x: int, y: int, as_json: bool) -> None:
    """Show how each variable correlates with the components."""
    from pcastream.operations.describe import describe_loadings

    answer = describe_loadings(store := open_store(), model, k)
    _draw(store, answer.model, "loadings", plot, x=x, y=y)
    if as_json:
        print_json(answer)
        return
    variables, shown = store.get(answer.model).variables, k or min(len(answer.correlation), _COMPONENTS_SHOWN)
    largest = sorted((-answer.contribution[:shown].max(0)).argsort(kind="stable")[:_VARIABLES_SHOWN])
    which = f"the {len(largest)} variables that contribute most" if len(largest) < variables.p else "each variable"
    click.echo(f"Model {answer.model}: the correlation of {which} with the components\n")
    rows = ([variables.label(j), *(f"{r:.3f}" for r in answer.correlation[:shown, j])] for j in largest)
    print_table(["", *(f"PC{i + 1}" for i in range(shown))], rows)


@click.command()
@model_flag
@_k
@_plot
@json_flag
def regression(model: str | None, k: int | None, plot: str | None, as_json: bool) -> None:
    """Show the regression of the model's targets on k components, in the original units."""
    from pcastream.operations.describe import describe_regression

    answer = describe_regression(store := open_store(), model, k)
    _draw(store, answer.model, "regression", plot, k=k)
    if as_json:
        print_json(answer)
        return
    click.echo(f"Model {answer.model}: regression on {answer.k} components\n")
    variables = store.get(answer.model).variables
    rows = [[variables.label(j), *column] for j, column in enumerate(answer.coefficients.T.tolist())]
    print_table(
        ["", *answer.targets], [["(intercept)", *answer.intercept.tolist()], *rows, ["(R2)", *answer.r2.tolist()]]
    )


COMMANDS = (scree, sample, loadings, regression)
