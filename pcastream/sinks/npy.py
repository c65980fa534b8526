"""NPY, written as the rows come."""

from collections.abc import Iterable
from typing import BinaryIO

import numpy as np

from pcastream.model.projection import Projection
from pcastream.stats import Array


def write_npy(file: BinaryIO, empty: Array, projections: Iterable[Projection]) -> None:
    # NumPy pads the header so that the first axis can grow without moving the data.
    header, rows = np.lib.format.header_data_from_array_1_0(empty), 0
    np.lib.format.write_array_header_1_0(file, header)
    for projection in projections:
        file.write(np.ascontiguousarray(projection.scores).data)
        rows += len(projection.scores)
    file.seek(0)
    np.lib.format.write_array_header_1_0(file, header | {"shape": (rows, empty.shape[1]), "fortran_order": False})
