"""What is read beside a source, or small enough to hold: weights, labels, masks, single columns, a covariance."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from pcastream.errors import DataError, quoted
from pcastream.options import Reading
from pcastream.rows import is_a
from pcastream.sources import anndata, fields
from pcastream.sources.arrays import ArrayShard
from pcastream.sources.dataset import Dataset
from pcastream.sources.opening import existing_node, open_source, zarr_location
from pcastream.sources.paths import Finder, Reach
from pcastream.sources.series import Series, held_series, stored_series
from pcastream.sources.shard import Request
from pcastream.sources.zarr_array import ZarrArray
from pcastream.stats import Array
from pcastream.variables import ROW_NAMES


def open_series(source: Any, what: str, reach: Reach) -> Series:
    """A 1-D source: a list, an array, a stored column, or a table with one column beside any row names."""
    if isinstance(source, tuple | list):
        words = any(isinstance(item, str) for item in source)
        return held_series(np.array(source, object if words else None), what)
    if not isinstance(source, str) and not is_a(source, "zarr", "Array"):
        values = np.ma.filled(source.astype(float), np.nan) if np.ma.is_masked(source) else np.asarray(source)
        if values.ndim != 1:
            raise DataError(f"`{what}` has shape {values.shape}. Give a 1-D array.")
        return held_series(values, what)
    found = Finder(reach).find(source) if isinstance(source, str) else [zarr_location(source)]
    if len(found) == 1 and not found[0].stat():
        node = existing_node(found[0])
        if anndata.is_column(node) or (node.is_array and len(node.meta["shape"]) == 1):
            array = ZarrArray(node) if node.is_array else None
            decode = array and fields.stored_decoder(array)
            return stored_series([array], decode) if array and decode else anndata.column(node)
    dataset = open_source(source, Reading(), reach)
    if len(found) == 1 and isinstance(shard := dataset.shards[0], ArrayShard) and len(shard.tensor.shape) == 1:
        return stored_series([shard.tensor])
    return _only_column(dataset)


def _only_column(dataset: Dataset) -> Series:
    schema = dataset.schema
    columns = [i for i in range(min(schema.width, 3)) if schema.left_out.get(i) != ROW_NAMES]
    if len(columns) != 1:
        raise DataError(f"{quoted(dataset.name)} has {schema.width:,} columns. Give a source with just one.")
    stamp = dataset.stamp()
    series = column_of(dataset, columns[0])
    return replace(series, stamp=lambda _: stamp, has_changed=lambda: _has_changed(dataset))


def _has_changed(dataset: Dataset) -> bool:
    dataset.check_unchanged()
    return False


def read_whole(dataset: Dataset, columns: Array, most_rows: float = math.inf) -> Array:
    """Some columns of a small source. It stops once it has more than `most_rows`."""
    parts, rows = [], 0
    for shard in range(len(dataset.shards)):
        for block in dataset.blocks(shard, Request(columns), 0, int(min(most_rows + 1, 4096))):
            parts += [batch.dense() for batch in block.batches()]
            if (rows := rows + block.stop - block.start) > most_rows:
                return np.concatenate(parts)
    return np.concatenate(parts) if parts else np.empty((0, len(columns)))


def column_of(dataset: Dataset, position: int) -> Series:
    """One column of a source, read alone: as numbers if it is numeric, and otherwise as it is."""
    numeric = position not in dataset.schema.left_out
    request = Request(np.array([position])) if numeric else Request(np.array([], int), (position,))

    def parts(start: int) -> Iterator[Array]:
        for shard in range(len(dataset.shards)):
            layout = dataset.shards[shard].layout(request)
            rows = max(layout.band, int((8 << 20) // max(8, layout.row_bytes)))
            for block in dataset.blocks(shard, request, 0, rows):
                for batch in block.batches():
                    values = batch.dense()[:, 0] if numeric else batch.verbatim[0]
                    yield values[start:].copy()
                    start = max(0, start - len(values))

    return Series(dataset.name, dataset.rows, parts, lambda _: "")
