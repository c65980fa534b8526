"""Scores as one column of vectors, as a vector database loads them."""

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest

import pcastream
from helpers import assert_close, correlated, refused

pytestmark = pytest.mark.usefixtures("here")
X = correlated(3000, 6)
FRAME = pd.DataFrame(X, columns=list("abcdef")).assign(id=[f"doc{i}" for i in range(len(X))])


@pytest.fixture
def model():
    return pcastream.fit(FRAME, exclude="id", k=3)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize(
    ("out", "read"), [("v.parquet", pyarrow.parquet.read_table), ("v.arrow", pyarrow.feather.read_table)]
)
def test_one_column_of_unit_vectors(model, out, read, dtype):
    pcastream.project(model, FRAME, out, keep="id", vector="embedding", normalize=True, dtype=dtype)
    table, scores = read(out), model.project(X)
    assert table.column_names == ["id", "embedding"]
    assert table["embedding"].type == pa.list_(pa.from_numpy_dtype(dtype), 3)
    assert table.schema.metadata[b"pcastream_model"] == model.id.encode()
    assert_close(np.stack(table["embedding"].to_numpy()), scores / np.linalg.norm(scores, axis=1)[:, None], 5e-4)
    assert (pl.read_parquet if "parquet" in out else pl.read_ipc)(out)["embedding"].to_numpy().shape == (3000, 3)
    if "parquet" in out:
        query = model.project(X[7], normalize=True).tolist()
        order = "ORDER BY list_cosine_distance(embedding, ?) LIMIT 1"
        assert duckdb.execute(f"SELECT id FROM 'v.parquet' {order}", [query]).fetchall() == [("doc7",)]


@pytest.mark.parametrize("out", ["s.npy", "s.zarr", "s.csv", "s.parquet"])
def test_float16_in_every_format(model, out):
    pcastream.project(model, X, out, dtype="float16")
    scores = model.project(X).astype(np.float16).astype(float)
    assert_close(pcastream.fit(out).eigenvalues, pcastream.fit(scores).eigenvalues, 1e-6)


def test_the_edges(model):
    assert not pcastream.fit([[1, 0], [-1, 0], [0, 0]]).project([0, 0], normalize=True).any()
    with refused("too large for float16"):
        model.project(X * 1e6, dtype="float16")
    with refused("too small for float16"):
        pcastream.fit(X * 1e-8).project(X * 1e-8, dtype="float16")
    with refused("only Parquet and Arrow"):
        pcastream.project(model, X, "v.csv", vector="v")
    with refused("name of a result"):
        pcastream.project(model, FRAME, "v.parquet", vector="id", keep="id")
