"""A small array opens no source, and gives the model that the long way gives."""

import pickle

import numpy as np
import pytest

import pcastream
from helpers import assert_fits, correlated, refused, tolerates

pytestmark = tolerates("Eigenvalues")


@pytest.mark.parametrize("options", [{}, {"k": 2, "scale": True}, {"variance": 0.8, "center": False}, {"k": "kaiser"}])
@pytest.mark.parametrize(("n", "p", "dtype"), [(150, 4, "f8"), (40_000, 5, "f4"), (2000, 127, "i1")])
def test_it_is_the_same_model_with_the_same_sample(options, n, p, dtype, monkeypatch):
    x = (10 * correlated(n, p)).astype(dtype)
    usual = pcastream.fit(x, missing="error", **options)
    monkeypatch.delattr("pcastream.operations.fit.FitSetup")
    quick = pcastream.fit(x, **options)
    assert pickle.dumps(quick) == pickle.dumps(usual)
    assert_fits(quick, x, **{name: options[name] for name in ("center", "scale") if name in options})


def test_bad_input_is_refused_as_ever():
    x = correlated(10, 3)
    for given, options, cause in (
        (x[:1], {}, "at least two rows"),
        (x, {"k": 4}, "only 3 variables"),
        (x, {"k": 1, "variance": 0.5}, "Give one of them"),
        (x * 1e200, {}, "too large"),
        (np.where(x == x[7, 1], np.nan, x), {}, "row 7.*column 1"),
    ):
        with refused(cause):
            pcastream.fit(given, **options)
