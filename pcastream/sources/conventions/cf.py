"""The CF conventions of climate data: time axes, coordinates and packing."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from pcastream.errors import SourceError, listed, quoted, require
from pcastream.rows.arrays import plain
from pcastream.rows.grid import Coordinate
from pcastream.stats import Array

_PACKING = ("scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned")
_DESCRIPTIONS = ("units", "standard_name", "long_name", "axis", "calendar")


def is_time(dim: str, attrs: Mapping[str, Any]) -> bool:
    described = " since " in str(attrs.get("units")) or attrs.get("axis") == "T" or attrs.get("standard_name") == "time"
    return described or dim.lower() in ("time", "times", "valid_time", "date")


def _unpack(packing: dict[str, Any], values: Array) -> Array:
    xarray = require("xarray", "fields")
    packed = xarray.Dataset({"values": ([f"axis{i}" for i in range(values.ndim)], values, packing)})
    return xarray.decode_cf(packed, decode_times=False, decode_timedelta=False)["values"].to_numpy()


def decoder(attrs: Mapping[str, Any], name: str) -> Any:
    """A function that undoes an array's CF packing, in float64; None if it has none."""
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


def coordinate(dims: tuple[str, ...], values: Array, attrs: Mapping[Any, Any]) -> Coordinate:
    if values.dtype.kind in "OST":
        values = np.array(list(map(str, plain(values.ravel()))), str).reshape(values.shape)
    values = np.array(values)
    return Coordinate(dims, values, {key: attrs[key] for key in _DESCRIPTIONS if isinstance(attrs.get(key), str)})


def column_names(coords: Mapping[str, Coordinate], dims: tuple[str, ...], axis: int) -> tuple[str, ...] | None:
    """A matrix whose columns have a coordinate of text has those as names."""
    found = coords.get(dims[1 - axis]) if len(dims) == 2 else None
    return tuple(found.values.tolist()) if found and found.values.dtype.kind == "U" and found.values.ndim == 1 else None
