"""Missing values: the step that turns the markers in `na` into NaN, and the notices of what became of them."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from pcastream.errors import Notice
from pcastream.rows.batch import LABELS, WEIGHTS, Batch
from pcastream.stats.values import is_sparse

DROPPED = Notice("rows_dropped", "Rows dropped for a missing value: {count:,}.")
FILLED = Notice("values_filled", "Missing values filled with their column's mean: {count:,}.")


@dataclass(frozen=True)
class MarkMissing:
    markers: list[float]
    needs_whole_rows: ClassVar[bool] = False

    def __call__(self, batch: Batch) -> Batch:
        for name in (WEIGHTS, LABELS):
            if name in batch.extras and batch.extras[name].dtype.kind in "iuf":
                batch = batch.with_extra(name, mark_missing(self.markers, batch.extras[name]))
        return replace(batch, values=mark_missing(self.markers, batch.values))


def numeric_markers(markers: Iterable[str]) -> list[float]:
    found = []
    for marker in markers:
        with suppress(ValueError):
            found.append(float(marker))
    return found


def mark_missing(markers: list[float], values: Any) -> Any:
    """The values, dense or CSR, with NaN in place of each marker."""
    values = values.toarray() if is_sparse(values) and 0 in markers else values
    stored = values.data if is_sparse(values) else values
    with np.errstate(over="ignore"):
        # In the data's own type, where -999.9 has been rounded as the marker will be.
        gaps = np.isin(stored, np.array(markers, stored.dtype if stored.dtype.kind == "f" else np.float64))
    if not gaps.any():
        return values
    marked = np.where(gaps, np.nan, stored)
    return type(values)((marked, values.indices, values.indptr), values.shape) if is_sparse(values) else marked
