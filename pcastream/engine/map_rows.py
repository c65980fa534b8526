"""A function of rows, applied to a whole source in order: for bulk projection and import."""

import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from operator import add
from typing import Any, TypeVar

import numpy as np

from pcastream.engine import Progress, reporting
from pcastream.engine.blocks import BlockIterator
from pcastream.engine.graph import Reduction
from pcastream.engine.passes import Pass
from pcastream.engine.plan import MemoryNeeds, plan_pass
from pcastream.engine.runners import cluster_notices, open_runner
from pcastream.errors import Notice, counted
from pcastream.options import RunOptions
from pcastream.rows.arrays import take_columns, unmasked
from pcastream.rows.batch import Batch
from pcastream.rows.pipeline import Pipeline
from pcastream.rows.refusals import refusal
from pcastream.rows.schema import Schema
from pcastream.sources.shards.base import Selection
from pcastream.sources.shards.side_column import SideColumn
from pcastream.sources.source import Source
from pcastream.stats import Array
from pcastream.stats.values import BadValueError, is_sparse

T = TypeVar("T")
Mapped = tuple[T, Mapping[str, Array], Counter[Notice]]  # one batch's result, extras and counts


def _map(function: Callable[[Any], T], batches: Iterator[Batch]) -> list[Mapped[T]]:
    results = []
    for batch in batches:
        results.append((function(batch.values), batch.extras, batch.counts))
        del batch
    return results


class RowMapper:
    """Making one plans the memory, or refuses. `map` then runs the pass."""

    def __init__(
        self,
        source: Source,
        selection: Selection,
        side_columns: Mapping[str, SideColumn],
        needs: MemoryNeeds,
        running: RunOptions,
    ) -> None:
        self._source, self._selection, self._side_columns, self._running = source, selection, side_columns, running
        self._plan = plan_pass(source, selection, side_columns, needs, running)
        self._counts = Counter[Notice]()

    @property
    def notices(self) -> list[Notice]:
        """They are complete once the pass has ended."""
        return [*self._plan.notices, *cluster_notices(self._source, self._running), *counted(self._counts)]

    def map(
        self, pipeline: Pipeline, function: Callable[[Any], T], progress: Progress
    ) -> Iterator[tuple[T, Mapping[str, Array]]]:
        """For each batch: the function of its values, and its extras."""
        source, plan = self._source, self._plan
        source.snapshot()
        blocks = BlockIterator(source, plan, self._selection, self._side_columns)
        reducer: Reduction[list[Mapped[T]]] = Reduction(partial(_map, function), add)
        with open_runner(source, self._running, plan) as runner:
            this_pass = Pass(source, plan, runner, pipeline, self._selection.columns)
            for _, results in this_pass.rounds(blocks, reducer, reporting(progress, source.rows)):
                while results:
                    self._counts += results[0][2]
                    yield results.pop(0)[:2]
        source.check_unchanged()


def map_lazily(
    rows: Any,
    columns: Array,
    schema: Schema,
    pipeline: Pipeline,
    function: Callable[[Any], Array],
    groups: "Array | None",
) -> Any:
    """The same for a Dask array of rows, as a Dask array. Nothing is read until it is computed."""
    rows = rows[:, None] if rows.ndim == 1 else rows
    rows = rows.rechunk(dict.fromkeys(range(1, rows.ndim), -1))
    empty = function(np.empty((0, len(columns))))

    def apply(block: Any, block_info: Any = None) -> Array:
        values = block if is_sparse(block) else unmasked(block).reshape(len(block), schema.width)
        start, stop = block_info[0]["array-location"][0]
        try:
            return function(
                pipeline.on_values(take_columns(values, columns), None if groups is None else groups[start:stop])
            )
        except BadValueError as bad:
            raise refusal(bad, f"row {start + bad.row}", lambda column: schema.label(columns[column])) from None

    chunks, flattened = (rows.chunks[0], (empty.shape[1],)), list(range(2, rows.ndim))
    return rows.map_blocks(apply, chunks=chunks, drop_axis=flattened, meta=empty, name=f"project-{uuid.uuid4().hex}")
