"""One pass as a series of small Dask graphs.

A run is consecutive blocks, dealt out to one task for each lane. The tasks' results are merged in row order, so
the answer does not depend on which finishes first.
"""

import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, Generic, TypeVar

import numpy as np

from pcastream.engine import Progress
from pcastream.engine.machine import blas_threads
from pcastream.engine.plan import Plan
from pcastream.engine.runners import RowCounter, Runner
from pcastream.errors import DataError, Error, quoted
from pcastream.rows.variables import refuse_value
from pcastream.sources.shards.base import Batch, Block, Selection, counted_notes
from pcastream.sources.shards.side_column import SideColumn, SideColumnReader
from pcastream.sources.source import Source
from pcastream.sources.storage.buffers import reusing_buffers
from pcastream.stats import Array
from pcastream.stats.values import BadValueError

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Piece:
    """A block, with its place in the pass."""

    block: Block
    shard: int
    position: int  # of its first row, among the rows of the pass
    series: tuple[Array, ...] = ()  # the values for its rows of whatever runs beside the source
    slots: Any = None  # which of the variables it holds, if not all
    share: float = 1.0  # of its rows' width
    ends_run: bool = False

    @property
    def rows(self) -> int:
        return self.block.stop - self.block.start


@dataclass(frozen=True, eq=False)
class Arrival:
    """A batch as a task sees it."""

    batch: Batch
    position: int
    series: tuple[Array, ...]
    slots: Any


@dataclass(frozen=True, eq=False)
class Work(Generic[T]):
    task: Callable[[Iterator[Arrival]], T]
    merge: Callable[[T, T], T]  # the earlier rows' result, then the later rows'
    columns: Array  # the source's position of each column that a task sees


class BadWeightError(BadValueError):
    pass


@dataclass(frozen=True)
class _Fault:
    """A task's refusal, as a value: the one that is raised is the first in row order."""

    error: Exception
    shard: int
    row: int  # of the batch, in its shard
    slots: Any
    notes: Counter[str]  # of the batch: a lost chunk may be the cause


class _FaultError(Exception):
    pass


def _run_task(
    task: Callable[[Iterator[Arrival]], T], pieces: list[Piece], counter: RowCounter | None, *computed: Any
) -> Any:
    where: list[Any] = [0, 0, None, Counter()]

    def arrivals() -> Iterator[Arrival]:
        for piece in pieces:
            done = 0
            for batch in piece.block.read(*computed):
                where[:] = piece.shard, piece.block.start + done, piece.slots, batch.notes
                rows = len(batch)
                series = tuple(values[done : done + rows] for values in piece.series)
                yield Arrival(batch, piece.position + done, series, piece.slots)
                del batch  # or two blocks would be alive during the next read
                done += rows
                if counter:
                    counter.add(rows * piece.share)

    try:
        with nullcontext() if counter else blas_threads(1), np.errstate(all="ignore"), reusing_buffers():
            return task(arrivals())
    except (Error, BadValueError) as error:
        return _Fault(error, *where)


def _checked(result: Any) -> Any:
    if isinstance(result, _Fault):
        raise _FaultError(result)
    return result


def _run_merge(merge: Callable[[T, T], T], earlier: Any, later: Any) -> T:
    with np.errstate(all="ignore"):
        return merge(_checked(earlier), _checked(later))


def _dealt(run: list[Piece], lanes: int) -> list[list[Piece]]:
    """Consecutive groups of about equal size."""
    sizes = np.array([piece.rows * piece.share for piece in run])
    lane = (np.cumsum(sizes) - sizes / 2) * lanes // sizes.sum()
    return [run[group[0] : group[-1] + 1] for group in np.split(np.arange(len(run)), np.flatnonzero(np.diff(lane)) + 1)]


def _graph(run: list[Piece], work: Work[Any], runner: Runner) -> tuple[dict[Any, Any], Any]:
    name, graph, keys = uuid.uuid4().hex, {}, []
    lazy = run[0].block.key is not None
    for inputs in {id(piece.block.graph): piece.block.graph for piece in run}.values() if lazy else ():
        graph.update(inputs)
    for i, group in enumerate([[piece] for piece in run] if lazy else _dealt(run, runner.lanes)):
        needs = [group[0].block.key] if lazy else []
        group = [replace(piece, block=replace(piece.block, graph=None)) for piece in group] if lazy else group
        keys.append((f"fold-{name}", i))
        graph[keys[-1]] = (partial(_run_task, work.task, group, runner.counter), *needs)

    def merged(earlier: Any, later: Any) -> Any:
        key = (f"merge-{name}", len(graph))
        graph[key] = (partial(_run_merge, work.merge), earlier, later)
        return key

    # A chain keeps the fewest partial results alive; a tree spreads the merging over a cluster.
    if runner.counter:
        return graph, reduce(merged, keys)
    while len(keys) > 1:
        keys = [reduce(merged, keys[i : i + 2]) for i in range(0, len(keys), 2)]
    return graph, keys[0]


def _runs(pieces: Iterable[Piece], plan: Plan, lanes: int) -> Iterator[list[Piece]]:
    run: list[Piece] = []
    rows = held = 0.0
    for piece in pieces:
        lazy = piece.block.key is not None
        if run and lazy != (run[0].block.key is not None):
            yield run
            run, rows, held = [], 0, 0
        run.append(piece)
        rows += piece.rows * piece.share
        held += piece.block.held + piece.rows * plan.output + sum(values.nbytes for values in piece.series)
        # A Dask array's blocks may share inputs, which another run would compute again.
        enough = held >= max(plan.run_bytes, 1) or (rows >= lanes * plan.task_rows and not lazy)
        if piece.ends_run or (enough and len(run) % lanes == 0):
            yield run
            run, rows, held = [], 0, 0
    if run:
        yield run


def fold(
    dataset: Source,
    pieces: Iterable[Piece],
    work: Work[T],
    plan: Plan,
    runner: Runner,
    progress: Callable[[int], None],
) -> Iterator[tuple[Piece, T]]:
    """Each run's last piece and result. The next run is under way while the caller deals with one."""
    done, base = 0.0, runner.counter.rows if runner.counter else 0

    def tick() -> None:
        progress(round(runner.counter.rows - base if runner.counter else done))

    def start(run: list[Piece] | None) -> Any:
        return run and (run[-1], sum(p.rows * p.share for p in run), runner.start(*_graph(run, work, runner)))

    runs = _runs(pieces, plan, runner.lanes)
    started = start(next(runs, None))
    while started:
        (last, rows, future), following = started, next(runs, None)
        try:
            result = _checked(runner.result(future, tick))
        except _FaultError as error:
            _refuse(error.args[0], dataset, work.columns)
        done += rows
        tick()
        started = start(following)
        del future, following
        yield last, result
        del result


def _refuse(fault: _Fault, dataset: Source, columns: Array) -> None:
    if not isinstance(bad := fault.error, BadValueError):
        raise fault.error from None
    place = dataset.shards[fault.shard].place(fault.row + bad.row)
    if isinstance(bad, BadWeightError):
        raise DataError(f"The weight at {place} is {bad.value}. Weights must be finite and not negative.") from None
    columns = columns if fault.slots is None else columns[fault.slots]
    refuse_value(
        bad.value,
        place,
        dataset.schema.label(columns[bad.column]),
        "".join(f"{note} " for note in counted_notes(fault.notes)),
    )


def total(
    dataset: Source,
    pieces: Iterable[Piece],
    work: Work[T],
    plan: Plan,
    runner: Runner,
    progress: Callable[[int], None],
) -> T:
    """The result of the whole pass."""
    merged = None
    for _, result in fold(dataset, pieces, work, plan, runner, progress):
        merged = result if merged is None else work.merge(merged, result)
    if merged is None:
        raise DataError(f"{quoted(dataset.name)} has no rows. Give a source with some.")
    return merged


def memory_block(start: int, batch: Batch, held: int = 0) -> Block:
    return Block(start, start + len(batch), partial(list, (batch,)), held)


def _sliced(block: Block, rows: int, *, views: bool) -> Iterator[Block]:
    """Read a block in this thread, for all the others to share."""
    start = block.start
    for batch in block.batches():
        for low in range(0, len(batch), rows):
            values, verbatim = batch.values[low : low + rows], tuple(v[low : low + rows] for v in batch.verbatim)
            part = Batch(values, verbatim) if low else Batch(values, verbatim, batch.notes)
            yield memory_block(start + low, part, 0 if views else 2 * getattr(values, "nbytes", 0))
        start += len(batch)


class BlockIterator:
    """The order in which a pass takes the shards, and the pieces that come of it."""

    def __init__(self, dataset: Source, plan: Plan, selection: Selection, series: Iterable[SideColumn] = ()) -> None:
        self.dataset, self.plan, self.selection, self.series = dataset, plan, selection, list(series)
        self.steps = [(shard, 0) for shard in range(len(dataset.shards))]  # each shard, and the row to start at
        self.position = 0
        self.first: Block | None = None  # the first block, if it has been read already
        self.finished: list[tuple[int, int]] = []  # each shard that is behind it, and its number of rows
        self.stop_where_settled = False

    def blocks(self, shard: int, start: int) -> Iterator[Block]:
        layout = self.dataset.shards[shard].layout(self.selection)
        selection = replace(self.selection, threads=self.plan.threads)
        for block in self.dataset.blocks(shard, selection, start, self.plan.block_rows(layout)):
            if self.first:
                block, self.first = self.first, None
            yield from _sliced(block, self.plan.wanted_rows, views=not layout.streamed) if self.plan.shared else [block]

    def __iter__(self) -> Iterator[Piece]:
        position = self.position
        readers = [SideColumnReader(series, position) for series in self.series]
        for shard, row in self.steps:
            last = self.stop_where_settled and shard == self.steps[-1][0]
            for block in self.blocks(shard, row):
                rows, row = block.stop - block.start, block.stop
                settled = last and row == self.dataset.shards[shard].settled_rows
                yield Piece(block, shard, position, tuple(reader.take(rows) for reader in readers), ends_run=settled)
                position += rows
            self.finished.append((shard, row))
        for reader in readers:
            reader.finish()


def counted(progress: Progress, rows: int | None, before: int = 0) -> Callable[[int], None]:
    return lambda done: progress(before + done, rows)
