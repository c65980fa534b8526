"""Seeded data in each format. Whatever exists already is kept."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import zarr

SHAPES = {"narrow": (4_000_000, 64, 100_000), "embed": (1_000_000, 384, 20_000), "wide": (100_000, 2048, 4096)}


def made(path: Path, write: Callable[[Path], object]) -> Path:
    if not path.exists():
        write(unfinished := path.with_name(f"unfinished-{path.name}"))
        unfinished.rename(path)
    return path


def blocks(n: int, p: int, rows: int) -> Iterator[np.ndarray]:
    """Correlated float32 normal rows around 3, whose j-th eigenvalue is 1/j."""
    rng = np.random.default_rng(p)
    axes = np.linalg.qr(rng.standard_normal((p, p)))[0]
    mixing = (axes / np.sqrt(np.arange(1, p + 1))).T.astype(np.float32)
    for start in range(0, n, rows):
        yield rng.standard_normal((min(rows, n - start), p), np.float32) @ mixing + 3


def matrix(n: int, p: int) -> np.ndarray:
    return np.concatenate(list(blocks(n, p, 20_000)))


def synthetic(folder: Path, name: str, n: int | None = None) -> Path:
    rows, p, band = SHAPES[name]

    def write(path: Path) -> None:
        array = zarr.create_array(path, shape=(0, p), chunks=(band, p), dtype="f4", overwrite=True)
        for block in blocks(n or rows, p, band):
            array.append(block)

    return made(folder / f"{name}{n or ''}.zarr", write)


def patches(folder: Path) -> Path:
    """Every 16×16 patch of the two photographs that ship with scikit-learn, as 768 bytes."""
    from sklearn.datasets import load_sample_images

    def write(path: Path) -> None:
        windows = (
            np.lib.stride_tricks.sliding_window_view(image, (16, 16, 3)) for image in load_sample_images().images
        )
        rows = np.concatenate([window.reshape(-1, 768) for window in windows])
        zarr.create_array(path, data=rows, chunks=(20_000, 768), overwrite=True)

    return made(folder / "patches.zarr", write)


def reference(store: Path) -> np.ndarray:
    """The eigenvalues by two passes in float64."""

    def write(path: Path) -> None:
        array = zarr.open_array(store)
        bands = [slice(start, start + array.chunks[0]) for start in range(0, array.shape[0], array.chunks[0])]
        mean = sum(array[band].sum(0, np.float64) for band in bands) / array.shape[0]
        scatter = sum((centred := array[band] - mean).T @ centred for band in bands)
        np.save(path, np.linalg.eigvalsh(scatter / (array.shape[0] - 1))[::-1])

    return np.load(made(store.with_suffix(".reference.npy"), write))


def _vectors(path: Path, x: np.ndarray) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    vectors = pa.FixedSizeListArray.from_arrays(x.ravel(), x.shape[1])
    pq.write_table(pa.table({"vector": vectors}), path, row_group_size=20_000)


def _columns(path: Path, x: np.ndarray) -> None:
    import pyarrow as pa
    from pyarrow import csv, parquet

    table = pa.table({f"c{j}": column for j, column in enumerate(x.T)})
    csv.write_csv(table, path) if path.suffix == ".csv" else parquet.write_table(table, path, row_group_size=100_000)


def _field(path: Path, x: np.ndarray) -> None:
    import xarray

    values = x.reshape(len(x), 16, -1)
    values[:, :4, :6] = np.nan
    packing = {"dtype": "i2", "scale_factor": 0.001, "_FillValue": -32768, "chunks": (5000, *values.shape[1:])}
    xarray.Dataset({"v": (("time", "lat", "lon"), values)}).to_zarr(path, mode="w", encoding={"v": packing})


def _cells(path: Path, n: int, p: int) -> None:
    import anndata
    from scipy import sparse

    rng = np.random.default_rng(0)
    parts = [sparse.csr_matrix(rng.gamma(2, 1, (5000, p)) * (rng.random((5000, p)) < 0.05)) for _ in range(n // 5000)]
    anndata.AnnData(sparse.vstack(parts, "csr")).write_zarr(path)


# Each format's file name, shape and writer.
FORMATS: dict[str, tuple[str, int, int, Callable[[Path, int, int], object]]] = {
    "NPY": ("x.npy", 1_000_000, 384, lambda path, n, p: np.save(path, matrix(n, p))),
    "Parquet, vectors": ("vectors.parquet", 400_000, 384, lambda path, n, p: _vectors(path, matrix(n, p))),
    "Parquet, columns": ("columns.parquet", 2_000_000, 64, lambda path, n, p: _columns(path, matrix(n, p))),
    "CSV": ("x.csv", 1_000_000, 64, lambda path, n, p: _columns(path, matrix(n, p))),
    "packed field with land": ("field.zarr", 400_000, 384, lambda path, n, p: _field(path, matrix(n, p))),
    "AnnData, CSR at 5%": ("cells.zarr", 200_000, 2000, _cells),
}


def in_format(folder: Path, name: str, fraction: int = 1) -> Path:
    file, n, p, write = FORMATS[name]
    path = made(folder / f"{n // fraction}-{file}", lambda path: write(path, n // fraction, p))
    return path / "v" if file == "field.zarr" else path
