"""The columns that a source has."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from pcastream.errors import DataError, Notice, quoted
from pcastream.rows.grid import Grid

# Why a column is left out unless asked for.
TEXT = "not numeric"
ROW_NAMES = "row names"
EMPTY = "empty"
BESIDE_VECTOR = "beside a column of vectors"
UNREAD_VECTORS = "nested vectors"


class TableReading(NamedTuple):
    """How a text table was read. Lines count from 1."""

    delimiter: str
    decimal: str
    header_line: int | None
    first_line: int  # of data


@dataclass(frozen=True, eq=False)
class Schema:
    """The columns of a source."""

    width: int
    names: tuple[str, ...] | None = None
    left_out: Mapping[int, str] = field(default_factory=dict)
    grid: Grid | None = None
    notices: tuple[Notice, ...] = ()  # about how it was read
    reading: TableReading | None = None
    vectors: Mapping[int, str] = field(default_factory=dict)  # where each column of vectors starts, and its name

    def label(self, position: int) -> str:
        return self.names[position] if self.names else self.grid.label(position) if self.grid else str(position)

    @cached_property
    def index(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.names or ())}

    @cached_property
    def _repeated(self) -> set[str]:
        return {name for name, count in Counter(self.names or ()).items() if count > 1}

    def find(self, name: str) -> int | None:
        if len(self.index) < self.width and name in self._repeated:
            raise DataError(f"More than one column is named {quoted(name)}. Make the names unique.")
        return self.index.get(name)


def quoted_label(label: str) -> str:
    return label if label.isdigit() else quoted(label)
