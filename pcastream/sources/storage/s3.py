"""S3, through obstore. Credentials come from the environment of whichever process reads, and are never kept."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import lru_cache
from typing import Any, BinaryIO

from pcastream.errors import SourceError, SourceNotFoundError, UnavailableError, quoted, require
from pcastream.sources.storage.location import FileInfo, Location, RefusedError, joined


@lru_cache(maxsize=16)
def _store(bucket: str, settings: tuple[tuple[str, str], ...]) -> Any:
    plain_http = any("ENDPOINT" in name and value.startswith("http://") for name, value in settings)
    return require("obstore.store", "s3").S3Store(
        bucket,
        client_options={"allow_http": plain_http, "connect_timeout": timedelta(seconds=2)},
        retry_config={
            "max_retries": 4,
            "retry_timeout": timedelta(seconds=4),
            "backoff": {"init_backoff": timedelta(seconds=0.1), "max_backoff": timedelta(seconds=1), "base": 2},
        },
    )


@dataclass(frozen=True)
class S3Path(Location):
    bucket: str
    path: str

    @classmethod
    def at(cls, url: str) -> "S3Path":
        bucket, _, path = url.removeprefix("s3://").partition("/")
        if not bucket.replace("-", "").replace(".", "").replace("_", "").isalnum():
            raise SourceError("An S3 address is s3://bucket/key. Keys and secrets go in the AWS_ settings.")
        if path and {"", ".", ".."} & set(path.rstrip("/").split("/")):
            raise SourceError(f"{quoted(url)} has an empty or dotted part. Write the key in full.")
        return cls(bucket, path.rstrip("/"))

    @property
    def name(self) -> str:  # type: ignore[override]
        return f"s3://{self.bucket}/{self.path}".rstrip("/")

    @property
    def identity(self) -> str:
        return self.name

    def __truediv__(self, key: str) -> "S3Path":
        return S3Path(self.bucket, joined(self.path, key))

    @contextmanager
    def _asking(self) -> Iterator[Any]:
        """obstore's messages may quote a signed request, so none of their text is passed on."""
        errors = require("obstore.exceptions", "s3")
        try:
            yield _store(self.bucket, tuple(sorted(item for item in os.environ.items() if item[0].startswith("AWS_"))))
        except (FileNotFoundError, ValueError, errors.BaseError) as error:
            text = str(error)
            if "NoSuchBucket" in text:
                raise SourceNotFoundError(f"The bucket {quoted(self.bucket)} does not exist. Check its name.") from None
            if isinstance(error, FileNotFoundError | errors.NotFoundError):
                return
            denied = isinstance(error, errors.PermissionDeniedError | errors.UnauthenticatedError)
            if denied or "403 Forbidden" in text or "401 Unauthorized" in text:
                raise RefusedError(
                    f"S3 refused the keys for {quoted(self.name)}. "
                    "Check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and the bucket's policy."
                ) from None
            if "416 Range" in text or isinstance(error, ValueError | errors.InvalidPathError):
                raise SourceError(f"{quoted(self.name)} is cut short, or is not a valid key. Check it.") from None
            raise UnavailableError(
                f"The S3 endpoint gave no usable answer for {quoted(self.name)}. "
                "Check AWS_ENDPOINT_URL, AWS_REGION, the credentials and the network."
            ) from None

    def read(self, key: str = "", start: int = 0, length: int | None = None) -> Any:
        part: Any = {"suffix": -start} if start < 0 else (start, start + length) if length else None
        try:
            with self._asking() as store:
                found = store.get(
                    joined(self.path, key) if key else self.path, options={"range": part} if part else None
                )
                return memoryview(found.bytes())
        except RefusedError:
            # Keys that may list only some prefixes get a refusal for an absent object too.
            folder, _, name = joined(self.path, key).rpartition("/") if key else self.path.rpartition("/")
            if name in S3Path(self.bucket, folder).children():
                raise
        return None

    def stat(self) -> FileInfo | None:
        entry = None
        try:
            with self._asking() as store:
                entry = _entry("", store.head(self.path)) if self.path else None
        except RefusedError:  # the keys may be allowed `path/*` alone
            if not self.children():
                raise
        # Some tools mark a folder with an empty object of its name.
        return None if entry and not entry.size and self.children() else entry

    def children(self) -> list[str]:
        with self._asking() as store:
            found = store.list_with_delimiter(self.path or None)
            paths = [*found["common_prefixes"], *(item["path"] for item in found["objects"])]
            return sorted({path.rpartition("/")[2] for path in paths if path != self.path})
        return []

    def walk(self, depth: int) -> Iterator[FileInfo]:
        with self._asking() as store:
            for page in store.list(self.path or None, chunk_size=1000):
                yield from (_entry(item["path"].removeprefix(self.path).lstrip("/"), item) for item in page)

    def open(self) -> BinaryIO:
        return io.BufferedReader(_RangeReader(self), 1 << 20)


def _entry(key: str, item: dict[str, Any]) -> FileInfo:
    return FileInfo(key, item["size"], f"{item['size']}:{item['e_tag'] or item['last_modified']}")


class _RangeReader(io.RawIOBase):
    """An object as a file, whose failures are this module's errors."""

    def __init__(self, location: S3Path) -> None:
        entry = location.stat()
        self._location, self._size, self._position = location, entry.size if entry else 0, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = (0, self._position, self._size)[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        length = min(len(buffer), self._size - self._position)
        data = (self._location.read("", self._position, length) if length > 0 else None) or b""
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
