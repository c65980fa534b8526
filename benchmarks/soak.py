"""Projections, updates, replays, rollbacks, fits and stalled clients on two workers, with a job and a worker killed.

Every score is checked against NumPy on the rows that its model must hold, and at the end no update may be missing.
"""

import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import count
from typing import Any

import httpx
import numpy as np
import psutil

from benchmarks import data
from benchmarks.servers import service
from benchmarks.timing import Bench, table
from tests.serving import stalled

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

    def post(self, path: str, key: str | None = None, expected: str | None = None, **body: Any) -> dict[str, Any]:
        headers = {name: value for name, value in (("Idempotency-Key", key), ("If-Match", expected)) if value}
        while True:
            try:
                response = self.client.post(path, json=body, headers=headers)
            except httpx.TransportError:
                self.counts["requests sent again after a lost connection"] += 1
                time.sleep(0.2)
                continue
            if response.status_code == 412:  # a rollback that landed just before its worker was killed
                return {}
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
        if number % 5 == 0:
            assert self.post("/update", str(number), rows=batch(number).tolist())["model"] == answer["model"]
            self.counts["updates replayed"] += 1

    def roll_back(self) -> None:
        """Under a name of its own: a bad batch and a good one, a rollback past both, and the good one again."""
        good, bad = next(self.numbers), next(self.numbers)
        before = self.post("/fit", rows=self.first.tolist(), k=K, name="undone")["model"]
        self.post("/update", str(bad), rows=(1e6 * batch(bad)).tolist(), name="undone")
        after = self.post("/update", str(good), rows=batch(good).tolist(), name="undone")["model"]
        self.post("/models/undone/rollback", expected=after, to=before)
        for _ in range(2):
            self.post("/update", str(good), rows=batch(good).tolist(), name="undone")
        found = self.post("/reconstruct", scores=[[0]], model="undone")["rows"][0]
        assert np.allclose(found, np.vstack([self.first, batch(good)]).mean(0), rtol=1e-12), "a rollback lost rows"
        self.counts["rollbacks"] += 1
        time.sleep(0.5)

    def stall(self) -> None:
        with suppress(ConnectionError), ExitStack() as stack:  # its worker may be the one that is killed
            for client in [stack.enter_context(stalled(self.client.base_url.port, 15 << 20)) for _ in range(12)]:
                if status := client.recv(12)[9:].decode():
                    assert status in ("408", "503"), status
                    self.counts[f"stalled clients answered {status}"] += 1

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

    def largest_worker(self) -> int:
        with suppress(psutil.Error):
            return max(worker.memory_info().rss for worker in self.processes("spawn_main"))
        return 0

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
    with service(bench.folder, workers=2, CACHE_SIZE="100MB", MAX_BODY="16MiB", BODY_TIMEOUT="5") as client:
        soak, memory = Soak(client, psutil.Process(client.process.pid), embed.name), []
        with ThreadPoolExecutor(7) as pool:
            actions = (soak.project, soak.project, soak.update, soak.update, soak.fit, soak.roll_back, soak.stall)
            loops, started = [pool.submit(soak.repeat, action) for action in actions], time.monotonic()
            for tenth in range(1, 11):
                sizes = [soak.largest_worker()]
                while time.monotonic() < started + length * tenth / 10 and not soak.stop.wait(0.5):
                    sizes.append(soak.largest_worker())
                if soak.stop.is_set():
                    break
                memory.append(max(sizes) >> 20)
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
    rows.append(["largest worker in each tenth, MiB", " ".join(map(str, memory))])
    table(f"A soak of {bench.minutes:g} minutes", ["", ""], rows)
    if lost or wrong or soak.counts["jobs that failed with a cause"] != 1:
        raise SystemExit("The soak failed.")
