"""Row weights: the step that checks them, drops the rows that have none, and applies the half-life."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from pcastream.errors import DataError
from pcastream.rows.batch import WEIGHTS, Batch
from pcastream.rows.missing import DROPPED
from pcastream.stats import Array
from pcastream.stats.sums import decay_weights
from pcastream.stats.values import BadValueError


class BadWeightError(BadValueError):
    pass


def checked_weights(values: Array, missing: str) -> Array:
    """Weights as float64. One is NaN only if `missing=drop` is to drop its row."""
    try:
        weights = np.array(values, np.float64)
    except (ValueError, TypeError):
        raise DataError("`weights` holds text. Give a number for each row.") from None
    bad = (weights < 0) | (np.isinf(weights) if missing == "drop" else ~np.isfinite(weights))
    if bad.any():
        raise BadWeightError(int(bad.argmax()), 0, float(weights[bad.argmax()]))
    return weights


@dataclass(frozen=True)
class Weigh:
    missing: str
    half_life: float | None
    needs_whole_rows: ClassVar[bool] = False

    def __call__(self, batch: Batch) -> Batch:
        weights = None if batch.weights is None else checked_weights(batch.weights, self.missing)
        if self.half_life is not None:
            # Relative to the last row that was read. The reducer ages the earlier batches.
            ages = decay_weights(len(batch.span), self.half_life)
            ages = ages if batch.offsets is None else ages[batch.offsets]
            weights = ages if weights is None else weights * ages
        if weights is None:
            return batch
        batch, absent = batch.with_extra(WEIGHTS, weights), np.isnan(weights)
        return batch.filtered(~absent, DROPPED) if absent.any() else batch
