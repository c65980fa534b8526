"""Servers on loopback, for the length of a block."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import httpx


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def running(command: list[Any], port: int, **options: Any) -> Iterator[subprocess.Popen]:
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(list(map(str, command)), **quiet | options) as process:
        try:
            while True:
                try:
                    httpx.get(f"http://127.0.0.1:{port}/healthz", timeout=60, trust_env=False)
                    break
                except httpx.TransportError:
                    if process.poll() is not None:
                        raise
                    time.sleep(0.2)
            yield process
        finally:
            process.terminate()


@contextmanager
def service(data: Path, workers: int = 1, **settings: str) -> Iterator[tuple[httpx.Client, subprocess.Popen, Path]]:
    """`pcastream serve` with a fresh workspace: a client, the process and the workspace's folder. Its log is kept."""
    command = [sys.executable, "-m", "pcastream", "serve", "--data", data, "--port", port := free_port()]
    with TemporaryDirectory(dir=data) as home:
        env = os.environ | {f"PCASTREAM_{name}": value for name, value in (settings | {"HOME": home}).items()}
        with (
            (data / "service.log").open("w") as log,
            running([*command, "--workers", workers], port, env=env, stdout=log, stderr=log) as process,
            httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=600, trust_env=False) as client,
        ):
            yield client, process, Path(home)
