"""Bad input gets a short problem document, and the served model stays as it was."""

import io
import json
import socket

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st

import pcastream
from helpers import assert_close
from pcastream_service import json_bodies
from serving import refusal, until

JSON = {"Content-Type": "application/json"}
ROW = "[1, 2, 3, 4]"

BODIES = [
    ("/project", f'{{"rows": [{ROW}, [1, NaN, 3, 4]]}}', 422, "row 1, column 1"),
    ("/project", '{"rows": [[1, 2, 1e999, 4]]}', 422, "infinite"),
    ("/project", '{"rows": [[1, 2, null, 4]]}', 422, "missing value"),
    ("/project", '{"rows": [[1, 2, 3]]}', 422, "needs 4"),
    ("/project", f'{{"rows": [{ROW}, [1]]}}', 422, "ragged"),
    ("/project", '{"rows": [[1, "1.5", 3, 4]]}', 422, "not a number"),
    ("/project", '{"rows": [[1, true, 3, 4]]}', 422, "not a number"),
    ("/project", '{"rows": [[1, [2], 3, 4]]}', 422, "not a number"),
    ("/project", f'{{"rows": [[1, 2, 3, 1{"0" * 5000}]]}}', 422, "infinite"),
    ("/project", f'{{"rows": {ROW}}}', 422, "list of one or more rows"),
    ("/project", '{"rows": []}', 422, "list of one or more rows"),
    ("/project", '{"rows": [[]]}', 422, "needs 4"),
    ("/project", "{}", 422, "must have `rows`"),
    ("/project", f"[{ROW}]", 422, "JSON object"),
    ("/project", f'{{"rows": [{ROW}', 400, "not JSON"),
    ("/project", f'{{"rows": [{ROW},]}}', 400, "not JSON"),
    ("/project", b'{"rows": "\xff"}', 400, "Unicode"),
    ("/project", '{"model": "\\ud800"}', 400, "Unicode"),
    ("/project", f'{{"rows": [{ROW}], "rows": [{ROW}]}}', 422, "same key twice"),
    ("/project", f'{{"rows": [{ROW}], "k": 3}}', 422, "has 2 components"),
    ("/project?k=1", f'{{"rows": [{ROW}], "k": 2}}', 422, "differs"),
    ("/project?k=1&k=2", f'{{"rows": [{ROW}]}}', 422, "more than once"),
    ("/project?wihten=true", f'{{"rows": [{ROW}]}}', 422, "Unknown option 'wihten'"),
    ("/project", f'{{"rows": [{ROW}], "model": "absent"}}', 404, "No model is named"),
    ("/project", f'{{"rows": [{ROW}], "model": [1]}}', 422, "must be text"),
    ("/project", f'{{"rows": [{ROW}], "{"x" * 100_000}": 1}}', 422, "Unknown option"),
    ("/project", f'{{"rows": [[1, "{"x" * 100_000}", 3, 4]]}}', 422, "not a number"),
    ("/project", f'{{"rows": {"[" * 9}{"]" * 9}}}', 422, "nested"),
    ("/project", f'{{"rows": {"[" * 100_000}}}', 422, "nested"),
    ("/project", f'{{"rows": [{"[1]," * 1_000_000}[1]]}}', 422, "1,000,000 rows"),
    ("/project", json.dumps({"rows": [{str(i): 1} for i in range(6000)]}), 422, "past the limit"),
    ("/project", f'{{"rows": [[{"1," * 3_000_000}1]]}}', 422, "2,097,152 values"),
    ("/reconstruct", '{"scores": [[1, 2, 3]]}', 422, "1 to 2"),
    ("/fit", f'{{"rows": [{ROW}]}}', 422, "two rows"),
    ("/fit", '{"rows": [[], []]}', 422, "No numeric column"),
    ("/fit", json.dumps({"rows": [[0] * 9000] * 2}), 422, "8,192 columns"),
    ("/fit", '{"source": "absent.zarr"}', 404, "does not exist"),
    ("/fit", '{"source": "x.zarr", "k": 99}', 422, "only 4 variables"),
    ("/fit", '{"source": "x.zarr", "threads": 1}', 422, "operator's"),
    ("/fit", f'{{"source": "x.zarr", "rows": [{ROW}]}}', 422, "one of"),
    ("/fit", f'{{"source": [{ROW}, {ROW}]}}', 422, "must be text"),
    ("/fit", '{"covariance": [[1, 2], [2, 1]]}', 422, "semidefinite"),
    ("/fit", "", 422, "one of"),
    ("/update", '{"rows": [[1, 2, NaN, 4]]}', 422, "column 2"),
    ("/merge", '{"models": ["default", "table"], "name": "default"}', 422, "cannot be merged"),
    ("/nowhere", "{}", 404, "No route"),
    ("/scree", "{}", 405, "No route"),
]


@pytest.mark.parametrize(("path", "body", "status", "cause"), BODIES, ids=range(len(BODIES)))
def test_a_bad_body(server, path, body, status, cause):
    before = server.get("/scree").json()["model"]
    problem = refusal(server.post(path, content=body, headers=JSON), status, cause)
    assert str(server.data.parent) not in problem["detail"]
    assert server.get("/scree").json()["model"] == before


def test_a_group_lists_its_arrays(server):
    for name in ("inner", "other"):
        zarr.open_group(server.data / "group.zarr").create_array(name, data=np.eye(3))
    refusal(server.post("/fit", json={"source": "group.zarr"}), 422, "'group.zarr/inner'")


def test_media_types(server):
    refusal(server.post("/project", content="1,2,3,4", headers={"Content-Type": "text/plain"}), 415, "text/csv")
    refusal(server.post("/project", json={"rows": [[1, 2, 3, 4]]}, headers={"Accept": "text/html"}), 406, "text/csv")
    np.save(pickled := io.BytesIO(), np.array([[1, 2, 3, None]]))
    for body, cause in ((pickled.getvalue(), "object"), (b"junk", "NPY header")):
        refusal(server.post("/project", content=body, headers={"Content-Type": "application/x-npy"}), 422, cause)
    form = {"Content-Type": "multipart/form-data; boundary=x"}
    refusal(server.post("/fit", content=b"junk", headers=form), 400, "form")


@pytest.mark.parametrize("chunked", [False, True])
def test_a_body_past_the_limit(server, chunked):
    parts = [b" " * (1 << 20)] * 17
    refusal(server.post("/project", content=iter(parts) if chunked else b"".join(parts), headers=JSON), 413, "16MiB")


def test_a_client_that_leaves_mid_body_is_no_failure(server):
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        connection.sendall(
            b"POST /project HTTP/1.1\r\nHost: localhost\r\nX-Request-ID: left\r\nContent-Length: 99\r\n\r\n{"
        )
    (line,) = until(lambda: [line for line in server.logged("request") if line["request_id"] == "left"])
    assert (line["status"], line["level"]) == (400, "info")


pieces = st.sampled_from(
    ["[", "]", ",", " ", "\n", "1", "-2.5e3", "[1,2]", "],[", "]]", '"k":1', '"rows":', "}", '"x"']
)


@given(
    st.integers(1, 9), st.integers(1, 40), st.lists(st.tuples(st.integers(0, 200), pieces), max_size=2), st.booleans()
)
def test_the_quick_parser_agrees_with_json(rows, batch, insertions, indent):
    text = json.dumps({"model": "rows", "rows": np.arange(2.0 * rows).reshape(-1, 2).tolist()}, indent=indent or None)
    for at, piece in insertions:
        text = text[:at] + piece + text[at:]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_bodies, "_BATCH", batch + 40)
        try:
            found = json_bodies.parse(text.encode(), verbatim=False)["rows"].matrix()
        except (pcastream.Error, KeyError):
            assert insertions
            return
    assert_close(found, json.loads(text)["rows"], 0)


def test_a_tiny_upload_of_huge_vectors_is_refused_by_its_footer(server):
    pq.write_table(pa.table({"v": [np.zeros(6_000_000, "f4")] * 2}), file := io.BytesIO(), compression="zstd")
    refusal(server.post("/fit?name=huge", files={"file": ("x.parquet", file.getvalue())}), 422, "may have 2,097,152")


def test_column_weights_that_overflow(server):
    body = {"source": "x.zarr", "method": "iterative", "k": 1, "column_weights": [1e160] * 4, "name": "overflow"}
    refusal(server.post("/fit", json=body), 422, "too large")
