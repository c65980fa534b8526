"""The key, the roots, other sites' pages and the settings."""

import os
import re
import subprocess

import numpy as np
import pytest

from helpers import B, store
from serving import PCASTREAM, free_port, refusal, serving

KEY = "the-key"
ROWS = {"rows": B.tolist(), "name": "access"}


@pytest.fixture(scope="module")
def keyed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keyed")
    store(folder / "second" / "b.zarr", B)
    settings = {"API_KEY": KEY, "CORS": "https://app.example", "ROOT_PATH": "/pca", "OUTPUT": ""}
    with serving(folder, DATA=f"{folder / 'data'},{folder / 'second'}", **settings) as server:
        server.bearer = {"Authorization": f"Bearer {KEY}"}
        yield server


def test_the_key_guards_all_but_liveness_and_the_static_pages(keyed):
    for path, methods in keyed.get("/openapi.json").json()["paths"].items():
        for method in methods if path not in ("/healthz", "/readyz") else ():
            for wrong in ({}, {"Authorization": f"Bearer {KEY}x"}, {"Authorization": KEY}, {"Authorization": b"\xff"}):
                refusal(keyed.request(method, path, headers=wrong), 401, "Authorization: Bearer")
    assert {keyed.get(path).status_code for path in ("/healthz", "/", "/docs", "/static/page.js")} == {200}
    assert keyed.get("/static/%2e%2e/app.py").status_code == 404
    assert keyed.post("/fit", json=ROWS, headers=keyed.bearer).status_code == 200
    assert KEY not in keyed.log.read_text()


@pytest.mark.parametrize("prefix", ["", "/pca"])
def test_a_proxy_may_keep_or_cut_the_prefix(keyed, prefix):
    response = keyed.post(f"{prefix}/fit?wait=false", json=ROWS, headers=keyed.bearer)
    assert response.headers["Location"] == f"/pca/jobs/{response.json()['job']}"
    assert keyed.post(f"{prefix}/project?model=access", json={"rows": [[1, 2]]}, headers=keyed.bearer).is_success
    assert keyed.get(f"{prefix}/openapi.json").json()["servers"] == [{"url": "/pca"}]
    links = re.findall(r"""(?:src|href)="(.*?)"|url: '(.*?)'""", keyed.get(f"{prefix}/docs").text)
    assert len(links) >= 3
    for link in map("".join, links):
        assert link.startswith("/pca/")
        assert keyed.get(link).status_code == 200


def test_a_second_root_goes_by_its_name(keyed):
    assert keyed.get("/sources", headers=keyed.bearer).json()["sources"][0]["source"] == "second/b.zarr"
    for source in ("second/b.zarr", str(keyed.data.parent / "second/b.zarr")):
        assert keyed.post("/fit", json={"source": source}, headers=keyed.bearer).json()["n"] == 4
    refusal(keyed.post("/fit", json={"source": "second/../log"}, headers=keyed.bearer), 403, "outside")
    bulk = {"source": "second/b.zarr", "out": "s.csv"}
    refusal(keyed.post("/project/bulk", json=bulk, headers=keyed.bearer), 403, "PCASTREAM_OUTPUT")


def test_cors_is_off_unless_set(server, keyed):
    asking = {"Origin": "https://app.example", "Access-Control-Request-Method": "POST"}
    assert "access-control-allow-origin" not in server.options("/project", headers=asking).headers
    assert keyed.options("/project", headers=asking).headers["access-control-allow-origin"] == "https://app.example"


def test_another_sites_page_cannot_drive_a_keyless_server(server):
    for origin in ("https://other.example", "null", "http://127.0.0.1:1"):
        refusal(server.post("/fit?source=x.zarr&name=access", headers={"Origin": origin}), 403, "PCASTREAM_CORS")
    refusal(server.get("/scree", headers={"Host": "rebound.example"}), 403, "PCASTREAM_HOSTS")
    refusal(server.post("/fit", content="{}", headers={"Content-Type": "text/plain"}), 415, "Content-Type")
    assert server.post("/fit", json=ROWS, headers={"Origin": f"http://127.0.0.1:{server.port}"}).is_success


@pytest.fixture(scope="session")
def outside(server):
    folder, links = server.data.parent / "outside", server.data / "links"
    store(folder / "x.zarr", B), np.save(folder / "v.npy", np.ones(4)), store(links / "leaky.zarr", B, (2, 2))
    (links / "folder").symlink_to(folder)
    (links / "v.npy").symlink_to(folder / "v.npy")
    (links / "leaky.zarr/c/0/0").unlink()
    (links / "leaky.zarr/c/0/0").symlink_to(folder / "x.zarr/c/0/0")
    server.output.mkdir(exist_ok=True)
    (server.output / "link").symlink_to(folder)
    return folder


ESCAPES = [
    {"source": "../outside/x.zarr"},
    {"source": "../outside/absent.zarr"},
    {"source": "OUTSIDE/x.zarr"},
    {"source": "file://OUTSIDE/x.zarr"},
    {"source": "../out*/x.zarr"},
    {"source": "links/folder/x.zarr"},
    {"source": "links/*.npy"},
    {"source": "links/leaky.zarr"},
    {"source": ["x.zarr", "links/v.npy"]},
    {"source": "s3://bucket/x.zarr"},
    {"covariance": "links/v.npy"},
    {"covariance": np.eye(4).tolist(), "mean": "links/v.npy"},
    *({"rows": np.eye(4).tolist(), name: "links/v.npy"} for name in ("weights", "columns", "label", "column_weights")),
]


@pytest.mark.parametrize("body", ESCAPES, ids=range(len(ESCAPES)))
def test_reads_stay_inside_the_roots(server, outside, body):
    body = {name: v.replace("OUTSIDE", str(outside)) if isinstance(v, str) else v for name, v in body.items()}
    refusal(server.post("/fit", json=body | {"name": "access"}), 403, "outside the data roots")


@pytest.mark.parametrize("out", ["../outside/s.csv", "link/s.csv", "OUTSIDE/s.csv", ".", "a/../.."])
def test_writes_stay_inside_the_output_folder(server, outside, out):
    body = {"source": "x.zarr", "out": out.replace("OUTSIDE", str(outside)), "overwrite": True}
    refusal(server.post("/project/bulk", json=body), 403, "outside the output folder")
    assert not (outside / "s.csv").exists()


def test_the_listing_passes_over_links_that_lead_out(server, outside):
    listed = [entry["source"] for entry in server.get("/sources").json()["sources"]]
    assert [source for source in listed if source.startswith("links")] == ["links/leaky.zarr"]


@pytest.mark.parametrize(
    ("settings", "flags", "cause"),
    [
        ({}, ["--host", "0.0.0.0"], "PCASTREAM_API_KEY"),
        ({}, ["--data", "absent"], "not a folder"),
        ({"MAX_BODY": "big"}, [], "PCASTREAM_MAX_BODY"),
        ({"THREADS": "0"}, [], "PCASTREAM_THREADS"),
        ({"API_KEY": "two words"}, [], "PCASTREAM_API_KEY"),
        ({"HOME": os.devnull}, [], "workspace"),
    ],
)
def test_bad_settings_stop_the_start_with_one_line(settings, flags, cause, here):
    env = os.environ | {f"PCASTREAM_{name}": value for name, value in settings.items()}
    command = [*PCASTREAM, "serve", "--port", str(free_port()), *flags]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1
    assert cause in line
    assert "two words" not in line
