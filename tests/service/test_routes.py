"""What each route answers, against the Python door."""

import io
import json
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import zarr

import pcastream
from helpers import B, assert_close, assert_fits, cli, correlated, tolerates
from serving import refusal

CSV, NPY = "text/csv", "application/x-npy"


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def stored(server, name="default"):
    return pcastream.Workspace(server.home).model(name)


def test_fit_scree_project_and_reconstruct(server, table):
    x = table[list("abcd")].to_numpy()
    answer = server.answer("/fit", source="x.zarr", k=2)
    assert_fits(model := stored(server), x)
    assert (answer["model"], answer["cached"], answer["rows_read"]) == (model.id, True, 0)
    assert answer["explained"] == model.scree().cumulative[1]
    assert server.get("/scree").json()["eigenvalues"] == model.eigenvalues.tolist()
    response = server.post("/project?whiten=true", json={"rows": x.tolist()})
    assert response.headers["PCAStream-Model"] == response.json()["model"] == model.id
    assert_close(scores := response.json()["scores"], model.project(x, whiten=True), 1e-14)
    assert_close(server.answer("/reconstruct", scores=scores, whiten=True)["rows"], model.reconstruct(model.project(x)))


@pytest.mark.parametrize("route", ["scree", "sample", "loadings", "regression"])
def test_the_command_line_prints_the_same_object(server, route, monkeypatch):
    monkeypatch.setenv("PCASTREAM_HOME", str(server.home))
    assert server.get(f"/{route}?model=table").json() == cli(route, "--model", "table")


@pytest.mark.parametrize("route", ["scree", "sample", "loadings"])
def test_plots(server, route):
    response = server.get(f"/{route}?model=table&format=svg")
    assert response.headers["content-type"] == "image/svg+xml"
    assert ElementTree.fromstring(response.text).tag.endswith("svg")


def test_every_way_to_send_data_to_fit(server):
    text, name = "a,b\n" + "\n".join(f"{a},{b}" for a, b in B), {"name": "sent"}
    requests = [
        {"json": {"rows": B.tolist()}},
        {"json": {"rows": [{"a": a, "b": b, "note": "x"} for a, b in B.tolist()]}},
        {"json": {"rows": [*B.tolist(), [None, 1]], "missing": "drop"}},
        {"json": {"covariance": [[8 / 3, 0], [0, 2 / 3]], "mean": [1, 2], "n": 4}},
        {"content": text, "headers": {"Content-Type": CSV}},
        {"content": npy(B), "headers": {"Content-Type": NPY}},
        {"files": {"file": ("b.csv", text)}, "data": {"k": "1"}},
        {"files": {"file": ("b.parquet", pd.DataFrame(B, columns=["a", "b"]).to_parquet())}},
    ]
    for request in requests:
        response = server.post("/fit", params=name, **request)
        assert response.status_code == 200, response.text
        assert_close(stored(server, response.json()["model"]).eigenvalues, [8 / 3, 2 / 3])


def test_a_refit_and_a_dry_run(server, table):
    assert server.answer("/fit", model="default", name="refit", scale=True, k=3)["cached"]
    assert_fits(stored(server, "refit"), table[list("abcd")], scale=True)
    assert server.post("/fit?source=table.csv&dry_run=true&name=planned").json()["p"] == 5
    assert server.get("/models/planned").status_code == 404


@pytest.mark.parametrize("rows", [1, 3, 30_000])
def test_json_csv_and_npy_give_the_same_floats(server, rows):
    x = correlated(rows, 4, seed=1) * 10.0 ** np.arange(-30, 30, 15)
    bodies = {
        "application/json": json.dumps({"rows": x.tolist()}, indent=rows == 3 or None),
        CSV: "\n".join(",".join(map(repr, row)) for row in x.tolist()),
        NPY: npy(x),
    }
    readers = {
        "application/json": lambda content: json.loads(content)["scores"],
        CSV: lambda content: np.loadtxt(io.BytesIO(content), delimiter=",", skiprows=1, ndmin=2),
        NPY: lambda content: np.load(io.BytesIO(content)),
    }
    found = [
        read(server.post("/project", content=body, headers={"Content-Type": sent, "Accept": wanted}).content)
        for sent, body in bodies.items()
        for wanted, read in readers.items()
    ]
    assert_close(found[0], stored(server).project(x), 1e-14)
    assert all(np.array_equal(scores, found[0]) for scores in found)


def test_scores_come_back_as_csv_to_be_reconstructed(server, table):
    headers = {"Content-Type": CSV, "Accept": CSV}
    scores = server.post("/project?model=table&keep=kind", content=table.to_csv(index=False), headers=headers).text
    rows = pd.read_csv(io.StringIO(server.post("/reconstruct?model=table", content=scores, headers=headers).text))
    model = stored(server, "table")
    assert list(rows.columns) == model.columns
    assert_close(rows, model.reconstruct(model.project(table)))


def test_names_ids_diagnostics_and_predictions(server, table):
    rows, model = table[:3].iloc[:, ::-1].assign(id=[2**63 - 1, 1, 2]), stored(server, "table")
    answer = server.answer(
        "/project", rows=rows.to_dict("records"), model="table", keep="id", diagnose=True, predict=True
    )
    assert answer["kept"] == {"id": [2**63 - 1, 1, 2]}
    assert_close(answer["scores"], model.project(rows))
    assert_close(answer["predictions"], model.predict(rows))
    assert_close(answer["contributions"]["q"], model.diagnose(rows).contributions.q)
    assert answer["t2_limit"] == model.diagnose(rows).t2_limit


def test_an_id_among_numbers_keeps_its_digits(server):
    server.answer("/fit", rows=np.column_stack([np.arange(4), B]).tolist(), exclude=[0], name="ids")
    assert server.answer("/project", rows=[[2**53 + 1, 0.5, 1]], model="ids", keep=[0])["kept"] == {"0": [2**53 + 1]}


def test_update_and_merge(server):
    x = correlated(30, 3)
    np.save(server.data / "rest.npy", x[20:])
    for name, part in (("left", x[:5]), ("right", x[5:10])):
        server.answer("/fit", rows=part.tolist(), name=name)
    server.answer("/merge", models=["left", "right"], name="both")
    server.answer("/update", rows=x[10:20].tolist(), name="both")
    assert server.answer("/update", source="rest.npy", name="both")["rows_read"] == 10
    assert_fits(stored(server, "both"), x)


@tolerates(".* by position")
def test_bulk_projection(server, table):
    answer = server.answer("/project/bulk", source="x.zarr", out="deep/s.zarr", k=1)
    assert answer == {"model": stored(server).id, "out": "deep/s.zarr", "n": 150, "k": 1, "warnings": []}
    assert_close(zarr.open_array(server.output / "deep/s.zarr")[:], stored(server).project(table[list("abcd")], k=1))
    refusal(server.post("/project/bulk", json={"source": "x.zarr", "out": "deep/s.zarr"}), 409, "overwrite")


def test_every_worker_sees_a_promotion_at_once(server, tmp_path):
    (elsewhere := pcastream.fit(correlated(20, 4))).save(tmp_path / "m.npz")
    former = stored(server).id
    for _ in range(5):
        for request, expected in (
            ({"content": (tmp_path / "m.npz").read_bytes()}, elsewhere.id),
            ({"json": {"model": former}}, former),
        ):
            assert server.put("/models/live", **request).json()["model"] == expected
            assert {server.answer("/project", rows=[[1, 2, 3, 4]], model="live")["model"] for _ in range(6)} == {
                expected
            }
    refusal(server.put("/models/live", content=(tmp_path / "m.npz").read_bytes()[:-9]), 422, "not a usable model")
    (tmp_path / "back.npz").write_bytes(server.get("/models/live/file").content)
    assert pcastream.load(tmp_path / "back.npz").id == former
    assert server.get("/models/live").json()["components"] == stored(server).components.tolist()
    assert "live" in [entry["name"] for entry in server.get("/models").json()["models"]]
    server.delete("/models/live")
    refusal(server.get("/models/live"), 404, "No model is named 'live'")


def test_sources_can_be_fitted_as_they_are_spelled(server):
    zarr.create_group(server.data / "sub/g.zarr").create_array("v", data=B)
    sources = {entry["source"]: entry["format"] for entry in server.get("/sources").json()["sources"]}
    assert sources.items() >= {"x.zarr": "zarr", "table.csv": "csv", "sub/g.zarr/v": "zarr"}.items()
    assert server.answer("/fit", source="sub/g.zarr/v", name="listed")["n"] == 4


def test_each_warning_has_a_code_and_fields(server):
    answer = server.answer("/fit", rows=[{"a": 1, "{b}": "x"}, {"a": 2}, {"a": None}], missing="drop", name="coded")
    assert [notice["message"] for notice in answer["notices"]] == answer["warnings"]
    assert {notice["code"]: notice["fields"] for notice in answer["notices"]} == {
        "columns_left_out": {"reason": "not numeric", "columns": ["{b}"]},
        "rows_dropped": {"count": 1},
    }


def test_the_three_doors_give_the_same_warnings(server, here):
    text = "Title\nkind,a,b,c\n" + "".join(f"x,{a},{b},7\n" for a, b in B) + "y,,1,7\n"
    (server.data / "doors.csv").write_text(text), (here / "doors.csv").write_text(text)
    with pytest.warns(UserWarning) as fitting:
        model = pcastream.fit("doors.csv", scale=True, missing="drop")
    with pytest.warns(UserWarning) as updating:
        model.update("doors.csv")
    steps = [("fit", fitting, {"scale": True, "missing": "drop"}), ("update", updating, {})]
    for step, caught, options in steps:
        expected = [str(warning.message) for warning in caught]
        assert "'c' is constant" in " ".join(expected)
        assert cli(step, "doors.csv", *(f"--{name}={value}" for name, value in options.items()))["warnings"] == expected
        assert server.answer(f"/{step}", source="doors.csv", name="doors", **options)["warnings"] == expected
