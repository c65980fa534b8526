"""The public Workspace."""

import os
from dataclasses import dataclass
from typing import Any

from pcastream.model.public import Model
from pcastream.workspace.folder import WorkspaceFolder
from pcastream.workspace.models import ModelStore
from pcastream.workspace.names import DEFAULT


@dataclass(frozen=True)
class Fit:
    model: Model
    cached: bool  # no data was read
    rows_read: int
    warnings: list[str]


class Workspace:
    """Cached fits and named models, in the folder that the command line and the service use too."""

    def __init__(self, home: str | os.PathLike[str] | None = None) -> None:
        """`home` defaults to PCASTREAM_HOME, and then to the user's data folder."""
        self._store = ModelStore(WorkspaceFolder(home))

    def fit(self, source: Any, name: str = DEFAULT, **options: Any) -> Fit:
        """As `pcastream.fit`, reading only what the cache lacks, and pointing `name` at the model."""
        from pcastream.operations.named import Operations
        from pcastream.sources.storage.policy import PathPolicy

        outcome = Operations(self._store, PathPolicy()).fit(source, name, options)
        return Fit(Model(outcome.state), *(outcome.answer[key] for key in ("cached", "rows_read", "warnings")))

    def model(self, model: str = DEFAULT) -> Model:
        """The model with this name or id."""
        return Model(self._store.with_sample(self._store.get(model)))

    def __repr__(self) -> str:
        return f"Workspace({str(self._store.home.path)!r})"
