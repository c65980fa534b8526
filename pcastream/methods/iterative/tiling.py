"""How an iterative fit cuts its source, and how many vectors it holds, to stay within `memory`."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Literal

from pcastream.engine.graph import BlockIterator, Piece
from pcastream.engine.machine import memory_limit
from pcastream.engine.plan import SLACK, SMALLER_CHUNKS, THREAD_SLACK, Plan, most_threads_for, too_little_memory
from pcastream.options import RunOptions
from pcastream.sources.shards.base import Selection
from pcastream.sources.shards.dense import DenseShard
from pcastream.sources.source import Source
from pcastream.stats import Array
from pcastream.stats.wide import STRIP_CELLS, as_slots

# rows: bands of whole rows. columns: bands of whole columns. tiles: neither, so a product takes two passes.
Cut = Literal["rows", "columns", "tiles"]
_VECTORS_OF_P = 13  # the positions, the sums, the factors and their temporaries
_BLOCK_CELLS = 1 << 21


@dataclass(frozen=True)
class Tiling:
    cut: Cut
    plan: Plan
    cells: tuple[int, ...] | None  # the part of an observation in one block; None for all of it
    block: int  # vectors in one product
    blocks: int  # blocks in the basis
    on_rows: bool  # whether the vectors have an entry for each row, and not for each variable

    def pieces(self, dataset: Source, columns: Array) -> Iterator[Piece]:
        if self.cells is None:
            everything = slice(0, len(columns))
            yield from (
                replace(piece, slots=everything) for piece in BlockIterator(dataset, self.plan, Selection(columns))
            )
            return
        position = 0
        for number, shard in enumerate(dataset.shards):
            assert isinstance(shard, DenseShard)
            for block, slots in shard.tiles(columns, self.plan.wanted_rows, self.cells):
                share = len(slots) / len(columns)
                yield Piece(dataset.with_markers(block), number, position + block.start, (), as_slots(slots), share)
            position += shard.rows


def _grown(shape: tuple[int, ...], chunks: tuple[int, ...], cells: int) -> tuple[int, ...]:
    """A box of whole chunks with about so many cells, grown from the last axis."""
    box = list(chunks)
    for axis in reversed(range(len(box))):
        box[axis] = min(shape[axis], box[axis] * max(1, cells // math.prod(box)))
    return tuple(box)


def _cuts(dataset: Source, columns: Array, n: int) -> Iterator[tuple[Cut, int, tuple[int, ...] | None, float]]:
    """Each way to cut, the best first: its rows, its cells, and what reading it costs a thread."""
    layouts = {shard.layout(Selection(columns)) for shard in dataset.shards}

    def bands(cut: Cut, rows: int) -> tuple[Cut, int, None, float]:
        plan = Plan(1, 1, rows, 1, False, 0, 0, 0, 0)
        return cut, rows, None, max(plan.read_bytes(layout) + layout.shared for layout in layouts)

    first, tiles = dataset.shards[0], []
    if all(isinstance(shard, DenseShard) for shard in dataset.shards) and isinstance(first, DenseShard):
        (shape, chunks), tensor = first.cell_chunks, first.tensor
        cost = first.cell_bytes(in_one_chunk=False, all_columns=False)
        # In a file without chunks, a band of columns would take a read for each row.
        if chunks != shape and (tensor.in_memory or math.prod(tensor.chunks) > 1):
            for cut, rows in [("columns", n), ("tiles", max(tensor.chunks[first.axis], 1))][len(dataset.shards) > 1 :]:
                cells = _grown(shape, chunks, _BLOCK_CELLS // rows)
                tiles.append((cut, rows, cells, tensor.overhead + rows * math.prod(cells) * cost))
    ahead = tiles[:1] if n <= len(columns) and tiles and tiles[0][0] == "columns" else []
    rows = max(64, _BLOCK_CELLS // len(columns))
    yield from [*ahead, bands("rows", rows), bands("rows", 8), bands("rows", 1), *tiles]  # type: ignore[misc]
    yield from (bands("tiles", rows) for rows in (16, 4, 1))


def plan_tiling(dataset: Source, columns: Array, n: int, k: int, running: RunOptions) -> Tiling:
    p, memory, least = len(columns), memory_limit(running), math.inf
    most_threads = most_threads_for(dataset, running)
    extra = 2 * (dataset.rows is None or any(shard.lazy for shard in dataset.shards))  # results that wait to be merged
    for cut, rows, cells, reading in _cuts(dataset, columns, n):
        on_rows = cut == "columns" or (cut == "tiles" and n <= p)
        size, other = (n, p) if on_rows else (p, n)
        sizes = [
            (k + min(k + 12, 64), 16 if on_rows else 8),
            (k + min(k + 12, 64), 4),
            (k + min(k + 2, 8), 4),
            (k + 3, 4),
        ]
        for threads, (block, blocks) in product(range(most_threads, 0, -1), sizes):
            results = threads + extra
            held = min(size, block * blocks) * size + (results + 1) * block * size
            held += results * block * other if cut == "tiles" else 0
            held = max(held + k * size, (results + 4) * p, results * k * p)
            scratch = 8 * (4 * max(STRIP_CELLS, 64 * min(rows, n)) + 2 * block * min(rows, n)) + THREAD_SLACK
            peak = SLACK + 8 * (held + _VECTORS_OF_P * p + 4 * n) + results * (reading + scratch)
            least = min(least, peak)
            if peak <= memory:
                spare = min((memory - peak) / 2, 256 << 20)
                plan = Plan(threads, rows, rows, 1, False, memory, int(peak), math.inf, spare)
                return Tiling(cut, plan, cells, block, blocks, on_rows)
    raise too_little_memory(least, memory, f"lower `k`, {SMALLER_CHUNKS}")
