"""Model files of version 2, whose sums are a factor. They are never written again, and every release must open them."""

from pathlib import Path

import numpy as np

import pcastream
from helpers import assert_close, assert_fits, tolerates

V2 = Path(__file__).parent / "v2"
X = (np.arange(6 * 130) ** 2 % 101).reshape(6, 130).astype(float)
pytestmark = tolerates("Eigenvalues")


def test_a_factor_with_more_components_than_rows():
    model = pcastream.load(V2 / "factor.npz")
    assert (model.id, model.k) == ("bbde8ead370576a5", 8)
    assert_fits(model, X)
    assert_close(model.sum_xx, X.T @ X)
    assert_fits(model.update(np.tile(X, (11, 1))), np.tile(X, (12, 1)))


def test_a_factor_with_a_gap_weights_and_a_target():
    model = pcastream.load(V2 / "gaps.npz").update(X + 1, weights=np.ones(6))
    x, weights = np.vstack([X, X + 1]), np.append(np.arange(1.0, 7), np.ones(6))
    x[2, 1] = np.average(np.delete(x[:, 1], 2), weights=np.delete(weights, 2))
    assert_fits(model, x[:, :129], weights=weights, scale=True)
    assert_close(model.predict(x[:, :129], k=11), x[:, 129:], 1e-8)
