"""Large records take turns, since one that is read takes some twenty times its size in memory."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from signoff.store.decisions import Store

_LARGE = 100_000
_LONGEST_WAIT = 10  # Then it goes ahead, or a check that hangs would stop every large decision.
# The other queues mostly wait for an answer from outside, which must hold nobody up.
_COMPUTING = ("propose", "approve")


@dataclass
class Reading:
    """What one task has read."""

    waits: bool
    is_large: bool = False
    has_turn: bool = False


_reading: ContextVar[Reading | None] = ContextVar("reading", default=None)
_turn = threading.Lock()


@contextmanager
def reading_for(queue: str) -> Iterator[Reading]:
    token = _reading.set(reading := Reading(waits=queue in _COMPUTING))
    try:
        yield reading
    finally:
        _reading.reset(token)
        if reading.has_turn:
            _turn.release()


class WorkerStore(Store):
    def _about_to_read(self, size: int) -> None:
        if size > _LARGE and (reading := _reading.get()) and not reading.is_large:
            reading.is_large = True
            reading.has_turn = reading.waits and _turn.acquire(timeout=_LONGEST_WAIT)
