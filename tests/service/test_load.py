"""A worker's memory stays bounded, whatever its clients send or fail to read."""

import gzip
import io
import re
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

import pcastream
from helpers import assert_close, correlated
from serving import refusal, serving, stalled, until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
MIB, NPY = 1 << 20, {"Content-Type": "application/x-npy"}
X = correlated(200, 16)


def peak(server):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1]) << 10


def npy(rows):
    np.save(file := io.BytesIO(), rows)
    return file.getvalue()


def test_stalled_bodies_are_bounded_and_time_out_while_small_ones_are_served(tmp_path):
    with serving(tmp_path, MAX_BODY="16MiB", BODY_TIMEOUT=5) as server, ExitStack() as clients:
        server.answer("/fit", rows=X.tolist())
        before = peak(server)
        sockets = [clients.enter_context(stalled(server.port, 15 * MIB)) for _ in range(24)]
        busy = server.post("/project", content=bytes(15 * MIB), headers=NPY)
        assert refusal(busy, 503, "Try again")["code"] == "busy" and busy.headers["retry-after"]
        for rows in (X[:1], np.tile(X, (10, 1))):
            assert len(server.answer("/project", rows=rows.tolist())["scores"]) == len(rows)
        assert sorted(client.recv(12)[9:] for client in sockets) == [b"408"] * 4 + [b"503"] * 20
        assert peak(server) - before < 110 * MIB
        assert server.post(
            "/project", content=npy(np.tile(X, (600, 1))), headers=NPY | {"Accept": "text/csv"}
        ).is_success


def test_a_large_answer_is_streamed_and_a_larger_one_refused(tmp_path):
    rows = np.tile(X.astype(np.float32), (1200, 1))  # 15 MiB, whose diagnosis is some 250 MiB of JSON
    with serving(tmp_path) as server:
        server.answer("/fit", rows=X.tolist(), k=8)
        before = peak(server)
        refusal(
            server.post("/project?diagnose=true", content=npy(np.zeros((900_000, 16), "i1")), headers=NPY),
            422,
            "33,554,432",
        )
        with server.stream("POST", "/project?diagnose=true", content=npy(rows), headers=NPY) as answer:
            assert sum(map(len, answer.iter_bytes())) > 180 * MIB
        assert peak(server) - before < 260 * MIB
        answer = server.post("/project?diagnose=true", content=npy(rows[:9000]), headers=NPY).json()
    found = pcastream.fit(X, k=8).diagnose(rows[:9000])
    assert_close(answer["contributions"]["q"], found.contributions.q)
    assert_close(answer["t2"], found.t2)


def test_an_answer_that_is_not_read_is_dropped(tmp_path):
    body = npy(np.ones((600_000, 16), "i1"))
    with serving(tmp_path, BODY_TIMEOUT=3) as server, socket.create_connection(("127.0.0.1", server.port)) as client:
        server.answer("/fit", rows=X.tolist(), k=8)
        head = b"POST /project?diagnose=true HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/x-npy\r\n"
        client.sendall(head + b"Content-Length: %d\r\n\r\n" % len(body) + body)
        assert client.recv(12).endswith(b"200")
        headers = NPY | {"Accept": "application/x-npy"}
        refusal(server.post("/project", content=body, headers=headers), 503, "Try again")
        until(lambda: server.post("/project", content=body, headers=headers).is_success)


def test_a_worker_stays_within_its_stated_worst_case(tmp_path):
    """docs/operating.md: 1 GiB for answers and 30 times MAX_BODY for bodies, beside its models and readers."""
    objects = b'{"rows": [%b]}' % b",".join([b'{"0":0.5,"1":1.5}'] * 450_000)
    bodies = [
        ("", objects, {"Content-Type": "application/json"}),
        ("?diagnose=true&model=wide", npy(np.ones((500_000, 16), "i1")), NPY),
        ("", gzip.compress(bytes(400 * MIB), 1), NPY | {"Content-Encoding": "gzip"}),
    ]
    with serving(tmp_path, MAX_BODY="8MiB") as server, ThreadPoolExecutor(12) as pool:
        server.answer("/fit", rows=X[:, :2].tolist()), server.answer("/fit", rows=X.tolist(), k=8, name="wide")
        before = peak(server)

        def ask(query, body, headers):
            with server.stream("POST", f"/project{query}", content=body, headers=headers) as answer:
                return answer.status_code

        found = [future.result() for future in [pool.submit(ask, *body) for body in bodies * 4]]
        assert {200, 503} <= set(found) <= {200, 413, 422, 503}
        assert peak(server) - before < (1024 + 30 * 8) * MIB
