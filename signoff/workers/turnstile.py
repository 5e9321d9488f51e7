"""Lets a few threads through at a time."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

_LONGEST_WAIT = 10


class Turnstile:
    """After ten seconds a thread goes ahead anyway, so one that hangs inside stops no other."""

    def __init__(self, at_once: int) -> None:
        self._room = threading.Semaphore(at_once)

    @contextmanager
    def passing(self) -> Iterator[None]:
        counted = self._room.acquire(timeout=_LONGEST_WAIT)
        try:
            yield
        finally:
            if counted:
                self._room.release()
