"""The cores and memory at hand, and the BLAS's own threads."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from pcastream.options import Running

_CGROUP_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))
_lock = threading.Lock()
_limits: list[int] = []


def thread_limit(running: Running) -> int:
    if running.threads:
        return min(running.threads, 1024)
    from dask.system import CPU_COUNT  # follows affinity and a container's quota

    return int(CPU_COUNT)


def memory_limit(running: Running) -> int:
    """`memory`, or half of what the machine or the container has."""
    if running.memory:
        return running.memory
    import psutil

    limits = [psutil.virtual_memory().total]
    for path in _CGROUP_LIMITS:
        with suppress(OSError, ValueError):  # absent, or "max"
            limits.append(int(path.read_text()))
    return int(min(limits)) // 2


@cache
def _blas() -> tuple[Any, int]:
    import numpy  # noqa: F401 (its BLAS must be loaded to be found)
    from threadpoolctl import ThreadpoolController

    controller = ThreadpoolController().select(user_api="blas")
    return controller, max((library.num_threads for library in controller.lib_controllers), default=1)


@contextmanager
def blas_threads(count: int) -> Iterator[None]:
    """The limit is global to the process, so fits that overlap get the least that any of them asks for."""
    with _lock:
        controller, usual = _blas()
        _limits.append(count)
        controller.limit(limits=min(usual, *_limits))
    try:
        yield
    finally:
        with _lock:
            _limits.remove(count)
            controller.limit(limits=min([usual, *_limits]))
