"""Naming, importing, exporting and removing stored models."""

from pathlib import Path
from typing import BinaryIO

from pcastream.model.file import load_model, save_model
from pcastream.model.public import Model
from pcastream.operations.answers import NamingAnswer
from pcastream.workspace.models import ModelStore
from pcastream.workspace.names import checked_name, is_id


def tag_model(store: ModelStore, model: str, name: str | None) -> NamingAnswer:
    state, name = store.get(model), checked_name(name)
    return NamingAnswer(state.id, name, store.tag(state, name))


def import_model(
    store: ModelStore, file: Path | BinaryIO, what: str, name: str | None, most_bytes: int | None = None
) -> NamingAnswer:
    """Check a model file, which messages call `what`, then store it and point a name at it."""
    state, name = load_model(file, what, most_bytes), checked_name(name)
    return NamingAnswer(state.id, name, store.tag(state, name))


def remove_model(store: ModelStore, model: str) -> NamingAnswer:
    return NamingAnswer(store.remove(model), None if is_id(model) else model)


def export_model(store: ModelStore, model: str | None, out: str, *, overwrite: bool) -> str:
    """Write the model's file, or to a .zarr store a field's maps. Returns its id."""
    from pcastream.sinks.choosing import check_free, output_path

    state, path = store.get(model), output_path(out)
    check_free(path, overwrite=overwrite)
    if path.suffix.lower() == ".zarr":
        from pcastream.sinks.zarr_store import write_maps

        write_maps(path, Model(state))
    else:
        save_model(state, path)
    return state.id
