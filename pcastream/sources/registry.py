"""The formats: how each is recognised, and what opens it. A reader is imported only when it is needed."""

import pkgutil
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pcastream.errors import SourceError, quoted
from pcastream.rows.arrays import is_a
from pcastream.rows.memory import is_in_memory
from pcastream.sources.storage.location import Location
from pcastream.sources.unread import refuse_unless_text
from pcastream.stats.values import is_sparse


@dataclass(frozen=True)
class Format:
    """`opens`, `node` and `locates` name a function in `pcastream.sources.formats`, as `module:function`."""

    name: str
    # How it is recognised.
    suffixes: tuple[str, ...] = ()  # of a file. Only such files are taken from a folder
    magic: tuple[bytes, ...] = ()  # the first bytes of a file
    markers: tuple[str, ...] = ()  # a file inside a folder
    matches: Callable[[Any], bool] | None = None  # a Python object
    # How it opens: by one of these.
    opens: str | None = None  # (Location or object, OpenOptions) -> Shard
    node: str | None = None  # Location -> Node or None, for a container of groups and arrays
    advice: str | None = None  # for an object that is not read: the rest of a sentence about it
    # What else there is to know.
    locates: str | None = None  # object -> Location, for an object that stands for something stored
    compressed: bool = False  # so a small file may unpack to much data


def format_function(name: str) -> Any:
    return pkgutil.resolve_name(f"pcastream.sources.formats.{name}")


def _instance(module: str, *classes: str) -> Callable[[Any], bool]:
    return lambda data: is_a(data, module, *classes)


def _is_numpy_like(data: Any) -> bool:
    return isinstance(getattr(data, "dtype", None), np.dtype) and data.dtype.kind != "O" and bool(np.ndim(data))


_GZIP = b"\x1f\x8b"
_CSV = Format("csv", (".csv", ".tsv", ".tab"), opens="csv.shard:CsvShard")

# The first that matches is taken.
FORMATS = (
    Format(
        "zarr",
        markers=("zarr.json", ".zgroup", ".zarray"),
        matches=_instance("zarr", "Array", "Group"),
        node="zarr.node:find_node",
        locates="zarr.node:location_of",
    ),
    Format("npy", (".npy",), (b"\x93NUMPY",), opens="npy:open_npy"),
    Format("parquet", (".parquet", ".pq"), (b"PAR1\x15",), opens="parquet.shard:ParquetShard", compressed=True),
    replace(_CSV, suffixes=(".csv.gz", ".tsv.gz"), magic=(_GZIP,), compressed=True),
    _CSV,
    Format("dask", matches=_instance("dask.array", "Array"), opens="in_memory:open_dask"),
    Format("xarray", matches=_instance("xarray", "DataArray", "Dataset"), opens="data_array:open_xarray"),
    Format("sparse", matches=is_sparse, opens="in_memory:open_sparse"),
    Format(
        "anndata",
        matches=_instance("anndata", "AnnData"),
        advice="is not read. Give `adata.X`, or the path of a stored copy",
    ),
    Format(
        "dask frame",
        matches=lambda data: hasattr(data, "to_dask_array"),
        advice="is not read. Give `frame.to_dask_array()`",
    ),
    Format("pandas", matches=_instance("pandas", "DataFrame", "Series"), opens="frames:FrameShard"),
    Format("arrow", matches=lambda data: hasattr(data, "__arrow_c_stream__"), opens="arrow_stream:open_arrow"),
    Format("array", matches=_is_numpy_like, opens="in_memory:open_array"),
    Format("rows", matches=lambda data: is_in_memory(data) or hasattr(data, "__array__"), opens="in_memory:open_rows"),
)
SUFFIXES = tuple(suffix for form in FORMATS for suffix in form.suffixes)
MARKERS = tuple(marker for form in FORMATS for marker in form.markers)


def format_by_name(name: str, head: bytes = b"") -> Format | None:
    """The format of a file with this name and these first bytes."""
    return next((form for form in FORMATS if head.startswith(form.magic) or name.lower().endswith(form.suffixes)), None)


def format_at(location: Location) -> Format:
    """A file of no known format is taken for text, unless it is of a format that is not read."""
    if location.stat():
        head = bytes(location.read("", 0, 1024))
        form = format_by_name(location.name, head) or _CSV
        if form.name == "csv":
            with suppress(zlib.error):  # the reader says what is wrong with it
                head = zlib.decompressobj(31).decompress(head, 1024) if head.startswith(_GZIP) else head
                refuse_unless_text(location.name, head)
        return form
    for form in FORMATS:
        if any(location.read(marker, 0, 1) is not None for marker in form.markers):
            return form
    raise SourceError(f"{quoted(location.name)} has no Zarr metadata. Check the path.")


def format_of(data: Any) -> Format:
    if form := next((form for form in FORMATS if form.matches and form.matches(data)), None):
        return form
    raise SourceError(f"A {type(data).__name__} is not a source. Give a path, an array or a data frame.")
