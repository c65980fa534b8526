"""A damaged file can send HDF5 into an endless loop, which nothing in Python can break. A job's process then ends."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

_limit = 0.0


def end_process_on_a_stall(seconds: float) -> None:
    """From now on, SIGALRM kills this process if a watched call takes so long. Only a throw-away process sets it."""
    global _limit
    _limit = seconds if hasattr(signal, "setitimer") else 0


@contextmanager
def watched() -> Iterator[None]:
    """For a call that is always short unless it is stuck. One thread at a time may be inside."""
    if not _limit:
        yield
        return
    outer = signal.setitimer(signal.ITIMER_REAL, _limit)[0]
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, outer)
