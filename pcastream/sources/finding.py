"""A path, folder, glob or URL as the files and stores that it stands for."""

import posixpath
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import partial

from pcastream.errors import AccessError, LimitError, Notice, SourceError, SourceNotFoundError, listed, quoted
from pcastream.sources.registry import MARKERS, SUFFIXES, format_at, format_by_log, format_by_name, format_function
from pcastream.sources.shards.partitions import Keys, keys_in
from pcastream.sources.storage.location import LocalPath, Location
from pcastream.sources.storage.member import Member, file_of
from pcastream.sources.storage.policy import PathPolicy
from pcastream.sources.storage.remembering import concurrently, current_replies
from pcastream.sources.unread import logged_table

_DEEPEST = 12
_MOST_VISITS = 1_000_000
_WILDCARD = re.compile(r"[*?[]")


def is_store(children: list[str]) -> bool:
    return any(marker in children for marker in MARKERS)


def is_hidden(name: str) -> bool:
    """Also Excel's lock files, and Spark's _SUCCESS, but not a partition such as _y=1."""
    return name.startswith((".", "~$")) or (name.startswith("_") and "=" not in name)


def _has_marker(location: Location) -> bool:
    return any(location.read(marker, 0, 1) is not None for marker in MARKERS)


def _look_ahead(locations: list[Location]) -> None:
    """Ask an object store side by side what the search is about to ask it in turn."""
    if len(locations) > 1 and locations[0].is_remote:
        concurrently(lambda one: one.stat() or _has_marker(one) or one.children(), locations)


def _look_around(location: Location) -> None:
    """Ask an object store all at once what opening a folder or a store will ask it in turn."""
    folders = [folder for folder in (location, location / "..") if folder.allowed()]
    questions: list[Callable[[], object]] = [partial(folder.read, marker) for folder in folders for marker in MARKERS]
    if ".zarr" not in location.name:  # a store may have very many
        questions.append(location.children)

    def ask(question: Callable[[], object]) -> None:
        with suppress(SourceError):  # it may not be needed, and fails again if it is
            question()

    concurrently(ask, [location.stat, *questions], shares_bytes=True)


class ShardFinder:
    """Lists shards, and remembers the files that it passed over."""

    def __init__(self, paths: PathPolicy) -> None:
        self._paths, self._visits = paths, 0
        self.ignored: list[str] = []
        self.notices: list[Notice] = []
        self._logged: dict[str, Keys] = {}  # the files that a log lists, by name, with their partition keys
        self._judged = set[str]()

    def find(self, path: str) -> list[Location]:
        found = self._find(path)
        side_files = {shard.name for shard in found if self._is_side_file(shard)}
        if all(shard.name in side_files for shard in found):
            return found
        self.ignored += sorted(side_files)
        return [shard for shard in found if shard.name not in side_files]

    def partition_keys(self, shard: Location) -> Keys:
        return {**keys_in(shard.name), **self._logged.get(shard.name, {})}

    def _is_side_file(self, shard: Location) -> bool:
        form = format_by_name(file_of(shard).name)
        return bool(form and form.side_file) and shard.name not in self._logged

    def _find(self, path: str) -> list[Location]:
        location = self._paths.locate(path)
        if location.is_remote and current_replies() and not (_WILDCARD.search(path) or format_by_name(path)):
            _look_around(location)
        if found := self._at(location):
            if found[0] is not location:
                self._warn_inside_a_table(location)
            return found
        parts = path.split("/")
        if member := self._member(parts):
            return [member]
        if (magic := next((i for i, part in enumerate(parts) if _WILDCARD.search(part)), None)) is not None:
            base = self._paths.locate("/".join(parts[:magic]) or ("/" if magic else "."))
            if not magic and isinstance(base, LocalPath):
                base = LocalPath(base.path, "", base.roots)
            matches = {match.name: match for match in self._matches(base, list(filter(None, parts[magic:])), _DEEPEST)}
            _look_ahead(list(matches.values()))
            found = [shard for _, match in sorted(matches.items()) for shard in self._at(match, named=False)]
            # If only files with other suffixes match, those are meant. Each is then read, or refused by its format.
            if not found and (found := [match for _, match in sorted(matches.items()) if match.stat()]):
                self.ignored = [name for name in self.ignored if name not in matches]
            for shard in {posixpath.dirname(shard.name): shard for shard in found}.values():
                self._warn_inside_a_table(shard)
            if found:
                return found
            raise SourceNotFoundError(f"No data file matches {quoted(path)}. Check the pattern.")
        if children := location.children():
            if (first := location / next(filter(lambda name: not is_hidden(name), children), children[0])).stat():
                format_at(first)  # names its format, if that is one which is not read
            raise SourceNotFoundError(
                f"The folder {quoted(path)} holds no Zarr store and no file ending in {', '.join(SUFFIXES)}. "
                f"It holds: {listed(children)}."
            )
        raise SourceNotFoundError(f"{quoted(path)} does not exist, or is empty. Check the path.")

    def _member(self, parts: list[str]) -> Member | None:
        """The array that a path names, if it runs on past a file that holds arrays."""
        for end in (end for end in range(len(parts) - 1, 0, -1) if "." in parts[end - 1].lstrip(".")):
            with suppress(SourceError, AccessError):  # no path, or one that may not be read
                if (file := self._paths.locate("/".join(parts[:end]))).stat() and format_at(file).node:
                    return Member(file, "/".join(filter(None, parts[end:])))
        return None

    def _warn_inside_a_table(self, location: Location) -> None:
        """A glob or a partition inside a table with a log may take in files that the table has dropped."""
        folder = location / ".."
        while folder.identity not in self._judged and folder.allowed():
            self._judged.add(str(folder.identity))
            with suppress(SourceError):  # a parent that may not be listed
                if kind := logged_table(folder, folder.children()):
                    text = "These files lie in the {kind} table {source:quoted}, so deleted rows may count."
                    self.notices.append(Notice("log_ignored", text, kind=kind, source=folder.name or "."))
            if "=" not in folder.key and folder.key != "data":
                return
            folder = folder / ".."

    def _visit(self) -> None:
        self._visits += 1
        if self._visits > _MOST_VISITS:
            raise LimitError(f"The source spans more than {_MOST_VISITS:,} files and folders. Narrow it.")

    def _at(self, location: Location, *, named: bool = True, depth: int = _DEEPEST) -> list[Location]:
        self._visit()
        if location.stat():
            # A .txt file counts if a glob matched it, but in a folder it is likelier a README.
            if named or file_of(location).name.lower().endswith((*SUFFIXES, ".txt") if depth == _DEEPEST else SUFFIXES):
                return [location]
            self.ignored.append(location.name)
            return []
        if _has_marker(location):
            return [location]
        if not depth:
            raise LimitError(f"{quoted(location.name)} is more than {_DEEPEST} folders deep. Is a link circular?")
        if (form := format_by_log(names := location.children())) and form.lists:
            files = list(format_function(form.lists)(location, self._paths))
            self._logged |= {file.name: keys for file, keys in files}
            return [file for file, _ in files]
        if kind := logged_table(location, names):
            raise SourceError(
                f"{quoted(location.name)} is a table of {kind}. Its log says which files count, and is not read. "
                "Give the list of its current files, or open it with its own library and fit that in Python."
            )
        children = [location / name for name in names if not is_hidden(name)]
        _look_ahead(children)
        return [shard for child in children for shard in self._at(child, named=False, depth=depth - 1)]

    def _matches(self, location: Location, parts: list[str], depth: int) -> Iterator[Location]:
        self._visit()
        if not parts:
            yield location
            return
        if ".." in parts:
            raise SourceError("A glob cannot hold `..` after a wildcard. Write the folder in full.")
        children, form = location.children(), format_by_name(location.name)
        if form and form.node and not any(map(_WILDCARD.search, parts)) and location.stat():
            yield Member(location, "/".join(parts))
        if parts[0] == "**":
            yield from self._matches(location, parts[1:] or ["*"], depth) if children else ()
            for name in children if depth and parts[1:] and not is_store(children) else ():
                yield from () if is_hidden(name) else self._matches(location / name, parts, depth - 1)
            return
        for name in children:
            if name == parts[0] or (fnmatchcase(name, parts[0]) and (name[0] == parts[0][0] or not is_hidden(name))):
                yield from self._matches(location / name, parts[1:], depth)
