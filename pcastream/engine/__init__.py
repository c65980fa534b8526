"""Memory plans, Dask graphs and progress. Only this layer computes a graph."""

from collections.abc import Callable

# Called with the rows done, and the rows in all if that is known. It may raise, to stop the work.
Progress = Callable[[int, int | None], None]


def no_progress(done: int, total: int | None) -> None:
    pass
