"""The commands that read sources: fit, update, merge, project and import."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

import click

from pcastream.cli.arguments import (
    Command,
    flags,
    given,
    json_flag,
    model_flag,
    name_flag,
    one_or_list,
    open_store,
    overwrite_flag,
)
from pcastream.cli.printing import headline, print_json, print_scree, print_table, printable, progress_bar, warn
from pcastream.errors import OptionError
from pcastream.options import FitOptions, ImportOptions, ProjectOptions, RunOptions, UpdateOptions, format_size

if TYPE_CHECKING:
    from pcastream.operations.named import Operations, Outcome

_sources = click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)


@contextmanager
def _operations() -> Iterator["Operations"]:
    from pcastream.operations.named import Operations
    from pcastream.sources.storage.policy import PathPolicy

    with progress_bar() as progress:
        yield Operations(open_store(), PathPolicy(), progress)


def _print_outcome(outcome: "Outcome", as_json: bool) -> None:
    answer = outcome.answer
    warn(answer["warnings"])
    if as_json:
        print_json(answer)
        return
    click.echo(headline(answer))
    work = f"Read {answer['rows_read']:,} rows" if answer["rows_read"] else "Read no rows"
    click.echo(f"{work} in {answer['seconds']:.2f} s\n")
    print_scree(outcome.state.scree(), answer["k"])


def _print_plan(plan: dict[str, Any], as_json: bool) -> None:
    warn(plan["warnings"])
    if as_json:
        print_json(plan)
        return
    rows = {
        "method": plan["method"],
        "rows": "known once read" if plan["rows"] is None else f"{plan['rows']:,}",
        "variables": f"{plan['p']:,}",
        "shards": f"{plan['shards']:,}",
        "rows in a block": f"{plan['block_rows']:,}",
        "threads": plan["threads"],
        "memory": f"at most {format_size(plan['peak'])}, of {format_size(plan['memory'])} allowed",
        "cached": "yes" if plan["cached"] else "no",
    }
    print_table(("Plan", ""), rows.items(), left=(0, 1))


@click.command(cls=Command)
@click.argument("sources", metavar="[SOURCE]...", nargs=-1)
@click.option("--covariance", metavar="FILE", help="Decompose this p×p matrix instead of a source.")
@click.option("--mean", metavar="VALUE", help="With --covariance: its mean, as a list or a 1-D source.")
@click.option("--n", metavar="VALUE", help="With --covariance: the number of rows behind it.")
@click.option("--model", metavar="NAME|ID", help="Refit this model from its sums instead of a source.")
@name_flag
@flags(FitOptions)
@click.option("--dry-run", is_flag=True, help="Show the plan, and read no rows.")
@json_flag
def fit(
    sources: tuple[str, ...],
    covariance: str | None,
    model: str | None,
    name: str | None,
    dry_run: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Fit a Zarr store, a CSV, Parquet or NPY file, or a folder, glob or list of them."""
    if bool(sources) + (covariance is not None) + (model is not None) != 1:
        raise OptionError("Give one thing to fit: a source, --covariance or --model.")
    if dry_run and not sources:
        raise OptionError("--dry-run plans the read of a source, and this fit reads none.")
    with _operations() as operations:
        if dry_run:
            plan = operations.plan(one_or_list(sources), given(options))
        elif covariance is not None:
            outcome = operations.from_covariance(covariance, name, given(options))
        elif model is not None:
            outcome = operations.refit(model, name, given(options))
        else:
            outcome = operations.fit(one_or_list(sources), name, given(options))
    _print_plan(plan, as_json) if dry_run else _print_outcome(outcome, as_json)


@click.command(cls=Command)
@_sources
@name_flag
@flags(UpdateOptions)
@json_flag
def update(sources: tuple[str, ...], name: str | None, as_json: bool, **options: Any) -> None:
    """Add rows to a named model."""
    with _operations() as operations:
        outcome = operations.update(one_or_list(sources), name, given(options))
    _print_outcome(outcome, as_json)


@click.command(cls=Command)
@click.argument("models", metavar="MODEL...", nargs=-1, required=True)
@click.option("--name", metavar="NAME", required=True, help="The name to point at the merged model.")
@json_flag
def merge(models: tuple[str, ...], name: str, as_json: bool) -> None:
    """Merge models, given by name, id or .npz file, into the model of all their rows."""
    from pathlib import Path

    from pcastream.model.file import load_model

    opened = [load_model(Path(m), repr(m)) if m.endswith(".npz") and Path(m).is_file() else m for m in models]
    with _operations() as operations:
        outcome = operations.merge(opened, name, RunOptions())
    _print_outcome(outcome, as_json)


@click.command(cls=Command)
@_sources
@model_flag
@flags(ProjectOptions)
@click.option("--out", metavar="FILE", help="A .zarr, .parquet, .npy or .csv path. Default: CSV on standard output.")
@overwrite_flag
@json_flag
def project(
    sources: tuple[str, ...], model: str | None, out: str | None, overwrite: bool, as_json: bool, **options: Any
) -> None:
    """Project rows onto a model's components."""
    from pcastream.engine import no_progress
    from pcastream.operations import answers
    from pcastream.operations.project import Projection
    from pcastream.sinks.choosing import output_path
    from pcastream.sources.storage.policy import PathPolicy

    state, report = open_store().get(model), None
    with progress_bar() if out or not sys.stdout.isatty() else nullcontext(no_progress) as progress:
        projection = Projection(
            state, one_or_list(sources), ProjectOptions.parse(given(options)), PathPolicy(), progress
        )
        if out is not None:
            projection.write(output_path(out), overwrite=overwrite)
            report = projection.written(out)
        elif as_json:
            report = answers.projected(state, *projection.in_memory(), projection.warnings)
        else:
            projection.write_csv(sys.stdout.buffer)
    warn(projection.warnings)
    if as_json:
        print_json(report)
    else:
        click.echo(f"Model {state.id}: {projection.rows:,} rows on {projection.scorer.k} components", err=True)


@click.command("import", cls=Command)
@_sources
@click.argument("out", metavar="OUT.zarr")
@click.option("--append", is_flag=True, help="Add the rows to the store if it exists.")
@flags(ImportOptions)
@json_flag
def import_(sources: tuple[str, ...], out: str, append: bool, as_json: bool, **options: Any) -> None:
    """Write any source as a well-chunked, checksummed Zarr store."""
    from pcastream.operations.importing import import_source
    from pcastream.sinks.choosing import output_path

    with progress_bar() as progress:
        parsed = ImportOptions.parse(given(options))
        report = import_source(one_or_list(sources), output_path(out), parsed, append=append, progress=progress)
    warn(report["warnings"])
    if as_json:
        print_json(report)
    else:
        click.echo(
            f"Wrote {report['rows_read']:,} rows. {printable(out)} has {report['n']:,}, of {report['p']:,} columns."
        )


COMMANDS = (fit, update, merge, project, import_)
