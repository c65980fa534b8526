"""Random combinations of options, sources, updates and merges, against plain NumPy. A new option joins in `Case`."""

import os
import random
from itertools import pairwise
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse

import pcastream
from helpers import assert_close, assert_fits, correlated, covariance, store

pytestmark = [pytest.mark.usefixtures("here"), pytest.mark.filterwarnings("ignore::UserWarning")]


def saved(write, suffix):
    def source(x, name):
        write(f"{name}.{suffix}", x)
        return f"{name}.{suffix}"

    return source


def frame(x):
    return pd.DataFrame(x).add_prefix("c")


def shards(x, name):
    Path(name).mkdir()
    for i, part in enumerate(np.array_split(x, 2)):
        np.save(f"{name}/{i}.npy", part)
    return name


# Sources of one kind can follow one another in a model.
UNNAMED = [
    lambda x, _: x,
    lambda x, _: np.asfortranarray(x),
    lambda x, _: da.from_array(x, (7, x.shape[1] // 3 + 1)),
    lambda x, _: sparse.csr_array(x),
    saved(np.save, "npy"),
    saved(lambda path, x: store(path, x, (9, x.shape[1] // 3 + 1)), "zarr"),
    shards,
]
NAMED = [
    lambda x, _: frame(x),
    lambda x, _: pa.table(frame(x)),
    saved(lambda path, x: frame(x).to_parquet(path, row_group_size=11), "parquet"),
    saved(lambda path, x: frame(x).to_csv(path, index=False, na_rep="NA"), "csv"),
    saved(lambda path, x: frame(x).to_csv(path, index=False, sep=";", decimal=",", na_rep="NA"), "csv"),
]


class Case:
    """Data and options drawn from a seed, with the answer that they should give."""

    def __init__(self, seed):
        draw, rng = random.Random(seed), np.random.default_rng(seed)
        n, width = draw.randint(30, 120), draw.randint(3, 7)
        least = 2
        if seed % 4 == 3:  # few rows for their variables, up to a few too many for a factor
            n, width, least = draw.randint(30, 80), 140, 130
        self.draw, self.sources = draw, draw.choice([UNNAMED, NAMED])
        self.x = x = correlated(n, width, seed, draw.choice([0, 3, 1e6]))
        self.used = sorted(draw.sample(range(width), draw.randint(least, width)))
        self.weights = draw.choice([None, rng.uniform(0.1, 3, n)])
        self.options = {
            "k": draw.randint(1, len(self.used)),
            "columns": self.used,
            "center": x.max() > 1e5 or draw.random() < 0.7,
            "scale": draw.random() < 0.5,
            "column_weights": draw.choice([None, rng.uniform(0.2, 2, len(self.used))]),
            "missing": draw.choice(["error", "drop", "mean"]),
            "half_life": draw.choice([None, None, 25]),
            "na": draw.choice([None, -999]),
            "threads": draw.randint(1, 3),
        }
        gaps = (rng.random(x.shape) < min(0.05, 0.5 / width)) & (self.options["missing"] != "error")
        gaps[np.arange(n) % 10 < 3] = False  # so that every part has rows to fit
        self.given = np.where(gaps, self.options["na"] or np.nan, x)
        self.holed = np.where(gaps, np.nan, x)[:, self.used]

    def part(self, rows, name):
        """A source of these rows, and their weights."""
        return self.draw.choice(self.sources)(self.given[rows], name), None if self.weights is None else self.weights[
            rows
        ]

    def check(self, model, *, leading):
        x, options, n = self.holed, self.options, len(self.x)
        w = np.ones(n) if self.weights is None else self.weights
        w = w * 0.5 ** (np.arange(n)[::-1] / (options["half_life"] or np.inf))
        observed = ~np.isnan(x)
        if options["missing"] == "mean":
            x = np.where(observed, x, w @ np.nan_to_num(x) / (w @ observed))
        kept = ~np.isnan(x).any(1)
        scaling = {name: options[name] for name in ("center", "scale", "column_weights")}
        assert_fits(model, x[kept], 1e-6 if leading else 1e-9, leading=leading, weights=w[kept], **scaling)
        u = x - options["center"] * np.average(x[kept], 0, w[kept])
        if options["scale"]:
            u = u / np.sqrt(covariance(x[kept], w[kept], options["center"]).diagonal())
        u = u * (1 if options["column_weights"] is None else options["column_weights"])
        assert_close(model.project(self.part(slice(None), "all")[0]), u @ model.components.T, 1e-8)


@pytest.mark.parametrize("seed", range(int(os.environ.get("COMBINATIONS", 150))))
def test_a_random_combination(seed):
    case = Case(seed)
    way = case.draw.choice(["once", "cached", "iterative", "updates", "merges"])
    way = "updates" if way == "merges" and case.options["half_life"] else way
    cuts = [0, 10, 20, None] if way in ("updates", "merges") else [0, None]
    (source, weights), *rest = (case.part(slice(*rows), f"part{rows[0]}") for rows in pairwise(cuts))
    options = case.options | {"weights": weights, "method": "iterative" if way == "iterative" else "auto"}
    if way == "cached":
        pcastream.Workspace().fit(source, **options | {"scale": not options["scale"], "k": 1})
        model = pcastream.Workspace().fit(source, **options).model
    else:
        model = pcastream.fit(source, **options)
    for source, weights in rest:
        if way == "updates":
            model = model.update(source, weights=weights)
        else:
            model = pcastream.merge([pcastream.fit(source, **options | {"weights": weights}), model])
    model.save("m.npz")
    case.check(pcastream.load("m.npz"), leading=way == "iterative")
