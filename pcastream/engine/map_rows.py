"""A function of rows, applied to a whole source in order: bulk projection and import."""

import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from operator import add
from typing import Any, Generic, TypeVar

import numpy as np

from pcastream.engine import Progress
from pcastream.engine.graph import Arrival, BlockIterator, Work, counted, fold
from pcastream.engine.plan import MemoryNeeds, plan_pass
from pcastream.engine.runners import open_runner, runs_here
from pcastream.options import RunOptions
from pcastream.rows.arrays import take_columns, unmasked
from pcastream.rows.schema import Schema
from pcastream.rows.variables import refuse_value
from pcastream.sources.shards.base import Selection
from pcastream.sources.shards.side_column import SideColumn
from pcastream.sources.source import Source
from pcastream.stats import Array
from pcastream.stats.values import BadValueError, is_sparse

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Mapped(Generic[T]):
    result: T
    kept: tuple[Array, ...]  # the verbatim columns, then the series
    notes: Counter[str]


def _map(function: Callable[[Any], T], arrivals: Iterator[Arrival]) -> list[Mapped[T]]:
    results = []
    for arrival in arrivals:
        results.append(
            Mapped(function(arrival.batch.values), arrival.batch.verbatim + arrival.series, arrival.batch.notes)
        )
        del arrival
    return results


class Mapping(Generic[T]):
    """Making one plans the memory; iterating runs the pass. `notes` fills as it goes."""

    def __init__(
        self,
        dataset: Source,
        selection: Selection,
        function: Callable[[Any], T],
        needs: MemoryNeeds,
        running: RunOptions,
        progress: Progress,
        series: list[SideColumn] | None = None,
    ) -> None:
        self._dataset, self._running, self._progress = dataset, running, progress
        self._plan = plan_pass(dataset, selection, needs, running, sum(one.overhead for one in series or ()))
        self._route = BlockIterator(dataset, self._plan, selection, series or ())
        self._work: Work[list[Mapped[T]]] = Work(partial(_map, function), add, selection.columns)
        self.notes = Counter([*self._plan.notes, *runs_here(dataset, running)])

    def __iter__(self) -> Iterator[Mapped[T]]:
        dataset, progress = self._dataset, counted(self._progress, self._dataset.rows)
        dataset.fingerprint()
        with open_runner(dataset, self._running, self._plan.threads) as runner:
            for _, results in fold(dataset, self._route, self._work, self._plan, runner, progress):
                while results:
                    self.notes += results[0].notes
                    yield results.pop(0)
        dataset.check_unchanged()


def _map_block(function: Callable[[Any], Array], columns: Array, schema: Schema, block: Any, block_info: Any) -> Array:
    values = block if is_sparse(block) else unmasked(block).reshape(len(block), schema.width)
    try:
        return function(take_columns(values, columns))
    except BadValueError as bad:
        row = block_info[0]["array-location"][0][0] + bad.row
        refuse_value(bad.value, f"row {row}", schema.label(columns[bad.column]))


def map_lazily(array: Any, axis: int, columns: Array, schema: Schema, function: Callable[[Any], Array]) -> Any:
    """A Dask array of the function's results. Nothing is read until it is computed."""
    import dask.array

    rows = dask.array.moveaxis(array, axis, 0)
    rows = rows[:, None] if rows.ndim == 1 else rows
    rows = rows.rechunk(dict.fromkeys(range(1, rows.ndim), -1))
    empty = function(np.empty((0, len(columns))))

    def apply(block: Any, block_info: Any = None) -> Array:
        return _map_block(function, columns, schema, block, block_info)

    chunks, flattened = (rows.chunks[0], (empty.shape[1],)), list(range(2, rows.ndim))
    return rows.map_blocks(apply, chunks=chunks, drop_axis=flattened, meta=empty, name=f"project-{uuid.uuid4().hex}")
