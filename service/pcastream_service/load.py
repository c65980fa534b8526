"""The memory that one worker gives to bodies and answers in flight, and the time that a client may hold it."""

import asyncio
import threading
from collections.abc import Awaitable

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pcastream_service.limits import MOST_CELLS
from pcastream_service.problems import HttpError
from pcastream_service.settings import Settings

SMALL = 1 << 16  # is never refused: the connection's own buffer holds as much
_MEDIUM, _KEPT_FOR_MEDIUM = 1 << 20, 16 << 20
_LARGEST_BODIES_AT_ONCE = 4
# A whole body or answer may take this many times `body_timeout`, however steadily it moves.
TIMEOUTS_IN_ALL = 30


class Pool:
    """A number of bytes that requests share."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._held, self._lock = capacity, 0, threading.Lock()

    def take(self, size: int, *, of: int) -> None:
        """Take `size` more bytes for something that then has `of` bytes. Refuses if they are not free."""
        with self._lock:
            if self._held + size > self._capacity + _KEPT_FOR_MEDIUM * (of <= _MEDIUM):
                detail = "The server holds as many large requests as it may. Try again shortly, or send fewer rows."
                raise HttpError(503, "busy", detail, {"Retry-After": "2"})
            self._held += size

    def give_back(self, size: int) -> None:
        with self._lock:
            self._held -= size


class Claim:
    """One request's part of a pool."""

    __slots__ = ("_pool", "size")

    def __init__(self, pool: Pool) -> None:
        self._pool, self.size = pool, 0

    def grow_to(self, size: int) -> None:
        if size > SMALL and size > self.size:
            self._pool.take(size - self.size, of=size)
            self.size = size

    def release(self) -> None:
        if self.size:
            self._pool.give_back(self.size)
            self.size = 0


class Bounded:
    """Puts a claim for the body and one for the answer in each request's scope, and frees them when it has ended."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app, self._timeout = app, settings.body_timeout
        self._bodies, self._answers = Pool(_LARGEST_BODIES_AT_ONCE * settings.max_body), Pool(8 * MOST_CELLS)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        body, answer = scope["body_claim"], scope["answer_claim"] = Claim(self._bodies), Claim(self._answers)
        deadline = 0.0

        def sending(message: Message) -> Awaitable[None]:
            return send_in_time(message) if "more_body" in message else send(message)

        async def send_in_time(message: Message) -> None:
            nonlocal deadline
            now = asyncio.get_running_loop().time()
            deadline = deadline or now + TIMEOUTS_IN_ALL * self._timeout
            async with asyncio.timeout_at(min(now + self._timeout, deadline)):
                await send(message)

        try:
            await self._app(scope, receive, sending)
        finally:
            body.release()
            answer.release()
