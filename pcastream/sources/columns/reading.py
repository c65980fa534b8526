"""What is read beside a source, or small enough to hold: weights, labels, masks, single columns, a covariance."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from pcastream.errors import DataError, quoted
from pcastream.options import ReadOptions
from pcastream.rows.arrays import is_a
from pcastream.rows.schema import ROW_NAMES
from pcastream.sources.conventions import anndata, cf
from pcastream.sources.finding import ShardFinder
from pcastream.sources.formats.zarr.array import ZarrArray
from pcastream.sources.opening import existing_node, open_source, zarr_location
from pcastream.sources.shards.base import Selection
from pcastream.sources.shards.dense import DenseShard
from pcastream.sources.shards.side_column import SideColumn, memory_column, stored_column
from pcastream.sources.source import Source
from pcastream.sources.storage.policy import PathPolicy
from pcastream.stats import Array


def open_side_column(source: Any, what: str, paths: PathPolicy) -> SideColumn:
    """A 1-D source: a list, an array, a stored column, or a table with one column beside any row names."""
    if isinstance(source, tuple | list):
        words = any(isinstance(item, str) for item in source)
        return memory_column(np.array(source, object if words else None), what)
    if not isinstance(source, str) and not is_a(source, "zarr", "Array"):
        values = np.ma.filled(source.astype(float), np.nan) if np.ma.is_masked(source) else np.asarray(source)
        if values.ndim != 1:
            raise DataError(f"`{what}` has shape {values.shape}. Give a 1-D array.")
        return memory_column(values, what)
    found = ShardFinder(paths).find(source) if isinstance(source, str) else [zarr_location(source)]
    if len(found) == 1 and not found[0].stat():
        node = existing_node(found[0])
        if anndata.is_column(node) or (node.is_array and len(node.meta["shape"]) == 1):
            array = ZarrArray(node) if node.is_array else None
            decode = array and cf.stored_decoder(array)
            return stored_column([array], decode) if array and decode else anndata.column(node)
    dataset = open_source(source, ReadOptions(), paths)
    if len(found) == 1 and isinstance(shard := dataset.shards[0], DenseShard) and len(shard.tensor.shape) == 1:
        return stored_column([shard.tensor])
    return _only_column(dataset)


def _only_column(dataset: Source) -> SideColumn:
    schema = dataset.schema
    columns = [i for i in range(min(schema.width, 3)) if schema.left_out.get(i) != ROW_NAMES]
    if len(columns) != 1:
        raise DataError(f"{quoted(dataset.name)} has {schema.width:,} columns. Give a source with just one.")
    fingerprint = dataset.fingerprint()
    series = column_of(dataset, columns[0])
    return replace(series, fingerprint=lambda _: fingerprint, has_changed=lambda: _has_changed(dataset))


def _has_changed(dataset: Source) -> bool:
    dataset.check_unchanged()
    return False


def read_whole(dataset: Source, columns: Array, most_rows: float = math.inf) -> Array:
    """Some columns of a small source. It stops once it has more than `most_rows`."""
    parts, rows = [], 0
    for shard in range(len(dataset.shards)):
        for block in dataset.blocks(shard, Selection(columns), 0, int(min(most_rows + 1, 4096))):
            parts += [batch.dense() for batch in block.batches()]
            if (rows := rows + block.stop - block.start) > most_rows:
                return np.concatenate(parts)
    return np.concatenate(parts) if parts else np.empty((0, len(columns)))


def column_of(dataset: Source, position: int) -> SideColumn:
    """One column of a source, read alone: as numbers if it is numeric, and otherwise as it is."""
    numeric = position not in dataset.schema.left_out
    selection = Selection(np.array([position])) if numeric else Selection(np.array([], int), (position,))

    def parts(start: int) -> Iterator[Array]:
        for shard in range(len(dataset.shards)):
            layout = dataset.shards[shard].layout(selection)
            rows = max(layout.band, int((8 << 20) // max(8, layout.row_bytes)))
            for block in dataset.blocks(shard, selection, 0, rows):
                for batch in block.batches():
                    values = batch.dense()[:, 0] if numeric else batch.verbatim[0]
                    yield values[start:].copy()
                    start = max(0, start - len(values))

    return SideColumn(dataset.name, dataset.rows, parts, lambda _: "")
