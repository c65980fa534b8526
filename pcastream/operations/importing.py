"""Any source to a well-chunked, checksummed Zarr store."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from pcastream.engine import Progress
from pcastream.engine.map_rows import Mapping
from pcastream.engine.plan import MemoryNeeds
from pcastream.errors import ConflictError, DataError, OptionError, SourceError, quoted
from pcastream.options import ImportOptions, ReadOptions
from pcastream.rows.grid import pack_grid
from pcastream.rows.schema import Schema
from pcastream.rows.variables import Variables
from pcastream.sinks.zarr_store import append_rows, write_rows
from pcastream.sources.columns.resolver import ColumnResolver
from pcastream.sources.opening import IMPORT_VERSION, IMPORTED, open_for, open_source
from pcastream.sources.shards.base import Selection, counted_notes
from pcastream.sources.shards.dense import DenseShard
from pcastream.sources.source import Source
from pcastream.sources.storage.policy import PathPolicy
from pcastream.stats import Array
from pcastream.stats.values import dense

_CHUNK_BYTES = 16 << 20


def _owned(x: Any) -> Array:
    return np.array(dense(x), order="C")  # a view would keep its whole chunk alive


def _stored_schema(out: Path) -> Schema:
    dataset = open_source(out, ReadOptions(), PathPolicy())
    node = getattr(getattr(dataset.shards[0], "tensor", None), "node", None)
    if len(dataset.shards) > 1 or node is None or IMPORTED not in node.attrs:
        raise SourceError(f"{quoted(str(out))} was not written by `pcastream import`, so it cannot be extended here.")
    return dataset.schema


def _dtype(dataset: Source) -> Any:
    """The type that holds every shard's values; None where only the values can tell."""
    arrays = [s.tensor.dtype for s in dataset.shards if isinstance(s, DenseShard) and not s.labels.decode]
    return np.result_type(*arrays).newbyteorder("=") if len(arrays) == len(dataset.shards) and not dataset.na else None


def import_source(
    source: Any, out: Path, options: ImportOptions, *, append: bool, progress: Progress
) -> dict[str, Any]:
    if os.path.lexists(out) and not append:
        raise ConflictError(f"{quoted(str(out))} exists. Give `append` to extend it, or another path.")
    stored = _stored_schema(out) if os.path.lexists(out) else None
    variables = stored and Variables(stored.width, np.arange(stored.width), stored.names, stored.width, stored.grid)
    dataset = (
        open_for(variables, source, options, PathPolicy()) if variables else open_source(source, options, PathPolicy())
    )
    if os.path.realpath(out) in (dataset.identities or ()):
        raise OptionError(f"{quoted(str(out))} is among the sources, so its rows would be repeated. Keep it elsewhere.")
    dataset.fingerprint()
    resolver, schema = ColumnResolver(dataset, PathPolicy()), dataset.schema
    selected = options.columns is not None or options.exclude is not None
    if variables and ((variables.names and schema.names) or not selected):
        columns = variables.locate(schema)
    else:
        columns = resolver.chosen(options, np.array([], np.int64))
    if variables and len(columns) != variables.p:
        raise DataError(
            f"{len(columns):,} columns are chosen, and the store has {variables.p:,}. Choose the same ones."
        )

    p, dtype = len(columns), _dtype(dataset)
    buffers = 5 * max(_CHUNK_BYTES, 8 * p)
    needs = MemoryNeeds(max(1, min(16384, (1 << 19) // p)), thread=lambda _: 0, driver=buffers, output=8 * p)
    mapping = Mapping(dataset, Selection(columns), _owned, needs, options, progress)
    blocks: Iterator[Array] = (mapped.result for mapped in mapping)
    if variables:
        before, n = append_rows(out, blocks)
    else:
        grid = schema.grid if p == schema.width and not selected else None
        described, arrays = pack_grid(grid) if grid else (None, {})
        about = {
            "version": IMPORT_VERSION,
            "columns": schema.names and [schema.names[i] for i in columns],
            "grid": described,
            "coordinates": {key: _as_json(array) for key, array in arrays.items()},
        }
        before, n = 0, write_rows(out, blocks, grid.shape if grid else (p,), dtype, _CHUNK_BYTES, {IMPORTED: about})
    warnings = resolver.notes + counted_notes(mapping.notes)
    return {"out": str(out), "n": n, "p": p, "rows_read": n - before, "warnings": warnings}


def _as_json(array: Array) -> list[Any]:
    """What np.array makes the same array of."""
    return [(array.astype(np.int64) if array.dtype.kind in "mM" else array).tolist(), array.dtype.str]
