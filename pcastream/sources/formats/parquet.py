"""A Parquet file. A row group is streamed a few rows at a time, or read a few columns at a time if that holds less."""

import json
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pcastream.errors import Error, SourceError, quoted
from pcastream.rows.batch import Batch
from pcastream.rows.schema import EMPTY, ROW_NAMES, TEXT, Schema
from pcastream.sources.shards.base import Block, FileShard, Layout, OpenOptions, Selection
from pcastream.sources.shards.table import TableColumn, TableReader, is_numeric, is_vector, vector_length
from pcastream.sources.shards.text_numbers import NumberStyle
from pcastream.sources.storage.location import LocalPath, Location
from pcastream.stats import Array

_BUFFER = 1 << 16
# A writer's usual page and dictionary, each both compressed and not.
_PAGES = 4 << 20


@contextmanager
def _opened(location: Location, metadata: Any = None) -> Iterator[Any]:
    try:
        # Arrow reads a file of its own without the GIL.
        with location.open() as file, pa.OSFile(file.name) if isinstance(location, LocalPath) else file as native:
            yield pq.ParquetFile(
                native, metadata=metadata, pre_buffer=False, buffer_size=_BUFFER, page_checksum_verification=True
            )
    except Error:
        raise
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise SourceError(
            f"{quoted(location.name)} is damaged, or is not Parquet: {quoted(str(error))}. Write it again."
        ) from error


def _decoded_bytes(kind: Any) -> float:
    """The bytes of one cell once it is read; infinite for text and vectors, whose size is not stored."""
    return (kind.bit_width + 1) / 8 if pa.types.is_primitive(kind) and not pa.types.is_null(kind) else math.inf


@dataclass(frozen=True, eq=False)
class _GroupReader:
    """Reads row groups. It holds all that a worker needs for that."""

    location: Location
    metadata: Any
    table: TableReader
    selection: Selection
    rows: int
    columns_at_once: int | None  # None streams them all together

    def _batches(self, reader: Any, groups: list[int]) -> Iterable[Any]:
        names = {self.table.fields[i].name for i in self.table.needed(self.selection)}
        leaves = [i for i, path in enumerate(reader.column_paths) if path[0] in names]
        if not (step := self.columns_at_once):
            return reader.iter_batches(self.rows, groups, column_indices=leaves, use_threads=False)
        parts = (reader.read_row_groups(groups, leaves[i : i + step], False) for i in range(0, len(leaves), step))
        columns = [column for part in parts for column in part.columns]
        return pa.table(columns, names=list(map(str, leaves))).to_batches(self.rows)

    def __call__(self, groups: list[int], first_row: int, start: int) -> Iterator[Batch]:
        """The rows of these groups, the first of which begins at `first_row`, from row `start` on."""
        with _opened(self.location, self.metadata) as file:
            for batch in self._batches(file.reader, groups):
                skipped = min(max(0, start - first_row), len(batch))
                if rows := len(batch) - skipped:
                    yield self._converted(batch.slice(skipped, rows), first_row + skipped)
                first_row += len(batch)

    def _converted(self, batch: Any, first_row: int) -> Batch:
        name = quoted(self.location.name)
        return self.table.batch(batch, len(batch), self.selection, lambda row: f"row {first_row + row} of {name}")


class ParquetShard(FileShard):
    def __init__(self, location: Location, options: OpenOptions) -> None:
        super().__init__(location)
        self._style = NumberStyle(na=options.na)

    @cached_property
    def _metadata(self) -> Any:
        with _opened(self.location) as file:
            return file.metadata

    @cached_property
    def _arrow(self) -> Any:
        with _opened(self.location, self._metadata) as file:
            return file.schema_arrow

    @cached_property
    def _table(self) -> TableReader:
        with _opened(self.location, self._metadata) as file:
            schema = self._arrow
            if len(set(schema.names)) < len(schema.names):
                raise SourceError(f"{quoted(self.name)} has columns that share a name. Make the names unique.")
            index = json.loads((schema.metadata or {}).get(b"pandas", "{}")).get("index_columns", [])
            return TableReader(tuple(self._field(file, column, index) for column in schema), self._style)

    @staticmethod
    def _field(file: Any, column: Any, index: list[Any]) -> TableColumn:
        if column.name in index:
            return TableColumn(column.name, left_out=ROW_NAMES)
        if not is_vector(column.type):
            return TableColumn(column.name, left_out=None if is_numeric(column.type) else TEXT)
        length = getattr(getattr(column.type, "storage_type", column.type), "list_size", 0)
        for batch in () if length else file.iter_batches(16, columns=[column.name], use_threads=False):
            if length := vector_length(batch.column(0)):
                break
        return TableColumn(column.name, length) if length else TableColumn(column.name, left_out=EMPTY)

    @cached_property
    def schema(self) -> Schema:
        return self._table.schema()

    @cached_property
    def _edges(self) -> Array:
        return np.cumsum([0, *(self._metadata.row_group(i).num_rows for i in range(self._metadata.num_row_groups))])

    @property
    def rows(self) -> int:
        return int(self._metadata.num_rows)

    def _group_reading(self, selection: Selection) -> tuple[int, int | None]:
        """The bytes that reading the longest row group holds, and the columns that it reads at once."""
        if not self.rows:
            return 0, None
        names = {self._table.fields[i].name for i in self._table.needed(selection)}
        group = self._metadata.row_group(int(np.diff(self._edges).argmax()))
        pages = sorted(
            _BUFFER + min(_PAGES, chunk.total_compressed_size + 2 * chunk.total_uncompressed_size)
            for chunk in map(group.column, range(group.num_columns))
            if chunk.path_in_schema in names or chunk.path_in_schema.rsplit(".", 2)[0] in names
        )
        # A few columns' dictionaries stay in cache, so reading by columns is the quicker way too.
        step = max(4, len(pages) // 16)
        # Arrow reserves a power of two of each column's values, and its allocator keeps a third more.
        reserved = 4 / 3 * (1 << (group.num_rows - 1).bit_length())
        decoded = reserved * sum(_decoded_bytes(field.type) for field in self._arrow if field.name in names)
        by_columns = decoded + 2 * sum(pages[-step:])
        return (int(by_columns), step) if by_columns < sum(pages) else (sum(pages), None)

    def layout(self, selection: Selection) -> Layout:
        fields = [self._table.fields[i] for i in self._table.needed(selection)]
        row_bytes = sum(48 * field.length if field.length else 32 for field in fields) + 200 * len(selection.extras)
        overhead = self._group_reading(selection)[0] + (16 << 20)
        return Layout(1, row_bytes, overhead, streamed=True, pieces=len(self._edges) - 1, by_column=len(fields) > 8)

    def blocks(self, selection: Selection, start: int, rows: int) -> Iterator[Block]:
        read = _GroupReader(
            self.location, self._metadata, self._table, selection, rows, self._group_reading(selection)[1]
        )
        edges, first = self._edges, int(np.searchsorted(self._edges, start, "right")) - 1
        while first < len(edges) - 1:
            last = max(first + 1, int(np.searchsorted(edges, edges[first] + rows, "right")) - 1)
            low, high = int(edges[first]), int(edges[last])
            if high > low:
                yield Block(max(low, start), high, partial(read, list(range(first, last)), low, start))
            first = last
