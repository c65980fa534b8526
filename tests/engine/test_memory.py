"""`memory` is a promise. Each peak is that of a fresh process, above the same job on a few rows."""

import json
import re
import subprocess
import sys
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
import zarr
from scipy import sparse

import pcastream
from helpers import SMALL, cli, correlated, long_store, refused, store
from slow_store import s3_settings, slow_store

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
    "x.nc": lambda path, x: xr.Dataset({"v": (("time", "x"), x)}).to_netcdf(
        path, "w", "NETCDF3_64BIT", unlimited_dims="time"
    ),
    "x.h5ad": lambda path, x: anndata.AnnData(sparse.csr_matrix(x * (x > 3.05))).write_h5ad(path),
    "x.feather": lambda path, x: pd.DataFrame({"v": list(x)}).to_feather(path, chunksize=12_000),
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
@pytest.mark.parametrize(
    "options",
    [
        {"transform": "log1p,snv", "where": "row != 9"},
        {"center_by": 0},
        {"center_by": 0, "transform": "l2", "method": "iterative", "k": 3},
        {"missing": "pairwise"},
    ],
    ids=lambda options: "-".join(options),
)
def test_each_step_keeps_to_it(options, here):
    x = np.random.default_rng(0).random((24_000, 500), "f4") * np.arange(1, 501, dtype="f4") ** -0.5
    x[:, 0] = np.arange(len(x)) // 2 % 16
    x[::7, 2::2] = np.nan if "missing" in options else 0
    store("small.zarr", x[:20, :20]), store("x.zarr", x, (12_000, 500))
    memory = least_memory("x.zarr", **options)
    assert peak("small.zarr", "x.zarr", memory=memory, **options) < memory


@linux
@pytest.mark.parametrize("name", ["x.zarr", "x.npy"])
def test_reading_ahead_keeps_to_it(name, here, monkeypatch):
    x = np.random.default_rng(0).random((500_000, 100), "f4")
    store("b/small.zarr", x[:200]), store("b/x.zarr", x, (2000, 100), compressors=None), np.save("b/x.npy", x)
    with slow_store(here) as server:
        for setting, value in s3_settings(server.server_port).items():
            monkeypatch.setenv(setting, value)
        assert peak("s3://b/small.zarr", f"s3://b/{name}", memory="128MiB") < 128 << 20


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


@pytest.mark.parametrize(
    ("groups", "file"),
    [
        ("0::/", "memory.max"),
        ("0::/slurm/job/step", "slurm/job/memory.max"),
        ("3:cpu:/\n2:memory:/job/step", "memory/job/memory.limit_in_bytes"),
    ],
)
def test_the_default_follows_a_containers_or_a_jobs_limit(groups, file, here, monkeypatch):
    (here / file).parent.mkdir(parents=True, exist_ok=True)
    (here / file).write_text(f"{1 << 30}\n"), (here / "cgroup").write_text(groups)
    for name in ("_PROC", "_CGROUPS"):
        monkeypatch.setattr(f"pcastream.sources.storage.memory.{name}", here)
    assert cli("fit", store("x.zarr", correlated(20, 3)), "--dry-run")["memory"] == 1 << 29


@linux
@pytest.mark.parametrize("distinct", [True, False])
def test_long_texts_that_pass_through_keep_to_it(distinct, here, rng):
    texts = [rng.bytes(1000).hex() for _ in range(100_000 if distinct else 5)]
    table = pa.table({"v": list(correlated(100_000, 32).astype("f4")), "text": texts * (100_000 // len(texts))})
    pq.write_table(table, "x.parquet"), pq.write_table(table[:200], "small.parquet")
    assert peak("small.parquet", "x.parquet", "out.parquet", keep="text", memory="128MiB") < 128 << 20
    assert pq.read_table("out.parquet")["text"].equals(table["text"])


@linux
def test_the_footers_of_many_shards_keep_to_it(here):
    Path("parts").mkdir(), pd.DataFrame(correlated(20, 64)).add_prefix("c").to_parquet("small.parquet")
    for i in range(3000):
        Path(f"parts/{i:04}.parquet").hardlink_to("small.parquet")
    assert peak("small.parquet", "parts", memory="80MiB") < 80 << 20


@linux
def test_a_footer_of_many_row_groups_keeps_to_it_or_is_refused(here):
    frame = pd.DataFrame(correlated(10_000, 64)).add_prefix("c")
    frame[:20].to_parquet("small.parquet"), frame.to_parquet("x.parquet", row_group_size=5)
    with refused("fewer and longer row groups"):
        pcastream.fit("x.parquet", memory="64MiB")
    assert peak("small.parquet", "x.parquet", memory="220MiB") < 220 << 20


@linux
def test_a_tiny_file_with_a_huge_label_keeps_to_it(here, home):
    labels = pa.DictionaryArray.from_arrays([0] * 300, ["x" * (4 << 20)])
    pq.write_table(pa.table({"a": np.arange(300.0), "kind": labels}), "x.parquet", compression="zstd")
    pq.write_table(pa.table({"a": [1, 2.0], "kind": ["x", "y"]}), "small.parquet")
    assert peak("small.parquet", "x.parquet", label="kind", memory="160MiB") < 160 << 20
    cli("fit", "x.parquet", "--label", "kind")
    assert set(cli("sample")["labels"]) == {"x" * 199 + "…"}
    assert sum(path.stat().st_size for path in home.rglob("*")) < 1 << 20


def test_sizes_that_a_file_declares_are_checked_first(here):
    pq.write_table(pa.table({"v": [np.zeros(6_000_000, "f4")] * 2}), "x.parquet", compression="zstd")
    zarr.create_array("x.zarr", shape=(4, 2 * 10**9), chunks=(1, 1000), dtype="f4")
    zarr.create_array("mask.zarr", shape=(10**12,), chunks=(1000,), dtype="?")
    for source, options in (("x.parquet", {}), ("x.zarr", {}), (SMALL, {"columns": "mask.zarr"})):
        with refused("(000,000 values|000,000 columns).* need at least"):
            pcastream.fit(source, k=1, memory="512MiB", **options)


@linux
def test_an_arrow_stream_keeps_to_it():
    setup = """
import numpy as np, pyarrow as pa
def stream(count):
    batches = (pa.record_batch({f"c{j}": np.random.rand(10_000) for j in range(45)}) for _ in range(count))
    return pa.RecordBatchReader.from_batches(pa.schema({f"c{j}": "double" for j in range(45)}), batches)
small, large = stream(1), stream(100)
"""
    script = MEASURE.replace("def status", setup + "def status")
    given = json.dumps([None, None, None, {"memory": "100MiB"}])
    assert int(subprocess.check_output([sys.executable, "-c", script, given])) < 100 << 20
