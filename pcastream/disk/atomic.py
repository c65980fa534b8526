"""Writes that appear whole or not at all."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from pcastream.errors import OptionError, StorageError

PARTIAL = ".partial"


@contextmanager
def storage_errors(what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        cause = "the disk is full" if full else os.strerror(error.errno).lower() if error.errno else "the write failed"
        cure = "Free some space and try again." if full else "Check the path and its permissions."
        raise StorageError(f"Cannot write {what}: {cause}. {cure}") from error


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    elif os.path.lexists(path):
        path.unlink(missing_ok=True)


def _hidden_beside(path: Path) -> Path:
    return path.with_name(f".{path.name[:100]}.{os.urandom(6).hex()}{PARTIAL}")


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """A hidden path for a file, which takes the place of `path` if the block succeeds."""
    stage = _hidden_beside(path)
    try:
        with storage_errors(path.name):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield stage
            stage.replace(path)
    finally:
        remove(stage)


@contextmanager
def staged_store(path: Path) -> Iterator[Path]:
    """As `staged`, for a Zarr store. It is one level further down, or a group around it would count it as a member."""
    stage = _hidden_beside(path)
    try:
        with storage_errors(path.name):
            stage.mkdir(parents=True)
            yield stage / "store"
            if os.path.lexists(path):
                _swap_folder(stage / "store", path, stage / "former")
            else:
                (stage / "store").rename(path)
    finally:
        remove(stage)


def _swap_folder(stage: Path, path: Path, aside: Path) -> None:
    # No portable call replaces a folder that has files, so the old one steps aside first.
    former = path.rename(aside)
    try:
        stage.rename(path)
    except BaseException:
        former.rename(path)
        raise


@contextmanager
def atomic_file(path: Path, *, durable: bool = True) -> Iterator[BinaryIO]:
    """Write a file by rename. `durable` also waits for the disk, for what cannot be computed again."""
    with staged(path) as stage, stage.open("wb") as file:
        yield file
        if durable:
            file.flush()
            os.fsync(file.fileno())


def output_path(out: str | os.PathLike[str]) -> Path:
    text = os.fspath(out)
    if "://" in text or "\0" in text or not text:
        raise OptionError("The output must be a local path. Copy the result elsewhere afterwards.")
    return Path(os.path.expanduser(text))  # noqa: PTH111 (a bad ~ stays as it is)
