"""The sources that lie under some roots, for a user to choose from."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from pcastream.errors import Error, InputError, Notice
from pcastream.sources.conventions.anndata import is_anndata
from pcastream.sources.finding import is_hidden, is_store
from pcastream.sources.opening import open_node
from pcastream.sources.registry import format_at, format_by_log, format_by_name
from pcastream.sources.storage.location import Location
from pcastream.sources.storage.policy import PathPolicy
from pcastream.sources.storage.remote import is_url
from pcastream.sources.unread import logged_table

_DEEPEST = 6
_MOST_VISITS = 2000
Found = tuple[Location, str]  # a source, and the name of its format


def find_sources(paths: PathPolicy) -> tuple[list[Found], bool, list[Notice]]:
    """The sources, whether there may be more, and a notice for each root that cannot be read."""
    assert paths.roots
    aliases, notices = {root: name for name, root in paths.aliases().items()}, []
    visited: list[Found | None] = []
    for root in paths.roots:
        start = root if is_url(root) else aliases.get(root) or os.path.relpath(root, paths.roots[0])
        try:
            visited += islice(_under(paths.locate(start), _DEEPEST), _MOST_VISITS + 1 - len(visited))
        except Error as error:
            notices.append(Notice("unreadable_root", "{cause}", cause=str(error)))
    return list(filter(None, visited)), len(visited) > _MOST_VISITS, notices


def _under(folder: Location, depth: int) -> Iterator[Found | None]:
    """An entry, or None, for everything that is visited."""
    children = folder.children()
    if is_store(children) and (node := open_node(folder, PathPolicy())):
        if node.is_array or is_anndata(node):
            yield (folder, format_at(folder).name if node.is_array else "anndata")
        else:
            yield from ((folder / key, format_at(folder).name) for key in node.arrays())
        return
    if (form := format_by_log(children)) and "dataset_dict.json" not in children:  # each split is a source
        yield folder, form.name
        return
    if logged_table(folder, children):
        return
    for child in (folder / name for name in children if not is_hidden(name) and name.isprintable()):
        yield None
        with suppress(InputError):
            if not child.stat():
                yield from _under(child, depth - 1) if depth else ()
            elif form := format_by_name(child.name):
                yield child, form.name
