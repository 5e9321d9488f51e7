"""Runs calls that may block for ever, on threads that are kept for the next call.

Not a ThreadPoolExecutor, whose threads the interpreter waits for at exit.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import ContextVar, copy_context
from queue import SimpleQueue
from typing import TypeVar

T = TypeVar("T")

_SLOW = 0.05
_MOST_IDLE = 32
_Inbox = SimpleQueue[Callable[[], object]]
_idle: list[tuple[threading.Thread, _Inbox]] = []

WHEN_SLOW: ContextVar[Callable[[], object] | None] = ContextVar("when_slow", default=None)
"""Called by `within` when it has waited a while. A worker then gives its slot to another job."""


class Overdue(Exception):
    """Not TimeoutError, which the call may raise itself."""


def in_background(call: Callable[[], object]) -> None:
    """`call` must not raise."""
    with suppress(IndexError):
        thread, inbox = _idle.pop()
        if thread.is_alive():  # Threads don't survive a fork.
            inbox.put(call)
            return
    inbox = _Inbox()
    inbox.put(call)
    threading.Thread(target=_serve, args=(inbox,), name="signoff-call", daemon=True).start()


def _serve(inbox: _Inbox) -> None:
    while True:
        inbox.get()()
        if len(_idle) >= _MOST_IDLE:
            return
        _idle.append((threading.current_thread(), inbox))


def within(seconds: float, call: Callable[[], T], count: Callable[[int], None] | None = None) -> T:
    """The call's result, or Overdue. `count` is given 1 then, and -1 if the call ever returns."""
    ended, context = Future[T](), copy_context()

    def run() -> None:
        try:
            ended.set_result(context.run(call))
        except BaseException as error:
            ended.set_exception(error)

    in_background(run)
    if not _waited(ended, min(seconds, _SLOW)):
        if step_aside := WHEN_SLOW.get():
            step_aside()
        if not _waited(ended, seconds - _SLOW):
            if count:
                count(1)
                ended.add_done_callback(lambda _: count(-1))
            raise Overdue
    return ended.result()


def _waited(future: Future[T], seconds: float) -> bool:
    with suppress(TimeoutError):
        future.exception(seconds)
    return future.done()
