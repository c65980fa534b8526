"""Tables in memory: a pandas data frame or an Arrow table."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from pcastream.rows.arrays import is_a
from pcastream.rows.batch import Batch
from pcastream.rows.schema import EMPTY, ROW_NAMES, TEXT, Schema
from pcastream.sources.shards.base import MemoryShard, OpenOptions, Selection
from pcastream.sources.shards.side_column import SideColumn, memory_column
from pcastream.sources.shards.table import (
    TableColumn,
    TableReader,
    check_vector_length,
    index_columns,
    is_numeric,
    is_vector,
    vector_length,
    why_left_out,
)
from pcastream.sources.shards.tensor import spans
from pcastream.sources.shards.text_numbers import NumberStyle, tidy

_CELLS_JUDGED = 2000


class FrameShard(MemoryShard):
    name = "the data frame"

    def __init__(self, frame: Any, options: OpenOptions) -> None:
        self._style, self._index = NumberStyle(na=options.na), None
        self._row_names, self._memory = list[Any](), options.memory
        frame = frame.to_frame() if is_a(frame, "pandas", "Series") else frame
        if is_a(frame, "pandas", "DataFrame"):
            names, self._index = list(frame.columns), frame.index
            self._columns = [frame.iloc[:, i] for i in range(len(names))]
        else:
            names, self._columns = frame.column_names, frame.columns
            self._row_names = index_columns(frame.schema)
        self._rows, self._named = len(frame), names != list(range(len(names)))
        self.table = TableReader(tuple(self._field(i, str(name)) for i, name in enumerate(names)), self._style)

    def _arrow(self, field: int, rows: slice) -> Any:
        column = self._columns[field]
        if self._index is None:
            return column[rows].combine_chunks()
        cells = column.iloc[rows]
        cells = cells.sparse.to_dense() if hasattr(cells, "sparse") else cells
        try:
            found = pa.array(cells)
        except (pa.ArrowException, OverflowError):  # numbers and words in one column of objects
            found = pa.array(list(map(str, cells)), mask=cells.isna().to_numpy())
        return found.combine_chunks() if isinstance(found, pa.ChunkedArray) else found

    def _field(self, field: int, name: str) -> TableColumn:
        if name in self._row_names or (field == 0 and name in ("Unnamed: 0", "rownames")):
            return TableColumn(name, left_out=ROW_NAMES)
        for low, high in spans(0, self._rows, _CELLS_JUDGED):
            cells = self._arrow(field, slice(low, high))
            if is_numeric(cells.type) and not pa.types.is_dictionary(cells.type):
                if cells.null_count < len(cells):
                    return TableColumn(name)
            elif is_vector(cells.type) and (length := vector_length(cells)):
                check_vector_length(length, name, self._memory)
                return TableColumn(name, length)
            elif pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type):
                numbers, words = self._style.count_kinds(map(tidy, cells.drop_null().to_pylist()))
                if numbers or words:
                    return TableColumn(name, left_out=None if numbers >= words else TEXT)
            elif cells.null_count < len(cells):
                return TableColumn(name, left_out=why_left_out(cells.type))
        return TableColumn(name, left_out=EMPTY if self._rows else None)

    @cached_property
    def schema(self) -> Schema:
        return self.table.schema(named=self._named or any(field.length for field in self.table.fields))

    @property
    def rows(self) -> int:
        return self._rows

    def side_column(self, name: str) -> SideColumn | None:
        if self._index is None or name not in (*self._index.names, "index"):
            return None
        level = self._index.get_level_values(name) if name in self._index.names else self._index.to_flat_index()
        return memory_column(np.asarray(level), name)

    def _read(self, selection: Selection, start: int, stop: int) -> Iterator[Batch]:
        cells = pa.record_batch({str(i): self._arrow(i, slice(start, stop)) for i in self.table.needed(selection)})
        yield self.table.batch(cells, stop - start, selection, lambda row: f"row {start + row}")
