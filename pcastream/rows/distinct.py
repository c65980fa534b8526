"""A column's distinct values, so that work on text and other objects is done once for each."""

from typing import Any

import numpy as np

from pcastream.errors import DataError
from pcastream.stats import Array


def distinct(values: Array) -> tuple[list[Any], Array]:
    """The distinct values, and for each row the index of its own."""
    if values.dtype.kind not in "OT":
        each, codes = np.unique(values, return_inverse=True)
        return list(each), codes
    items = values.tolist()
    try:
        index = {value: code for code, value in enumerate(dict.fromkeys(items))}
    except TypeError:
        raise DataError("A column of lists or records cannot choose or group rows. Give one of plain values.") from None
    return list(index), np.fromiter(map(index.__getitem__, items), np.intp, len(items))


def is_missing(value: Any) -> bool:
    if isinstance(value, str | bytes):
        return not value
    return value is None or type(value).__name__ == "NAType" or bool(value != value)
