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
from scipy import sparse, stats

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


TRANSFORMS = {
    "l2": lambda x: x / np.sqrt(np.nansum(x * x, 1, keepdims=True)),
    "log": np.log,
    "log1p": np.log1p,
    "snv": lambda x: stats.zscore(x - np.nanmean(x, 1, keepdims=True), axis=1, ddof=1, nan_policy="omit"),
}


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
        self._prepare(random.Random(-seed), rng)
        gaps[:, -1] &= self.where != "condition"
        if self.options["transform"]:
            self.x = x = np.abs(x - np.median(x)) + 0.5
            gaps[:, self.used[:3]] = False  # so that every row varies
        self.given = np.where(gaps, self.options["na"] or np.nan, x)
        self.holed = np.where(gaps, np.nan, x)[:, self.used]

    def _prepare(self, draw, rng):
        """The options that prepare rows, where the others allow them."""
        options, (n, width) = self.options, self.x.shape
        options["transform"] = draw.choice([[], [], ["l2"], ["log"], ["log1p", "l2"], ["snv"]][: 3 + len(self.used)])
        self.groups, self.chosen, self.where = None, np.ones(n, bool), draw.choice([None, "mask", "condition"])
        if options["center"] and options["missing"] != "mean" and draw.random() < 0.5:
            self.groups = np.arange(n) % 2 + 2 * (np.arange(n) >= 20)
        elif options["center"] and options["missing"] == "mean" and draw.random() < 0.6:
            options.update(missing="pairwise", half_life=None)
            self.weights = None
        if self.where:
            self.chosen = (rng.random(n) < 0.7) | (np.arange(n) % 10 < 3)
            self.x[:, -1] = self.x[:, -1] if width - 1 in self.used else 7 * self.chosen
        if width - 1 in self.used or self.sources is UNNAMED or options["transform"]:
            self.where = self.where and "mask"

    def part(self, rows, name):
        """A source of these rows, and the options that go with them."""
        given = {"weights": self.weights, "center_by": self.groups, "where": self.where and self.chosen}
        options = {option: values[rows] for option, values in given.items() if values is not None}
        if self.where == "condition":
            options["where"] = f"0 < c{self.x.shape[1] - 1} <= 7 and row >= 0"
        return self.draw.choice(self.sources)(self.given[rows], name), options

    def check(self, model, *, leading):
        x, options, chosen = self.holed, self.options, self.chosen
        for step in options["transform"]:
            x = TRANSFORMS[step](x)
        w = chosen * (1 if self.weights is None else self.weights)
        w = w * 0.5 ** ((chosen.sum() - chosen.cumsum()) / (options["half_life"] or np.inf))
        if options["missing"] == "pairwise":
            return self.check_pairwise(model, pd.DataFrame(x[chosen] - np.nanmean(x, 0)).cov().to_numpy())
        observed = ~np.isnan(x)
        if options["missing"] == "mean":
            x = np.where(observed, x, w @ np.nan_to_num(x) / (w @ observed))
        kept = chosen & ~np.isnan(x).any(1)
        for group in () if self.groups is None else [*range(4)] * 2:
            inside = self.groups == group
            x = x - inside[:, None] * np.average(x[inside & kept], 0, w[inside & kept])
        scaling = {name: options[name] for name in ("center", "scale", "column_weights")}
        assert_fits(model, x[kept], 1e-6 if leading else 1e-9, leading=leading, weights=w[kept], **scaling)
        u = x - options["center"] * np.average(x[kept], 0, w[kept])
        if options["scale"]:
            u = u / np.sqrt(covariance(x[kept], w[kept], options["center"]).diagonal())
        u = u * (1 if options["column_weights"] is None else options["column_weights"])
        scores = model.project(self.part(slice(None), "all")[0], center_by=self.groups)
        assert_close(scores, u @ model.components.T, 1e-8)

    def check_pairwise(self, model, matrix):
        factors = matrix.diagonal() ** (-0.5 * self.options["scale"])
        factors = factors * (1 if self.options["column_weights"] is None else self.options["column_weights"])
        assert_close(model.eigenvalues, np.linalg.eigvalsh(matrix * np.outer(factors, factors))[::-1].clip(0), 1e-9)
        assert model.n == self.chosen.sum()


@pytest.mark.parametrize("seed", range(int(os.environ.get("COMBINATIONS", 150))))
def test_a_random_combination(seed):
    case = Case(seed)
    way = case.draw.choice(["once", "cached", "iterative", "updates", "merges"])
    way = "updates" if way == "merges" and case.options["half_life"] else way
    way = "once" if way == "iterative" and case.options["missing"] == "pairwise" else way
    cuts = [0, 10, 20, None] if way in ("updates", "merges") else [0, None]
    (source, own), *rest = (case.part(slice(*rows), f"part{rows[0]}") for rows in pairwise(cuts))
    options = case.options | own | {"method": "iterative" if way == "iterative" else "auto"}
    if way == "cached":
        pcastream.Workspace().fit(source, **options | {"scale": not options["scale"], "k": 1})
        model = pcastream.Workspace().fit(source, **options).model
    else:
        model = pcastream.fit(source, **options)
    for source, own in rest:
        if way == "updates":
            model = model.update(source, **own)
        else:
            model = pcastream.merge([pcastream.fit(source, **options | own), model])
    model.save("m.npz")
    case.check(pcastream.load("m.npz"), leading=way == "iterative")
