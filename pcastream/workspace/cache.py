"""What all cache entries share. A damaged one is a miss."""

from pathlib import Path
from typing import Any

from pcastream.disk import archive
from pcastream.stats import Array
from pcastream.workspace.folder import touch

# Part of every key. Raise it when the same source and options would give other sums, or an entry changes its form.
ALGORITHM = 1


def read_entry(path: Path) -> tuple[dict[str, Any], dict[str, Array]] | None:
    try:
        found = archive.read(path, most_bytes=1 << 50)
    except (FileNotFoundError, archive.DamagedArchiveError):
        return None
    touch(path)
    return found
