"""A model and projection options, joined into one function of rows. All three doors project through it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from pcastream.errors import DataError
from pcastream.model.state import ModelState
from pcastream.options import ScoreOptions
from pcastream.rows.memory import Rows
from pcastream.rows.variables import Variables, refuse_value
from pcastream.stats import Array
from pcastream.stats.monitoring import Contributions, Diagnosis
from pcastream.stats.values import BadValueError, mark_missing, numeric_markers

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Scored:
    scores: Array
    diagnosis: Diagnosis | None = None
    predictions: "Array | None" = None

    @classmethod
    def joined(cls, parts: list["Scored"]) -> "Scored":
        def join(arrays: Iterable[Any]) -> Any:
            found = list(arrays)
            return None if found[0] is None else np.concatenate(found)

        diagnoses = [part.diagnosis for part in parts if part.diagnosis]
        diagnosis = None
        if diagnoses:
            rows = {name: join(getattr(one, name) for one in diagnoses) for name in ("t2", "q", "outlier")}
            contributions = Contributions(*map(join, zip(*(one.contributions for one in diagnoses), strict=True)))
            diagnosis = replace(diagnoses[0], contributions=contributions, **rows)
        return cls(join(part.scores for part in parts), diagnosis, join(part.predictions for part in parts))


class Scorer:
    """Making one checks the options against the model, before any row is read."""

    def __init__(self, state: ModelState, options: ScoreOptions) -> None:
        self.state, self.options = state, options
        self.k = state.count(options.k)
        self.limits = state.limits(self.k, options.alpha) if options.diagnose else None
        self.warnings = state.diagnosis_warnings(self.k) if options.diagnose else []
        self._predict = state.predictor(self.k) if options.predict else None

    def scores(self, x: Any) -> Array:
        linear_map = self.state.linear_map
        scores = linear_map.scores(x, self.k)
        if self.options.whiten:
            scores *= linear_map.whitening[: self.k]
        if self.options.dtype == "float64":
            return scores
        with np.errstate(over="raise"):
            try:
                return scores.astype(np.float32)
            except FloatingPointError:
                raise DataError("A score is too large for float32. Set `dtype` to float64.") from None

    def __call__(self, x: Any) -> Scored:
        scores, diagnosis = self.scores(x), None
        if self.options.diagnose:
            diagnosis = self.state.diagnose(self.state.linear_map.standardised(x), self.k, self.options.alpha)
        return Scored(scores, diagnosis, self._predict(x) if self._predict else None)


def apply_to_rows(function: Callable[[Any], T], rows: Rows, variables: Variables) -> T:
    """Match rows in memory to the model's variables, and call `function` on them."""
    rows.check_names(variables)
    as_they_are = rows.array is not None and rows.schema.width == variables.p and rows.schema.grid is None
    positions: Any = range(variables.p) if as_they_are else variables.locate(rows.schema)
    try:
        values = rows.array if as_they_are else rows.numbers(positions)
        return function(mark_missing(numeric_markers(variables.na), values) if variables.na else values)
    except BadValueError as bad:
        refuse_value(bad.value, f"row {bad.row}", rows.schema.label(positions[bad.column]))
