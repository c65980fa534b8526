"""An NPY file."""

import io

import numpy as np

from pcastream.errors import SourceError, quoted
from pcastream.rows.arrays import check_dtype
from pcastream.sources.shards.base import OpenOptions, Shard
from pcastream.sources.shards.dense import DenseShard
from pcastream.sources.shards.raw import File, RawArray
from pcastream.sources.storage.location import Location

HEADER_BYTES = 1 << 14


class NpyArray(RawArray):
    def __init__(self, location: Location) -> None:
        file, name = File.at(location), quoted(location.name)
        head = io.BytesIO(location.read("", 0, HEADER_BYTES))
        try:
            older = np.lib.format.read_magic(head) == (1, 0)
            read_header = np.lib.format.read_array_header_1_0 if older else np.lib.format.read_array_header_2_0
            shape, fortran, dtype = read_header(head)
        except Exception as error:  # the header is parsed as Python, which fails in many ways
            raise SourceError(f"{name} has no valid NPY header. Save it again with np.save.") from error
        if dtype.kind not in "US" or not dtype.itemsize:  # text may serve as labels
            check_dtype(dtype, name)
        super().__init__(file, "", head.tell(), shape, dtype, fortran=fortran)
        if self.end != file.entry.size:
            raise SourceError(f"{name} is not the {self.end:,} bytes long that its header says. Copy or save it again.")


def open_npy(location: Location, options: OpenOptions) -> Shard:
    return DenseShard(NpyArray(location), options)
