"""What a projection gives for some rows, as named columns."""

from dataclasses import dataclass, field, replace

import numpy as np

from pcastream.model.projector import Scored
from pcastream.rows.variables import Variables
from pcastream.stats import Array

MODEL_ATTRIBUTE = "pcastream_model"


@dataclass(frozen=True, eq=False)
class Results:
    scores: Array
    kept: dict[str, Array] = field(default_factory=dict)
    diagnostics: dict[str, Array] = field(default_factory=dict)
    limits: dict[str, float | None] = field(default_factory=dict)
    predictions: "Array | None" = None
    targets: tuple[str, ...] = ()

    @classmethod
    def of(cls, scored: Scored, variables: Variables) -> "Results":
        """Of each row's contributions, only the name of the largest is kept."""
        diagnostics, limits = {}, {}
        if found := scored.diagnosis:
            statistics = {name: value for name in ("t2", "q") if (value := getattr(found, name)) is not None}
            diagnostics = statistics | {"outlier": found.outlier}
            for name, values in statistics.items():
                largest = getattr(found.contributions, name).argmax(1)
                causes = (None if np.isnan(v) else variables.label(i) for i, v in zip(largest, values, strict=True))
                diagnostics[f"{name}_cause"] = np.fromiter(causes, object, len(values))
            limits = {"t2_limit": found.t2_limit, "q_limit": found.q_limit}
        return cls(scored.scores, {}, diagnostics, limits, scored.predictions, tuple(variables.targets))

    def keeping(self, kept: dict[str, Array]) -> "Results":
        return replace(self, kept=kept)

    @property
    def is_bare(self) -> bool:
        return not (self.kept or self.diagnostics) and self.predictions is None

    def table(self) -> dict[str, Array]:
        columns = self.kept | {f"PC{i + 1}": column for i, column in enumerate(self.scores.T)} | self.diagnostics
        columns |= {name: np.full(len(self.scores), limit) for name, limit in self.limits.items() if limit is not None}
        if self.predictions is not None:
            columns |= {
                f"predicted_{name}": column for name, column in zip(self.targets, self.predictions.T, strict=True)
            }
        return columns


@dataclass(frozen=True, eq=False)
class About:
    """What a writer knows before the first row."""

    model: str
    empty: Results  # of no rows
    dim: str | None = None  # the kept column that is a field's coordinate
    rows: int | None = None
