"""Projections per second under wrk, beside the usual FastAPI service."""

import io
import json
import subprocess
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import data
from benchmarks.servers import running, service
from benchmarks.timing import Bench, table
from tests.serving import free_port

JSON, NPY = "application/json", "application/x-npy"
_SCRIPT = """
wrk.method, wrk.body = "POST", io.open([[%s]], "rb"):read("*a")
wrk.headers["Content-Type"], wrk.headers["Accept"] = "%s", "%s"
wrk.headers["Authorization"] = "Bearer reader"
function done(summary, latency)
  local failed = summary.errors.status + summary.errors.read + summary.errors.write + summary.errors.timeout
  print(summary.requests / summary.duration * 1e6, latency:percentile(50) / 1e3, latency:percentile(99) / 1e3, failed)
end
"""


def _wrk(folder: Path, url: str, body: bytes, media: str, connections: int) -> list[float]:
    """Requests a second, and the median and 99th percentile in ms."""
    (folder / "body").write_bytes(body)
    (folder / "post.lua").write_text(_SCRIPT % (folder / "body", media, media))
    command = [
        "wrk",
        "-t1",
        f"-c{connections}",
        "-d5s",
        "--timeout",
        "30s",
        "-s",
        folder / "post.lua",
        f"{url}/project",
    ]
    *figures, failed = map(float, subprocess.check_output(command, text=True).splitlines()[-1].split())
    assert not failed, f"{failed:.0f} requests to {url} failed"
    return figures


@contextmanager
def _meanwhile(action: Callable[[int], Any]) -> Iterator[None]:
    def repeat() -> None:
        turn = 0
        while not stop.is_set():
            action(turn := turn + 1).raise_for_status()

    stop, thread = threading.Event(), threading.Thread(target=repeat)
    thread.start()
    yield
    assert thread.is_alive(), "the work beside the projections failed"
    stop.set()
    thread.join()


def suite(bench: Bench) -> None:
    rows, figures = np.random.default_rng(1).standard_normal((1000, 384)), defaultdict(list)
    np.save(binary := io.BytesIO(), rows)
    one, many, large = (json.dumps({"rows": x.tolist()}).encode() for x in (rows[:1], rows, np.tile(rows, (7, 1))))
    embed, port = data.synthetic(bench.folder, "embed"), free_port()
    peer = [sys.executable, "-m", "uvicorn", "benchmarks.usual_server:app", "--no-access-log", "--port", port]
    with running(peer, port), service(bench.folder, READ_KEYS="reader", WRITE_KEYS="writer") as client:
        client.headers["Authorization"] = "Bearer writer"
        ours, usual = str(client.base_url), f"http://127.0.0.1:{port}"
        client.post("/fit", json={"rows": rows.tolist(), "k": 32}).raise_for_status()

        def load(label: str, *request: Any) -> None:
            figures[label].append(_wrk(bench.folder, *request))

        for turn in range(bench.rounds):
            load("one row, JSON: usual", usual, one, JSON, 8)
            load("one row, JSON", ours, one, JSON, 8)
            load("1,000 rows, JSON: usual", usual, many, JSON, 2)
            load("1,000 rows, JSON", ours, many, JSON, 2)
            load("1,000 rows, NPY", ours, binary.getvalue(), NPY, 2)
            fit = {"source": embed.name, "name": "beside"}  # each fit leaves out another column, to miss the cache
            with _meanwhile(lambda i, fit=fit, turn=turn: client.post("/fit", json=fit | {"exclude": [10 * turn + i]})):
                load("one row, while a fit runs", ours, one, JSON, 8)
            with _meanwhile(lambda _: client.post("/project", content=large, headers={"Content-Type": JSON})):
                load(f"one row, beside {len(large) / 1e6:.0f} MB bodies", ours, one, JSON, 8)
    medians, lines = {label: np.median(found, axis=0) for label, found in figures.items()}, []
    for label, (rate, p50, p99) in medians.items():
        base = medians[f"{'one row' if label.startswith('one') else '1,000 rows'}, JSON: usual"][0]
        lines.append([label, f"{rate:,.1f}", f"{rate / base:.1f}", f"{p50:.1f}", f"{p99:.1f}"])
    table("POST /project at p = 384, k = 32", ["", "a second", "× usual's JSON", "p50, ms", "p99, ms"], lines)
