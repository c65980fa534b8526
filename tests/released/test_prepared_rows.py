"""Model files with a transform and groups, pairwise gaps, or several fields. Every release must open them."""

from pathlib import Path

import numpy as np
import pandas as pd

import pcastream
from helpers import assert_close, assert_fits, tolerates

V2 = Path(__file__).parent / "v2"
X = (np.arange(24 * 3) ** 3 % 101).reshape(24, 3) + 1.0
pytestmark = tolerates("Eigenvalues", "Missing values")


def test_a_transform_and_groups():
    frame = pd.DataFrame(X, columns=["a", "b", "c"]).assign(day=pd.date_range("2020-01-01", periods=24, freq="QS"))
    logs, model = np.log(X).reshape(6, 4, 3), pcastream.load(V2 / "groups.npz")
    anomalies = (logs - logs.mean(0)).reshape(24, 3)
    assert_fits(model, anomalies)
    assert_close(model.project(frame), anomalies @ model.components.T)
    assert_fits(model.update(frame), np.tile(anomalies, (2, 1)))


def test_pairwise_gaps():
    x = np.where(X % 7 == 0, np.nan, X)
    model = pcastream.load(V2 / "pairwise.npz").update(X)
    assert_close(model.eigenvalues, np.linalg.eigvalsh(pd.DataFrame(np.vstack([x, X])).cov())[::-1])


def test_fields_side_by_side():
    model = pcastream.load(V2 / "fields.npz")
    assert_fits(model, X)
    assert_close(model.maps["u"].sel(lat=20), model.components[:, 1])
    assert_close(model.maps["v"].sel(depth=5), model.components[:, 2])
