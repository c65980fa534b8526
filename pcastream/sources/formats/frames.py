"""Tables in memory: a pandas or Arrow data frame, or rows that came as lists."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from pcastream.rows.arrays import is_a
from pcastream.rows.memory import Rows
from pcastream.rows.schema import EMPTY, ROW_NAMES, TEXT, Schema
from pcastream.sources.shards.base import Batch, Block, Layout, Selection, Shard, spans
from pcastream.sources.shards.side_column import SideColumn, memory_column

_CELLS_JUDGED = 2000


class _MemoryShard(Shard):
    def layout(self, selection: Selection) -> Layout:
        return Layout(1, 40 * (len(selection.columns) + len(selection.verbatim)))

    def blocks(self, selection: Selection, start: int, rows: int) -> Iterator[Block]:
        for low, high in spans(start, self.rows or 0, rows):
            yield Block(low, high, partial(self._read, selection, low, high))

    def _read(self, selection: Selection, start: int, stop: int) -> Iterator[Batch]:
        raise NotImplementedError


class RowsShard(_MemoryShard):
    name = "the rows"

    def __init__(self, rows: Rows) -> None:
        self._rows = rows

    @cached_property
    def schema(self) -> Schema:
        return replace(self._rows.schema, left_out=self._rows.left_out())

    @property
    def rows(self) -> int:
        return len(self._rows)

    def _read(self, selection: Selection, start: int, stop: int) -> Iterator[Batch]:
        verbatim = tuple(self._rows.column(position, slice(start, stop)) for position in selection.verbatim)
        yield Batch(self._rows.numbers(selection.columns, slice(start, stop)), verbatim)


class FrameShard(_MemoryShard):
    name = "the data frame"

    def __init__(self, frame: Any, na: tuple[str, ...]) -> None:
        import pyarrow as pa

        from pcastream.sources.shards.table import TableReader
        from pcastream.sources.shards.text_numbers import NumberStyle

        self._style, self._index = NumberStyle(na=na), None
        if is_a(frame, "pandas", "DataFrame"):
            names, self._index = list(frame.columns), frame.index
            self._columns = [frame.iloc[:, i] for i in range(len(names))]
        else:
            frame = pa.table(frame)
            names, self._columns = frame.column_names, frame.columns
        self._rows, self._named = len(frame), names != list(range(len(names)))
        self._table = TableReader(tuple(self._field(i, str(name)) for i, name in enumerate(names)), self._style)

    def _arrow(self, field: int, rows: slice) -> Any:
        import pyarrow as pa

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

    def _field(self, field: int, name: str) -> Any:
        import pyarrow as pa

        from pcastream.sources.shards.table import TableColumn, is_numeric, is_vector, vector_length
        from pcastream.sources.shards.text_numbers import tidy

        if field == 0 and name in ("Unnamed: 0", "rownames"):
            return TableColumn(name, left_out=ROW_NAMES)
        for low, high in spans(0, self._rows, _CELLS_JUDGED):
            cells = self._arrow(field, slice(low, high))
            if is_numeric(cells.type) and not pa.types.is_dictionary(cells.type):
                if cells.null_count < len(cells):
                    return TableColumn(name)
            elif is_vector(cells.type) and (length := vector_length(cells)):
                return TableColumn(name, length)
            elif pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type):
                numbers, words = self._style.tally(map(tidy, cells.drop_null().to_pylist()))
                if numbers or words:
                    return TableColumn(name, left_out=None if numbers >= words else TEXT)
            elif cells.null_count < len(cells):
                return TableColumn(name, left_out=TEXT)
        return TableColumn(name, left_out=EMPTY if self._rows else None)

    @cached_property
    def schema(self) -> Schema:
        return self._table.schema(named=self._named or any(field.length for field in self._table.fields))

    @property
    def rows(self) -> int:
        return self._rows

    def side_column(self, name: str) -> SideColumn | None:
        if self._index is None or name not in (*self._index.names, "index"):
            return None
        level = self._index.get_level_values(name) if name in self._index.names else self._index.to_flat_index()
        return memory_column(np.asarray(level), name)

    def _read(self, selection: Selection, start: int, stop: int) -> Iterator[Batch]:
        import pyarrow as pa

        cells = pa.record_batch({str(i): self._arrow(i, slice(start, stop)) for i in self._table.needed(selection)})
        yield self._table.batch(cells, stop - start, selection, lambda row: f"row {start + row}")
