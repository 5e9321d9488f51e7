"""Callers take turns for the server's threads, so that none holds up another.

The event loop only moves bytes. Work on a small body or record runs at once, a few calls for each
caller. Work on a large one takes the processor and many times its size in memory, so each caller
has one such call running, and goes to the back of the line for its next.
"""

import asyncio
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from contextvars import ContextVar
from typing import TypeVar, get_args
from weakref import WeakValueDictionary

from anyio import CapacityLimiter, to_thread

from signoff.client.direct import Direct
from signoff.store.tokens import Kind, Token

T = TypeVar("T")

LARGE = 32_000
"""Bytes, of a body or of a stored decision."""
_SMALL_AT_ONCE, _SMALL_FOR_EACH = 40, 8
_LARGE_AT_ONCE = 2  # For each kind of token. With two, no one caller takes all.
_TRANSFERS_FOR_EACH = 4

_taken_for_small = ContextVar("taken_for_small", default=False)


class _LargeAfterAll(Exception):
    pass


class ServerStore(Direct):
    def watch(self, decision_id: str, wake: Callable[[], object]) -> AbstractContextManager[None]:
        return self._wakeups.watch(decision_id, wake)

    def _about_to_read(self, size: int) -> None:
        """Only a call's first read can put it off: it has written nothing yet."""
        if _taken_for_small.get():
            _taken_for_small.set(False)
            if size > LARGE:
                raise _LargeAfterAll


class Line:
    """One caller's calls."""

    def __init__(self, small: CapacityLimiter, large: CapacityLimiter) -> None:
        self._small_threads, self._large_threads = small, large
        self._small, self._large = asyncio.Semaphore(_SMALL_FOR_EACH), asyncio.Lock()
        self.uploads = asyncio.Semaphore(_TRANSFERS_FOR_EACH)
        """Held while a large body is in memory. The others wait in their sockets."""
        self.listings = asyncio.Semaphore(_TRANSFERS_FOR_EACH)
        """Held while a list is being sent."""

    async def run(self, work: Callable[[], T], *, large: bool = False, once: bool = False) -> T:
        """On a thread. Work that meets a large decision is begun again, as large, unless `once`."""

        def as_small() -> T:
            _taken_for_small.set(not once)
            return work()

        if not large:
            with suppress(_LargeAfterAll):
                async with self._small:
                    return await to_thread.run_sync(as_small, limiter=self._small_threads)
        async with self._large:
            return await to_thread.run_sync(work, limiter=self._large_threads)


class Turns:
    def __init__(self) -> None:
        self._small = CapacityLimiter(_SMALL_AT_ONCE)
        self._large = {kind: CapacityLimiter(_LARGE_AT_ONCE) for kind in get_args(Kind)}
        self._lines: WeakValueDictionary[tuple[str, str], Line] = WeakValueDictionary()

    def line_of(self, token: Token) -> Line:
        return self.line_for(token.kind, token.name)

    def line_for(self, kind: Kind, name: str) -> Line:
        """By name, so that more tokens or logins give no more turns."""
        if (line := self._lines.get((kind, name))) is None:
            line = self._lines[kind, name] = Line(self._small, self._large[kind])
        return line
