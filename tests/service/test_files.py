"""Users' files at the HTTP door. Whatever one points to or unpacks to, the server keeps to its roots and its limits."""

import bz2
import io
import json
import os
import signal
import subprocess
import sys
import zipfile

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr
from deltalake import write_deltalake

from helpers import assert_close, correlated, covariance, long_store
from serving import refusal, until

X = correlated(40, 4)
FRAME = pd.DataFrame(X, columns=list("abcd"))


def upload(server, name, body, path="/fit", **options):
    return server.post(path, files={"file": (name, body)}, data={"name": "files", **options})


def written(write):
    write(file := io.BytesIO())
    return file.getvalue()


def assert_eigenvalues(server, x):
    assert_close(server.get("/scree?model=files").json()["eigenvalues"], np.linalg.eigvalsh(covariance(x))[::-1])


def test_netcdf_is_fitted_planned_updated_and_projected(server):
    xr.Dataset({"u": (("time", "x"), X[:, :3]), "v": (("time", "y"), X[:, 3:])}).to_netcdf(server.data / "uv.nc")
    assert server.answer("/fit", source="uv.nc/u", dry_run=True)["p"] == 3
    server.answer("/fit", source="uv.nc", variables=["u", "v"], name="files")
    assert upload(server, "uv.nc", (server.data / "uv.nc").read_bytes(), "/update").json()["n"] == 80
    assert_eigenvalues(server, np.vstack([X, X]))
    server.answer("/project/bulk", source="uv.nc", model="files", out="uv.npy")
    assert_close(np.load(server.output / "uv.npy"), server.answer("/project", model="files", rows=X.tolist())["scores"])
    assert {"source": "uv.nc", "format": "netcdf"} in server.get("/sources").json()["sources"]


def test_a_workbook_is_uploaded(server):
    body = written(lambda file: FRAME.to_excel(file, sheet_name="May"))
    assert upload(server, "x.xlsx", body, sheet="May").status_code == 200
    assert_eigenvalues(server, X)


def pointing_to(folder):
    """An HDF5 file whose datasets each lie, in another way, in a file of `folder`."""
    with h5py.File(folder / "secret.h5", "w") as file:
        file["x"] = X
    X.tofile(folder / "secret.bin")
    layout = h5py.VirtualLayout(X.shape, float)
    layout[:] = h5py.VirtualSource(str(folder / "secret.h5"), "x", X.shape)
    with h5py.File(body := io.BytesIO(), "w") as file:
        file["link"] = h5py.ExternalLink(str(folder / "secret.h5"), "x")
        file["relative"] = h5py.ExternalLink("../secret.h5", "x")
        file.create_dataset("raw", X.shape, float, external=[(str(folder / "secret.bin"), 0, X.nbytes)])
        file.create_virtual_dataset("virtual", layout)
    return body.getvalue()


@pytest.mark.parametrize("name", ["link", "relative", "raw", "virtual"])
def test_hdf5_cannot_point_outside_the_roots(server, name):
    (server.data / "points.h5").write_bytes(pointing_to(server.data.parent))
    problem = refusal(server.post("/fit", json={"source": f"points.h5/{name}"}), 403, "outside the data roots")
    assert "secret" in problem["detail"]


def test_an_upload_cannot_point_to_any_file(server):
    (server.data / "inside").mkdir()
    for name in ("link", "raw", "virtual"):
        refusal(upload(server, "x.h5", pointing_to(server.data / "inside"), variables=name), 403, "an upload may not")


def test_a_log_cannot_point_outside_the_roots(server):
    FRAME.to_parquet(secret := server.data.parent / "secret.parquet")
    write_deltalake(table := server.data / "delta", FRAME)
    assert server.answer("/fit", source="delta", name="files")["n"] == 40
    for path in (str(secret), secret.as_uri(), "../../secret.parquet", "%2E%2E/%2E%2E/secret.parquet"):
        added = {"path": path, "size": secret.stat().st_size, "modificationTime": 0, "partitionValues": {}}
        (table / f"_delta_log/{1:020}.json").write_text(json.dumps({"add": added}))
        refusal(server.post("/fit", json={"source": "delta"}), 403, "outside the data roots")
    (folder := server.data / "hugging").mkdir(), (folder / "dataset_info.json").write_text("{}")
    (folder / "state.json").write_text('{"_data_files": [{"filename": "../../secret.parquet"}]}')
    refusal(server.post("/fit", json={"source": "hugging"}), 403, "outside the data roots")


def unwritten_hdf5(file):
    with h5py.File(file, "w") as opened:
        opened.create_dataset("x", (10**9, 4), float, chunks=True)


def zeros_in_arrow(file):
    batch = pa.record_batch({"a": np.zeros(1 << 20)})
    with pa.ipc.new_file(file, batch.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        for _ in range(40):
            writer.write_batch(batch)


def zeros_in_npz(file):
    with (
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("x.npy", "w") as npy,
    ):
        np.lib.format.write_array(npy, np.broadcast_to(0.0, (9 << 20, 4)))


def repeated_cells(file):
    row = (
        b'<table:table-row table:number-rows-repeated="100000"><table:table-cell table:number-columns-repeated="900" '
        b'office:value-type="float" office:value="1"/></table:table-row></table:table>'
    )
    plain = zipfile.ZipFile(io.BytesIO(written(lambda one: FRAME[:2].to_excel(one, engine="odf"))))
    with zipfile.ZipFile(file, "w") as archive:
        for name in plain.namelist():
            archive.writestr(name, plain.read(name).replace(b"</table:table>", row))


BOMBS = {
    "x.h5": unwritten_hdf5,
    "x.arrow": zeros_in_arrow,
    "x.npz": zeros_in_npz,
    "x.ods": repeated_cells,
    "x.csv.zst": lambda file: file.write(pa.compress(b"1,2\n" * (1 << 20), "zstd", asbytes=True) * 70),
}


@pytest.mark.parametrize("name", BOMBS)
def test_an_upload_that_unpacks_past_the_limit(server, name):
    refusal(upload(server, name, written(BOMBS[name])), 422, f"'{name}' unpacks past 256MiB")


def test_a_body_of_csv_is_text(server):
    def project(body):
        return server.post("/project?model=table", content=body, headers={"Content-Type": "text/csv"})

    assert len(project(bz2.compress(FRAME.to_csv().encode())).json()["scores"]) == 40
    refusal(project(written(unwritten_hdf5)), 422, "not CSV")


def test_a_reader_that_crashes_names_its_source(server):
    long_store(server.data / "crash.zarr", 3000)
    job = server.answer("/fit", 202, source="crash.zarr", name="files", wait=False)
    started = until(lambda: [line for line in server.logged("job started") if line["job"] == job["job"]])
    os.kill(started[0]["child"], signal.SIGSEGV)
    assert "while it read 'crash.zarr', which may be damaged" in server.ended(job)["error"]["detail"]
    assert server.get("/scree").status_code == 200


def test_a_file_that_makes_hdf5_hang_ends_the_job(tmp_path):
    with h5py.File(body := io.BytesIO(), "w") as file:
        file.create_dataset("x", data=X).attrs["a"] = "b"
    damaged = bytearray(body.getvalue())
    damaged[damaged.index(b"GCOL") + 24] = 0  # the length of the first text
    (tmp_path / "x.h5").write_bytes(damaged)
    script = (
        "import pcastream, pcastream.sources.storage.stalls as s; s.end_process_on_a_stall(0.5); pcastream.fit('x.h5')"
    )
    ended = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, timeout=60, check=False)
    assert ended.returncode == -signal.SIGALRM or b"'x.h5' is damaged" in ended.stderr
