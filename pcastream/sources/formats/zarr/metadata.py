"""The metadata documents of a Zarr array or group, in version 2 or 3."""

import json
import os
from pathlib import Path
from typing import Any, NamedTuple

from pcastream.errors import SourceError, quoted
from pcastream.sources.storage.location import Location


class Metadata(NamedTuple):
    """A node's own metadata. Consolidated metadata is never used, since an append outdates it."""

    location: Location
    meta: dict[str, Any]
    attrs: dict[str, Any]


def _document(location: Location, key: str) -> dict[str, Any] | None:
    if (data := location.read(key)) is None:
        return None
    try:
        return {**json.loads(bytes(data))}
    except (ValueError, TypeError, RecursionError):
        raise SourceError(f"{quoted((location / key).name)} is not a JSON object. Restore the store.") from None


def read_metadata(location: Location) -> Metadata | None:
    if (meta := _document(location, "zarr.json")) is not None:
        attrs = meta.pop("attributes", None)
        return Metadata(location, meta, attrs if isinstance(attrs, dict) else {})
    if (meta := _document(location, ".zarray") or _document(location, ".zgroup")) is not None:
        return Metadata(location, meta, _document(location, ".zattrs") or {})
    return None


def is_group(path: Path) -> bool:
    return any(os.path.exists(path / marker) for marker in ("zarr.json", ".zgroup"))  # noqa: PTH110 (never raises)
