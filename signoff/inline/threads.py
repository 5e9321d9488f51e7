"""Runs calls that may block for ever, on threads that are kept for the next call.

Not a ThreadPoolExecutor, whose threads the interpreter waits for at exit.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue

_Inbox = SimpleQueue[Callable[[], object]]
_idle: list[tuple[threading.Thread, _Inbox]] = []


def in_background(call: Callable[[], object]) -> None:
    """`call` must not raise."""
    with suppress(IndexError):
        thread, inbox = _idle.pop()
        if thread.is_alive():  # Threads don't survive a fork.
            inbox.put(call)
            return
    inbox = _Inbox()
    inbox.put(call)
    threading.Thread(target=_serve, args=(inbox,), name="signoff-channel", daemon=True).start()


def _serve(inbox: _Inbox) -> None:
    while True:
        inbox.get()()
        _idle.append((threading.current_thread(), inbox))
