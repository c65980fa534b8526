"""The forms that rows travel in, and the parts of HTTP that clients count on."""

import gzip
import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from helpers import assert_close
from serving import refusal

ARROW, PARQUET, CSV = "application/vnd.apache.arrow.stream", "application/vnd.apache.parquet", "text/csv"


def stream(table, **options):
    with pa.ipc.new_stream(file := io.BytesIO(), table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, 7000)
    return file.getvalue()


WRITERS = {
    "pyarrow": (ARROW, lambda frame: stream(pa.Table.from_pandas(frame.astype({"kind": "category"})))),
    "polars": (ARROW, lambda frame: pl.from_pandas(frame).write_ipc_stream(None).getvalue()),
    "parquet": (PARQUET, lambda frame: frame.to_parquet()),
}
READERS = {
    ARROW: lambda body: pa.ipc.open_stream(body).read_pandas(),
    PARQUET: lambda body: pq.read_table(io.BytesIO(body)).to_pandas(),
    CSV: lambda body: pd.read_csv(io.BytesIO(body), float_precision="round_trip"),
}


@pytest.mark.parametrize("copies", [1, 700])
@pytest.mark.parametrize(("writer", "accept"), list(zip(WRITERS, READERS, strict=True)))
def test_tables_come_and_go(server, table, writer, accept, copies):
    (media, write), frame = WRITERS[writer], pd.concat([table] * copies, ignore_index=True).iloc[:, ::-1]
    headers = {"Content-Type": media, "Accept": accept}
    answer = server.post("/project?model=table&keep=kind", content=write(frame), headers=headers)
    assert answer.headers["content-type"].startswith(accept), answer.text
    found, scores = (
        READERS[accept](answer.content),
        server.answer("/project", model="table", rows=table[list("abcd")].values.tolist()),
    )
    assert_close(found[["PC1", "PC2"]], np.tile(scores["scores"], (copies, 1)))
    assert list(found["kind"]) == list(frame["kind"])


def test_small_bodies_that_unpack_to_much_are_refused(server):
    zeros = pa.table(dict.fromkeys("abcd", np.zeros(2_000_000)))
    pq.write_table(zeros, parquet := io.BytesIO())
    long = pa.DictionaryArray.from_arrays(np.zeros(1000, "i4"), ["x" * (1 << 20)])
    for media, body, cause in [
        (PARQUET, parquet.getvalue(), "1,000,000 rows"),
        (PARQUET, b"a,b\n1,2\n", "not Parquet"),
        (ARROW, stream(zeros, compression="zstd"), "compressed buffers"),
        (ARROW, stream(zeros[:1000].append_column("id", long)), "256MiB"),
        (ARROW, stream(zeros[:1000])[:-500], "not a whole Arrow stream"),
        (ARROW, b"a,b\n1,2\n", "not a whole Arrow stream"),
    ]:
        refusal(server.post("/project", content=body, headers={"Content-Type": media}), 422, cause)


def test_gzip_bodies(server):
    def post(body, encoding="gzip"):
        return server.post(
            "/project", content=body, headers={"Content-Type": "application/json", "Content-Encoding": encoding}
        )

    body = b'{"rows": [[1, 2, 3, 4]]}'
    assert post(gzip.compress(body[:9]) + gzip.compress(body[9:])).json() == post(body, "identity").json()
    refusal(post(gzip.compress(body + b" " * (17 << 20))), 413, "unpacks past")
    refusal(post(gzip.compress(body)[:-3]), 400, "not whole gzip")
    refusal(post(body, "br"), 415, "gzip")


def test_head_works_wherever_get_does(server):
    paths = [path for path, methods in server.get("/openapi.json").json()["paths"].items() if "get" in methods]
    for path in ["/", "/docs", *(path.replace("{name}", "default") for path in paths)]:
        head, get = server.head(path), server.get(path)
        assert (head.status_code, head.headers["content-type"], head.content) == (
            get.status_code,
            get.headers["content-type"],
            b"",
        )


def test_a_405_lists_every_method(server):
    assert server.post("/models/default").headers["allow"] == "DELETE, GET, HEAD, PUT"
    assert server.get("/project").headers["allow"] == "POST"


def test_every_accept_line_counts(server):
    answer = server.post("/project", json={"rows": [[1, 2, 3, 4]]}, headers=[("Accept", CSV), ("Accept", "image/png")])
    assert answer.text.startswith("PC1,PC2")


def test_the_parameters_of_csv_count(server):
    def fit(body, parameters, query=""):
        return server.post(
            f"/fit?name=csv{query}", content=body, headers={"Content-Type": f"{CSV}; {parameters}"}
        ).json()

    assert fit("é,b\n1,2\n3,5\n4,1\n".encode("utf-16"), 'charset="UTF-16"')["columns"] == ["é", "b"]
    years = b"2019,2020\n1,2\n3,5\n4,1\n"
    assert fit(years, "header=absent")["n"] == 4
    assert fit(b"1,2\n3,5\n4,1\n", "charset=utf-8; header=present")["columns"] == ["1", "2"]
    assert fit(years, "header=absent", "&header=true")["n"] == 3


@pytest.mark.parametrize("zone", [None, "Europe/Paris"])
def test_kept_columns_come_back_whole_or_are_refused(server, table, zone):
    frame = table[:3].assign(at=pd.date_range("2026-01-01 00:00:00.123456789", periods=3, tz=zone), PC1=7)
    for media, write in WRITERS.values():
        request = {"content": write(frame), "headers": {"Content-Type": media, "Accept": media}}
        found = READERS[media](server.post("/project?model=table&keep=at", **request).content)
        assert list(found["at"]) == list(frame["at"])
        refusal(server.post("/project?model=table&keep=PC1", **request), 422, "the name of a result")
