"""The shape and coordinates of one observation of a field."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pcastream.errors import DataError, quoted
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
            if not same_values(mine.values, theirs.values.transpose([theirs.dims.index(dim) for dim in dims])):
                raise DataError(f"The coordinate {quoted(name)} differs from the earlier one. Sort or regrid it.")
        return cells.ravel()

    def label(self, position: int) -> str:
        """A cell by its coordinates, if every axis has one."""
        if not all(dim in self.coords and self.coords[dim].dims == (dim,) for dim in self.dims):
            return str(position)
        at = zip(self.dims, np.unravel_index(position, self.shape), strict=True)
        return " ".join(f"{dim}={self.coords[dim].values[i]!s}" for dim, i in at)

    def _axes(self) -> str:
        return str(dict(zip(self.dims, self.shape, strict=True)))


def same_values(a: Array, b: Array) -> bool:
    if a.shape == b.shape and a.dtype.kind in "iuf" and b.dtype.kind in "iuf":
        return np.allclose(a, b, rtol=2e-7, atol=0, equal_nan=True)  # the same grid, saved as float32
    return np.array_equal(a.astype(str), b.astype(str))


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
