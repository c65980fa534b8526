"""Data in memory of every shape, beside the quickest of scikit-learn's solvers that is exact.

python -m benchmarks.shapes [CASE | ROWSxCOLUMNS ...] runs some cases or points alone.
"""

import sys
import time
import warnings
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.decomposition import PCA

import pcastream
from benchmarks.timing import Bench, table

SIZES = (10, 32, 100, 316, 1000, 3162, 10_000, 31_622, 100_000)
MOST_CELLS = 10**8
NOTICEABLE = 0.01  # seconds
_TURNS, _TURN, _LONGEST_RACE = 3, 0.1, 20  # a count, then seconds
_PAUSE = 0.1  # for the other library's BLAS threads to stop spinning
_MOST_FLOPS_FOR_A_PEER = 1e10  # past this, a dense solver is many times slower than ARPACK, and is not run


def dense(n: int, p: int) -> np.ndarray:
    """Forty modes whose variances fall as 1/j, in noise."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((n, p))
    x += (rng.standard_normal((n, 40)) / np.sqrt(np.arange(1, 41))) @ rng.standard_normal((40, p))
    return x


def genotypes(n: int, p: int) -> np.ndarray:
    """Counts of an allele in six populations."""
    rng = np.random.default_rng(0)
    frequency = np.clip(rng.uniform(0.1, 0.9, p) + 0.05 * rng.standard_normal((6, p)), 0.01, 0.99).astype("f4")
    return np.array([(rng.random((2, p), "f4") < frequency[i % 6]).sum(0, "i1") for i in range(n)])


def counts(n: int, p: int, density: float = 0.05) -> Any:
    """Cells of 30 kinds, each kind with its own rate for every gene."""
    rng = np.random.default_rng(0)
    rates, blocks = (density * rng.gamma(2, 0.5, (30, p))).astype("f4"), []
    for _ in range(n // 2000):
        block = sparse.csr_array(rng.random((2000, p), "f4") < rates[rng.integers(0, 30, 2000)], dtype="f8")
        block.data += rng.random(block.nnz)
        blocks.append(block)
    return sparse.vstack(blocks, "csr")


# The data, k, and the solvers worth trying.
CASES: dict[str, tuple[Callable[[], Any], int, list[str]]] = {
    "iris": (lambda: dense(150, 4), 2, ["covariance_eigh", "full"]),
    "digits": (lambda: dense(2000, 64), 10, ["covariance_eigh"]),
    "spectra": (lambda: dense(100, 1000), 10, ["full", "arpack"]),
    "climate": (lambda: dense(54, 5721), 5, ["full", "arpack"]),
    "expression": (lambda: pd.DataFrame(dense(24, 20_000)).add_prefix("gene"), 5, ["full", "arpack"]),
    "genotypes": (lambda: genotypes(300, 200_000), 10, ["full", "arpack"]),
    "square": (lambda: dense(5000, 3000), 10, ["arpack"]),
    "cells": (lambda: counts(200_000, 2000), 50, ["covariance_eigh"]),
    "all_genes": (lambda: counts(20_000, 20_000), 30, ["arpack"]),
}


class Race(NamedTuple):
    fit: float  # seconds
    spectrum: float  # the same with every eigenvalue, which a fit leaves until it is asked for
    peer: float
    solver: str

    def cells(self) -> list[str]:
        ratios = (f"{seconds / self.peer:.2f}" for seconds in (self.fit, self.spectrum))
        return [f"{self.fit:.3g}", f"{self.peer:.3g}", self.solver, *ratios]


HEADER = ["pcastream, s", "peer, s", "solver", "ratio", "with every eigenvalue"]


def best(work: Callable[[], Any]) -> tuple[float, Any]:
    """The least time in one turn, and the result."""
    time.sleep(_PAUSE)
    times, started = [], time.perf_counter()
    while len(times) < 50 and time.perf_counter() - started < _TURN:
        before, result = time.perf_counter(), work()
        times.append(time.perf_counter() - before)
    return min(times), result


def race(x: Any, k: int, solvers: list[str]) -> Race:
    """The contenders take turns. A peer counts only if its k eigenvalues agree to 1e-9."""
    fits, rests, peers, started = [], [], [], time.perf_counter()
    while len(fits) < _TURNS and time.perf_counter() - started < _LONGEST_RACE:
        seconds, model = best(lambda: pcastream.fit(x, k=k))
        before, values = time.perf_counter(), model.eigenvalues[:k]
        fits.append(seconds)
        rests.append(time.perf_counter() - before)
        del model
        for solver in solvers:
            seconds, found = best(lambda solver=solver: PCA(k, svd_solver=solver).fit(x).explained_variance_)
            if np.allclose(found, values, rtol=1e-9, atol=0):
                peers.append((seconds, solver))
    return Race(min(fits), min(fits) + min(rests), *min(peers))


def point(n: int, p: int) -> Race:
    flops = {"full": 20 * n * p * min(n, p), "covariance_eigh": 10 * p**3}
    solvers = [solver for solver, cost in flops.items() if cost <= _MOST_FLOPS_FOR_A_PEER]
    return race(dense(n, p), min(10, n // 2, p // 2), ["arpack", *solvers])


def cases(bench: Bench) -> None:
    rows = []
    for name, (make, k, solvers) in CASES.items():
        n, p = (x := make()).shape
        rows.append([name, f"{n:,} × {p:,}", k, *race(x, k, solvers).cells()])
    table("Shapes", ["", "shape", "k", *HEADER], rows)


def sweep(bench: Bench) -> None:
    races = {(n, p): point(n, p) for n, p in product(SIZES, SIZES) if n * p <= MOST_CELLS}
    summarise(races, bench.folder / "shapes.png")


def summarise(races: dict[tuple[int, int], Race], picture: Path) -> None:
    noticeable = [shape for shape, found in races.items() if found.fit > NOTICEABLE]
    ordered = sorted(noticeable, key=lambda shape: races[shape].fit / races[shape].peer)
    rows = [[f"{n:,} × {p:,}", *races[n, p].cells()] for n, p in [*ordered[:3], *ordered[-3:]]]
    table(f"The best and the worst of the {len(ordered)} points that take over 10 ms", ["shape", *HEADER], rows)
    _draw(races, picture)


def _draw(races: dict[tuple[int, int], Race], path: Path) -> None:
    from matplotlib.colors import LogNorm
    from matplotlib.figure import Figure

    figure, labels = Figure((11, 5.4), 110, layout="constrained"), [f"{size:,}" for size in SIZES]
    titles = {"fit": "The fit", "spectrum": "The fit, and then every eigenvalue"}
    for ax, (field, title) in zip(figure.subplots(1, 2, sharey=True), titles.items(), strict=True):
        ratios = np.full((len(SIZES), len(SIZES)), np.nan)
        for (n, p), found in races.items():
            row, column, seconds = SIZES.index(n), SIZES.index(p), getattr(found, field)
            ratios[row, column] = ratio = seconds / found.peer
            weight = "bold" if seconds > NOTICEABLE else "normal"
            ax.text(column, row, f"{ratio:.2g}", ha="center", va="center", size=9, weight=weight)
        image = ax.imshow(ratios, "coolwarm", LogNorm(1 / 10, 10), origin="lower")
        ax.set_xticks(range(len(SIZES)), labels, size=8)
        ax.set_yticks(range(len(SIZES)), labels, size=8)
        ax.set(title=title, xlabel="variables")
    figure.axes[0].set_ylabel("rows")
    figure.colorbar(image, ax=figure.axes, shrink=0.8, format="{x:g}", label="time over the peer's; bold is over 10 ms")
    figure.savefig(path)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name in sys.argv[1:] or CASES:
        if name in CASES:
            make, k, solvers = CASES[name]
            found = race(make(), k, solvers)
        else:
            found = point(*map(int, name.split("x")))
        print(name, *found.cells(), sep="\t", flush=True)
