"""The shape and coordinates of one observation of a field."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pcastream.errors import DataError, quoted
from pcastream.rows.arrays import plain
from pcastream.stats import Array


@dataclass(frozen=True, eq=False)
class Coordinate:
    dims: tuple[str, ...]
    values: Array
    attrs: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Grid:
    """The shape of one observation of a field. Its cells, in C order, are the columns."""

    dims: tuple[str, ...]
    shape: tuple[int, ...]
    coords: Mapping[str, Coordinate] = field(default_factory=dict)

    def cells_in(self, other: "Grid") -> Array:
        """Where each of this grid's cells lies in `other`, which may order its axes differently."""
        cells = np.arange(np.prod(other.shape)).reshape(other.shape)
        # Axes go by name, and those with other names by their order.
        unmatched = ([dim for dim in a.dims if dim not in b.dims] for a, b in ((self, other), (other, self)))
        renamed = dict(zip(*unmatched, strict=False))
        if len(self.dims) == len(other.dims):
            cells = cells.transpose([other.dims.index(renamed.get(dim, dim)) for dim in self.dims])
        if cells.shape != self.shape:
            raise DataError(
                f"The field has axes {other._axes()}, where {self._axes()} are due. Check it, or regrid it."
            )
        for name, mine in self.coords.items():
            theirs, dims = other.coords.get(renamed.get(name, name)), [renamed.get(dim, dim) for dim in mine.dims]
            if not theirs or sorted(theirs.dims) != sorted(dims):
                continue
            values = theirs.values.transpose([theirs.dims.index(dim) for dim in dims])
            if found := coordinate_difference(mine.values, values):
                raise DataError(
                    f"The coordinate {quoted(name)} differs from the earlier one: {found}. Sort or regrid it."
                )
        return cells.ravel()

    def label(self, position: int) -> str:
        """A cell by its coordinates, if every axis has one."""
        if not all(dim in self.coords and self.coords[dim].dims == (dim,) for dim in self.dims):
            return str(position)
        at = zip(self.dims, np.unravel_index(position, self.shape), strict=True)
        return " ".join(f"{dim}={self.coords[dim].values[i]!s}" for dim, i in at)

    def _axes(self) -> str:
        return str(dict(zip(self.dims, self.shape, strict=True)))


def coordinate_difference(due: Array, found: Array) -> str | None:
    """The first difference between two coordinates of one shape, for a message. float32's rounding is none."""
    if due.dtype.kind in "iuf" and found.dtype.kind in "iuf":
        a, b = due.astype(np.float64), found.astype(np.float64)
        distinct = np.unique(a[np.isfinite(a)])
        # A grid that was computed in float32 is off by a few of its largest value's last digits, even at zero.
        tolerance = min(2e-6 * np.abs(distinct).max(initial=0), np.diff(distinct).min(initial=np.inf) / 4)
        same = np.isclose(a, b, rtol=0, atol=tolerance, equal_nan=True)
        if due.dtype.kind == found.dtype.kind == "f" and (
            due.ndim > 1 or 4 in (due.itemsize, found.itemsize)
        ):  # steps may be finer than float32
            same |= np.isclose(a, b, rtol=2e-7, atol=0)
    else:
        same = plain(due.ravel()).astype(str) == plain(found.ravel()).astype(str)
    if same.all():
        return None
    at = int(same.argmin())
    return f"it has {quoted(plain(found.ravel())[at])} where {quoted(plain(due.ravel())[at])} is due"


def unnamed_grid(shape: tuple[int, ...]) -> Grid:
    return Grid(tuple(f"dim_{axis + 1}" for axis in range(len(shape))), shape)


def pack_grid(grid: Grid) -> tuple[dict[str, Any], dict[str, Array]]:
    coords = [{"name": name, "dims": c.dims, "attrs": c.attrs} for name, c in grid.coords.items()]
    arrays = {f"coordinate_{i}": coordinate.values for i, coordinate in enumerate(grid.coords.values())}
    return {"dims": grid.dims, "shape": grid.shape, "coords": coords}, arrays


def unpack_grid(meta: dict[str, Any], arrays: dict[str, Array]) -> Grid:
    coords = {
        c["name"]: Coordinate(tuple(c["dims"]), arrays[f"coordinate_{i}"], dict(c["attrs"]))
        for i, c in enumerate(meta["coords"])
    }
    return Grid(tuple(meta["dims"]), tuple(meta["shape"]), coords)
