"""Threads and block sizes that keep a pass within `memory`: a pure function of the source's layout."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from pcastream.engine.machine import memory_limit, thread_limit
from pcastream.errors import LimitError, quoted
from pcastream.options import RunOptions, format_size
from pcastream.sources.shards.base import Layout, Selection
from pcastream.sources.source import Source

# What the allocator and the BLAS keep for themselves, in all and for each thread.
SLACK, THREAD_SLACK = 8 << 20, 4 << 20
_SPARSE_ROWS = 1 << 16
_MOST_REREADS = 32
FEWER_COLUMNS = "or use fewer columns, or `method` iterative with a `k`"
SMALLER_CHUNKS = "or write the source in smaller chunks"


@dataclass(frozen=True)
class MemoryNeeds:
    """What the work holds, apart from reading."""

    tile: int  # the rows that it would like at a time
    thread: Callable[[int], float]  # bytes for each thread, given the tile
    driver: float = 0
    afterwards: float = 0  # once the pass is over
    output: float = 0  # bytes of result for each row
    flops: float = 0  # for each row
    merge: float = 0  # seconds that it costs to start a task and merge its result
    least_tile: int = 1  # a smaller one would cost much time and save little memory


@dataclass(frozen=True)
class Plan:
    threads: int
    tile: int
    wanted_rows: int
    rereads: int  # above 1, a band is read in so many parts, and its chunks are decoded for each
    shared: bool  # there are too few parts to read at once, so one thread reads and all compute
    memory: int
    peak: int
    task_rows: float  # rows for one task, which take about a second
    run_bytes: float  # the most that a run may hold in blocks already read, or in results
    output: float = 0
    notes: tuple[str, ...] = ()

    def block_rows(self, layout: Layout) -> int:
        if layout.sparse:
            return _SPARSE_ROWS if not self.output else self.wanted_rows
        if layout.band <= self.wanted_rows:
            return self.wanted_rows // layout.band * layout.band
        return -(-layout.band // self.rereads) if layout.divisible else layout.band

    def read_bytes(self, layout: Layout) -> float:
        rows = self.block_rows(layout)
        lone = rows == layout.band and layout.lone_row_bytes is not None
        return layout.overhead + rows * (layout.lone_row_bytes if lone else layout.row_bytes)  # type: ignore[operator]

    def described(self) -> dict[str, Any]:
        return {"threads": self.threads, "memory": self.memory, "peak": self.peak}


def _choices(most_threads: int, needs: MemoryNeeds, divisible: bool) -> Iterator[tuple[int, int, int]]:
    """Threads, tile and rereads, the quickest first."""
    for threads in range(most_threads, 0, -1):
        for smaller in (1, 4):
            yield threads, max(needs.least_tile, needs.tile // smaller), 1
    yield from ((1, max(needs.least_tile, needs.tile // smaller), 1) for smaller in (16, 64, 1024))
    for rereads in range(2, _MOST_REREADS + 1) if divisible else ():
        yield 1, max(needs.least_tile, needs.tile // 16), rereads


def plan_pass(dataset: Source, selection: Selection, needs: MemoryNeeds, running: RunOptions, beside: int = 0) -> Plan:
    """`beside` is what reading weights or ids holds."""
    by_shard = [shard.layout(selection) for shard in dataset.shards]
    layouts, memory, rows = set(by_shard), memory_limit(running), dataset.rows
    widest = max(1.0, *(layout.row_bytes for layout in layouts))
    pieces = sum(
        layout.pieces or (1 << 30 if shard.rows is None else -(-shard.rows // layout.band))
        for shard, layout in zip(dataset.shards, by_shard, strict=True)
    )
    lazy = any(shard.lazy for shard in dataset.shards)
    seconds = needs.flops / 4e10 + dataset.schema.width * (2e-10 if all(a.sparse for a in layouts) else 6e-9)
    most_threads = most_threads_for(dataset, running)
    least, call_bytes = None, (32 if any(layout.by_column for layout in layouts) else 4) << 20
    for threads, tile, rereads in _choices(most_threads, needs, any(layout.divisible for layout in layouts)):
        worth_a_call = max(tile, tile * int(call_bytes / max(widest, 8 * len(selection.columns)) / needs.tile))
        wanted = max(
            1, min(worth_a_call, int(tile * max((32 << 20) / needs.tile, 48 * len(selection.columns)) / widest))
        )
        shared = pieces < threads and not lazy
        plan = Plan(threads, min(tile, rows or tile), wanted, rereads, shared, memory, 0, 0, 0, needs.output)
        if rows is not None and rows < wanted:
            plan = replace(plan, wanted_rows=max(1, rows, *(layout.band for layout in layouts)))
        block = max(map(plan.block_rows, layouts))
        reading = min(threads + lazy, max(1, pieces)) * max(map(plan.read_bytes, layouts))
        if shared and any(layout.streamed for layout in layouts):
            reading += 2 * threads * block * widest
        results = 4 * threads * min(block, rows or block) * needs.output
        during = reading + max(layout.shared for layout in layouts) + beside + results + needs.driver
        during += (threads + 2 * lazy) * (needs.thread(plan.tile) + THREAD_SLACK)
        peak = int(SLACK + max(during, needs.afterwards))
        least = min(peak, least or peak)
        if peak <= memory:
            holds = needs.output or shared or rows is None
            spare = min((memory - peak) / 4, (16 << 20) * (1 + 200 * needs.merge + 15 * lazy))
            return replace(
                plan,
                peak=int(SLACK + max(during + 4 * spare * bool(holds), needs.afterwards)),
                task_rows=max(1.0, 60 * needs.merge) / seconds,
                run_bytes=spare,
                notes=_notes(dataset, by_shard, rereads),
            )
    assert least is not None
    raise too_little_memory(least, memory, FEWER_COLUMNS if needs.afterwards + SLACK >= least else SMALLER_CHUNKS)


def most_threads_for(dataset: Source, running: RunOptions) -> int:
    """On a cluster, `memory` is for each thread of a worker, so the plan is that of one."""
    return 1 if running.scheduler and dataset.portable else thread_limit(running)


def too_little_memory(needed: float, memory: int, cure: str) -> LimitError:
    return LimitError(
        f"This needs at least {format_size(needed)} of memory, and the limit is {format_size(memory)}. "
        f"Raise `memory`, {cure}."
    )


def _notes(dataset: Source, layouts: list[Layout], rereads: int) -> tuple[str, ...]:
    advice = next((layout.advice for layout in layouts if layout.advice), None)
    if rereads > 1:
        advice = f"has chunks so tall that each is decoded {rereads} times to stay within `memory`"
    if advice is None:
        return ()
    shape = (max(1, (4 << 20) // dataset.schema.width), dataset.schema.width)
    return (f"{quoted(dataset.name)} {advice}. Chunks of about {shape} read best; `pcastream import` writes such.",)
