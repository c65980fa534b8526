"""Files that each released format version wrote. They are never written again, and every release must open them."""

import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA

import pcastream
from helpers import assert_close, assert_fits, cli, tolerates
from serving import serving

V1 = Path(__file__).parent / "v1"
X = (np.arange(48) ** 2 % 23).reshape(12, 4).astype(float)
COSLAT = np.sqrt([1, 0.5, 0.5])


@tolerates("Missing values filled")
def test_a_model_with_every_option_is_whole():
    frame = pd.DataFrame(X, columns=list("abcy")).assign(w=np.arange(1.0, 13))
    frame.loc[2, "b"] = -200
    model = pcastream.load(V1 / "table.npz").update(frame)
    weights, x = np.tile(frame.w, 2) * 0.5 ** (np.arange(24)[::-1] / 8), np.tile(X[:, :3], (2, 1))
    x[[2, 14], 1] = np.average(np.delete(x[:, 1], [2, 14]), weights=np.delete(weights, [2, 14]))
    assert_fits(model, x, weights=weights, scale=True, column_weights=[1, 2, 3])
    assert (model.columns, model.k, model.predict(frame).shape) == (list("abc"), 2, (12, 1))


def test_an_iterative_model_of_a_field():
    model = pcastream.load(V1 / "field.npz")
    assert_fits(model, X[:, 1:], leading=True, column_weights=COSLAT)
    assert model.maps.lat.to_numpy().tolist() == [0, 60]
    assert np.isnan(model.maps[:, 0, 0]).all()


@tolerates("Cells left out")
def test_imported_stores_open_and_grow(here):
    assert_fits(pcastream.fit(V1 / "field.zarr", column_weights="coslat"), X[:, 1:], column_weights=COSLAT)
    shutil.copytree(V1 / "table.zarr", "x.zarr")
    cli("import", V1 / "table.zarr", "x.zarr", "--append")
    assert_fits(model := pcastream.fit("x.zarr"), np.tile(X, (2, 1)))
    assert model.columns == list("abcy")


def test_a_workspace_keeps_its_names_samples_jobs_and_receipts(tmp_path):
    model = pcastream.Workspace(shutil.copytree(V1 / "workspace", tmp_path / "home")).model("stream")
    assert_fits(model, X)
    with serving(tmp_path) as server:
        assert_close(server.get("/sample?model=stream").json()["scores"], model.project(X))
        assert [job["result"]["n"] for job in server.get("/jobs").json()["jobs"]] == [10]
        retry = server.post(
            "/update?name=stream", json={"rows": X[10:].tolist()}, headers={"Idempotency-Key": "released"}
        )
        assert retry.json()["model"] == server.get("/scree?model=stream").json()["model"] == model.id


def unpickled(name):
    return joblib.load(V1 / name) if name.endswith(".joblib") else pickle.loads((V1 / name).read_bytes())


@tolerates("Missing values filled")
def test_a_pickled_model_keeps_its_id_its_sample_and_its_sums():
    frame = pd.DataFrame(X, columns=list("abcy")).assign(w=np.arange(1.0, 13))
    frame.loc[2, "b"] = -200
    model, saved = unpickled("table.pickle"), pcastream.load(V1 / "table.npz")
    assert model.id == "b7814c763f1ed343"
    assert_close(model.predict(frame, 3), saved.predict(frame, 3))
    assert_close(model.update(frame).eigenvalues, saved.update(frame).eigenvalues)
    assert [text.get_text() for text in model.plot_scores().get_legend().get_texts()] == list("uvw")


def test_a_pickled_iterative_model_of_a_field():
    model = unpickled("field.pickle")
    assert model.id == "371a227d44191ed2"
    assert_fits(model, X[:, 1:], leading=True, column_weights=COSLAT)
    assert model.maps.lat.to_numpy().tolist() == [0, 60]


@pytest.mark.parametrize("name", ["transformer.pickle", "transformer.joblib"])
def test_a_pickled_transformer(name):
    transformer = unpickled(name)
    assert_close(transformer.transform(X), PCA(2, whiten=True).fit_transform(X))
    assert_fits(transformer.partial_fit(X).model_, np.tile(X, (2, 1)))


@pytest.mark.parametrize(("name", "model"), [("fit", ".model"), ("field", ""), ("transformer", ".model_")])
def test_a_pickle_loads_in_a_process_that_has_imported_nothing(name, model):
    code = f"import pickle, sys; print(pickle.load(sys.stdin.buffer){model}.n)"
    assert subprocess.check_output([sys.executable, "-c", code], input=(V1 / f"{name}.pickle").read_bytes()) == b"12\n"
