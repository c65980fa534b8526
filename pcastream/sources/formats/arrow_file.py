"""An Arrow IPC file (Feather) or stream, read a record batch at a time."""

from collections.abc import Iterator
from contextlib import closing
from functools import cached_property
from typing import Any, NamedTuple

import pyarrow as pa

from pcastream.errors import Error, quoted
from pcastream.rows.schema import Schema
from pcastream.sources.formats.arrow_ipc import decoded_bytes, unpacked_bytes
from pcastream.sources.formats.arrow_stream import HEAD_BYTES, blocks_of, bytes_of, judged_columns
from pcastream.sources.formats.frames import FrameShard
from pcastream.sources.shards.base import Block, FileShard, Layout, OpenOptions, Selection
from pcastream.sources.shards.raw import File
from pcastream.sources.shards.table import TableReader, index_columns
from pcastream.sources.storage.compression import check_unpacked
from pcastream.sources.storage.location import LocalPath, Location, Upload
from pcastream.sources.storage.memory import check_memory

_BATCHES_HELD = 3  # the one that is read, and those that the blocks of two rounds are slices of


class _Head(NamedTuple):
    table: TableReader
    batch_bytes: int
    cell_bytes: list[float]  # for each field
    rows: int | None  # of the file, if it is all in its head


class ArrowFileShard(FileShard):
    def __init__(self, location: Location, options: OpenOptions) -> None:
        super().__init__(location)
        self._options, self.portable = options, False

    def _check_batch(self, size: float) -> None:
        cure = "Raise `memory`, or write it in shorter batches"
        check_memory(_BATCHES_HELD * size, self._options.memory, f"The record batches of {quoted(self.name)}", cure)

    def _batches(self, fields: list[int] | None = None) -> Iterator[Any]:
        """Of all the fields, an empty batch comes first, so that even a file without rows shows its columns."""
        file, location = File.at(self.location), self.location
        try:
            if isinstance(location, Upload):
                check_unpacked(location, unpacked_bytes(location.data))
            # Arrow reads a file of its own without the GIL.
            with (
                location.open() as stream,
                pa.OSFile(stream.name) if isinstance(location, LocalPath) else stream as native,
            ):
                if file.read(0, 6) == b"ARROW1":
                    reader = pa.ipc.open_file(native)
                    self._check_batch(file.entry.size / max(1, reader.num_record_batches))
                    batches = map(reader.get_batch, range(reader.num_record_batches))
                else:
                    batches = reader = pa.ipc.open_stream(native)
                if fields is None:
                    index_columns(reader.schema)  # while a fault in it still counts as damage
                    yield pa.RecordBatch.from_pylist([], reader.schema)
                decoded = 0.0
                for batch in batches:
                    self._check_batch(batch.get_total_buffer_size())
                    batch = batch if fields is None else batch.select(fields)
                    batch.validate(full=True)  # Arrow trusts offsets, and would read outside its buffers
                    if isinstance(location, Upload):
                        check_unpacked(location, decoded := decoded + sum(map(decoded_bytes, batch.columns)))
                    yield batch
        except Error:
            raise
        except (pa.ArrowException, OSError, ValueError, AttributeError) as error:
            raise file.damaged(error) from error

    @cached_property
    def _head(self) -> _Head:
        head, size = [], 0
        with closing(self._batches()) as batches:  # type: ignore[type-var]
            for batch in batches:
                head.append(batch)
                if (size := size + bytes_of(batch)) >= HEAD_BYTES:
                    break
        cells = pa.Table.from_batches(head)
        frame, is_whole = FrameShard(cells, self._options), size < HEAD_BYTES
        table = frame.table if is_whole else judged_columns(frame, cells.schema)
        cell_bytes = [bytes_of(column) / max(1, len(cells)) for column in cells.columns]
        return _Head(table, max(map(bytes_of, head)), cell_bytes, len(cells) if is_whole else None)

    @cached_property
    def schema(self) -> Schema:
        return self._head.table.schema()

    @property
    def rows(self) -> int | None:
        return self._head.rows

    def most_rows(self, limit: int) -> int | None:
        rows = 0
        for batch in self._batches([]):
            if (rows := rows + len(batch)) > limit:
                return None
        return rows

    def layout(self, selection: Selection) -> Layout:
        head, extras = self._head, Selection(selection.columns[:0], selection.extras)
        extra_bytes = sum(64 + head.cell_bytes[field] for field in head.table.needed(extras))
        row_bytes = 24 * len(selection.columns) + 3 * extra_bytes
        return Layout(1, row_bytes, shared=HEAD_BYTES + _BATCHES_HELD * head.batch_bytes, extra_bytes=extra_bytes)

    def blocks(self, selection: Selection, start: int, rows: int) -> Iterator[Block]:
        table = self._head.table
        return blocks_of(self._batches(table.needed(selection)), table, selection, start, rows, self.place)
