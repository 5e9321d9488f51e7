"""Awaits what a user's async code returns, from code that is not async.

Calls share one event loop on a thread of its own. The caller's loop, if it has one, is blocked on
us, and a loop for each call would break a client that keeps connections or locks between calls.
"""

import asyncio
import inspect
import itertools
import threading
import time
from collections.abc import Awaitable
from concurrent.futures import Future, wait
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, TypeVar, cast

from signoff.threads import Overdue as Overdue

T = TypeVar("T")

_PATIENCE = 2.0  # Seconds for which a loop may be blocked before a call goes to a spare one.
_FIRST_FREE = ContextVar("first_free", default=0)
"""A call made from one of our loops blocks that loop, so it must use a later one."""


class _Loop:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._missed: threading.Event | None = None
        """Set when the loop gets to the last call that gave up on it."""
        self.thread = threading.Thread(target=self._serve, name="signoff-async", daemon=True)
        self.thread.start()

    def _serve(self) -> None:
        while True:
            with suppress(SystemExit, KeyboardInterrupt):  # One task's exit is not the others'.
                self._loop.run_forever()

    def start(
        self, awaitable: Awaitable[T], ended: Future[T], level: int, patience: float
    ) -> Future[None] | None:
        """What cancels the call, or None if the loop is blocked and will never make it."""
        if self._missed and not self._missed.is_set():
            return None
        reached, turn = threading.Event(), Future[None]()

        async def run() -> None:
            mine = turn.set_running_or_notify_cancel()
            reached.set()
            if not mine:
                return
            _FIRST_FREE.set(level + 1)
            try:
                ended.set_result(await awaitable)
            except asyncio.CancelledError:  # It would pass every `except Exception` of the caller.
                ended.set_exception(RuntimeError("the call was cancelled"))
            except BaseException as error:
                ended.set_exception(error)

        running = asyncio.run_coroutine_threadsafe(run(), self._loop)
        if not reached.wait(patience) and turn.cancel():
            self._missed = reached
            return None
        return running


_loops: dict[int, _Loop] = {}
_lock = threading.Lock()


def awaited(value: T | Awaitable[T], timeout: float | None = None) -> T:
    """The value itself, or what it gives when awaited.

    After `timeout` seconds it is cancelled and Overdue is raised, even if it blocks its loop.
    """
    if not inspect.isawaitable(value):
        return value
    began, ended = time.monotonic(), Future[Any]()
    patience = _PATIENCE if timeout is None else min(_PATIENCE, max(0.05, timeout / 4))
    for level in itertools.count(_FIRST_FREE.get()):
        with _lock:
            # Threads don't survive a fork.
            if new := level not in _loops or not _loops[level].thread.is_alive():
                _loops[level] = _Loop()
        if running := _loops[level].start(value, ended, level, _PATIENCE if new else patience):
            break
    assert running is not None
    try:
        left = None if timeout is None else max(0, began + timeout - time.monotonic())
        if not wait([ended], left).done:
            raise Overdue
    finally:
        if not ended.done():
            running.cancel()
    return cast(T, ended.result())
