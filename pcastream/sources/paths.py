"""A path, folder, glob or URL as the files and stores that it stands for."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from pcastream.errors import AccessError, LimitError, SourceError, SourceNotFoundError, listed, quoted
from pcastream.sources.location import Local, Location
from pcastream.sources.s3 import Bucket

TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".csv.gz", ".tsv.gz")
SUFFIXES = (".npy", ".parquet", ".pq", *TABLE_SUFFIXES)
_STORE_MARKERS = {"zarr.json", ".zarray", ".zgroup"}
_DEEPEST = 12
_MOST_VISITS = 1_000_000


@dataclass(frozen=True)
class Reach:
    """What paths may name. With no `roots`, anything; otherwise what lies under them, relative to the first.

    A later root also goes by its folder's name, so that a client need not know where it lies.
    """

    roots: tuple[str, ...] | None = None

    def aliases(self) -> dict[str, str]:
        first, *later = self.roots or [""]
        named = {Path(root).name: root for root in reversed(later) if not root.startswith("s3://")}
        return {name: root for name, root in named.items() if not os.path.lexists(Path(first, name))}

    def locate(self, path: str) -> Location:
        if not path or "\0" in path or len(path) > 4096 or re.search("[\ud800-\udc7f\udd00-\udfff]", path):
            raise SourceError(f"{quoted(path)} is not a path. Give the path of a file, folder or store.")
        path = path.removeprefix("file://")
        if re.match(r"\w+://", path) and not path.startswith("s3://"):
            raise SourceError(f"{path.partition(':')[0]}:// addresses cannot be read. Give a local path or s3://.")
        head, _, rest = path.partition("/")
        if root := self.aliases().get(head):
            return Local(_absolute(Path(root, rest.lstrip("/"))), path, self._folders)
        if self.roots and not path.startswith(("/", "s3://")) and self.roots[0].startswith("s3://"):
            path = f"{self.roots[0]}/{path}"
        if path.startswith("s3://"):
            bucket = Bucket.at(path)
            if self.roots is not None and not any(f"{bucket.name}/".startswith(f"{root}/") for root in self.roots):
                raise AccessError(f"{quoted(bucket.name)} lies outside the data roots. Give a path inside one of them.")
            return bucket
        if self.roots is None:
            return Local(_absolute(Path(os.path.expanduser(path))), path)  # noqa: PTH111 (a bad ~ stays as it is)
        return Local(_absolute(Path(self.roots[0], path)), path, self._folders)

    @property
    def _folders(self) -> tuple[str, ...]:
        return tuple(root for root in self.roots or () if not root.startswith("s3://"))


def _absolute(path: Path) -> str:
    # Dots are resolved, since a parent is found by cutting the path; links are kept, for they may name a neighbour.
    return os.path.realpath(path) if ".." in path.parts else str(path.absolute())


def is_store(children: list[str]) -> bool:
    return not _STORE_MARKERS.isdisjoint(children)


def is_group(path: Path) -> bool:
    return any(os.path.exists(path / marker) for marker in ("zarr.json", ".zgroup"))  # noqa: PTH110 (never raises)


def is_hidden(name: str) -> bool:
    return name.startswith((".", "_", "~$"))  # also Spark's _SUCCESS and Excel's lock files


class Finder:
    """Lists shards, and remembers the files that it passed over."""

    def __init__(self, reach: Reach) -> None:
        self._reach, self._visits = reach, 0
        self.ignored: list[str] = []

    def find(self, path: str) -> list[Location]:
        location = self._reach.locate(path)
        if found := self._at(location):
            return found
        parts = path.split("/")
        if (magic := next((i for i, part in enumerate(parts) if re.search(r"[*?[]", part)), None)) is not None:
            base = self._reach.locate("/".join(parts[:magic]) or ("/" if magic else "."))
            if not magic and isinstance(base, Local):
                base = Local(base.path, "", base.roots)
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
            if named or location.name.lower().endswith((*SUFFIXES, *[".txt"] * (depth == _DEEPEST))):
                return [location]
            self.ignored.append(location.name)
            return []
        if any(location.read(marker, 0, 1) is not None for marker in sorted(_STORE_MARKERS, reverse=True)):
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
