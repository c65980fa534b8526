"""Requests to an object store, kept in flight ahead of the thread that reads the blocks."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from pcastream.errors import UnavailableError
from pcastream.rows.batch import Batch
from pcastream.sources.shards.base import Block
from pcastream.sources.storage.remembering import Fetch, Replies, remembering

_BYTES_FOR_A_REQUEST = 16 << 10  # beside its data; this also bounds how many are queued
_MOST_BLOCKS = 1024


class Ahead(NamedTuple):
    """How far one thread reads ahead."""

    size: int = 0  # bytes that are asked for or waiting, with those of the block that is being read
    requests: int = 1


@dataclass(eq=False)
class _Pending:
    block: Block
    unsent: deque[Fetch]
    replies: Replies = field(default_factory=lambda: Replies(room=math.inf, reads_headers=False))
    sent: list[Future[Any]] = field(default_factory=list)
    size: int = 0


def _fetch(fetch: Fetch, replies: Replies) -> None:
    with remembering(replies):
        fetch.run()


def _read(read: Callable[[], Iterable[Batch]], pending: _Pending) -> Iterator[Batch]:
    for future in pending.sent:
        # Any other failure comes again in the read, which can say more about it.
        if isinstance(error := future.exception(), UnavailableError):
            raise error
    pending.replies.room = 0
    with remembering(pending.replies):
        batches = iter(read())
    while True:
        with remembering(pending.replies):  # not across the yield, since the caller may read other things
            held = [next(batches, None)]
        if held[0] is None:
            return
        yield held.pop()  # type: ignore[misc]


def read_ahead(blocks: Iterable[Block], ahead: Ahead) -> Iterator[Block]:
    """The same blocks, each to be read before the next is taken. What `ahead` has no room for is left to the read."""
    if not ahead.size:
        yield from blocks
        return
    blocks, queue, room = iter(blocks), deque[_Pending](), ahead.size
    pool = ThreadPoolExecutor(ahead.requests, "pcastream-request")
    try:
        while True:
            while len(queue) < _MOST_BLOCKS:
                last = queue[-1] if queue else None
                if last and last.unsent:
                    if (size := last.unsent[0].size + _BYTES_FOR_A_REQUEST) > room:
                        break
                    last.sent.append(pool.submit(_fetch, last.unsent.popleft(), last.replies))
                    last.size, room = last.size + size, room - size
                elif (last and last.block.fetches is None) or (block := next(blocks, None)) is None:
                    break  # a block that fetches nothing may hold its rows already
                else:
                    queue.append(_Pending(block, deque(block.fetches() if block.fetches else ())))
            if not queue:
                return
            first = queue.popleft()
            yield replace(first.block, read=partial(_read, first.block.read, first)) if first.sent else first.block
            room, first.replies = room + first.size, Replies()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
