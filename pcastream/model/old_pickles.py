"""Pickles of the first release, which hold private classes under module names that no longer exist."""

import sys
from types import ModuleType, SimpleNamespace
from typing import Any

from pcastream.model.state import ModelState
from pcastream.options import ModelSettings
from pcastream.rows.grid import Coordinate, Grid
from pcastream.rows.variables import Variables
from pcastream.stats.merging import unpack_sums
from pcastream.stats.spectrum import Spectrum

_MOVED = {
    "pcastream.solution": ("Solution", "Recipe"),
    "pcastream.variables": ("Variables", "Grid", "Coordinate"),
    "pcastream.stats.projection": ("Projector",),
}


def register_modules() -> None:
    """Let pickle find the former classes, each as a plain holder of attributes."""
    for name, classes in _MOVED.items():
        vars(sys.modules.setdefault(name, ModuleType(name))).update(dict.fromkeys(classes, SimpleNamespace))
    # The result of `Workspace.fit`, which is now in `api`.
    facade = sys.modules.setdefault("pcastream.workspace.facade", ModuleType("pcastream.workspace.facade"))
    vars(facade)["Fit"] = SimpleNamespace


def migrated(old: Any) -> ModelState:
    """Today's state from an unpickled `Solution`. What it had cached is left behind."""
    grid = old.variables.grid
    grid = grid and Grid(grid.dims, grid.shape, {name: Coordinate(**vars(c)) for name, c in grid.coords.items()})
    variables = Variables(**vars(old.variables) | {"grid": grid})
    sums = unpack_sums(vars(old.sums), vars(old.sums))
    held = vars(old.spectrum)
    spectrum = Spectrum(held["eigenvalues"], held["axes"], len(held["axes"]), held["total"], held["residual"])
    return ModelState(variables, sums, ModelSettings(**vars(old.recipe)), spectrum, old.sample)
