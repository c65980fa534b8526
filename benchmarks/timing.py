"""Contenders take turns, each in a fresh process, and their medians are compared."""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import numpy as np

_HOPELESS = 3  # times the quickest whole fit; such a contender runs once
_TIMEOUT = 120


@dataclass(frozen=True)
class Result:
    seconds: float
    peak: float  # MiB resident
    growth: float  # MiB above the same process after a fit of a few rows
    values: list[float] | None
    runs: int
    passes: float | None = None

    def error(self, reference: np.ndarray) -> float:
        """The largest relative error of the leading eigenvalues."""
        return float(np.abs(np.array(self.values) / reference[: len(self.values)] - 1).max())


@dataclass(frozen=True)
class Bench:
    folder: Path
    rounds: int
    minutes: float

    def race(self, entries: dict[str, tuple]) -> dict[str, Result]:
        """Each entry is a contender's name, a path and options. One that fails is reported and left out."""
        runs: dict[str, list[dict]] = {label: [] for label in entries}
        for path in {Path(entry[1]) for entry in entries.values()}:
            for file in filter(Path.is_file, [path, *path.rglob("*")]):
                with file.open("rb") as opened:
                    while opened.read(1 << 24):  # into the page cache
                        pass
        for turn in range(self.rounds):
            quickest = min((found[0]["seconds"] for found in runs.values() if found and found[0]["values"]), default=0)
            for label, (name, path, *options) in entries.items():
                hopeless = name != "pcastream" and runs[label] and runs[label][0]["seconds"] > _HOPELESS * quickest
                if not turn or (runs[label] and not (hopeless and runs[label][0]["values"])):
                    runs[label] += _run(label, name, path, options[0] if options else {})
        return {label: _summary(found) for label, found in runs.items() if found}


def _run(label: str, name: str, path: Path, options: dict) -> list[dict]:
    command = [sys.executable, "-m", "benchmarks.contenders", name, str(path), json.dumps(options)]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=_TIMEOUT, check=True)
    except subprocess.SubprocessError as error:
        late = isinstance(error, subprocess.TimeoutExpired)
        cause = f"it passed {_TIMEOUT} s" if late else (error.stderr.strip() or str(error)).splitlines()[-1]
        print(f"{label} failed on {Path(path).name}: {cause}", flush=True)
        return []
    return [json.loads(done.stdout.splitlines()[-1])]


def _summary(runs: list[dict]) -> Result:
    medians = (median(run[name] for run in runs) for name in ("seconds", "peak", "growth"))
    return Result(*medians, runs[0]["values"], len(runs), runs[0]["passes"])


def table(title: str, header: list[str], rows: list[list]) -> None:
    lines = [header, ["---"] * len(header), *([f"{c:.2f}" if isinstance(c, float) else c for c in row] for row in rows)]
    print(f"\n{title}\n", *(f"| {' | '.join(map(str, line))} |" for line in lines), sep="\n", flush=True)


def medians(rounds: int, **calls: Callable[[], object]) -> dict[str, float]:
    """The seconds of each call, in this process. They take turns, after a round that is not counted."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds + 1):
        for name, call in calls.items():
            started = time.perf_counter()
            call()
            times[name].append(time.perf_counter() - started)
    return {name: median(found[1:]) for name, found in times.items()}
