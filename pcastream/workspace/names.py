"""Names: one small file each, whose first line points at a model and whose others are receipts of updates."""

import json
import os
import re
import zlib
from dataclasses import asdict, dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from pcastream.disk.atomic import atomic_file
from pcastream.errors import ModelFileError, OptionError, quoted

DEFAULT = "default"
_MOST_RECEIPTS = 10_000


def is_id(text: Any) -> bool:
    return isinstance(text, str) and re.fullmatch("[0-9a-f]{16}", text) is not None


def checked_name(name: Any) -> str:
    name = DEFAULT if name is None else name
    if not (isinstance(name, str) and re.fullmatch(r"\w[\w.@+-]*", name) and len(name.encode()) <= 128):
        raise OptionError(
            f"{quoted(name)} is not a usable name. "
            "Start with a letter or digit, and use up to 128 of those and ._@+- in all."
        )
    if is_id(name.lower()):
        raise OptionError(f"{quoted(name)} looks like a model's id, so it cannot be a name. Choose another.")
    return name


@dataclass(frozen=True)
class Pointer:
    """A name, and the id of its model."""

    name: str
    model: str
    origin: str | None = None  # a hash of the source that was fitted
    updates: int = 0  # since that fit


class Receipt(NamedTuple):
    """The record of an update that had an idempotency key, from which a retry is answered."""

    key: str  # hashed, as is `body`
    body: str
    model: str
    n: int
    explained: float


@lru_cache(maxsize=256)
def _file_name(name: str) -> str:
    # The checksum keeps `a` and `A` apart on file systems that do not.
    return f"{checked_name(name)}.{zlib.crc32(name.encode()):08x}.json"


@lru_cache(maxsize=256)
def _parsed(line: bytes) -> Pointer:
    pointer = Pointer(**json.loads(line))
    if not is_id(pointer.model):
        raise ValueError("not an id")
    return pointer


class Names:
    def __init__(self, folder: Path) -> None:
        self._folder, self._prefix = folder, f"{folder}{os.sep}"

    def get(self, name: str) -> Pointer | None:
        """The name's pointer. It is read from disk each time, so that every process sees a move at once."""
        return self._read(_file_name(name))

    def get_unless_damaged(self, name: str) -> Pointer | None:
        """As `get`, but None for a damaged file, which the caller is about to replace."""
        try:
            return self.get(name)
        except ModelFileError:
            return None

    def _read(self, file_name: str) -> Pointer | None:
        try:
            descriptor = os.open(self._prefix + file_name, os.O_RDONLY)
            try:
                return _parsed(os.read(descriptor, 1024).partition(b"\n")[0])
            finally:
                os.close(descriptor)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, ValueError, TypeError):
            name = quoted(file_name.rsplit(".", 2)[0])
            raise ModelFileError(f"The name {name} is damaged. Point it at a model again, or remove it.") from None

    def files(self) -> list[str]:
        return sorted(path.name for path in self._folder.glob("*.json"))

    def all(self) -> tuple[list[Pointer], bool]:
        """The pointers that can be read, and whether all could."""
        found, whole = list[Pointer](), True
        for file_name in self.files():
            try:
                found += filter(None, [self._read(file_name)])
            except ModelFileError:
                whole = False
        return found, whole

    def _receipts(self, name: str) -> bytes:
        """The lines as one block: thousands of small objects for each update would fragment a server's heap."""
        try:
            with (self._folder / _file_name(name)).open("rb") as file:
                file.readline()
                return file.read()
        except FileNotFoundError:
            return b""

    def receipt(self, name: str, key: str) -> Receipt | None:
        start = (lines := self._receipts(name)).find(f'["{key}"'.encode())
        return None if start < 0 else Receipt(*json.loads(lines[start : lines.index(b"\n", start)]))

    def put(self, pointer: Pointer, receipt: Receipt | None = None) -> None:
        """One rename moves the name and records the receipt, so a crash leaves both or neither."""
        earlier = self._receipts(pointer.name)
        start = earlier.index(b"\n") + 1 if receipt and earlier.count(b"\n") >= _MOST_RECEIPTS else 0
        with atomic_file(self._folder / _file_name(pointer.name)) as file:
            file.writelines([json.dumps(asdict(pointer)).encode() + b"\n", memoryview(earlier)[start:]])
            file.write(json.dumps(receipt).encode() + b"\n" if receipt else b"")

    def remove(self, name: str) -> None:
        (self._folder / _file_name(name)).unlink(missing_ok=True)
