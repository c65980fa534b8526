"""Wide stores, as a factor and iteratively, beside randomized solvers."""

from functools import partial
from pathlib import Path

import numpy as np
import zarr

from benchmarks import data
from benchmarks.timing import Bench, table

K = 10


def _write(n: int, p: int, chunks: tuple[int, int], dtype: str, path: Path) -> None:
    """Sixty modes whose variances fall as 1/j, in noise that holds about half of the total."""
    rng = np.random.default_rng(0)
    scores = rng.standard_normal((n, 60)) / np.sqrt(np.arange(1, 61))
    patterns = rng.standard_normal((60, p), np.float32)
    array = zarr.create_array(path, shape=(n, p), chunks=chunks, dtype=dtype, overwrite=True)
    step = chunks[0] * max(1, 20 // chunks[0])
    for start in range(0, n, step):
        signal = scores[start : start + step].astype(np.float32) @ patterns
        array[start : start + step] = signal + 2 * rng.standard_normal(signal.shape, np.float32) + 10


def _reference(path: Path) -> np.ndarray:
    """The n×n matrix has the same eigenvalues."""
    x, gram = zarr.open_array(path)[:], 0
    for start in range(0, x.shape[1], 50_000):
        centred = (part := x[:, start : start + 50_000].astype(np.float64)) - part.mean(0)
        gram = gram + centred @ centred.T
    return np.linalg.eigvalsh(gram / (len(x) - 1))[::-1]


def _report(bench: Bench, title: str, path: Path, entries: dict[str, tuple]) -> None:
    reference = _reference(path)
    rows = [
        [label, r.passes and round(r.passes), r.seconds, round(r.growth), f"{r.error(reference):.0e}", r.runs]
        for label, r in bench.race(entries).items()
    ]
    table(title, ["", "passes", "seconds", "MiB above idle", "error", "runs"], rows)


def suite(bench: Bench) -> None:
    def store(name: str, *shape: object) -> Path:
        return data.made(bench.folder / f"{name}.zarr", partial(_write, *shape))

    def rechunked(name: str, chunks: tuple[int, int]) -> Path:
        """A copy, since writing it afresh in other bands would round it differently from the reference."""
        values = zarr.open_array(by_time)[:]
        return data.made(bench.folder / f"{name}.zarr", partial(zarr.create_array, data=values, chunks=chunks))

    by_time = store("by-time", 400, 100_000, (20, 100_000), "f8")
    entries = {
        "pcastream": ("pcastream", by_time, {"k": K}),
        "pcastream, in 256MiB": ("pcastream", by_time, {"k": K, "memory": "256MiB"}),
        "pcastream, spatial tiles in 256MiB": (
            "pcastream",
            rechunked("by-tile", (400, 5000)),
            {"k": K, "memory": "256MiB"},
        ),
        "xeofs": ("xeofs", by_time, {"k": K}),
        "xeofs, 16 QR iterations": ("xeofs", by_time, {"k": K, "n_power_iter": 16, "iterator": "QR"}),
        "dask-ml": ("dask_ml", by_time, {"k": K, "svd_solver": "randomized"}),
        "dask-ml, 4 iterations": ("dask_ml", by_time, {"k": K, "svd_solver": "randomized", "iterated_power": 4}),
        "scikit-learn, in memory": ("scikit_learn", by_time, {"k": K, "svd_solver": "randomized"}),
        "scikit-learn, 16 iterations": (
            "scikit_learn",
            by_time,
            {"k": K, "svd_solver": "randomized", "iterated_power": 16},
        ),
    }
    _report(bench, "400 × 100,000 in float64, k = 10", by_time, entries)
    million = store("million", 560, 1_000_000, (40, 50_000), "f4")
    entries = {"pcastream": ("pcastream", million, {"k": K, "memory": "512MiB"})}
    _report(Bench(bench.folder, 1, 0), "560 × 1,000,000 in float32 (2,136 MiB), memory 512MiB", million, entries)
