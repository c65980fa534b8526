"""Projections, updates and fits on two workers, with a job and a worker killed on the way.

Every score is checked against NumPy on the rows that its model must hold, and at the end no update may be missing.
"""

import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from typing import Any

import httpx
import numpy as np
import psutil

from benchmarks import data
from benchmarks.servers import service
from benchmarks.timing import Bench, table

P, K = 24, 4
SPREADS = 10 * 0.8 ** np.arange(P)


def batch(number: int, rows: int = 5) -> np.ndarray:
    return np.random.default_rng(number).standard_normal((rows, P)) * SPREADS + 100


class Soak:
    def __init__(self, client: httpx.Client, server: psutil.Process, source: str) -> None:
        self.client, self.server, self.source = client, server, source
        self.counts, self.stop, self.numbers = Counter[str](), threading.Event(), count(1)
        self.first = batch(0, 500)
        # For each model's id: its number of rows and the batch that made it; then the scores that it gave.
        self.updates = {self.post("/fit", rows=self.first.tolist(), k=K)["model"]: (500, None)}
        self.scores: dict[str, list[Any]] = {}
        self.probe = batch(10**9, 2)

    def post(self, path: str, key: str | None = None, **body: Any) -> dict[str, Any]:
        while True:
            try:
                response = self.client.post(path, json=body, headers={"Idempotency-Key": key} if key else {})
            except httpx.TransportError:
                self.counts["requests sent again after a lost connection"] += 1
                time.sleep(0.2)
                continue
            if response.json().get("code") != "job_crashed":
                return response.raise_for_status().json()
            self.counts["jobs that failed with a cause"] += 1

    def project(self) -> None:
        answer = self.post("/project", rows=self.probe.tolist())
        if answer["scores"] not in (seen := self.scores.setdefault(answer["model"], [])):
            seen.append(answer["scores"])
        self.counts["projections"] += 1

    def update(self) -> None:
        answer = self.post("/update", str(number := next(self.numbers)), rows=batch(number).tolist())
        self.updates[answer["model"]] = answer["n"], number

    def fit(self) -> None:
        answer = self.post("/fit", source=self.source, name="beside", k=4, half_life=1e9 + next(self.numbers))
        assert answer["n"] == 1_000_000
        self.counts["fits"] += 1

    def repeat(self, action: Any) -> None:
        try:
            while not self.stop.is_set():
                action()
        finally:
            self.stop.set()

    def processes(self, word: str) -> list[psutil.Process]:
        found = []
        for child in self.server.children(recursive=True):
            with suppress(psutil.Error):
                found += [child] * (word in " ".join(child.cmdline()))
        return found

    def kill(self, what: str) -> None:
        """The job's process, or the worker that runs the jobs."""
        while not 0 < (job := self.client.get("/jobs").json()["jobs"][0])["rows_done"] < job["rows_total"] / 2:
            time.sleep(0.2)
        (child,) = self.processes("jobs.child")
        (child if what == "job" else child.parent()).kill()
        self.counts[f"{what}s killed"] += 1

    def wrong_scores(self) -> int:
        """Replays the acknowledged updates in the order that their row counts show."""
        n, first, second, wrong = 0, np.zeros(P), np.zeros((P, P)), 0
        for model, (rows, number) in sorted(self.updates.items(), key=lambda item: item[1][0]):
            u = (self.first if number is None else batch(number)) - 100
            n, first, second = n + len(u), first + u.sum(0), second + u.T @ u
            assert n == rows, "an update was lost, or counted twice"
            axes = np.linalg.eigh(second - np.outer(first, first) / n)[1][:, : -K - 1 : -1]
            expected = (self.probe - 100 - first / n) @ axes
            for scores in map(np.array, self.scores.pop(model, ())):
                wrong += not np.allclose(scores, expected * np.sign(scores[0] * expected[0]), rtol=0, atol=1e-8)
        return wrong + len(self.scores)


def suite(bench: Bench) -> None:
    embed, length = data.synthetic(bench.folder, "embed"), 60 * bench.minutes
    with service(bench.folder, workers=2, CACHE_SIZE="100MB") as client:
        soak, memory = Soak(client, psutil.Process(client.process.pid), embed.name), []
        with ThreadPoolExecutor(5) as pool:
            actions = (soak.project, soak.project, soak.update, soak.update, soak.fit)
            loops, started = [pool.submit(soak.repeat, action) for action in actions], time.monotonic()
            for tenth in range(1, 11):
                if soak.stop.wait(started + length * tenth / 10 - time.monotonic()):
                    break
                memory.append(max(worker.memory_info().rss for worker in soak.processes("spawn_main")) >> 20)
                if tenth in (3, 5):
                    soak.kill("job" if tenth == 3 else "worker")
            soak.stop.set()
        for loop in loops:
            loop.result()
        acknowledged, n = len(soak.updates) - 1, client.get("/scree").json()["n"]
        stored = sum(path.stat().st_size for path in client.home.rglob("*") if path.is_file())
    lost, wrong = acknowledged - (n - 500) // 5, soak.wrong_scores()
    rows = [
        [name, f"{value:,}"] for name, value in (soak.counts | Counter({"updates acknowledged": acknowledged})).items()
    ]
    rows += [["updates lost", lost], ["wrong scores", wrong], ["workspace, MB", round(stored / 1e6)]]
    rows.append(["largest worker at each tenth, MiB", " ".join(map(str, memory))])
    table(f"A soak of {bench.minutes:g} minutes", ["", ""], rows)
    if lost or wrong or soak.counts["jobs that failed with a cause"] != 1:
        raise SystemExit("The soak failed.")
