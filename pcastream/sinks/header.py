"""What a writer is told before the first row."""

from dataclasses import dataclass

from pcastream.model.projection import Projection

MODEL_ATTRIBUTE = "pcastream_model"


@dataclass(frozen=True, eq=False)
class Header:
    model: str  # its id
    empty: Projection  # of no rows, for the names, types and widths
    dim: str | None = None  # the kept column that is a field's coordinate
    rows: int | None = None
