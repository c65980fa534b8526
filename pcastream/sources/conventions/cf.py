"""The CF conventions for the axes of climate data: which is time, and what a coordinate keeps."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pcastream.rows.arrays import plain
from pcastream.rows.grid import Coordinate
from pcastream.stats import Array

_DESCRIPTIONS = ("units", "standard_name", "long_name", "axis", "calendar")


def is_time(dim: str, attrs: Mapping[str, Any]) -> bool:
    described = " since " in str(attrs.get("units")) or attrs.get("axis") == "T" or attrs.get("standard_name") == "time"
    return described or dim.lower() in ("time", "times", "valid_time", "date")


def time_dims(
    dims: tuple[str, ...], coords: Mapping[str, tuple[tuple[str, ...], Mapping[str, Any]]]
) -> tuple[str, ...]:
    """The axes that run along time, given each coordinate's axes and attributes.

    A stacked axis, such as member × time, has no coordinate of its own, and shows by the time that lies along it.
    """
    stacked = {along[0] for name, (along, attrs) in coords.items() if len(along) == 1 and is_time(name, attrs)}
    return tuple(d for d in dims if (is_time(d, coords[d][1]) if d in coords else is_time(d, {}) or d in stacked))


def coordinate(dims: tuple[str, ...], values: Array, attrs: Mapping[Any, Any]) -> Coordinate:
    if values.dtype.kind in "OST":
        values = np.array(list(map(str, plain(values.ravel()))), str).reshape(values.shape)
    values = np.array(values)
    return Coordinate(dims, values, {key: attrs[key] for key in _DESCRIPTIONS if isinstance(attrs.get(key), str)})


def column_names(coords: Mapping[str, Coordinate], dims: tuple[str, ...], axis: int) -> tuple[str, ...] | None:
    """A matrix whose columns have a coordinate of text has those as names."""
    found = coords.get(dims[1 - axis]) if len(dims) == 2 else None
    return tuple(found.values.tolist()) if found and found.values.dtype.kind == "U" and found.values.ndim == 1 else None
