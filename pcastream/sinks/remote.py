"""Writing to an object store, which has no rename.

A file is one upload, and so appears whole. A Zarr store is gathered under a hidden prefix and then copied into place,
its metadata last: no reader opens it before that.
"""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from pcastream.errors import StorageError, quoted
from pcastream.sources.storage.location import RefusedError
from pcastream.sources.storage.remote import RemotePath

METADATA = ("zarr.json", ".zarray", ".zgroup", ".zattrs")
_REQUESTS_AT_ONCE = 16


def _request(location: RemotePath, call: Callable[[Any], object]) -> None:
    try:
        with location.asking() as store:
            call(store)
            return
    except RefusedError:
        raise StorageError(f"Cannot write {quoted(location.name)}: these credentials may not. Check them.") from None
    raise StorageError(f"Cannot write {quoted(location.name)}: a part of it has vanished. Try again.")


def put(location: RemotePath, data: bytes | Path) -> None:
    _request(location, lambda store: store.put(location.path, data, max_concurrency=4))


def delete(folder: RemotePath, keys: list[str]) -> None:
    if keys:
        _request(folder, lambda store: store.delete([(folder / key).path for key in keys]))


def for_each(function: Callable[[Any], object], items: Iterable[Any]) -> None:
    """Many requests at a time. The first failure stops those that have not started."""
    pool = ThreadPoolExecutor(_REQUESTS_AT_ONCE, "pcastream-upload")
    try:
        list(pool.map(function, items))
    finally:
        pool.shutdown(cancel_futures=True)


def _keys_by_rank(store: RemotePath) -> list[list[str]]:
    """The chunks; the metadata of the arrays inside; the metadata at the top."""
    ranks: list[list[str]] = [[], [], []]
    for entry in store.walk(depth=99):
        ranks[2 if entry.key in METADATA else int(entry.key.rpartition("/")[2] in METADATA)].append(entry.key)
    return ranks


def remove_store(store: RemotePath) -> None:
    for keys in reversed(_keys_by_rank(store)):
        delete(store, keys)


def publish_store(stage: RemotePath, target: RemotePath) -> None:
    """Replace whatever is at `target`."""
    ranks = _keys_by_rank(stage)
    remove_store(target)
    try:
        for keys in ranks:
            for_each(
                lambda key: _request(target, lambda store: store.copy((stage / key).path, (target / key).path)), keys
            )
    except BaseException:
        remove_store(target)
        raise
