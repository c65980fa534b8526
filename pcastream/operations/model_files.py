"""Model files at any path that a source may have."""

import os
from collections.abc import Mapping
from typing import Any

from pcastream.errors import ModelNotFoundError, Notice, quoted
from pcastream.model.file import check_no_export_options, load_model, save_model
from pcastream.model.state import ModelState
from pcastream.sinks.delivery import delivery, destination
from pcastream.sources.storage.policy import PathPolicy


def read_model(path: str) -> ModelState:
    location = PathPolicy().locate(path)
    if not location.stat():
        raise ModelNotFoundError(f"{quoted(path)} does not exist. Check the path.")
    with location.open() as file:
        return load_model(file, quoted(path))


def write_model_file(state: ModelState, path: str | os.PathLike[str], options: Mapping[str, Any]) -> list[Notice]:
    """The model itself, or to an .onnx file its projection, which `options` are for."""
    with delivery(destination(path), overwrite=True) as output:
        if output.path.suffix.lower() == ".onnx":
            from pcastream.model.onnx_file import save_onnx

            return save_onnx(state, output.path, options)
        check_no_export_options(options)
        save_model(state, output.path)
        return []
