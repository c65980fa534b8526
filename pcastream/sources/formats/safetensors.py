"""A .safetensors file: a header of JSON, then each tensor's bytes. Its own library maps a local file whole."""

import json
from functools import partial
from typing import Any

from pcastream.errors import DataError, quoted
from pcastream.rows.arrays import BFLOAT16
from pcastream.sources.conventions.flat import Entry, FlatNode
from pcastream.sources.conventions.node import Node
from pcastream.sources.shards.raw import File, RawArray
from pcastream.sources.storage.location import Location

_LONGEST_HEADER = 100_000_000  # as the format says
_TYPES = {f"{kind.upper()}{8 * size}": f"<{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)}
_TYPES |= {"F16": "<f2", "F32": "<f4", "F64": "<f8", "BF16": BFLOAT16.str, "BOOL": "?"}


def _array(file: File, start: int, key: str, about: Any) -> RawArray:
    try:
        kind, shape, (low, high) = str(about["dtype"]), tuple(map(int, about["shape"])), map(int, about["data_offsets"])
    except (LookupError, TypeError, ValueError, OverflowError) as error:
        raise file.damaged(f"the header's entry for {quoted(key)} is not whole") from error
    if kind not in _TYPES:
        raise DataError(f"{quoted(f'{file.location.name}/{key}')} has the type {quoted(kind)}. Save it as BF16 or F32.")
    if (array := RawArray(file, key, start + low, shape, _TYPES[kind])).end != start + high or low < 0:
        raise file.damaged(f"the shape of {quoted(key)} does not fit its bytes")
    return array


def open_safetensors(location: Location) -> Node:
    file = File.at(location)
    if (length := int.from_bytes(file.read(0, 8), "little")) > min(_LONGEST_HEADER, file.entry.size - 8):
        raise file.damaged("it does not start with the length of a safetensors header")
    try:
        header = {**json.loads(bytes(file.read(8, length)))}
    except (ValueError, TypeError, RecursionError) as error:
        raise file.damaged("its header is not a JSON object") from error
    header.pop("__metadata__", None)
    entries = {key: Entry(partial(_array, file, 8 + length, key, about)) for key, about in header.items()}
    return FlatNode(location.name, entries)
