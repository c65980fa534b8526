"""An NPY file, read by ranges. A memory map would count against `memory`, and cannot reach S3."""

import io
import math
from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import product

import numpy as np

from pcastream.disk.hashing import digest
from pcastream.errors import Notice, SourceError, quoted
from pcastream.rows.arrays import check_dtype
from pcastream.sources.shards.base import OpenOptions, Shard
from pcastream.sources.shards.dense import DenseShard
from pcastream.sources.shards.tensor import Box, Tensor
from pcastream.sources.storage.location import Location, is_visible
from pcastream.stats import Array


class NpyArray(Tensor):
    def __init__(self, location: Location) -> None:
        self._location, self.name, self.identity = location, location.name, location.identity
        self.portable = self.identity is not None
        self._entry = location.stat()
        head = io.BytesIO(location.read("", 0, 1 << 14))
        try:
            older = np.lib.format.read_magic(head) == (1, 0)
            read_header = np.lib.format.read_array_header_1_0 if older else np.lib.format.read_array_header_2_0
            self.shape, self._fortran, self.dtype = read_header(head)
        except Exception as error:  # the header is parsed as Python, which fails in many ways
            raise SourceError(f"{quoted(self.name)} has no valid NPY header. Save it again with np.save.") from error
        if self.dtype.kind not in "US" or not self.dtype.itemsize:  # text may serve as labels
            check_dtype(self.dtype, quoted(self.name))
        self._offset, self.chunks = head.tell(), (1,) * len(self.shape)
        due = self._offset + math.prod(self.shape) * self.dtype.itemsize
        if self._entry is None or self._entry.size != due or min(self.shape, default=0) < 0:
            raise SourceError(
                f"{quoted(self.name)} is not the {due:,} bytes long that its header says. Copy or save it again."
            )

    def read(self, box: Box, counts: Counter[Notice] | None = None) -> Array:
        shape, box = (self.shape[::-1], box[::-1]) if self._fortran else (self.shape, box)
        sizes = [part.stop - part.start for part in box]
        # Everything from the last axis that is cut onwards is one run of bytes.
        last = max((axis for axis, size in enumerate(sizes) if size != shape[axis]), default=0)
        length = math.prod(sizes[last:]) * self.dtype.itemsize
        corners = product(*(range(part.start, part.stop) for part in box[:last]))
        starts = [(*corner, *(part.start for part in box[last:])) for corner in corners] if length else []
        runs = [self._run(int(np.ravel_multi_index(at, shape)) if at else 0, length) for at in starts]
        data = runs[0] if len(runs) == 1 else b"".join(runs)
        array = np.frombuffer(data, self.dtype).reshape(sizes)
        return array.T if self._fortran else array

    def _run(self, cell: int, length: int) -> bytes:
        data = self._location.read("", self._offset + cell * self.dtype.itemsize, length)
        if data is None or len(data) != length:
            raise SourceError(f"{quoted(self.name)} is gone or cut short. Check that nothing is writing it.")
        return data

    def fingerprint(self, axis: int = 0, rows: int | None = None) -> str:
        return digest(self._entry, rows)

    def probe(self) -> Callable[[], bool]:
        return partial(is_visible, self._location, "")

    def has_changed(self, axis: int = 0) -> bool:
        return self._location.stat() != self._entry


def open_npy(location: Location, options: OpenOptions) -> Shard:
    return DenseShard(NpyArray(location), options)
