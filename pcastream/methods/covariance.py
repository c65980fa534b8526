"""The one pass that turns a source into sums."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial

import numpy as np

from pcastream.engine import Progress
from pcastream.engine.graph import (
    Arrival,
    BadWeightError,
    BlockIterator,
    Piece,
    Work,
    counted,
    fold,
    memory_block,
    total,
)
from pcastream.engine.plan import MemoryNeeds, Plan, plan_pass
from pcastream.engine.runners import Runner, open_runner
from pcastream.errors import DataError, quoted
from pcastream.model.state import ModelSettings
from pcastream.options import RunOptions
from pcastream.rows.arrays import plain, take_columns
from pcastream.rows.variables import Variables
from pcastream.sources.shards.base import Selection
from pcastream.sources.shards.side_column import SideColumn
from pcastream.sources.source import ShardPrefix, Source
from pcastream.stats import Array
from pcastream.stats.kernel import Kernel, best_tile, kernel_bytes
from pcastream.stats.sample import Sample, Sampler, likely_bar, merge_samples, sample_size
from pcastream.stats.spectrum import Spectrum, decomposition_bytes
from pcastream.stats.sums import Accumulator, Sums, aged_weights, decay, merge
from pcastream.stats.values import BadValueError, dense

DROPPED = "Rows dropped for a missing value: #."
FILLED = "Missing values filled with their column's mean: #."
LAND = "Cells left out because they are always missing, such as land: #."


@dataclass(frozen=True, eq=False)
class PartialFit:
    """What some consecutive rows come to."""

    sums: Sums
    sample: Sample
    rows: int  # read, whether or not they were used
    notes: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """A summary of the first `parts` of a source, from which a pass can go on."""

    variables: Variables
    summary: PartialFit
    parts: list[ShardPrefix]
    land: Array = field(default_factory=lambda: np.array([], np.int64))
    spectrum: Spectrum | None = None  # an iterative fit finds it in the same passes


def merge_summaries(half_life: float | None, earlier: PartialFit, later: PartialFit) -> PartialFit:
    sums = earlier.sums if half_life is None else earlier.sums.aged(decay(half_life, later.rows))
    sample = merge_samples(earlier.sample, later.sample, size=sample_size(len(sums.shift)))
    return PartialFit(merge(sums, later.sums), sample, earlier.rows + later.rows, earlier.notes + later.notes)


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


class _NotLandError(DataError):
    """A cell that was missing throughout the first block has a value later."""


@dataclass(frozen=True, eq=False)
class _Summer:
    """A task. Its batches hold the variables and targets, the land, then any weight and any numeric label."""

    q: int
    land: int
    weight_column: bool
    label_column: bool
    recipe: ModelSettings
    tile: int
    bar: int

    def __call__(self, arrivals: Iterator[Arrival]) -> PartialFit:
        q, recipe, sums = self.q, self.recipe, Accumulator(self.q)
        kernel = Kernel(sums, q, self.tile, missing=recipe.missing, fast=recipe.precision == "fast")
        sampler = Sampler(sample_size(q), q, self.bar, complete_only=recipe.missing == "drop")
        rows, notes = 0, Counter[str]()
        for arrival in arrivals:
            rows += len(arrival.batch)
            notes += arrival.batch.notes
            sums.age(decay(recipe.half_life, len(arrival.batch)))
            self._add(arrival, kernel, sampler)
            del arrival
        notes += Counter({DROPPED: kernel.dropped, FILLED: kernel.filled})
        del kernel
        return PartialFit(sums.finish(), sampler.finish(), rows, notes)

    def _add(self, arrival: Arrival, kernel: Kernel, sampler: Sampler) -> None:
        values, count, rest = arrival.batch.values, len(arrival.batch), self.q + self.land
        if self.land and not np.isnan(values[:, self.q : rest]).all():
            raise _NotLandError
        x = values if values.shape[1] == self.q else values[:, : self.q]
        weights = dense(values[:, rest : rest + 1])[:, 0] if self.weight_column else next(iter(arrival.series), None)
        labels = dense(values[:, -1:])[:, 0] if self.label_column else next(iter(arrival.batch.verbatim), None)
        weights = None if weights is None else checked_weights(weights, self.recipe.missing)
        weights = aged_weights(weights, count, self.recipe.half_life)
        rows = np.arange(count)
        if weights is not None and np.isnan(weights).any():
            rows = np.flatnonzero(~np.isnan(weights))
            kernel.dropped += count - len(rows)
            x, weights, labels = x[rows], weights[rows], None if labels is None else labels[rows]
        try:
            kernel.add(x, weights)
        except BadValueError as bad:
            raise BadValueError(int(rows[bad.row]), bad.column, bad.value) from None
        sampler.offer(arrival.position + rows, x, labels)


def _always_missing(arrivals: Iterator[Arrival]) -> Array:
    found = np.array(True)
    for arrival in arrivals:
        found = found & np.isnan(arrival.batch.values).all(0)
        del arrival
    return found


def without(variables: Variables, land: Array) -> Variables:
    """The variables that are not at these positions."""
    if not len(land):
        return variables
    kept = ~np.isin(variables.positions, land)
    if not kept[: variables.p].any():
        raise DataError("Every cell of the field is always missing. Check the source, and its fill value.")
    names = variables.names and tuple(name for name, keep in zip(variables.names, kept, strict=True) if keep)
    return replace(variables, p=int(kept[: variables.p].sum()), positions=variables.positions[kept], names=names)


@dataclass(frozen=True, eq=False)
class Summation:
    """A pass that is ready to run. `variables` has the positions of this dataset."""

    dataset: Source
    variables: Variables
    recipe: ModelSettings
    running: RunOptions
    weights: int | SideColumn | None = None
    label: int | None = None
    find_land: bool = False
    first_position: int = 0  # of the sample, after the rows that a model already has
    held: int = 0  # bytes that the caller holds meanwhile

    @cached_property
    def _series(self) -> list[SideColumn]:
        return [self.weights] if isinstance(self.weights, SideColumn) else []

    @cached_property
    def _numeric_label(self) -> bool:
        return self.label is not None and self.label not in self.dataset.schema.left_out

    def _selection(self, land: Array) -> Selection:
        extra = [self.weights] * isinstance(self.weights, int) + [self.label] * self._numeric_label
        columns = np.concatenate([without(self.variables, land).positions, land, np.array(extra, np.int64)])
        return Selection(columns, () if self.label is None or self._numeric_label else (self.label,))

    @cached_property
    def plan(self) -> Plan:
        q, missing = len(self.variables.positions), self.recipe.missing
        sample = 8 * q * min(sample_size(q), self.dataset.rows or sample_size(q))
        sparse = all(shard.layout(Selection(self.variables.positions)).sparse for shard in self.dataset.shards)
        needs = MemoryNeeds(
            best_tile(q),
            thread=lambda tile: kernel_bytes(q, tile, missing) + 2 * sample,
            driver=8 * q * q * (10 if missing == "mean" else 3 + (self.recipe.half_life is not None))
            + 4 * sample
            + self.held,
            afterwards=decomposition_bytes(q, missing) + 3 * sample + self.held,
            flops=q * q * (0.2 if sparse else 1),
            merge=1.5e-8 * q * q,
            least_tile=256,
        )
        selection = self._selection(np.array([], np.int64))
        if self.find_land:  # the land is moved aside, which copies the rows
            selection = replace(selection, columns=selection.columns[::-1])
        return plan_pass(self.dataset, selection, needs, self.running, sum(series.overhead for series in self._series))

    @property
    def in_order(self) -> bool:
        """Whether the sums depend on the order of the shards."""
        return bool(self._series) or self.recipe.half_life is not None

    def run(
        self,
        progress: Progress,
        resume: Checkpoint | None = None,
        checkpoint: Callable[[Checkpoint, bool], None] | None = None,
    ) -> tuple[Checkpoint, int]:
        """The tally of the whole source, and the rows that were read for it.

        `checkpoint` is offered each prefix, and told whether it is the one that an append would leave valid.
        """
        plan = self.plan
        self.dataset.fingerprint()  # taken before the first read
        for series in self._series:
            series.fingerprint(None)
        with open_runner(self.dataset, self.running, plan.threads) as runner:
            try:
                try:
                    tally = self._sum(runner, progress, resume, None, checkpoint)
                    read = tally.summary.rows - (resume.summary.rows if resume else 0)
                except _NotLandError:
                    tally = self._sum(runner, progress, None, self._scan_for_land(runner, progress), checkpoint)
                    read = 2 * tally.summary.rows
            except DataError:
                self.dataset.check_unchanged()  # a writer at work is the likelier cause
                raise
        self.dataset.check_unchanged()
        for series in self._series:
            series.check_unchanged()
        return tally, read

    def _scan_for_land(self, runner: Runner, progress: Progress) -> Array:
        positions = self.variables.positions[: self.variables.p]
        route = BlockIterator(self.dataset, self.plan, Selection(positions))
        work: Work[Array] = Work(_always_missing, np.logical_and, positions)
        return positions[total(self.dataset, route, work, self.plan, runner, counted(progress, self.dataset.rows))]

    def _guess_land(self, route: BlockIterator) -> Array:
        """The cells that are missing throughout the first block. The pass checks the guess, and reuses the block."""
        nothing, positions = np.array([], np.int64), self.variables.positions[: self.variables.p]
        rows = self.plan.block_rows(self.dataset.shards[0].layout(route.selection))
        if not self.find_land or (block := next(self.dataset.blocks(0, route.selection, 0, rows), None)) is None:
            return nothing
        (batch,) = block.batches()
        is_land = np.isnan(batch.values[:, : len(positions)]).all(0)
        if is_land.all():
            raise _NotLandError
        q, land = len(self.variables.positions), np.flatnonzero(is_land)
        order = np.concatenate([np.delete(np.arange(q), land), land, np.arange(q, batch.values.shape[1])])
        if block.key is None:
            route.first = memory_block(0, replace(batch, values=take_columns(batch.values, order)))
        return positions[land]

    def _sum(
        self,
        runner: Runner,
        progress: Progress,
        resume: Checkpoint | None,
        land: "Array | None",
        checkpoint: Callable[[Checkpoint, bool], None] | None,
    ) -> Checkpoint:
        dataset = self.dataset
        route = BlockIterator(dataset, self.plan, self._selection(np.array([], np.int64)), self._series)
        route.stop_where_settled = checkpoint is not None
        summary, before = None, []
        if resume:
            summary, land, before = resume.summary, resume.land, [part for part in resume.parts if part.whole]
            shards = dataset.find_parts(resume.parts, in_order=self.in_order) or []
            unfinished = [
                (shard, part.rows) for shard, part in zip(shards, resume.parts, strict=True) if not part.whole
            ]
            seen = set(shards)
            route.steps = unfinished + [step for step in route.steps if step[0] not in seen]
            route.position = summary.rows
        land = self._guess_land(route) if land is None else land
        variables, route.selection = without(self.variables, land), self._selection(land)
        q = len(variables.positions)
        bar = likely_bar(None if self.recipe.missing == "drop" else dataset.rows, sample_size(q))
        task = _Summer(
            q, len(land), isinstance(self.weights, int), self._numeric_label, self.recipe, self.plan.tile, bar
        )
        work = Work(task, partial(merge_summaries, self.recipe.half_life), route.selection.columns)
        whole_part = cache(partial(dataset.part, whole=True))  # each checkpoint lists every shard behind it

        def parts(last: Piece | None) -> list[ShardPrefix]:
            steps = [shard for shard, _ in route.steps]
            behind = route.finished if last is None else route.finished[: steps.index(last.shard)]
            whole = before + [whole_part(shard, rows) for shard, rows in behind]
            return whole if last is None else [*whole, dataset.part(last.shard, last.block.stop, whole=False)]

        pieces = (replace(piece, position=piece.position + self.first_position) for piece in route)
        for last, result in fold(
            dataset, pieces, work, self.plan, runner, counted(progress, dataset.rows, route.position)
        ):
            summary = result if summary is None else work.merge(summary, result)
            del result
            if checkpoint:
                checkpoint(Checkpoint(variables, with_plain_labels(summary), parts(last), land), last.ends_run)
        if summary is None:
            raise DataError(
                f"There are no rows in {quoted(dataset.name)}, and a fit needs at least two rows. Give some."
            )
        return Checkpoint(variables, with_plain_labels(summary), parts(None), land)


def with_plain_labels(summary: PartialFit) -> PartialFit:
    labels = summary.sample.labels
    return summary if labels is None else replace(summary, sample=replace(summary.sample, labels=plain(labels)))
