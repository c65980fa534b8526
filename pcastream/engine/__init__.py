"""Runs a pass over a source within `memory`: the plan, the Dask graphs and the threads. It knows nothing of PCA."""

from collections.abc import Callable

# Called with the rows done, and the rows in all if that is known. It may raise, to stop the work.
Progress = Callable[[int, int | None], None]


def no_progress(done: int, total: int | None) -> None:
    pass


def reporting(progress: Progress, rows: int | None, before: int = 0) -> Callable[[int], None]:
    """Progress as a function of the rows done in one pass, which began after `before` rows."""
    return lambda done: progress(before + done, rows)
