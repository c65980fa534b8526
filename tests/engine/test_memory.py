"""`memory` is a promise. Each peak is that of a fresh process, above the same job on a few rows."""

import json
import re
import subprocess
import sys

import anndata
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import sparse

import pcastream
from helpers import cli, correlated, long_store, refused, store

MEASURE = """
import json, re, sys, warnings, pcastream
warnings.simplefilter("ignore")
small, large, out, options = json.loads(sys.argv[1])
def status(name):
    return 1024 * int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
def job(source):
    if out:
        pcastream.project(model, source, out, overwrite=True, **options)
    else:
        pcastream.fit(source, **options)
model = out and pcastream.fit(small)
job(small)
idle = status("VmRSS")
job(large)
print(status("VmHWM") - idle)
"""

linux = pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")


def peak(small, large, out=None, **options):
    return int(subprocess.check_output([sys.executable, "-c", MEASURE, json.dumps([small, large, out, options])]))


def least_memory(source, **options):
    with refused("needs at least") as caught:
        pcastream.fit(source, memory="1MiB", **options)
    return int(re.search(r"at least (\d+)MiB", str(caught.value))[1]) << 20


def write_field(path, x):
    values = x.reshape(len(x), 10, -1).copy()
    values[:, 0, :3] = np.nan
    encoding = {"v": {"dtype": "i2", "scale_factor": 0.01, "_FillValue": -9999, "chunks": (5000, 5, 10)}}
    xr.Dataset({"v": (("time", "lat", "lon"), values)}).to_zarr(path, encoding=encoding)


WRITERS = {
    "x.zarr": lambda path, x: store(path, x, (min(len(x), 20_000), 100)),
    "split.zarr": lambda path, x: store(path, x, (min(len(x), 100_000), 10)),
    "sharded.zarr": lambda path, x: store(path, x, (200, 100), shards=(min(len(x), 100_000), 100)),
    "x.npy": np.save,
    "x.parquet": lambda path, x: pd.DataFrame({"v": list(x)}).to_parquet(path, row_group_size=100_000),
    "columns.parquet": lambda path, x: pd.DataFrame(x).add_prefix("c").to_parquet(path),
    "x.csv": lambda path, x: np.savetxt(path, x[:100_000], "%.6f", ","),
    "cells.zarr": lambda path, x: anndata.AnnData(sparse.csr_matrix(x * (x > 3.05))).write_zarr(path),
    "field.zarr/v": lambda path, x: write_field(path[:-2], x),
}


@linux
@pytest.mark.parametrize("name", WRITERS)
def test_each_format_keeps_to_the_least_that_it_asks_for(name, here):
    x = correlated(300_000, 100).astype("f4")
    WRITERS[name](f"small-{name}", x[:200])
    WRITERS[name](name, x)
    for memory in (least := least_memory(name), least + (60 << 20)):
        assert peak(f"small-{name}", name, memory=memory) < memory


@linux
@pytest.mark.parametrize(
    "options",
    [{}, {"missing": "mean"}, {"missing": "drop"}, {"half_life": 1e4}, {"method": "iterative", "k": 5}],
    ids=str,
)
def test_each_option_keeps_to_it_with_many_columns(options, here):
    x = np.random.default_rng(0).standard_normal((12_000, 1000), "f4") * np.arange(1, 1001, dtype="f4") ** -0.5
    x[::7, ::2] = np.nan if "missing" in options else 0
    store("small.zarr", x[:20, :20]), store("x.zarr", x, (1000, 1000))
    for memory in (least := least_memory("x.zarr", **options), 2 * least):
        assert peak("small.zarr", "x.zarr", memory=memory, **options) < memory


@linux
@pytest.mark.parametrize("out", ["out.zarr", "out.parquet", "out.csv"])
def test_a_bulk_projection_keeps_to_it(out, here):
    x = correlated(200_000, 100).astype("f4")
    assert peak(store("small.zarr", x[:200]), store("x.zarr", x, (10_000, 100)), out, memory="128MiB") < 128 << 20


@linux
def test_ten_times_the_rows_take_the_same_memory(here):
    long_store("few.zarr", 40), long_store("many.zarr", 400), store("small.zarr", correlated(20, 3))
    assert peak("small.zarr", "many.zarr") < peak("small.zarr", "few.zarr") + (24 << 20)


def test_the_plan_gives_up_threads_before_it_refuses(here):
    store("x.zarr", np.ones((200_000, 50), "f4"), (50_000, 50))
    roomy, tight = (cli("fit", "x.zarr", "--dry-run", "--threads", 4, "--memory", size) for size in ("1GiB", "48MiB"))
    assert (roomy["threads"], tight["threads"]) == (4, 1)
    assert tight["peak"] <= 48 << 20


def test_the_default_follows_a_containers_limit(here, monkeypatch):
    (here / "memory.max").write_text(f"{1 << 30}\n")
    monkeypatch.setattr("pcastream.engine.machine._CGROUP_LIMITS", [here / "memory.max"])
    assert cli("fit", store("x.zarr", correlated(20, 3)), "--dry-run")["memory"] == 1 << 29
