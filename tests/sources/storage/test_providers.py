"""Google Cloud Storage, Azure, HTTPS and AWS profiles, against a stand-in on loopback and with made-up credentials."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import pcastream
from helpers import assert_fits, cli, correlated, refused, store
from serving import refusal, serving
from slow_store import slow_store

X = correlated(200, 4)


@pytest.fixture(autouse=True)
def files(here, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_", "AZURE_"))]:
        monkeypatch.delenv(name)
    Path("b").mkdir(), store("b/x.zarr", X), np.save("b/x y.npy", X)
    table = pd.DataFrame(X).add_prefix("c")
    table.to_parquet("b/x.parquet"), table.to_csv("b/x.csv", index=False)


@pytest.fixture
def plain(files):
    with slow_store(Path().absolute()) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        yield server


@pytest.fixture
def web(files, monkeypatch):
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout tls.pem -out tls.pem "
        "-subj /CN=test -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    )
    subprocess.run(command.split(), check=True, capture_output=True)
    monkeypatch.setenv("SSL_CERT_FILE", str(Path("tls.pem").absolute()))
    with slow_store(Path().absolute(), certificate="tls.pem") as server:
        server.url = f"https://127.0.0.1:{server.server_port}"
        yield server


def authorizations(server):
    return {headers.get("authorization") for *_, headers in server.requests}


def test_google_cloud_storage(plain, monkeypatch):
    monkeypatch.setenv("GOOGLE_BASE_URL", plain.url), monkeypatch.setenv("GOOGLE_BEARER_TOKEN", "made-up")
    for name in ("x.zarr", "x y.npy", "*.parquet", "x.csv"):
        assert_fits(pcastream.fit(f"gs://b/{name}"), X)
    assert authorizations(plain) == {"Bearer made-up"}
    plain.fault = lambda *_: 403
    with refused("Google Cloud Storage refused the keys .* GOOGLE_APPLICATION_CREDENTIALS"):
        pcastream.fit("gs://b/x.zarr")


def test_azure(plain, monkeypatch):
    with refused("AZURE_STORAGE_ACCOUNT_NAME"):
        pcastream.fit("az://b/x.parquet")
    for name, value in {"ACCOUNT_NAME": "account", "ACCOUNT_KEY": "bWFkZS11cA==", "ENDPOINT": plain.url}.items():
        monkeypatch.setenv(f"AZURE_STORAGE_{name}", value)
    for name in ("x y.npy", "x.parquet", "x.csv"):
        assert_fits(pcastream.fit(f"az://b/{name}"), X)
    assert all(header.startswith("SharedKey account:") for header in authorizations(plain))


def test_a_public_bucket_and_profiles(plain, monkeypatch):
    keys = "[{0}]\naws_access_key_id={0}-key\naws_secret_access_key=x\n"
    Path("credentials").write_text(keys.format("default") + keys.format("lab"))
    place = f"region=eu-west-3\nendpoint_url={plain.url}\n"
    Path("config").write_text(f"[default]\n{place}[profile lab]\n{place}")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", "credentials"), monkeypatch.setenv("AWS_CONFIG_FILE", "config")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_METADATA_ENDPOINT", plain.url)  # should a profile be missed, no real service is asked
    for name in ("default", "lab"):
        if name != "default":
            monkeypatch.setenv("AWS_PROFILE", name)
        plain.requests.clear()
        assert_fits(pcastream.fit("s3://b/x.zarr"), X)
        assert all(f"={name}-key/" in header and "/eu-west-3/" in header for header in authorizations(plain))
    monkeypatch.setenv("AWS_PROFILE", "typo")
    with refused("profile 'typo' does not exist"):
        pcastream.fit("s3://b/x.zarr")
    monkeypatch.setenv("AWS_SKIP_SIGNATURE", "true"), monkeypatch.setenv("AWS_ENDPOINT_URL", plain.url)
    plain.requests.clear()
    assert_fits(pcastream.fit("s3://b/x.zarr"), X)
    assert authorizations(plain) == {None}


def test_files_and_stores_on_the_web(web):
    field = xr.DataArray(X.reshape(-1, 2, 2), {"lat": [0.0, 60.0]}, ("time", "lat", "lon"), name="t")
    field.to_zarr("b/field.zarr", consolidated=False), field.to_netcdf("b/field.nc", engine="scipy")
    for name in ("x.zarr", "x%20y.npy", "x.parquet", "x.csv"):
        assert_fits(pcastream.fit(f"{web.url}/b/{name}"), X)
    for name in ("field.zarr/t", "field.nc"):
        model = pcastream.fit(f"{web.url}/b/{name}", column_weights="coslat")
        assert_fits(model, X, column_weights=np.sqrt([1, 1, 0.5, 0.5]))
    with refused("typo.csv' does not exist"):
        pcastream.fit(f"{web.url}/b/typo.csv")


@pytest.mark.parametrize("has_versions", [True, False])
def test_the_cache_notices_a_new_chunk_on_a_server_that_lists_nothing(has_versions, web):
    web.has_versions, url = has_versions, f"{web.url}/b/x.zarr"
    store("b/x.zarr", X, compressors=None), store("other.zarr", 2 * X, compressors=None)
    assert [cli("fit", url)["cached"] for _ in range(2)] == [False, has_versions]
    Path("other.zarr/c/0/0").replace("b/x.zarr/c/0/0")
    assert_fits(pcastream.Workspace().fit(url).model, np.vstack([2 * X[:50], X[50:]]))


def test_web_addresses_and_servers_that_cannot_serve(web):
    for url in (f"{web.url}/b/x.csv?token=secret", web.url.replace("//", "//user:secret@") + "/b/x.csv"):
        with refused("no password, query or fragment") as caught:
            pcastream.fit(url)
        assert "secret" not in str(caught.value)
    web.fault = lambda method, path: 403 if path.name == "0" else None
    with refused("The server refused"):
        pcastream.fit(f"{web.url}/b/x.zarr")
    web.has_ranges = False
    np.save("b/large.npy", np.tile(X, (100, 1)))
    with refused("does not send parts of a file"):
        pcastream.fit(f"{web.url}/b/large.npy")


def test_the_service_reads_the_web_only_under_a_root(web, tmp_path_factory):
    np.save("outside.npy", X)
    with serving(tmp_path_factory.mktemp("server"), DATA=f"{web.url}/b") as server:
        assert server.post("/fit", json={"source": "x.parquet"}).json()["n"] == 200
        refusal(server.post("/fit", json={"source": f"{web.url}/outside.npy"}), 403, "outside the data roots")
        refusal(server.post("/fit", json={"source": f"{web.url}/b/%2e%2e/outside.npy"}), 422, "dotted part")
    assert not [path for _, path, _ in web.requests if "outside" in path]
