"""Which paths a caller may read, and the location that a path stands for."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from pcastream.errors import AccessError, SourceError, quoted
from pcastream.sources.storage.location import LocalPath, Location
from pcastream.sources.storage.remote import RemotePath, is_url


@dataclass(frozen=True)
class PathPolicy:
    """What paths may name. With no `roots`, anything; otherwise what lies under them, relative to the first.

    A later root also goes by its folder's name, so that a client need not know where it lies.
    """

    roots: tuple[str, ...] | None = None
    in_server: bool = False  # this process serves requests, so it leaves to a job any file that could crash it

    def aliases(self) -> dict[str, str]:
        first, *later = self.roots or [""]
        named = {Path(root).name: root for root in reversed(later) if not is_url(root)}
        return {name: root for name, root in named.items() if not os.path.lexists(Path(first, name))}

    def locate(self, path: str) -> Location:
        if not path or "\0" in path or len(path) > 4096 or re.search("[\ud800-\udc7f\udd00-\udfff]", path):
            raise SourceError(f"{quoted(path)} is not a path. Give the path of a file, folder or store.")
        path = path.removeprefix("file://")
        if re.match(r"\w+://", path) and not is_url(path):
            raise SourceError(
                f"{path.partition(':')[0]}:// addresses cannot be read. Give a path, s3://, gs://, az:// or https://."
            )
        head, _, rest = path.partition("/")
        if root := self.aliases().get(head):
            return LocalPath(_absolute(Path(root, rest.lstrip("/"))), path, self._folders)
        if self.roots and is_url(self.roots[0]) and not (path.startswith("/") or is_url(path)):
            path = f"{self.roots[0]}/{path}"
        if is_url(path):
            if not (bucket := RemotePath.at(path, self.roots)).allowed():
                raise AccessError(f"{quoted(bucket.name)} lies outside the data roots. Give a path inside one of them.")
            return bucket
        if self.roots is None:
            return LocalPath(_absolute(Path(os.path.expanduser(path))), path)  # noqa: PTH111 (a bad ~ stays as it is)
        return LocalPath(_absolute(Path(self.roots[0], path)), path, self._folders)

    @property
    def _folders(self) -> tuple[str, ...]:
        return tuple(root for root in self.roots or () if not is_url(root))


def _absolute(path: Path) -> str:
    # Dots are resolved, since a parent is found by cutting the path; links are kept, for they may name a neighbour.
    return os.path.realpath(path) if ".." in path.parts else str(path.absolute())
