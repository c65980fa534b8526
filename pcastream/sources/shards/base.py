"""What every format provides: a schema, a fingerprint, a layout and blocks of rows."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from pcastream.disk.hashing import digest
from pcastream.errors import SourceChangedError, quoted
from pcastream.rows.schema import Schema
from pcastream.sources.storage.location import Location
from pcastream.stats import Array
from pcastream.stats.values import dense

if TYPE_CHECKING:
    from pcastream.sources.shards.side_column import SideColumn


@dataclass(frozen=True, eq=False)
class Selection:
    columns: Array  # the positions to read as numbers
    verbatim: tuple[int, ...] = ()  # the positions to read as they are, such as ids and labels
    threads: int = 1  # that may parse a text file, whose blocks are not known until it is parsed


@dataclass(frozen=True, eq=False)
class Batch:
    values: Any  # (m, columns), dense or CSR
    verbatim: tuple[Array, ...] = ()
    notes: Counter[str] = field(default_factory=Counter)  # each has a # where its count goes

    def __len__(self) -> int:
        return int(self.values.shape[0])

    def dense(self) -> Array:
        return dense(self.values)


def counted_notes(notes: Counter[str]) -> list[str]:
    return [note.replace("#", f"{count:,}", 1) for note, count in notes.items()]


@dataclass(frozen=True, eq=False)
class Block:
    """Consecutive rows of a shard. `read` runs in a worker.

    A block of a Dask array has a `key` in `graph`, and its `read` takes that key's value.
    """

    start: int
    stop: int
    read: Callable[..., Iterable[Batch]]
    held: int = 0  # bytes that it holds before it is read
    key: Any = None
    graph: Any = None

    def batches(self) -> Iterable[Batch]:
        """Read the block here and now."""
        if self.key is None:
            return self.read()
        from dask.base import get_scheduler
        from dask.threaded import get

        return self.read((get_scheduler() or get)(self.graph, self.key))


@dataclass(frozen=True)
class Layout:
    """What reading costs one thread: `overhead + rows * row_bytes` for a block of so many rows."""

    band: int  # rows that are stored together; a block is a whole number of these
    row_bytes: float
    overhead: int = 0
    lone_row_bytes: float | None = None  # in place of `row_bytes` for a block of exactly one band, if that is less
    divisible: bool = False  # part of a band takes less memory, at the price of decoding its chunks again
    streamed: bool = False  # a block of any length comes in batches of the rows asked for
    sparse: bool = False  # `overhead` covers a block of any length, and `rows` only caps it
    pieces: int | None = None  # how many parts can be read at the same time, if that is not the number of bands
    shared: int = 0  # bytes that reading holds once, however many threads there are
    by_column: bool = False  # each column costs some calls in every block, so blocks should be long
    advice: str | None = None  # how a better layout would speed the read


class Shard(ABC):
    """One array or file."""

    name: str
    identity: str | None = None  # None for data in this process, which is never cached
    portable = False  # whether a worker elsewhere can read the blocks itself
    lazy = False  # whether the blocks are keys of a Dask graph

    @property
    @abstractmethod
    def schema(self) -> Schema: ...

    @property
    @abstractmethod
    def rows(self) -> int | None:
        """None if only reading can tell."""

    @property
    def is_empty(self) -> bool:
        return self.rows == 0

    def keep_empty_rows(self) -> None:  # noqa: B027
        """From now on, read a row of empty cells as missing values, where it would pass for padding."""

    @abstractmethod
    def layout(self, selection: Selection) -> Layout: ...

    @abstractmethod
    def blocks(self, selection: Selection, start: int, rows: int) -> Iterator[Block]:
        """Blocks of about `rows` rows, from row `start` on."""

    def fingerprint(self, rows: int | None = None) -> str:
        """A fingerprint of the whole shard, or of its first `rows`, as they were when it was first asked for."""
        return ""

    def check_unchanged(self) -> None:  # noqa: B027
        """Refuse a shard that is no longer what `fingerprint` saw."""

    def probe(self) -> Callable[[], bool] | None:
        """What a worker calls to tell whether it sees the shard."""
        return None

    @property
    def settled_rows(self) -> int:
        """How many rows an append would leave untouched."""
        return 0

    def side_column(self, name: str) -> "SideColumn | None":
        """A column that is stored beside the shard, such as an AnnData annotation."""
        return None

    def row_coordinate(self) -> Any:
        """The xarray coordinate along the rows, if there is one."""
        return None

    def place(self, row: int) -> str:
        """Where a row is, for a message."""
        return f"row {row} of {quoted(self.name)}" if self.identity else f"row {row}"

    def changed(self) -> SourceChangedError:
        return SourceChangedError.of(self.name)


class FileShard(Shard):
    """A shard that is one file, so any change to it changes every row's fingerprint."""

    def __init__(self, location: Location) -> None:
        self.location, self.name, self.identity = location, location.name, location.identity
        self.portable = self.identity is not None

    @cached_property
    def _entry(self) -> Any:
        return self.location.stat()

    @property
    def is_empty(self) -> bool:
        return self._entry is not None and self._entry.size < 1 << 20 and self.rows == 0  # a large file stays unopened

    def fingerprint(self, rows: int | None = None) -> str:
        return digest(self._entry, rows)

    def check_unchanged(self) -> None:
        if self.location.stat() != self._entry:
            raise self.changed()

    def probe(self) -> Callable[[], bool]:
        return partial(is_visible, self.location, "")


def is_visible(location: Location, key: str) -> bool:
    return location.read(key, 0, 1) is not None


def spans(start: int, stop: int, rows: int, band: int = 1) -> Iterator[tuple[int, int]]:
    """Ranges of at most `rows`. None crosses the edge of a band unless it is made of whole bands."""
    while start < stop:
        edge = (start // band + max(1, rows // band)) * band
        end = min(stop, edge, start + rows)
        yield start, end
        start = end
