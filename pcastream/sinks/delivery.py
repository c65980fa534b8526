"""Where output goes: a local path, or an object store. The writers see a local path either way."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from pcastream.disk.atomic import PARTIAL, output_path, storage_errors
from pcastream.errors import Error, OptionError
from pcastream.sinks.choosing import check_free
from pcastream.sinks.remote import METADATA, for_each, publish_store, put, remove_store
from pcastream.sources.storage.remote import RemotePath, is_url

T = TypeVar("T")
Destination = Path | RemotePath
_BYTES_TO_SEND = 64 << 20  # of finished chunks, which wait on the local disk until there are so many


def destination(out: str | os.PathLike[str]) -> Destination:
    if not is_url(text := os.fspath(out)):
        return output_path(out)
    if not ((found := RemotePath.at(text)).can_list and found.path):
        raise OptionError("The output must be a local path, or a key in a bucket, such as s3://bucket/scores.zarr.")
    if any(folder.lower().endswith(".zarr") for folder in found.path.split("/")[:-1]):
        raise OptionError("In an object store, output cannot go inside a Zarr store. Give a store of its own.")
    return found


def check_destination(out: Destination, *, overwrite: bool) -> None:
    """Refuse to replace what must stay. An object store's is judged by a local copy of its outline."""
    if isinstance(out, Path):
        check_free(out, overwrite=overwrite)
        return
    with storage_errors("a temporary file"), tempfile.TemporaryDirectory(prefix="pcastream-") as folder:
        outline = Path(folder, out.key)
        if children := out.children():
            outline.mkdir()
            for name in set(METADATA) & set(children):
                (outline / name).write_bytes(out.read(name) or b"")
        elif out.stat():
            outline.touch()
        check_free(outline, overwrite=overwrite)


class Delivery:
    """Output that is written straight to its place, at `path`."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def as_written(self, parts: Iterable[T]) -> Iterable[T]:
        """The parts that a writer takes, one after another."""
        return parts

    def shared(self, array: Path) -> Destination:
        """Where other processes put the chunks of an array that is being written."""
        return array.absolute()


class _Upload(Delivery):
    """Output that is written to a temporary folder and sent on. A Zarr store's chunks leave as they are finished."""

    def __init__(self, folder: Path, target: RemotePath) -> None:
        super().__init__(folder / target.key)
        self._folder, self._target, self._has_staged = folder, target, False
        self._stage = target / ".." / f".{target.key[:100]}.{os.urandom(6).hex()}{PARTIAL}"

    def _send(self, store: Path, files: list[Path]) -> None:
        self._has_staged = True
        for_each(lambda file: put(self._stage / file.relative_to(store).as_posix(), file), files)
        for file in files:
            file.unlink()
            with suppress(OSError):  # each chunk has a folder of its own, and `as_written` would search them all
                file.parent.rmdir()

    def as_written(self, parts: Iterable[T]) -> Iterable[T]:
        for part in parts:
            yield part
            for store in self._folder.glob(f"*{PARTIAL}/store"):  # as `staged_store` names it
                chunks = [file for file in store.rglob("*") if file.name not in METADATA and file.is_file()]
                if sum(file.stat().st_size for file in chunks) >= _BYTES_TO_SEND:
                    self._send(store, chunks)

    def shared(self, array: Path) -> Destination:
        self._has_staged, inside = True, array.relative_to(self._folder).parts[2:]
        return self._stage / "/".join(inside) if inside else self._stage

    def finish(self) -> None:
        if self.path.is_dir():
            self._send(self.path, [file for file in self.path.rglob("*") if file.is_file()])
            publish_store(self._stage, self._target)
            return
        for file in sorted(self._folder.iterdir(), key=self.path.__eq__):  # any file beside it goes first
            put(self._target / ".." / file.name, file)

    def clean_up(self) -> None:
        if self._has_staged:
            with suppress(Error):  # whatever stopped the write is the better message
                remove_store(self._stage)


@contextmanager
def delivery(out: Destination, *, overwrite: bool) -> Iterator[Delivery]:
    """What the block writes at the delivery's `path` appears at `out`, whole or not at all."""
    if isinstance(out, Path):
        yield Delivery(out)
        return
    check_destination(out, overwrite=overwrite)
    with storage_errors("a temporary file"), tempfile.TemporaryDirectory(prefix="pcastream-") as folder:
        upload = _Upload(Path(folder), out)
        try:
            yield upload
            upload.finish()
        finally:
            upload.clean_up()
