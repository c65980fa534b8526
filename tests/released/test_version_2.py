"""Factors, a workspace and pickles of version 2. They are never written again, and every release must open them."""

import pickle
import shutil
from pathlib import Path

import numpy as np
from sklearn.decomposition import PCA

import pcastream
from helpers import assert_close, assert_fits, tolerates
from serving import serving

V2 = Path(__file__).parent / "v2"
X = (np.arange(6 * 130) ** 2 % 101).reshape(6, 130).astype(float)
TALL = (np.arange(48) ** 2 % 23).reshape(12, 4).astype(float)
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


def test_a_workspace_keeps_its_history_samples_and_receipts(tmp_path):
    workspace = pcastream.Workspace(shutil.copytree(V2 / "workspace", tmp_path / "home"))
    assert_fits(model := workspace.model("stream"), TALL)
    with serving(tmp_path) as server:
        assert_close(server.get("/sample?model=stream").json()["scores"], model.project(TALL))
        server.post("/update?name=stream", json={"rows": TALL[8:10].tolist()}, headers={"Idempotency-Key": "first"})
        history = server.get("/models/stream/history").json()["history"]
        assert [(one["action"], one["n"]) for one in history] == [("update", 12), ("update", 10), ("fit", 8)]
        assert server.answer("/models/stream/rollback")["former"] == model.id
    assert_fits(workspace.model("stream"), TALL[:10])


def test_pickles_that_hold_a_model_file():
    model, transformer = (pickle.loads((V2 / f"{name}.pickle").read_bytes()) for name in ("model", "transformer"))
    assert_fits(model, TALL / np.linalg.norm(TALL, axis=1, keepdims=True))
    plot = model.plot_biplot()
    assert [text.get_text() for text in plot.get_legend().get_texts()] == list("uvw")
    assert set("ABCDEFGHIJKL") <= {text.get_text() for text in plot.texts}
    assert_close(transformer.transform(TALL), PCA(2, whiten=True).fit_transform(TALL))


def test_an_imported_store_of_fields_side_by_side():
    assert_fits(model := pcastream.fit(V2 / "fields.zarr"), TALL)
    assert_close(model.maps["u"].sel(lat=20), model.components[:, 1])
    assert_close(model.maps["v"].sel(depth=5), model.components[:, 3])
