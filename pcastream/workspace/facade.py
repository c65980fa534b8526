"""The public Workspace."""

import os
from dataclasses import dataclass
from typing import Any

from pcastream.model import Model
from pcastream.workspace.home import Home
from pcastream.workspace.names import DEFAULT
from pcastream.workspace.shelf import Shelf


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
        self._shelf = Shelf(Home(home))

    def fit(self, source: Any, name: str = DEFAULT, **options: Any) -> Fit:
        """As `pcastream.fit`, reading only what the cache lacks, and pointing `name` at the model."""
        from pcastream.sources.paths import Reach
        from pcastream.workspace.operations import Operations

        outcome = Operations(self._shelf, Reach()).fit(source, name, options)
        return Fit(Model(outcome.solution), *(outcome.answer[key] for key in ("cached", "rows_read", "warnings")))

    def model(self, model: str = DEFAULT) -> Model:
        """The model with this name or id."""
        return Model(self._shelf.with_sample(self._shelf.get(model)))

    def __repr__(self) -> str:
        return f"Workspace({str(self._shelf.home.path)!r})"
