"""S3, against moto on loopback."""

import sys
from pathlib import Path

import boto3
import httpx
import numpy as np
import pandas as pd
import pytest

import pcastream
from helpers import assert_fits, cli, correlated, refused, store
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
