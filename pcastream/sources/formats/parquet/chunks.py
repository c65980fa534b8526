"""The footer's entries for column chunks. pyarrow aborts the process on a damaged one, so they are checked first."""

import io
from contextlib import suppress
from typing import Any

import pyarrow.parquet as pq


class _CheckedError(Exception):
    """Arrow has come to its first read."""


class _Unreadable(io.RawIOBase):
    """Stands for a file of any size."""

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        return self.tell()

    def tell(self) -> int:
        return 1 << 62

    def read(self, size: int = -1) -> bytes:
        raise _CheckedError


def check_chunks(metadata: Any) -> None:
    """Have Arrow plan a read of everything. That visits each entry, and turns its C++ exceptions into Python's."""
    reader = pq.ParquetReader()
    reader.open(_Unreadable(), metadata=metadata, pre_buffer=True)
    with suppress(_CheckedError):
        next(reader.iter_batches(1, range(metadata.num_row_groups), use_threads=False), None)
    del reader  # It keeps the error, whose traceback keeps this frame: a cycle through C++, which is never collected.


def null_count(chunk: Any, physical_type: str) -> int | None:
    """None if the footer does not say. `physical_type` is the column's, in the schema."""
    if chunk.physical_type != physical_type:
        raise OSError("a column has two types in the footer")
    return chunk.statistics.null_count if chunk.is_stats_set else None


def chunk_bytes(chunk: Any) -> tuple[int, int]:
    """Where a column's bytes in one row group start and stop."""
    start = min(chunk.dictionary_page_offset or chunk.data_page_offset, chunk.data_page_offset)
    return start, start + chunk.total_compressed_size
