"""Lets a few threads through at a time."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_PATIENCE = 10


class Turnstile:
    """No thread waits, or counts as inside, for over ten seconds. One may hang there for ever."""

    def __init__(self, at_once: int) -> None:
        self._at_once = at_once
        self._entered: dict[object, float] = {}
        self._left = threading.Condition()

    @contextmanager
    def passing(self) -> Iterator[None]:
        me = object()
        with self._left:
            self._left.wait_for(self._has_room, _PATIENCE)
            self._entered[me] = time.monotonic()
        try:
            yield
        finally:
            with self._left:
                del self._entered[me]
                self._left.notify()

    def _has_room(self) -> bool:
        since = time.monotonic() - _PATIENCE
        return sum(at > since for at in self._entered.values()) < self._at_once
