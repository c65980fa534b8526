"""Model files at any path that a source may have."""

import os

from pcastream.errors import ModelNotFoundError, quoted
from pcastream.model.file import load_model, save_model
from pcastream.model.state import ModelState
from pcastream.sinks.delivery import delivery, destination
from pcastream.sources.storage.policy import PathPolicy


def read_model(path: str) -> ModelState:
    location = PathPolicy().locate(path)
    if not location.stat():
        raise ModelNotFoundError(f"{quoted(path)} does not exist. Check the path.")
    with location.open() as file:
        return load_model(file, quoted(path))


def write_model_file(state: ModelState, path: str | os.PathLike[str]) -> None:
    with delivery(destination(path), overwrite=True) as output:
        save_model(state, output.path)
