"""S3, against moto on loopback."""

import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

import boto3
import httpx
import numpy as np
import pandas as pd
import pytest

import pcastream
from helpers import assert_fits, cli, cli_refusal, correlated, refused, store
from serving import free_port, is_listening, process, refusal, serving, until

X = correlated(200, 4)
SECRET = "a-secret-that-must-not-leak"


@pytest.fixture(scope="module")
def endpoint():
    with process([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port := free_port()]):
        until(lambda: is_listening(port))
        yield f"http://127.0.0.1:{port}"


@pytest.fixture
def upload(endpoint, monkeypatch, here):
    settings = {"ACCESS_KEY_ID": "key", "SECRET_ACCESS_KEY": SECRET, "REGION": "us-east-1", "ENDPOINT_URL": endpoint}
    for name, value in settings.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    httpx.post(f"{endpoint}/moto-api/reset")
    client = boto3.Session().client("s3", "us-east-1", endpoint_url=endpoint)
    client.create_bucket(Bucket="bucket")

    def upload_everything():
        for path in filter(Path.is_file, Path().rglob("*")):
            client.put_object(Bucket="bucket", Key=str(path), Body=path.read_bytes())

    return upload_everything


def test_stores_and_shards(upload):
    store("x.zarr", X, (20, 2), shards=(100, 4)), store("v2.zarr", X, zarr_format=2)
    Path("parts").mkdir()
    for i, part in enumerate((X[:50], X[50:])):
        np.save(f"parts/{i}.npy", part)
        pd.DataFrame(part).add_prefix("c").to_parquet(f"{i}.parquet")
        pd.DataFrame(part).add_prefix("c").to_csv(f"{i}.csv", index=False)
    upload()
    for source in ("x.zarr", "v2.zarr", "parts", "*.parquet", "*.csv"):
        assert_fits(pcastream.fit(f"s3://bucket/{source}"), X)


def test_the_cache_notices_a_rewrite_and_keeps_no_secret(upload, home):
    store("x.zarr", X, compressors=None), upload()
    assert [cli("fit", "s3://bucket/x.zarr")["cached"] for _ in range(2)] == [False, True]
    store("x.zarr", 2 * X, compressors=None), upload()
    assert_fits(pcastream.Workspace().fit("s3://bucket/x.zarr").model, 2 * X)
    assert not [path for path in home.rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()]


def test_each_failure_has_its_own_message(upload, endpoint, monkeypatch):
    store("x.zarr", X), upload()
    with refused("bucket 'absent' does not exist"):
        pcastream.fit("s3://absent/x.zarr")
    with refused("typo.zarr' does not exist"):
        pcastream.fit("s3://bucket/typo.zarr")
    httpx.post(f"{endpoint}/moto-api/reset-auth", content=b"0")
    try:
        with refused("refused the keys") as caught:
            pcastream.fit("s3://bucket/x.zarr")
    finally:
        httpx.post(f"{endpoint}/moto-api/reset-auth", content=b"inf")
    assert SECRET not in str(caught.value)
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
    with pytest.raises(pcastream.Error, match="endpoint"):
        pcastream.fit("s3://bucket/x.zarr")


def test_the_service_reads_a_bucket_only_under_a_root(upload, tmp_path_factory):
    store("open/x.zarr", X), store("open-not/x.zarr", X), upload()
    with serving(tmp_path_factory.mktemp("server"), DATA="s3://bucket/open") as server:
        assert server.get("/sources").json()["sources"] == [{"source": "s3://bucket/open/x.zarr", "format": "zarr"}]
        assert server.post("/fit", json={"source": "x.zarr"}).json()["n"] == 200
        refusal(server.post("/fit", json={"source": "s3://bucket/open-not/x.zarr"}), 403, "outside the data roots")
        assert SECRET not in server.log.read_text()


def test_a_model_file_in_a_bucket(upload):
    (model := pcastream.fit(X)).save("m.npz"), upload()
    assert pcastream.load("s3://bucket/m.npz").id == cli("models", "import", "s3://bucket/m.npz")["model"] == model.id
    assert "does not exist" in cli_refusal("models", "import", "s3://bucket/absent.npz")


def test_a_replica_is_ready_once_its_model_is_in_the_bucket(upload, tmp_path_factory):
    with serving(tmp_path_factory.mktemp("replica"), MODELS="default=s3://bucket/m.npz", READ_ONLY="true") as server:
        assert [server.get(path).status_code for path in ("/healthz", "/readyz", "/scree")] == [200, 503, 503]
        (model := pcastream.fit(X)).save("m.npz"), upload()
        until(lambda: server.get("/readyz").is_success)
        assert server.get("/scree").json()["model"] == model.id


def test_an_empty_object_with_a_folders_name(upload, endpoint):
    store("x.zarr", X), Path("p").mkdir(), np.save("p/0.npy", X), upload()
    for key in ("p", "p/", "x.zarr"):
        boto3.Session().client("s3", "us-east-1", endpoint_url=endpoint).put_object(Bucket="bucket", Key=key, Body=b"")
    for source in ("p", "x.zarr"):
        assert_fits(pcastream.fit(f"s3://bucket/{source}"), X)


@pytest.mark.parametrize("version", [2, 3])
def test_keys_that_may_read_one_store_alone(version, upload, endpoint, monkeypatch):
    class Policy(BaseHTTPRequestHandler):
        """As S3 does under such a policy, it answers 403 outside the prefix, and for an absent key too."""

        def do_GET(self):
            headers = {name: self.headers[name] for name in ("Authorization", "Range") if name in self.headers}
            found = httpx.request(self.command, endpoint + self.path, headers=headers, trust_env=False)
            allowed = "x.zarr/" in unquote(self.path) and found.status_code != 404
            self.send_response(found.status_code if allowed else 403)
            for name, value in found.headers.items() if allowed else ():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(found.content if allowed else b"")

        do_HEAD = do_GET

    store("x.zarr", X, zarr_format=version), store("y.zarr", X), upload()
    with ThreadingHTTPServer(("127.0.0.1", 0), Policy) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        try:
            assert_fits(pcastream.fit("s3://bucket/x.zarr"), X)
            with refused("refused the keys"):
                pcastream.fit("s3://bucket/y.zarr")
        finally:
            server.shutdown()
