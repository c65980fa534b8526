"""The blocks of a pass, in order, each with its place among all the rows."""

import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from pcastream.engine.plan import Plan
from pcastream.engine.read_ahead import read_ahead
from pcastream.rows.batch import Batch
from pcastream.sources.shards.base import Block, Selection
from pcastream.sources.shards.side_column import SideColumn, SideColumnReader
from pcastream.sources.source import Source
from pcastream.stats import Array


@dataclass(frozen=True, eq=False)
class PlacedBlock:
    """A block, with its shard and its row numbers within the pass."""

    block: Block
    shard: int
    first_row: int  # among the rows of the pass
    extras: Mapping[str, Array] = field(default_factory=dict)  # its rows of each side column
    slots: Any = None  # which of the selected columns it holds; None if all
    share: float = 1.0  # the fraction of the columns that it covers
    ends_round: bool = False

    @property
    def rows(self) -> int:
        return self.block.stop - self.block.start

    def placed(self, batch: Batch, offset: int) -> Batch:
        """One of the block's batches, with its row numbers and its side columns."""
        span = range(self.first_row + offset, self.first_row + offset + len(batch))
        extras = {name: values[offset : offset + len(batch)] for name, values in self.extras.items()}
        return replace(batch, extras={**batch.extras, **extras}, span=span, slots=self.slots)


def memory_block(start: int, batch: Batch, held: int = 0) -> Block:
    """A block that has been read already."""
    return Block(start, start + len(batch), partial(list, (batch,)), held)


def _shared_out(block: Block, rows: int, *, views: bool) -> Iterator[Block]:
    """Read a block in this thread, and cut it into smaller ones for all the threads."""
    start = block.start
    for batch in block.batches():
        for low in range(0, len(batch), rows):
            values = batch.values[low : low + rows]
            extras = {name: extra[low : low + rows] for name, extra in batch.extras.items()}
            part = Batch(values, extras, Counter() if low else batch.counts)
            yield memory_block(start + low, part, 0 if views else _held_bytes(part))
        start += len(batch)


def _held_bytes(batch: Batch) -> int:
    texts = (sum(map(sys.getsizeof, extra)) for extra in batch.extras.values() if extra.dtype == object)
    return 2 * getattr(batch.values, "nbytes", 0) + sum(texts)


class BlockIterator:
    """Iterates over every block of a source. A resumed pass sets `todo` and `first_row` before it starts."""

    def __init__(
        self, source: Source, plan: Plan, selection: Selection, side_columns: Mapping[str, SideColumn]
    ) -> None:
        self._source, self._plan, self._side_columns = source, plan, side_columns
        self._selection = replace(selection, threads=plan.threads)
        self._read_already: Block | None = None
        self.todo = [(shard, 0) for shard in range(len(source.shards))]  # each shard, and the row to start at
        self.done: list[tuple[int, int]] = []  # each shard whose blocks have all been handed out, and its rows
        self.first_row = 0
        self.ends_round_when_settled = False  # so that a checkpoint can cover just the rows that an append leaves

    def _of_shard(self, number: int, start: int) -> Iterator[Block]:
        shard = self._source.shards[number]
        rows = self._plan.wanted_rows if self._plan.inline else self._plan.block_rows(shard.layout(self._selection))
        return shard.blocks(self._selection, start, rows)

    def peek(self) -> Batch | None:
        """The first block of an array, which the pass then does not read again."""
        if (block := next(self._of_shard(*self.todo[0]), None)) is None:
            return None
        (batch,) = (batch for one in read_ahead([block], self._plan.ahead) for batch in one.batches())
        if block.key is None:
            self._read_already = memory_block(block.start, batch)
        return batch

    def _blocks(self, shard: int, start: int) -> Iterator[Block]:
        streamed = self._plan.shared and self._source.shards[shard].layout(self._selection).streamed
        blocks = self._of_shard(shard, start)
        for block in read_ahead(blocks, self._plan.ahead) if self._plan.shared else blocks:
            if self._read_already:
                block, self._read_already = self._read_already, None
            yield from _shared_out(block, self._plan.wanted_rows, views=not streamed) if self._plan.shared else [block]

    def __iter__(self) -> Iterator[PlacedBlock]:
        first_row = self.first_row
        readers = {name: SideColumnReader(column, first_row) for name, column in self._side_columns.items()}
        for shard, row in self.todo:
            watched = self.ends_round_when_settled and shard == self.todo[-1][0]
            for block in self._blocks(shard, row):
                rows, row = block.stop - block.start, block.stop
                extras = {name: reader.take(rows) for name, reader in readers.items()}
                settled = watched and row == self._source.shards[shard].settled_rows
                yield PlacedBlock(block, shard, first_row, extras, ends_round=settled)
                first_row += rows
            self.done.append((shard, row))
        for reader in readers.values():
            reader.finish()
