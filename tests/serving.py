"""Processes on loopback, among them a real `pcastream serve` with its client. The benchmarks use these too."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import httpx

PCASTREAM = [sys.executable, "-m", "pcastream"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return found


@contextmanager
def process(command, **options):
    with subprocess.Popen([str(word) for word in command], **options) as started:
        try:
            yield started
        finally:
            started.terminate()
            try:
                started.wait(15)
            except subprocess.TimeoutExpired:
                started.kill()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Server(httpx.Client):
    def __init__(self, folder, port, started):
        # A new connection for each request reaches every worker.
        limits = httpx.Limits(max_keepalive_connections=0)
        super().__init__(base_url=f"http://127.0.0.1:{port}", timeout=120, limits=limits, trust_env=False)
        self.port, self.process, self.log = port, started, folder / "log"
        self.data, self.output, self.home = folder / "data", folder / "output", folder / "home"

    def answer(self, path, status=200, **body):
        response = self.post(path, json=body)
        assert response.status_code == status, response.text
        return response.json()

    def logged(self, message):
        lines = [json.loads(line) for line in self.log.read_text().split("\n")[:-1] if line.startswith("{")]
        return [line for line in lines if line["message"].startswith(message)]

    def job(self, job):
        return self.get(f"/jobs/{job['job']}").json()

    def ended(self, job):
        return until(lambda: (found := self.job(job))["state"] not in ("queued", "running") and found)


@contextmanager
def serving(folder, workers=1, **settings):
    (folder / "data").mkdir(exist_ok=True)
    settings = {"DATA": folder / "data", "OUTPUT": folder / "output", "HOME": folder / "home"} | settings
    env = os.environ | {f"PCASTREAM_{name}": str(value) for name, value in settings.items()}
    command = [*PCASTREAM, "serve", "--port", port := free_port(), "--workers", workers]
    with (
        (folder / "log").open("w") as log,
        process(command, env=env, stderr=log) as started,
        Server(folder, port, started) as server,
    ):
        until(lambda: started.poll() is not None or len(server.logged("Application startup complete")) == workers)
        assert started.poll() is None, server.log.read_text()
        until(lambda: is_listening(port))
        yield server


def refusal(response, status, cause):
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    problem = response.json()
    assert problem["status"] == status
    assert cause in problem["detail"]
    assert len(response.content) < 1500
    return problem


@contextmanager
def stalled(port, size):
    """A connection whose body stops one byte short."""
    with socket.create_connection(("127.0.0.1", port), timeout=60) as client:
        head = b"POST /project HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/x-npy\r\n"
        client.sendall(head + b"Content-Length: %d\r\n\r\n" % size + bytes(size - 1))
        yield client
