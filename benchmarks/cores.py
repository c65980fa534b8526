"""A fit on more and more cores, and on a GPU if CuPy is installed."""

import os
import time
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import zarr

import pcastream
from benchmarks import data
from benchmarks.timing import Bench, table

K = 32


def _timed(store: Path, rounds: int, **options: Any) -> tuple[float, np.ndarray]:
    """The least seconds of a fit in this process, and its first k eigenvalues."""
    times = []
    for _ in range(rounds):
        started, model = time.perf_counter(), pcastream.fit(store, k=K, **options)
        times.append(time.perf_counter() - started)
    return min(times), model.eigenvalues[:K]


def suite(bench: Bench) -> None:
    counts = [2**power for power in range((os.cpu_count() or 1).bit_length())]
    rows, has_gpu = [], find_spec("cupy") is not None
    for store in (data.synthetic(bench.folder, "embed"), data.synthetic(bench.folder, "wide", 400_000)):
        results = [_timed(store, 1 if threads < 4 else bench.rounds, threads=threads) for threads in counts]
        row = ["{:,} × {:,}".format(*zarr.open_array(store).shape), *(seconds for seconds, _ in results)]
        if has_gpu:
            few, every = (_timed(store, 1 + bench.rounds, gpu=True, threads=threads) for threads in (2, None))
            row += [few[0], every[0], f"{np.abs(every[1] / results[-1][1] - 1).max():.0e}"]
        rows.append(row)
    header = ["", *(f"{threads} threads" for threads in counts)]
    table("Seconds of a fit", header + ["GPU, 2 threads", "GPU, all", "difference"] * has_gpu, rows)
