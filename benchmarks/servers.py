"""Servers on loopback for the length of a block, started as the tests start them."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tests.serving import Server, is_listening, process, serving, until


@contextmanager
def running(command: list[Any], port: int) -> Iterator[None]:
    with process(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
        until(lambda: is_listening(port))
        yield


@contextmanager
def service(data: Path, workers: int = 1, **settings: str) -> Iterator[Server]:
    """`pcastream serve` over the benchmarks' data, with a fresh workspace."""
    with TemporaryDirectory(dir=data) as folder, serving(Path(folder), workers, DATA=data, **settings) as server:
        yield server
