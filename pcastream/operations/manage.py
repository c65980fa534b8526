"""Naming, importing, exporting and removing stored models."""

import io
import re

from pcastream.errors import OptionError
from pcastream.model.file import load_model, save_model
from pcastream.model.public import Model, load, state_of
from pcastream.operations.answers import NamingAnswer
from pcastream.workspace.models import ModelStore
from pcastream.workspace.names import checked_name, is_id

# A model file may have any other name, but under one of these it would pass for something else.
_OTHER_FORMATS = re.compile(r"\.([ct]sv|txt|json|parquet|arrow|npy|nc|h5|mat|xlsx|onnx|pkl|joblib|png|svg|html)")


def tag_model(store: ModelStore, model: str, name: str | None) -> NamingAnswer:
    state, name = store.get(model), checked_name(name)
    return NamingAnswer(state.id, name, store.tag(state, name))


def import_model(store: ModelStore, file: str | bytes, name: str | None, most_bytes: int | None = None) -> NamingAnswer:
    """Check a model file, given by its path or as a request's body, then store it and point a name at it."""
    state = state_of(load(file)) if isinstance(file, str) else load_model(io.BytesIO(file), "The body", most_bytes)
    name = checked_name(name)
    return NamingAnswer(state.id, name, store.tag(state, name))


def remove_model(store: ModelStore, model: str) -> NamingAnswer:
    return NamingAnswer(store.remove(model), None if is_id(model) else model)


def export_model(store: ModelStore, model: str | None, out: str, *, overwrite: bool) -> str:
    """Write the model's file, or to a .zarr store a field's maps. Returns its id."""
    from pcastream.disk.atomic import output_path
    from pcastream.sinks.choosing import check_free

    state, path = store.get(model), output_path(out)
    if _OTHER_FORMATS.fullmatch(path.suffix.lower()):
        raise OptionError(
            f"A model cannot be written as {path.suffix}. Give an .npz file, or .zarr for a field's maps."
        )
    check_free(path, overwrite=overwrite)
    if path.suffix.lower() == ".zarr":
        from pcastream.sinks.zarr_store import write_maps

        write_maps(path, Model(state))
    else:
        save_model(state, path)
    return state.id
