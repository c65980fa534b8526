"""CSV text cut between its rows, so that the segments can be parsed at the same time."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TextIO, TypeVar

T = TypeVar("T")


class EndlessRowError(Exception):
    """A quote is never closed, or a row passes the limit. The argument is some text to find it by."""


def _ends_in_quotes(lines: str, delimiter: str, starts_in_quotes: bool, quote: str | None) -> bool:
    """Two quotes in a row change nothing. A lone one opens a cell only at its start, and closes one anywhere."""
    if not quote or quote not in lines:
        return starts_in_quotes
    lone = lines.replace(2 * quote, "")
    flipped, at = False, len(lone)
    while (at := lone.rfind(quote, 0, at)) >= 0:
        if at and lone[at - 1] not in (delimiter, "\r", "\n"):
            return flipped  # it closed a cell or was an inch mark, so nothing before it matters
        flipped = not flipped
    return starts_in_quotes != flipped


def _whole_rows(text: TextIO, delimiter: str, size: int, longest: int, quote: str | None) -> str:
    parts = [text.read(size) + (line := text.readline(longest))]
    room, in_quotes = longest - len(line), _ends_in_quotes(parts[0], delimiter, False, quote)
    while in_quotes and room and (line := text.readline(room)):
        parts.append(line)
        room, in_quotes = room - len(line), _ends_in_quotes(line, delimiter, True, quote)
    if quote and in_quotes:
        raise EndlessRowError(quote + "".join(parts).replace(2 * quote, "").rpartition(quote)[2][:100].split("\n")[0])
    if not room:
        raise EndlessRowError(line[:100])
    return "".join(parts)


def segments(text: TextIO, delimiter: str, size: int, longest: int, quote: str | None) -> Iterator[bytes]:
    """Whole rows as UTF-8: `size` characters, and fewer than `longest` more to end the last row."""

    def read() -> bytes:
        return _whole_rows(text, delimiter, size, longest, quote).encode(errors="surrogateescape")

    segment = read()
    while segment:
        following = read()
        if len(following) < size // 2:  # the end stays in one piece, since totals are looked for there
            segment, following = segment + following, b""
        yield segment
        segment = following


def in_order(tasks: Iterable[Callable[[], T]], threads: int) -> Iterator[T]:
    """The results of the tasks, of which one more than `threads` is in hand at a time."""
    tasks = iter(tasks)
    if len(first := list(islice(tasks, 2))) == 1:  # a new thread's first use of its memory can triple the time
        yield first[0]()
        return
    tasks = chain(iter(first), tasks)  # `iter` lets go of their text once they are done
    del first
    pool, started = ThreadPoolExecutor(threads, "pcastream-csv"), deque[Future[T]]()
    try:
        for task in tasks:
            started.append(pool.submit(task))
            if len(started) > threads:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
