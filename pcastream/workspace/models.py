"""The stored models, found by name or id, and the samples that go with them."""

import json
import threading
import zlib
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import numpy as np

from pcastream.disk import archive
from pcastream.disk.atomic import atomic_file, storage_errors
from pcastream.errors import ConflictError, ModelFileError, ModelNotFoundError, listed, quoted
from pcastream.model.file import load_model, load_scree, save_model
from pcastream.model.state import ModelState
from pcastream.options import TEXT
from pcastream.stats.sample import Sample
from pcastream.stats.scree import Scree
from pcastream.workspace.cache import Cache
from pcastream.workspace.folder import WorkspaceFolder, touch
from pcastream.workspace.names import DEFAULT, Names, Pointer, Receipt, checked_name, is_id

T = TypeVar("T")
_LOADED_MODELS, _LOADED_BYTES = 16, 1 << 29


class ModelStore:
    """The model files and names of a workspace. Recently used models stay in memory."""

    def __init__(self, home: WorkspaceFolder) -> None:
        self.home, self.names, self.cache = home, Names(home.names), Cache(home)
        self._loaded: dict[str, ModelState] = {}
        self._loading = threading.Lock()

    def path(self, model: str) -> Path:
        return self.home.models / f"{model}.npz"

    def resolve(self, model: Any) -> str:
        """The id that a name or an id stands for."""
        model = DEFAULT if model is None else model if type(model) is str else TEXT("model", model)
        if len(model) == 16 and is_id(model):
            if touch(self.path(model)):
                return str(model)
            raise ModelNotFoundError(f"There is no model {model}. One without a name is dropped in time; fit it again.")
        if pointer := self.names.get(model):
            return pointer.model
        if names := [pointer.name for pointer in self.names.all()[0]]:
            raise ModelNotFoundError(f"No model is named {quoted(model)}. Fit one, or give one of: {listed(names)}.")
        raise ModelNotFoundError("There is no model yet. Fit one first.")

    def with_file(self, model: Any, read: Callable[[Path, str], T]) -> T:
        while True:
            found = self.resolve(model)
            try:
                return read(self.path(found), f"The file of model {found}")
            except ModelNotFoundError:
                if self.resolve(model) == found:  # otherwise the name moved on, and its former model was dropped
                    raise

    def opened(self, model: Any) -> tuple[str, BinaryIO]:
        """The id and the open file, which outlives the model if that is dropped meanwhile."""

        def open_file(path: Path, what: str) -> tuple[str, BinaryIO]:
            try:
                return path.stem, path.open("rb")
            except FileNotFoundError:
                raise ModelNotFoundError(f"{what} is gone. Fit it again.") from None

        return self.with_file(model, open_file)

    def loaded(self, model: Any) -> ModelState | None:
        """The model if it is in memory already, at the cost of one small read."""
        return self._loaded.get(self.resolve(model))

    def get(self, model: Any) -> ModelState:
        """A model without its sample."""
        if state := self.loaded(model):
            return state
        with self._loading:
            return self.loaded(model) or self._remember(self.with_file(model, load_model))

    def get_with_sample(self, model: Any) -> ModelState:
        return self._with_sample(self.get(model))

    def _remember(self, state: ModelState) -> ModelState:
        kept, room = {state.id: state}, _LOADED_BYTES
        for older in list(self._loaded.values())[: _LOADED_MODELS - 1]:
            if (room := room - older.nbytes - older.spectrum.axes.nbytes) > 0:
                kept.setdefault(older.id, older)
        self._loaded = kept
        return state

    def scree(self, model: Any) -> tuple[dict[str, Any], Scree]:
        return self.with_file(model, load_scree)

    def _with_sample(self, state: ModelState) -> ModelState:
        """Add the model's sample. That holds rows of data, so it lies in the cache and not in the model's file."""
        try:
            about = json.loads(self._sample_pointer(state.id).read_bytes())
            sample = self.cache.sample(about["rows"])
            labels = about["labels"] and np.fromiter(about["labels"], object)
            numbers = about["row_numbers"] and np.array(about["row_numbers"])
            return state.with_sample(
                sample and replace(sample, labels=labels, label=about["label"], row_numbers=numbers)
            )
        except (OSError, ValueError, LookupError, TypeError):
            return state

    def _sample_pointer(self, model: str) -> Path:
        return self.home.cache / f"{model}.sample.json"

    def name_lock(self, name: str) -> AbstractContextManager[None]:
        """The lock under which a name is read and then moved. Take it before the workspace's lock."""
        return self.home.lock(f"name-{zlib.crc32(name.encode()) % 64}")

    def put(self, state: ModelState, pointer: Pointer, receipt: Receipt | None = None) -> None:
        """Store a model and point a name at it. Hold the name's lock."""
        with self.home.lock():
            if not self._is_sound(state.id):
                save_model(state, self.path(state.id))
            if state.sample:
                self._link_sample(state, state.sample, pointer.name)
            if receipt or self.names.get_unless_damaged(pointer.name) != pointer:
                self.names.put(pointer, receipt)
            self._evict()
        with self._loading:
            self._remember(state.with_sample(None))

    def _link_sample(self, state: ModelState, sample: Sample, name: str) -> None:
        shared = sample.labels is None and set(self.names_of(state.id)) - {name}
        if shared and self._with_sample(state.with_sample(None)).sample:
            return  # another name has this model, perhaps with labels
        lists = {key: None if (a := getattr(sample, key)) is None else a.tolist() for key in ("labels", "row_numbers")}
        with atomic_file(self._sample_pointer(state.id), durable=False) as file:
            file.write(json.dumps({"rows": self.cache.put_sample(sample), "label": sample.label, **lists}).encode())

    def _is_sound(self, model: str) -> bool:
        try:
            return touch(self.path(model)) and archive.read(self.path(model))[0].get("id") == model
        except (FileNotFoundError, archive.DamagedArchiveError):
            return False

    def _evict(self, budget: int | None = None) -> tuple[int, int]:
        pointers, whole = self.names.all()
        spared = {self.path(pointer.model).name for pointer in pointers}
        if not whole:  # a damaged name may point at any of them
            spared |= {path.name for path in self.home.models.glob("*.npz")}
        for pointer in pointers:
            with suppress(OSError, ValueError, LookupError, TypeError):
                about = self._sample_pointer(pointer.model)
                spared |= {about.name, json.loads(about.read_bytes())["rows"]}
        return self.home.evict(spared, budget)

    def prune(self) -> tuple[int, int]:
        """Drop the cache and every model that has no name. Returns the number of files and their bytes."""
        with self.home.lock():
            return self._evict(budget=0)

    def tag(self, state: ModelState, name: str) -> str | None:
        """Point a name at a model. Returns the id that it pointed at before."""
        with self.name_lock(checked_name(name)):
            former = self.names.get_unless_damaged(name)
            self.put(state, former if former and former.model == state.id else Pointer(name, state.id))
        return former.model if former else None

    def remove(self, model: str) -> str | None:
        """Drop a name, or a model that has none, and return the id. A name's model stays until the budget drops it."""
        if not is_id(model):
            with self.name_lock(checked_name(model)), storage_errors("the workspace"):
                found = None
                with suppress(ModelFileError):
                    found = self.resolve(model)
                self.names.remove(model)
            return found
        with self.home.lock(), storage_errors("the workspace"):
            if names := self.names_of(model):
                raise ConflictError(f"The model {model} is named {listed(names)}. Remove its names first.")
            self.path(self.resolve(model)).unlink()
            self._sample_pointer(model).unlink(missing_ok=True)
        return model

    def names_of(self, model: str) -> list[str]:
        return [pointer.name for pointer in self.names.all()[0] if pointer.model == model]
