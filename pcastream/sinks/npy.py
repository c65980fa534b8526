"""NPY, written as the rows come."""

from collections.abc import Iterable
from typing import BinaryIO

import numpy as np

from pcastream.sinks.results import Results
from pcastream.stats import Array


def write_npy(file: BinaryIO, empty: Array, results: Iterable[Results]) -> None:
    # NumPy pads the header so that the first axis can grow without moving the data.
    header, rows = np.lib.format.header_data_from_array_1_0(empty), 0
    np.lib.format.write_array_header_1_0(file, header)
    for result in results:
        file.write(np.ascontiguousarray(result.scores).data)
        rows += len(result.scores)
    file.seek(0)
    np.lib.format.write_array_header_1_0(file, header | {"shape": (rows, empty.shape[1]), "fortran_order": False})
