"""Rows that have been read: the unit that flows from a source, through the pipeline, to a reducer."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from pcastream.errors import Notice
from pcastream.stats import Array

# The names of the extras that a fit uses.
WEIGHTS, LABELS = "weights", "labels"


@dataclass(frozen=True, eq=False)
class Batch:
    """m consecutive rows, less any that a step has filtered out."""

    values: Any  # (m, columns), dense or CSR
    extras: Mapping[str, Array] = field(default_factory=dict)  # (m,) each: weights, labels, columns to pass through
    counts: Counter[Notice] = field(default_factory=Counter)  # such as absent chunks and dropped rows
    span: range = range(0)  # the row numbers, within the pass, of the rows that were read. The engine sets it
    offsets: "Array | None" = None  # into `span`, of the rows that a filter left; None if it left all
    slots: Any = None  # which of the selected columns it holds, as a slice or indices; None if all

    def __len__(self) -> int:
        return int(self.values.shape[0])

    @property
    def weights(self) -> "Array | None":
        return self.extras.get(WEIGHTS)

    @property
    def labels(self) -> "Array | None":
        return self.extras.get(LABELS)

    @property
    def row_numbers(self) -> Array:
        return self.span.start + (np.arange(len(self)) if self.offsets is None else self.offsets)

    def with_extra(self, name: str, values: Array) -> "Batch":
        return replace(self, extras={**self.extras, name: values})

    def filtered(self, keep: Array, reason: Notice) -> "Batch":
        """The rows where `keep` is true. The others are counted under `reason`."""
        rows = np.flatnonzero(keep)
        return replace(
            self,
            values=self.values[rows],
            extras={name: values[rows] for name, values in self.extras.items()},
            counts=self.counts + Counter({reason: len(self) - len(rows)}),
            offsets=rows if self.offsets is None else self.offsets[rows],
        )
