"""pcastream import."""

import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

import pcastream
from helpers import assert_fits, cli, cli_refusal, correlated, long_store, refused, store
from serving import PCASTREAM, process, until

X = correlated(100, 3)
FRAME = pd.DataFrame(X, columns=list("abc"))
pytestmark = pytest.mark.usefixtures("here")


def test_a_table_keeps_its_names_and_appends_by_name():
    FRAME[:60].assign(note="x").to_csv("first.csv", index=False)
    FRAME[60:][["c", "a", "b"]].to_parquet("second.parquet")
    cli("import", "first.csv", "x.zarr")
    assert "append" in cli_refusal("import", "second.parquet", "x.zarr")
    assert cli("import", "second.parquet", "x.zarr", "--append")["n"] == 100
    assert np.array_equal(zarr.open_array("x.zarr")[:], X)
    assert pcastream.fit("x.zarr").columns == list("abc")


def test_a_field_keeps_its_grid():
    field = xr.DataArray(correlated(30, 6).reshape(30, 2, 3), {"lat": [0.0, 60]}, ("time", "lat", "lon"), "v")
    field.to_zarr("f.zarr")
    cli("import", "f.zarr/v", "x.zarr")
    xr.testing.assert_allclose(*(pcastream.fit(source, column_weights="coslat").maps for source in ("x.zarr", field)))


def test_every_chunk_is_written_with_a_checksum():
    np.save("x.npy", np.zeros((10, 3), "u1"))
    cli("import", "x.npy", "x.zarr")
    data = bytearray((chunk := Path("x.zarr/c/0/0")).read_bytes())
    data[-6] ^= 1
    chunk.write_bytes(data)
    with refused("checksum"):
        pcastream.fit("x.zarr")


def test_an_append_that_would_change_values_or_fails_leaves_the_store():
    np.save("ints.npy", ints := (X * 10).astype("i2")), np.save("floats.npy", X), np.save("narrow.npy", X[:, :2])
    cli("import", "ints.npy", "x.zarr")
    assert "would change" in cli_refusal("import", "floats.npy", "x.zarr", "--append")
    assert "2 values" in cli_refusal("import", "narrow.npy", "x.zarr", "--append")
    assert_fits(pcastream.fit("x.zarr"), ints)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_append_leaves_the_former_store(number):
    block = long_store("long.zarr")
    cli("import", store("few.zarr", block[:50]), "x.zarr")
    with process([*PCASTREAM, "import", "long.zarr", "x.zarr", "--append"]) as appending:
        until(Path("x.zarr/c/1/0").exists)
        appending.send_signal(number)
        assert appending.wait() != 0
    assert np.array_equal(zarr.open_array("x.zarr")[:], block[:50])
    cli("import", "few.zarr", "x.zarr", "--append")
    assert np.array_equal(zarr.open_array("x.zarr")[:], np.vstack([block[:50]] * 2))
