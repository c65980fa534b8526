"""Any input to a Source. A new format is told apart here, and lives in a module of its own."""

import os
import re
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from pcastream.errors import OptionError, SourceError, listed, quoted
from pcastream.options import ReadOptions
from pcastream.rows.arrays import is_a
from pcastream.rows.grid import unpack_grid
from pcastream.rows.memory import Rows, as_one_row, is_in_memory, is_shard_list
from pcastream.rows.variables import Variables
from pcastream.sources.conventions import anndata, cf
from pcastream.sources.finding import ShardFinder
from pcastream.sources.formats import npy
from pcastream.sources.formats.frames import FrameShard, RowsShard
from pcastream.sources.formats.zarr.array import Node, ZarrArray, find_node
from pcastream.sources.shards.base import Shard
from pcastream.sources.shards.dense import ArrayMetadata, DenseShard
from pcastream.sources.shards.sparse import SparseShard
from pcastream.sources.shards.tensor import DaskTensor, SlicedTensor
from pcastream.sources.source import Source
from pcastream.sources.storage.location import LocalPath, Location, ZarrStorePath
from pcastream.sources.storage.policy import PathPolicy
from pcastream.stats.values import is_sparse

# The attribute and the format version of a store that `pcastream import` wrote.
IMPORTED = "pcastream"
IMPORT_VERSION = 1

_OTHER_FORMATS = {
    b"PK\x03\x04": "is a zip archive, such as .xlsx or .npz. Unpack it, or save its data as CSV, Parquet, NPY or Zarr",
    b"\xd0\xcf\x11\xe0": "is an Excel workbook. Save its sheet as CSV",
    b"\x89HDF": "is HDF5, such as .h5ad or NetCDF. Write it as Zarr, or open it with xarray and fit that in Python",
    b"CDF\x01": "is NetCDF. Write it as Zarr, or open it with xarray and fit that in Python",
    b"CDF\x02": "is NetCDF. Write it as Zarr, or open it with xarray and fit that in Python",
}


def open_source(source: Any, options: ReadOptions, paths: PathPolicy) -> Source:
    finder, shards = ShardFinder(paths), []
    items = list(source) if is_shard_list(source) else [source]
    for item in items:
        if isinstance(item, str | os.PathLike):
            shards += [_stored_shard(location, options) for location in finder.find(os.fspath(item))]
        else:
            shards.append(_memory_shard(item, options))
    shards = [shard for shard in shards if len(shards) == 1 or not shard.is_empty] or shards
    named_axis = options.dim not in (None, 0, "0") and not isinstance(options.dim, tuple)
    if named_axis and not all(isinstance(shard, DenseShard) for shard in shards):
        raise OptionError("`dim` applies to dense arrays. A table or a sparse matrix has its observations in rows.")
    name, family = shards[0].name, shards[0].identity
    if isinstance(items[0], str | os.PathLike):
        name = os.fspath(items[0])
        family = paths.locate(name).identity
    if len(items) > 1:
        name, family = f"{name} and {len(items) - 1} more", family and f"{family.rpartition('/')[0]}/*"
    notes = [f"Not data files, so passed over: {listed(finder.ignored)}."] if finder.ignored else []
    return Source(shards, name, family, options.na, (*notes, *_order_notes(shards)))


def _order_notes(shards: list[Shard]) -> list[str]:
    """Shards that are sorted as text, where their numbers say otherwise."""
    names = [shard.name for shard in shards]
    for earlier, later in pairwise(names) if names == sorted(names) else ():
        first, second = (re.sub(r"\d+", lambda digits: digits[0].zfill(30), name) for name in (earlier, later))
        if first > second:
            return [
                f"Shards go in order of name, so {quoted(earlier)} comes before {quoted(later)}. "
                "For another order of rows, list the shards or pad their numbers with zeros."
            ]
    return []


def open_for(variables: Variables, source: Any, options: ReadOptions, paths: PathPolicy) -> Source:
    """Open new rows for a model, which knows the shape of one row and the axes of a field."""
    source, options = as_one_row(source, variables), replace(options, na=tuple({*options.na, *variables.na}))
    if is_in_memory(source) and options.dim is None:
        column = len(variables.positions) == 1 and isinstance(source, np.ndarray) and source.ndim == 1
        source = source if isinstance(source, Rows) or column else Rows(source, variables.grid)
    if isinstance(source, Rows):
        source.check_names(variables)
    if variables.grid and options.dim is None:
        if is_a(source, "xarray", "DataArray") and set(source.dims) == set(variables.grid.dims):
            source = source.expand_dims("row")
        options = replace(options, dim=variables.grid.dims)  # type: ignore[arg-type]
    return open_source(source, options, paths)


def _stored_shard(location: Location, options: ReadOptions) -> Shard:
    if not location.stat():
        return _zarr_shard(location, options)
    magic = bytes(location.read("", 0, 6))
    if magic == npy.MAGIC or location.name.lower().endswith(".npy"):
        return DenseShard(npy.NpyArray(location), options.dim)
    if magic.startswith(b"PAR1\x15") or location.name.lower().endswith((".parquet", ".pq")):
        from pcastream.sources.formats.parquet import ParquetShard

        return ParquetShard(location, options.na)
    if fault := _OTHER_FORMATS.get(magic[:4]):
        raise SourceError(f"{quoted(location.name)} {fault}.")
    from pcastream.sources.formats.csv.shard import CsvShard

    return CsvShard(location, options)


def existing_node(location: Location) -> Node:
    if (node := find_node(location)) is None:
        raise SourceError(f"{quoted(location.name)} has no Zarr metadata. Check the path.")
    return node


def _zarr_shard(location: Location, options: ReadOptions) -> Shard:
    node = existing_node(location)
    if anndata.is_anndata(node):
        node = node.child("X") or node
    if anndata.is_sparse_matrix(node):
        return anndata.sparse_shard(node)
    if not node.is_array:
        arrays = [f"{location.name.rstrip('/')}/{key}" for key in node.arrays()]
        found = f"Give one of its arrays: {listed(arrays, 20)}" if arrays else "It holds no array"
        raise SourceError(f"{quoted(location.name)} is a Zarr group. {found}.")
    array = ZarrArray(node)
    labels = _imported_labels(node) or anndata.anndata_labels(node) or cf.field_labels(array)
    return DenseShard(array, options.dim, labels)


def _imported_labels(node: Node) -> ArrayMetadata | None:
    if (about := node.attrs.get(IMPORTED)) is None:
        return None
    try:
        if about["version"] != IMPORT_VERSION:
            raise SourceError(f"{quoted(node.location.name)} was imported by a later release. Upgrade pcastream.")
        names = about["columns"] and tuple(map(str, about["columns"]))
        if not about["grid"]:
            return ArrayMetadata(names=lambda axis: names if axis == 0 else None)
        grid = unpack_grid(about["grid"], {key: np.array(*stored) for key, stored in about["coordinates"].items()})
    except (LookupError, TypeError) as error:
        raise SourceError(f"{quoted(node.location.name)} has damaged attributes. Import it again.") from error
    return ArrayMetadata(
        ("row", *grid.dims),
        is_field=True,
        names=lambda axis: names if axis == 0 else None,
        coords=lambda axis: dict(grid.coords) if axis == 0 else {},
    )


def zarr_location(source: Any) -> Location:
    from zarr.storage import LocalStore

    if type(store := source.store) is LocalStore:
        return LocalPath(str((store.root / source.path).absolute()), str(store.root / source.path))
    return ZarrStorePath(store, source.path, source.path or "the Zarr array")


def _memory_shard(source: Any, options: ReadOptions) -> Shard:
    if isinstance(source, Location):
        return _stored_shard(source, options)
    if is_a(source, "zarr", "Array", "Group"):
        return _zarr_shard(zarr_location(source), options)
    if is_a(source, "dask.array", "Array"):
        return DenseShard(DaskTensor(source, "the Dask array"), options.dim)
    if is_a(source, "xarray", "DataArray", "Dataset"):
        return cf.xarray_shard(source, options.dim)
    if is_sparse(source):
        return SparseShard.held(source)
    if hasattr(source, "to_dask_array") or is_a(source, "anndata", "AnnData"):
        raise SourceError("Give the array itself: `frame.to_dask_array()`, `adata.X`, or the path of a stored copy.")
    if is_a(source, "pandas", "Series"):
        source = source.to_frame()
    if is_a(source, "pandas", "DataFrame") or hasattr(source, "__arrow_c_stream__"):
        return FrameShard(source, options.na)
    if isinstance(getattr(source, "dtype", None), np.dtype) and source.dtype.kind != "O" and np.ndim(source):
        return DenseShard(SlicedTensor(source, "the array", getattr(source, "chunks", None)), options.dim)
    if not is_in_memory(source) and not hasattr(source, "__array__"):
        raise SourceError(f"A {type(source).__name__} is not a source. Give a path, an array or a data frame.")
    rows = source if isinstance(source, Rows) else Rows(source if is_in_memory(source) else np.asarray(source))
    if rows.array is not None:
        cell = rows.schema.grid.shape if rows.schema.grid else rows.array.shape[1:]
        return DenseShard(SlicedTensor(rows.array.reshape(len(rows), *cell), "the rows"), options.dim)
    return RowsShard(rows)
