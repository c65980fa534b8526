"""A path inside a file that holds several arrays, such as ocean.nc/sst."""

from dataclasses import dataclass
from typing import Any

from pcastream.sources.storage.location import FileInfo, Location, joined


@dataclass(frozen=True)
class Member(Location):
    """Its bytes and its version are those of the whole file."""

    file: Location
    path: str

    @property
    def name(self) -> str:  # type: ignore[override]
        return f"{self.file.name}/{self.path}"

    @property
    def identity(self) -> str | None:
        return self.file.identity and f"{self.file.identity}/{self.path}"

    @property
    def is_remote(self) -> bool:  # type: ignore[override]
        return self.file.is_remote

    def __truediv__(self, key: str) -> Location:
        return Member(self.file, path) if (path := joined(self.path, key)) else self.file

    def read(self, key: str = "", start: int = 0, length: int | None = None) -> Any:
        return None if key else self.file.read("", start, length)

    def stat(self) -> FileInfo | None:
        return self.file.stat()


def file_of(location: Location) -> Location:
    return location.file if isinstance(location, Member) else location
