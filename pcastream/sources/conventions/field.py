"""A stored field: an array with named axes, whose coordinates are other arrays of its group."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pcastream.errors import require
from pcastream.rows.grid import Coordinate
from pcastream.sources.conventions import cf
from pcastream.sources.conventions.node import Node
from pcastream.sources.conventions.packing import Decoder, decoder_for
from pcastream.sources.shards.metadata import ArrayMetadata
from pcastream.sources.shards.side_column import SideColumn, memory_column
from pcastream.sources.shards.tensor import Tensor


def stored_decoder(node: Node) -> Decoder | None:
    return decoder_for(node.cf_attrs, node.tensor)


def _coordinate(node: Node) -> Coordinate:
    # Version 2 of Zarr gives every array a fill value, often 0, which in a latitude is no missing value.
    decode = stored_decoder(node) if node.attrs.keys() & {"scale_factor", "add_offset"} else None
    values = (decode or np.asarray)(node.tensor.whole())
    if not decode and values.dtype.kind == "f" and not isinstance(fill := node.attrs.get("_FillValue", ""), str):
        values = np.where(np.isin(values, fill), np.nan, values)  # NetCDF's, which only its writer sets
    return cf.coordinate(node.dims or (), values, node.attrs)


def _with_dates(name: str, node: Node) -> Any:
    """A coordinate as an xarray array, with its times decoded."""
    xarray, stored = require("xarray", "fields"), _coordinate(node)
    raw = xarray.Dataset(coords={name: (stored.dims, stored.values, stored.attrs)})
    try:
        return xarray.decode_cf(raw, decode_timedelta=False)[name]
    except (ValueError, ImportError):  # a calendar or unit that cannot be decoded stays as numbers
        return raw[name]


def _ancestors(node: Node) -> Iterator[Node]:
    while parent := node.parent():
        yield (node := parent)


class _Coordinates:
    """Each method takes the axis of observations."""

    def __init__(self, node: Node, dims: tuple[str, ...]) -> None:
        self._dims, self._shape, self._groups, self._nodes = dims, node.tensor.shape, list(_ancestors(node)), {}
        sizes = dict(zip(dims, node.tensor.shape, strict=True))
        for name in [*dims, *str(node.attrs.get("coordinates", "")).split()]:
            found = self._find(name)
            # A coordinate that an append has left behind no longer describes the array.
            if found and found.is_array and found.dims and tuple(map(sizes.get, found.dims)) == found.tensor.shape:
                self._nodes[name] = found
        self.time_dims = cf.time_dims(
            dims, {name: (found.dims or (), found.attrs) for name, found in self._nodes.items()}
        )

    def _find(self, name: str) -> Node | None:
        """The nearest, since a group inherits the coordinates of those around it."""
        return next(filter(None, (group.child(name) for group in self._groups)), None)

    def _of_cells(self, axis: int) -> dict[str, Node]:
        return {name: node for name, node in self._nodes.items() if self._dims[axis] not in (node.dims or ())}

    def related(self, axis: int) -> list[Tensor]:
        return [node.tensor for node in self._of_cells(axis).values()]

    def coords(self, axis: int) -> dict[str, Coordinate]:
        return {name: _coordinate(node) for name, node in self._of_cells(axis).items()}

    def names(self, axis: int) -> tuple[str, ...] | None:
        return cf.column_names(self.coords(axis), self._dims, axis) if len(self._dims) == 2 else None

    def row_coordinate(self, axis: int) -> Any:
        node = self._nodes.get(self._dims[axis])
        return node and _with_dates(self._dims[axis], node)

    def side_names(self, axis: int) -> list[str]:
        return [name for name, node in self._nodes.items() if node.dims == (self._dims[axis],)]

    def side_column(self, name: str, axis: int) -> SideColumn | None:
        node = self._find(name)
        if not (node and node.is_array and node.dims == (self._dims[axis],)):
            return None
        if node.tensor.shape[0] < self._shape[axis]:  # left behind, as above
            return None
        if name in self._dims or cf.is_time(name, node.attrs):
            return memory_column(_with_dates(name, node).to_numpy(), name)
        return memory_column((stored_decoder(node) or np.asarray)(node.tensor.whole()), name)


def field_metadata(node: Node) -> ArrayMetadata:
    notices = decoder.notices if (decoder := stored_decoder(node)) else ()
    if node.dims is None:
        return ArrayMetadata(units=cf.units(node.attrs), decode=decoder, notices=notices)
    found = _Coordinates(node, node.dims)
    return ArrayMetadata(
        node.dims,
        found.time_dims,
        is_field=True,
        units=cf.units(node.attrs),
        names=found.names,
        coords=found.coords,
        row_coordinate=found.row_coordinate,
        side_column=found.side_column,
        side_names=found.side_names,
        related=found.related,
        decode=decoder,
        notices=notices,
    )


def coordinate_beside(node: Node) -> SideColumn | None:
    """The coordinate of a 1-D array."""
    assert node.dims
    return _Coordinates(node, node.dims).side_column(node.dims[0], 0)
