"""What each option that prepares rows adds to a fit of the embed store."""

from functools import partial
from pathlib import Path

import numpy as np
import zarr

import pcastream
from benchmarks import data
from benchmarks.timing import Bench, medians, table


def _gappy(folder: Path, n: int) -> Path:
    def write(path: Path) -> None:
        x = data.matrix(n, 384)
        x[np.random.default_rng(0).random(x.shape, np.float32) < 0.05] = np.nan
        zarr.create_array(path, data=x, chunks=(20_000, 384), overwrite=True)

    return data.made(folder / f"gappy{n}.zarr", write)


def suite(bench: Bench, n: int = 1_000_000) -> None:
    store, rng = data.synthetic(bench.folder, "embed", None if n == 1_000_000 else n), np.random.default_rng(0)
    options = {
        "plain": {},
        "`where`, a tenth of the rows by position": {"where": f"row < {n // 10}"},
        "`where`, a mask of nine rows in ten": {"where": rng.random(n) < 0.9},
        **{f"`transform` {step}": {"transform": step} for step in ("l2", "log", "log1p", "snv")},
        "`center_by`, 12 groups": {"center_by": np.arange(n) % 12},
        "`center_by`, 1,000 groups in random order": {"center_by": rng.integers(0, 1000, n)},
    }
    found = medians(bench.rounds, **{name: partial(pcastream.fit, store, k=32, **one) for name, one in options.items()})
    rows = [[name, seconds, seconds / found["plain"]] for name, seconds in found.items()]
    table(f"Preparing rows, {n:,} × 384", ["", "seconds", "× plain"], rows)
    fit = partial(pcastream.fit, _gappy(bench.folder, n // 5), k=32)
    found = medians(bench.rounds, **{rule: partial(fit, missing=rule) for rule in ("mean", "pairwise")})
    print(f"\nWith 5% of values missing, pairwise takes {found['pairwise'] / found['mean']:.2f} times as long as mean")
