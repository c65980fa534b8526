"""The sources that lie under some roots, for a user to choose from."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from pcastream.errors import Error, InputError
from pcastream.sources.conventions.anndata import is_anndata
from pcastream.sources.finding import SUFFIXES, is_hidden, is_store
from pcastream.sources.formats.zarr.array import find_node
from pcastream.sources.storage.location import Location
from pcastream.sources.storage.policy import PathPolicy

_DEEPEST = 6
_MOST_VISITS = 2000


def list_sources(paths: PathPolicy) -> dict[str, Any]:
    """Each is spelled as `source` takes it. What cannot be read is passed over."""
    assert paths.roots
    aliases, warnings = {root: name for name, root in paths.aliases().items()}, []
    visited: list[dict[str, str] | None] = []
    for root in paths.roots:
        start = root if root.startswith("s3://") else aliases.get(root) or os.path.relpath(root, paths.roots[0])
        try:
            visited += islice(_under(paths.locate(start), _DEEPEST), _MOST_VISITS + 1 - len(visited))
        except Error as error:
            warnings.append(str(error))
    return {"sources": list(filter(None, visited)), "truncated": len(visited) > _MOST_VISITS, "warnings": warnings}


def _entry(location: Location, form: str) -> dict[str, str]:
    return {"source": location.name.removeprefix("./"), "format": form}


def _under(folder: Location, depth: int) -> Iterator[dict[str, str] | None]:
    """An entry, or None, for everything that is visited."""
    children = folder.children()
    if is_store(children) and (node := find_node(folder)):
        if node.is_array or is_anndata(node):
            yield _entry(folder, "zarr" if node.is_array else "anndata")
        else:
            yield from (_entry(folder / key, "zarr") for key in node.arrays())
        return
    for child in (folder / name for name in children if not is_hidden(name) and name.isprintable()):
        yield None
        with suppress(InputError):
            if not child.stat():
                yield from _under(child, depth - 1) if depth else ()
            elif suffix := next(filter(child.name.lower().endswith, SUFFIXES), None):
                yield _entry(child, {".npy": "npy", ".parquet": "parquet", ".pq": "parquet"}.get(suffix, "csv"))
