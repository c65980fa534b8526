"""The workspace's folder: its version, its locks and its budget."""

import json
import os
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pcastream.disk.atomic import PARTIAL, atomic_file, remove, storage_errors
from pcastream.errors import StorageError, quoted
from pcastream.options import SIZE

FORMAT = "pcastream-workspace"
VERSION = 1
_MOST_ENTRIES = 1000
_ABANDONED_AFTER = 3600


class WorkspaceFolder:
    """Making one checks the folder's version. Nothing is created until something is written."""

    def __init__(self, path: str | os.PathLike[str] | None = None, cache_size: int | str | None = None) -> None:
        if not (path := path or os.environ.get("PCASTREAM_HOME")):
            import platformdirs

            path = platformdirs.user_data_dir("pcastream", appauthor=False)
        self.path = Path(path).expanduser().absolute()
        self.budget = SIZE("PCASTREAM_CACHE_SIZE", cache_size or os.environ.get("PCASTREAM_CACHE_SIZE") or "8GiB")
        self.models, self.names, self.cache = self.path / "models", self.path / "names", self.path / "cache"
        try:
            version = json.loads((self.path / "workspace.json").read_bytes())["version"]
        except (FileNotFoundError, NotADirectoryError):
            return
        except (OSError, ValueError, LookupError, TypeError):
            raise StorageError(
                "The workspace's workspace.json cannot be read. Restore it, or check PCASTREAM_HOME."
            ) from None
        if version != VERSION:
            raise StorageError(
                f"The workspace has version {quoted(version)}, and this release reads {VERSION}. Upgrade."
            )

    def create(self) -> None:
        if not os.path.exists(marker := self.path / "workspace.json"):  # noqa: PTH110 (never raises)
            with storage_errors("the workspace"):
                self.path.mkdir(parents=True, exist_ok=True)
            with atomic_file(marker) as file:
                file.write(json.dumps({"format": FORMAT, "version": VERSION}).encode())

    @contextmanager
    def lock(self, name: str = "workspace") -> Iterator[None]:
        """Shuts out other threads and processes. The system frees it if its holder dies."""
        from filelock import FileLock

        self.create()
        lock = FileLock(self.path / "locks" / f"{name}.lock")
        with storage_errors("the workspace"):
            held = lock.acquire(poll_interval=0.002)
        with held:
            yield

    def evict(self, spared: Collection[str], budget: int | None = None) -> tuple[int, int]:
        """Drop the least recently used files past the budget. Returns their number and bytes. Hold the lock."""
        found = []
        for folder in (self.models, self.cache, self.names):
            with suppress(FileNotFoundError), os.scandir(folder) as entries:
                for entry in entries:
                    with suppress(FileNotFoundError):
                        status = entry.stat()
                        if entry.name.endswith(PARTIAL):
                            if time.time() - status.st_mtime > _ABANDONED_AFTER:
                                remove(Path(entry.path))
                        elif folder != self.names and entry.name not in spared:
                            found.append((status.st_mtime_ns, status.st_size, entry.path))
        room, dropped, freed = self.budget if budget is None else budget, 0, 0
        for count, (_, size, path) in enumerate(sorted(found, reverse=True)):
            if size > room or count >= _MOST_ENTRIES:
                with storage_errors("the workspace"):
                    remove(Path(path))
                dropped, freed = dropped + 1, freed + size
            else:
                room -= size
        return dropped, freed


def touch(path: Path | str) -> bool:
    """Mark a file as used. False if it is absent."""
    try:
        os.utime(path)
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError:  # a workspace that is mounted read-only still serves
        return os.path.exists(path)  # noqa: PTH110
    return True
