"""The conventions of climate data: named axes, coordinates and CF packing, in Zarr and in xarray."""

import base64
import struct
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from pcastream.errors import SourceError, listed, quoted, require
from pcastream.rows.arrays import plain
from pcastream.rows.grid import Coordinate
from pcastream.sources.formats.zarr.array import Node, ZarrArray, find_node
from pcastream.sources.shards.dense import ArrayMetadata, DenseShard, Dim
from pcastream.sources.shards.side_column import SideColumn, memory_column
from pcastream.sources.shards.tensor import DaskTensor, SlicedTensor, Tensor
from pcastream.stats import Array

_PACKING = ("scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned")
_DESCRIPTIONS = ("units", "standard_name", "long_name", "axis", "calendar")


def _is_time(dim: str, attrs: Mapping[str, Any]) -> bool:
    described = " since " in str(attrs.get("units")) or attrs.get("axis") == "T" or attrs.get("standard_name") == "time"
    return described or dim.lower() in ("time", "times", "valid_time", "date")


def _unpack(packing: dict[str, Any], values: Array) -> Array:
    xarray = require("xarray", "fields")
    packed = xarray.Dataset({"values": ([f"axis{i}" for i in range(values.ndim)], values, packing)})
    return xarray.decode_cf(packed, decode_times=False, decode_timedelta=False)["values"].to_numpy()


def _decoder(attrs: Mapping[str, Any], name: str) -> Any:
    """What undoes CF packing, in float64; None where there is nothing to undo."""
    packing = {key: attrs[key] for key in _PACKING if attrs.get(key) is not None}
    try:
        for key in packing.keys() & {"scale_factor", "add_offset"}:
            packing[key] = np.float64(np.ravel(packing[key])[0])
        for key in packing.keys() & {"_FillValue", "missing_value"}:
            if np.isnan(np.asarray(packing[key], np.float64)).all():
                del packing[key]
            elif isinstance(packing[key], str):
                packing[key] = float(packing[key])
    except (ValueError, TypeError, IndexError):
        raise SourceError(f"{quoted(name)} has a CF attribute that is not a number: {listed(packing)}.") from None
    return partial(_unpack, packing) if packing else None


def stored_decoder(array: ZarrArray) -> Any:
    attrs = dict(array.node.attrs)
    if array.dtype.kind not in "iuf":
        return None
    if array.is_v2 and array.dims and array.node.meta.get("fill_value") is not None:
        attrs.setdefault("_FillValue", array.fill)
    if isinstance(fill := attrs.get("_FillValue"), str) and len(fill) == 12 and fill.endswith("="):
        (attrs["_FillValue"],) = struct.unpack("<d", base64.b64decode(fill))  # how xarray writes a float in version 3
    for key in attrs.keys() & {"_FillValue", "missing_value"} if array.dtype.kind == "f" else ():
        if isinstance(attrs[key], float):
            attrs[key] = array.dtype.type(attrs[key])  # 1e20 as float32 is not 1e20
    return _decoder(attrs, array.name)


def _coordinate(dims: tuple[str, ...], values: Array, attrs: Mapping[Any, Any]) -> Coordinate:
    if values.dtype.kind in "OST":
        values = np.array(list(map(str, plain(values.ravel()))), str).reshape(values.shape)
    values = np.array(values)
    return Coordinate(dims, values, {key: attrs[key] for key in _DESCRIPTIONS if isinstance(attrs.get(key), str)})


def _names(coords: Mapping[str, Coordinate], dims: tuple[str, ...], axis: int) -> tuple[str, ...] | None:
    """A matrix whose columns have a coordinate of text has those as names."""
    found = coords.get(dims[1 - axis]) if len(dims) == 2 else None
    return tuple(found.values.tolist()) if found and found.values.dtype.kind == "U" and found.values.ndim == 1 else None


class _StoredField:
    """An array's coordinates, which are its neighbours in its group."""

    def __init__(self, array: ZarrArray, dims: tuple[str, ...]) -> None:
        self._dims, self._arrays = dims, {}
        self._group = group = parent_group(array.node)
        sizes = dict(zip(dims, array.shape, strict=True))
        for name in [*dims, *str(array.node.attrs.get("coordinates", "")).split()] if group else ():
            if group and (node := group.child(name)) and node.is_array and (found := ZarrArray(node)).dims:
                self._arrays[name] = found
        # A coordinate that an append has left behind no longer describes the array.
        self._arrays = {n: a for n, a in self._arrays.items() if tuple(map(sizes.get, a.dims or ())) == a.shape}
        self.time_dims = tuple(d for d in dims if _is_time(d, a.node.attrs if (a := self._arrays.get(d)) else {}))

    def _across(self, axis: int) -> dict[str, ZarrArray]:
        return {name: array for name, array in self._arrays.items() if self._dims[axis] not in (array.dims or ())}

    def related(self, axis: int) -> list[Tensor]:
        return list(self._across(axis).values())

    def coords(self, axis: int) -> dict[str, Coordinate]:
        return {name: _coordinate(a.dims or (), _values(a), a.node.attrs) for name, a in self._across(axis).items()}

    def names(self, axis: int) -> tuple[str, ...] | None:
        return _names(self.coords(axis), self._dims, axis) if len(self._dims) == 2 else None

    def row_coordinate(self, axis: int) -> Any:
        array = self._arrays.get(self._dims[axis])
        return array and _decoded_coordinate(self._dims[axis], array)

    def side_column(self, name: str, axis: int) -> SideColumn | None:
        node = self._group and self._group.child(name)
        if not (node and node.is_array and (array := ZarrArray(node)).dims == (self._dims[axis],)):
            return None
        if name in self._dims or _is_time(name, node.attrs):
            return memory_column(_decoded_coordinate(name, array).to_numpy(), name)
        return memory_column((stored_decoder(array) or np.asarray)(array.whole()), name)


def _values(array: ZarrArray) -> Array:
    # Version 2 gives every array a fill value, often 0, which is no gap in a coordinate such as latitude.
    decode = stored_decoder(array) if array.node.attrs.keys() & {"scale_factor", "add_offset"} else None
    return decode(array.whole()) if decode else array.whole()


def _decoded_coordinate(name: str, array: ZarrArray) -> Any:
    xarray, stored = require("xarray", "fields"), _coordinate(array.dims or (), _values(array), array.node.attrs)
    raw = xarray.Dataset(coords={name: (stored.dims, stored.values, stored.attrs)})
    try:
        return xarray.decode_cf(raw, decode_timedelta=False)[name]
    except (ValueError, ImportError):  # a calendar or unit that cannot be decoded stays as numbers
        return raw[name]


def parent_group(node: Node) -> Node | None:
    parent = node.location / ".."
    found = find_node(parent) if parent != node.location and getattr(parent, "allowed", lambda: True)() else None
    return found if found and not found.is_array else None


def field_labels(array: ZarrArray) -> ArrayMetadata:
    if array.dims is None:
        return ArrayMetadata(decode=stored_decoder(array))
    field = _StoredField(array, array.dims)
    return ArrayMetadata(
        array.dims,
        field.time_dims,
        is_field=True,
        names=field.names,
        coords=field.coords,
        row_coordinate=field.row_coordinate,
        side_column=field.side_column,
        related=field.related,
        decode=stored_decoder(array),
    )


def xarray_shard(data: Any, dim: Dim) -> DenseShard:
    if hasattr(data, "data_vars"):
        if len(data.data_vars) != 1:
            raise SourceError(f"The dataset has the variables {listed(data.data_vars)}. Give one of them.")
        (data,) = data.data_vars.values()
    dims, name = tuple(map(str, data.dims)), str(data.name or "the field")
    tensor: Tensor
    if data.chunks is not None:
        tensor = DaskTensor(data.data, name)
    else:
        stored = data.encoding.get("preferred_chunks", {})
        tensor = SlicedTensor(data.variable, name, tuple(stored.get(d, 1) for d in data.dims))

    def coords(axis: int) -> dict[str, Coordinate]:
        across = {str(key): c for key, c in data.coords.items() if c.ndim and data.dims[axis] not in c.dims}
        return {key: _coordinate(tuple(map(str, c.dims)), c.to_numpy(), c.attrs) for key, c in across.items()}

    def side_column(key: str, axis: int) -> SideColumn | None:
        if key not in data.coords or data[key].dims != (data.dims[axis],):
            return None
        values = data[key].to_numpy()
        return memory_column(plain(values) if values.dtype.kind == "O" else values, key)

    def is_time(d: str) -> bool:
        return _is_time(d, data[d].attrs) or data[d].dtype.kind == "M" or "calendar" in data[d].encoding

    labels = ArrayMetadata(
        dims,
        tuple(filter(is_time, dims)),
        is_field=True,
        names=lambda axis: _names(coords(axis), dims, axis),
        coords=coords,
        row_coordinate=lambda axis: data[dims[axis]].reset_coords(drop=True) if dims[axis] in data.coords else None,
        side_column=side_column,
        decode=_decoder(data.attrs, name),
    )
    return DenseShard(tensor, dim, labels)
