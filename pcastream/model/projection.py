"""The results of projecting some rows."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from pcastream.rows.arrays import concatenated
from pcastream.stats import Array


@dataclass(frozen=True, eq=False)
class Projection:
    """Every array has an entry for each of the m rows."""

    scores: Array  # (m, k)
    kept: dict[str, Array] = field(default_factory=dict)  # the input columns that pass through
    diagnostics: dict[str, Array] = field(default_factory=dict)  # t2, q, outlier, and any t2_cause and q_cause
    limits: dict[str, float | None] = field(default_factory=dict)  # t2_limit and q_limit
    contributions: dict[str, Array] = field(default_factory=dict)  # (m, p) for t2 and q, in place of the causes
    predictions: "Array | None" = None  # (m, targets)
    targets: tuple[str, ...] = ()

    @classmethod
    def concatenate(cls, parts: list["Projection"]) -> "Projection":
        first, joined = parts[0], dict[str, Any]()
        for group in ("kept", "diagnostics", "contributions"):
            names = getattr(first, group)
            joined[group] = {name: concatenated([getattr(part, group)[name] for part in parts]) for name in names}
        for name in ("scores", "predictions"):
            if getattr(first, name) is not None:
                joined[name] = concatenated([getattr(part, name) for part in parts])
        return replace(first, **joined)

    @property
    def has_scores_only(self) -> bool:
        return not (self.kept or self.diagnostics) and self.predictions is None

    def table(self) -> dict[str, Array]:
        """The columns of a CSV or Parquet file."""
        columns = self.kept | {f"PC{i + 1}": column for i, column in enumerate(self.scores.T)} | self.diagnostics
        columns |= {name: np.full(len(self.scores), limit) for name, limit in self.limits.items() if limit is not None}
        for name, column in zip(self.targets, () if self.predictions is None else self.predictions.T, strict=False):
            columns[f"predicted_{name}"] = column
        return columns
