"""The commands that manage stored models."""

from pathlib import Path

import click

from pcastream.cli.arguments import json_flag, model_flag, name_flag, open_store, overwrite_flag
from pcastream.cli.printing import headline, print_json, print_table, printable, warn
from pcastream.errors import quoted
from pcastream.options import format_size


def _say(report: dict[str, object], text: str, as_json: bool) -> None:
    print_json(report) if as_json else click.echo(printable(text))


@click.group()
def models() -> None:
    """List, name, export, import and remove models."""


@models.command("list")
@json_flag
def list_(as_json: bool) -> None:
    """List the names, then the models that have none."""
    entries = open_store().listing()
    if as_json or not entries:
        _say({"models": entries}, "There is no model yet.", as_json)
        return
    rows = (
        [e["name"] or "-", e["model"], e["n"], e["p"], e["k"], f"{e['explained']:.1%}", e["used"][:19]] for e in entries
    )
    print_table(("name", "id", "n", "p", "k", "explained", "used (UTC)"), rows, left=(0, 1, 6))


@models.command()
@click.argument("which", metavar="[MODEL]", required=False)
@model_flag
@json_flag
def show(which: str | None, model: str | None, as_json: bool) -> None:
    """Show one model. With --json, its mean, std and components too."""
    report = open_store().described(which or model)
    if as_json:
        print_json(report)
        return
    click.echo(headline(report))
    settings = ("method", "center", "scale", "missing", "half_life", "precision", "residual")
    rows = [(name, report[name]) for name in settings if report[name] is not None]
    rows += [(name, ", ".join(report[name][:20])) for name in ("names", "columns", "targets") if report[name]]
    print_table(("", ""), rows, left=(0, 1))


@models.command()
@click.argument("model")
@click.argument("name")
@json_flag
def tag(model: str, name: str, as_json: bool) -> None:
    """Point NAME at MODEL, which is a name or an id."""
    store = open_store()
    _tagged(store.tag(store.get(model), name), as_json)


def _tagged(report: dict[str, object], as_json: bool) -> None:
    if report["former"] not in (None, report["model"]):
        warn([f"The name {quoted(report['name'])} has moved. Its former model is {report['former']}."])
    _say(report, f"{report['name']} points at {report['model']}", as_json)


@models.command()
@click.argument("arguments", metavar="[MODEL] FILE", nargs=-1, required=True)
@model_flag
@overwrite_flag
@json_flag
def export(arguments: tuple[str, ...], model: str | None, overwrite: bool, as_json: bool) -> None:
    """Write a model to an .npz FILE, or a field's maps to a .zarr store for xarray."""
    from pcastream.model.file import save_model
    from pcastream.model.public import Model
    from pcastream.sinks.choosing import check_free, output_path

    if len(arguments) > 2:
        raise click.UsageError("Give a model and one file.")
    state, out = open_store().get(arguments[0] if len(arguments) == 2 else model), output_path(arguments[-1])
    check_free(out, overwrite=overwrite)
    if out.suffix.lower() == ".zarr":
        from pcastream.sinks.zarr_store import write_maps

        write_maps(out, Model(state))
    else:
        save_model(state, out)
    _say({"model": state.id, "out": arguments[-1]}, f"Wrote model {state.id} to {arguments[-1]}", as_json)


@models.command("import")
@click.argument("file")
@name_flag
@json_flag
def import_(file: str, name: str | None, as_json: bool) -> None:
    """Check a model FILE, store it and point a name at it."""
    from pcastream.model.file import load_model

    _tagged(open_store().tag(load_model(Path(file), quoted(file)), name), as_json)


@models.command()
@click.argument("model")
@json_flag
def remove(model: str, as_json: bool) -> None:
    """Remove a name, or by its id a model that has no name."""
    report = open_store().remove(model)
    _say(
        report,
        f"Removed {model}" + f". Its model, {report['model']}, stays until it is pruned." * bool(report["name"]),
        as_json,
    )


@models.command()
@json_flag
def prune(as_json: bool) -> None:
    """Empty the cache, and drop every model that has no name."""
    freed = open_store().prune()
    _say({**freed}, f"Removed {freed['files']:,} files, {format_size(freed['bytes'])} in all", as_json)
