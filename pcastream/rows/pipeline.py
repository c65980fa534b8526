"""The row pipeline: what happens to each batch between reading and use, in a fit, an update and a projection alike."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

from pcastream.options import SumSettings
from pcastream.rows.batch import Batch
from pcastream.rows.land import DropLand
from pcastream.rows.missing import MarkMissing, numeric_markers
from pcastream.rows.variables import Variables
from pcastream.rows.weights import Weigh
from pcastream.stats.values import BadValueError


class Step(Protocol):
    """A function of a batch. It is pickled for a cluster's workers, and must not write into the batch that it gets."""

    needs_whole_rows: ClassVar[bool]  # if not, an iterative fit may hand it a few columns at a time

    def __call__(self, batch: Batch) -> Batch: ...


@dataclass(frozen=True, eq=False)
class Pipeline:
    steps: tuple[Step, ...] = ()

    def __call__(self, batch: Batch) -> Batch:
        """A BadValueError from a step gives its row among those that were read, whatever was filtered before it."""
        for step in self.steps:
            try:
                batch = step(batch)
            except BadValueError as bad:
                raise bad if batch.offsets is None else bad.at(batch.offsets[bad.row], bad.column) from None
        return batch

    def on_values(self, values: Any) -> Any:
        """The same for a bare (m, columns) matrix."""
        return self(Batch(values)).values if self.steps else values

    @property
    def needs_whole_rows(self) -> bool:
        return any(step.needs_whole_rows for step in self.steps)


def marking(na: Iterable[str]) -> Pipeline:
    """The first step alone, for a pass that looks only at what is missing, or that copies the rows."""
    markers = numeric_markers(na)
    return Pipeline((MarkMissing(markers),) if markers else ())


def pipeline_for(
    variables: Variables, settings: SumSettings, *, land: DropLand | None = None, weighs: bool = False
) -> Pipeline:
    """The steps, in order. Only a pass that makes sums `weighs` its rows; a projection keeps every row."""
    steps = list(marking(variables.na).steps)
    if land:
        steps.append(land)
    if weighs:
        steps.append(Weigh(settings.missing))
    return Pipeline(tuple(steps))
