"""python -m benchmarks.formats DATA_FOLDER [FORMAT...] times a fit of each format against its own library's read.

The ratio is the fit over that read plus the kernel, which is a fit of the same rows from memory. Each round is a fresh
process.
"""

import argparse
import bz2
import json
import lzma
import re
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import anndata
import deltalake
import h5py
import ml_dtypes
import netCDF4
import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import python_calamine
import safetensors.numpy
from scipy import sparse

import pcastream
from benchmarks.data import made, matrix
from benchmarks.timing import table

BAND = 5000


def _bands(rows: int) -> list[slice]:
    return [slice(start, min(rows, start + BAND)) for start in range(0, rows, BAND)]


def _write_netcdf(path: Path, x: np.ndarray, form: str, **options: Any) -> None:
    with netCDF4.Dataset(path, "w", format=form) as file:
        for name, size in (("time", None), ("lat", 16), ("lon", x.shape[1] // 16)):
            file.createDimension(name, size)
        field = file.createVariable("v", "f4", ("time", "lat", "lon"), fill_value=-999, **options)
        field[:] = x.reshape(len(x), 16, -1)


def _read_netcdf(path: Path) -> None:
    with netCDF4.Dataset(path) as file:
        for band in _bands(len(file["v"])):
            file["v"][band]


def _write_hdf5(path: Path, x: np.ndarray) -> None:
    with h5py.File(path, "w") as file:
        file["x"] = x


def _read_hdf5(path: Path, names: tuple[str, ...] = ("x",)) -> None:
    with h5py.File(path) as file:
        for array in map(file.get, names):
            step = (4 << 20) // (array.nbytes // len(array))
            for start in range(0, len(array), step):
                array[start : start + step]


def _sparse(n: int, p: int) -> Any:
    part = sparse.random(min(n, 10_000), p, 0.05, "csr", np.float32, 0)
    return sparse.vstack([part] * max(1, n // 10_000), "csr")


def _vectors(x: np.ndarray) -> Any:
    return pa.table({"v": pa.FixedSizeListArray.from_arrays(x.ravel(), x.shape[1])})


def _columns(x: np.ndarray) -> Any:
    return pa.table({f"c{j}": column for j, column in enumerate(x.T)})


def _read_arrow(path: Path) -> None:
    reader = pa.ipc.open_file(pa.OSFile(str(path)))
    for i in range(reader.num_record_batches):
        reader.get_batch(i)


def _write_delta(path: Path, x: np.ndarray) -> None:
    deltalake.write_deltalake(
        path, _columns(x), writer_properties=deltalake.WriterProperties(max_row_group_size=20_000)
    )


def _read_delta(path: Path) -> None:
    for _ in deltalake.DeltaTable(path).to_pyarrow_dataset().to_batches():
        pass


def _read_safetensors(path: Path) -> None:
    with safetensors.safe_open(path, "numpy") as file:
        for band in _bands((tensor := file.get_slice("x")).get_shape()[0]):
            tensor[band]


def _write_fvecs(path: Path, x: np.ndarray) -> None:
    np.hstack([np.full((len(x), 1), x.shape[1], "i4").view("f4"), x]).tofile(path)


def _write_workbook(path: Path, x: np.ndarray) -> None:
    sheet = (book := openpyxl.Workbook(write_only=True)).create_sheet()
    for row in ([f"c{j}" for j in range(x.shape[1])], *x.tolist()):
        sheet.append(row)
    book.save(path)


def _read_workbook(path: Path) -> None:
    python_calamine.CalamineWorkbook.from_path(path).get_sheet_by_index(0).to_python()


def _write_csv(opener: Callable[..., Any], path: Path, x: np.ndarray) -> None:
    with opener(path) as file:
        pyarrow.csv.write_csv(_columns(x), file)


class Form(NamedTuple):
    file: str
    write: Callable[[Path, Any], object]
    read: Callable[[Path], object]
    rows: int = 400_000
    columns: int = 256
    make: Callable[[int, int], Any] = matrix


FORMS = {
    "netcdf3": Form("3.nc", partial(_write_netcdf, form="NETCDF3_64BIT_OFFSET"), _read_netcdf),
    "netcdf4": Form(
        "4.nc", partial(_write_netcdf, form="NETCDF4", zlib=True, complevel=1, chunksizes=(1000, 16, 16)), _read_netcdf
    ),
    "hdf5": Form("x.h5", _write_hdf5, _read_hdf5),
    "h5ad": Form(
        "x.h5ad",
        lambda path, x: anndata.AnnData(x).write_h5ad(path),
        partial(_read_hdf5, names=("X/data", "X/indices", "X/indptr")),
        400_000,
        1000,
        _sparse,
    ),
    "arrow": Form("x.arrow", lambda path, x: pa.feather.write_feather(_vectors(x), path, chunksize=BAND), _read_arrow),
    "delta": Form("delta", _write_delta, _read_delta, 1_000_000, 64),
    "npz": Form("x.npz", np.savez, lambda path: np.load(path)["arr_0"]),
    "fvecs": Form("x.fvecs", _write_fvecs, partial(np.fromfile, dtype="f4")),
    "safetensors": Form(
        "x.safetensors", lambda path, x: safetensors.numpy.save_file({"x": x}, path), _read_safetensors
    ),
    "bfloat16": Form(
        "b.safetensors",
        lambda path, x: safetensors.numpy.save_file({"x": x.astype(ml_dtypes.bfloat16)}, path),
        _read_safetensors,
    ),
    "xlsx": Form("x.xlsx", _write_workbook, _read_workbook, 40_000, 32),
    "csv.bz2": Form("x.csv.bz2", partial(_write_csv, partial(bz2.open, mode="wb")), pyarrow.csv.read_csv, 100_000, 64),
    "csv.xz": Form(
        "x.csv.xz",
        partial(_write_csv, partial(lzma.open, mode="wb", preset=0)),
        lambda path: pyarrow.csv.read_csv(lzma.open(path)),  # noqa: SIM115
        100_000,
        64,
    ),
    "csv.zst": Form("x.csv.zst", partial(_write_csv, pa.output_stream), pyarrow.csv.read_csv, 400_000, 64),
}


def _path(folder: Path, form: Form, rows: int) -> Path:
    return made(folder / f"{rows}-{form.file}", lambda path: form.write(path, form.make(rows, form.columns)))


def _mebibytes(name: str) -> float:
    return int(re.findall(name + r":\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def _seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def measure(folder: Path, form: Form, rows: int) -> dict[str, float]:
    """The fit comes first, since the peak of memory is that of the process."""
    path = _path(folder, form, rows)
    pcastream.fit(_path(folder, form, 1000))  # for the imports
    if form.make is _sparse:
        pcastream.fit(_sparse(form.rows, form.columns))  # only so many rows load the compiled kernel
    idle = _mebibytes("VmRSS")
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    found = {"fit": _seconds(partial(pcastream.fit, path)), "growth": _mebibytes("VmHWM") - idle}
    if rows < form.rows:
        return found
    found["read"], part = _seconds(partial(form.read, path)), form.make(rows // 20, form.columns)
    x = sparse.vstack([part] * 20, "csr") if sparse.issparse(part) else np.vstack([part] * 20)
    return found | {"kernel": _seconds(partial(pcastream.fit, x))}


def _fresh(folder: Path, name: str, rows: int) -> dict[str, float]:
    command = [sys.executable, "-m", "benchmarks.formats", str(folder), name, "--measure", str(rows)]
    return json.loads(subprocess.check_output(command))


def suite(folder: Path, names: list[str], rounds: int) -> None:
    lines = []
    for name in names:
        form = FORMS[name]
        for rows in (1000, form.rows // 10, form.rows):
            _path(folder, form, rows)
        if runs := [_fresh(folder, name, form.rows) for _ in range(rounds)]:
            read, kernel, fit, growth = (
                median(run[key] for run in runs) for key in ("read", "kernel", "fit", "growth")
            )
            tenth = _fresh(folder, name, form.rows // 10)["growth"]
            shape = f"{form.rows:,} × {form.columns:,}"
            lines.append([name, shape, read, kernel, fit, fit / (read + kernel), round(tenth), round(growth)])
    header = ["format", "shape", "read, s", "kernel, s", "fit, s", "ratio", "MiB at a tenth of the rows", "MiB"]
    table("Each format against its library's read plus the kernel", header, lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the data is made and kept, about 5 GB")
    parser.add_argument("formats", nargs="*", help=f"any of {', '.join(FORMS)}; default: all")
    parser.add_argument("--rounds", type=int, default=5, help="0 only makes the data")
    parser.add_argument("--measure", type=int, help=argparse.SUPPRESS)
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    given.folder.mkdir(parents=True, exist_ok=True)
    if given.measure:
        print(json.dumps(measure(given.folder, FORMS[given.formats[0]], given.measure)))
    else:
        suite(given.folder, given.formats or list(FORMS), given.rounds)
