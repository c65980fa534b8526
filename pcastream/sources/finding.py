"""A path, folder, glob or URL as the files and stores that it stands for."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

from pcastream.errors import LimitError, SourceError, SourceNotFoundError, listed, quoted
from pcastream.sources.registry import MARKERS, SUFFIXES
from pcastream.sources.storage.location import LocalPath, Location
from pcastream.sources.storage.policy import PathPolicy

_DEEPEST = 12
_MOST_VISITS = 1_000_000


def is_store(children: list[str]) -> bool:
    return any(marker in children for marker in MARKERS)


def is_hidden(name: str) -> bool:
    return name.startswith((".", "_", "~$"))  # also Spark's _SUCCESS and Excel's lock files


class ShardFinder:
    """Lists shards, and remembers the files that it passed over."""

    def __init__(self, paths: PathPolicy) -> None:
        self._paths, self._visits = paths, 0
        self.ignored: list[str] = []

    def find(self, path: str) -> list[Location]:
        location = self._paths.locate(path)
        if found := self._at(location):
            return found
        parts = path.split("/")
        if (magic := next((i for i, part in enumerate(parts) if re.search(r"[*?[]", part)), None)) is not None:
            base = self._paths.locate("/".join(parts[:magic]) or ("/" if magic else "."))
            if not magic and isinstance(base, LocalPath):
                base = LocalPath(base.path, "", base.roots)
            matches = {match.name: match for match in self._matches(base, list(filter(None, parts[magic:])), _DEEPEST)}
            if found := [shard for _, match in sorted(matches.items()) for shard in self._at(match, named=False)]:
                return found
            raise SourceNotFoundError(f"No data file matches {quoted(path)}. Check the pattern.")
        if children := location.children():
            raise SourceNotFoundError(
                f"The folder {quoted(path)} holds no Zarr store and no file ending in {', '.join(SUFFIXES)}. "
                f"It holds: {listed(children)}."
            )
        raise SourceNotFoundError(f"{quoted(path)} does not exist, or is empty. Check the path.")

    def _visit(self) -> None:
        self._visits += 1
        if self._visits > _MOST_VISITS:
            raise LimitError(f"The source spans more than {_MOST_VISITS:,} files and folders. Narrow it.")

    def _at(self, location: Location, *, named: bool = True, depth: int = _DEEPEST) -> list[Location]:
        self._visit()
        if location.stat():
            # A .txt file counts if a glob matched it, but in a folder it is likelier a README.
            if named or location.name.lower().endswith((*SUFFIXES, ".txt") if depth == _DEEPEST else SUFFIXES):
                return [location]
            self.ignored.append(location.name)
            return []
        if any(location.read(marker, 0, 1) is not None for marker in MARKERS):
            return [location]
        if not depth:
            raise LimitError(f"{quoted(location.name)} is more than {_DEEPEST} folders deep. Is a link circular?")
        children = [location / name for name in location.children() if not is_hidden(name)]
        return [shard for child in children for shard in self._at(child, named=False, depth=depth - 1)]

    def _matches(self, location: Location, parts: list[str], depth: int) -> Iterator[Location]:
        self._visit()
        if not parts:
            yield location
            return
        if ".." in parts:
            raise SourceError("A glob cannot hold `..` after a wildcard. Write the folder in full.")
        children = location.children()
        if parts[0] == "**":
            yield from self._matches(location, parts[1:] or ["*"], depth)
            for name in children if depth and parts[1:] and not is_store(children) else ():
                yield from () if is_hidden(name) else self._matches(location / name, parts, depth - 1)
            return
        for name in children:
            if name == parts[0] or (fnmatchcase(name, parts[0]) and (name[0] == parts[0][0] or not is_hidden(name))):
                yield from self._matches(location / name, parts[1:], depth)
