"""A location as a file that is read by ranges, and so holds no descriptor."""

import io
from typing import Any

from pcastream.sources.storage.location import Location

_LEAST_WINDOW, _MOST_WINDOW = 1 << 20, 8 << 20


class RangeReader(io.RawIOBase):
    """It asks an object store for more than is read, and for ever more while it is read from front to back."""

    def __init__(self, location: Location) -> None:
        entry = location.stat()
        self._location, self._size, self._position = location, entry.size if entry else 0, 0
        self._window, self._start = memoryview(b""), 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = (0, self._position, self._size)[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        if not 0 <= (offset := self._position - self._start) < len(self._window):
            window = max(_LEAST_WINDOW, min(2 * offset, _MOST_WINDOW) if offset == len(self._window) else 0)
            length = min(max(len(buffer), window if self._location.is_remote else 0), self._size - self._position)
            found = self._location.at_hand(self._position) or self._location.read("", self._position, length)
            self._window, self._start, offset = found or memoryview(b""), self._position, 0
        data = self._window[offset : offset + len(buffer)]
        buffer[: len(data)] = data
        self._position += len(data)
        if not self._location.is_remote:
            self._window = memoryview(b"")
        return len(data)
