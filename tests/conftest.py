import os
import signal
import sys

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", max_examples=30, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
os.environ["MPLBACKEND"] = "Agg"
# A shell ignores Ctrl-C in its background jobs, and the processes that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
for name in [name for name in os.environ if name.startswith(("PCASTREAM_", "AWS_"))]:
    del os.environ[name]


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """No test touches the user's workspace."""
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("PCASTREAM_HOME", str(folder))
    return folder


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def rng():
    return np.random.default_rng(0)


_watchers = []


def _on_open(event, arguments):
    if _watchers and event == "open" and "/c/" in str(arguments[0]) and not arguments[2] & (os.O_WRONLY | os.O_RDWR):
        _watchers[0].append(str(arguments[0]))


sys.addaudithook(_on_open)


@pytest.fixture
def opened_chunks():
    """The files of Zarr chunks that this process opens to read, as the interpreter reports them."""
    _watchers.append(opened := [])
    yield opened
    _watchers.clear()
