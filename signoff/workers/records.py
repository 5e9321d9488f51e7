"""How a worker holds records: small ones are handed to their next step, and large ones take turns.

A record that has been read takes some twenty times its size in memory.
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

from signoff.schemas.record import Record
from signoff.store.decisions import Store
from signoff.workers.handover import Handover

_LARGE = 100_000
_LONGEST_WAIT = 10  # Then it goes ahead, or a check that hangs would stop every large decision.
# The other queues mostly wait for an answer from outside, which must hold nobody up.
_COMPUTING = ("propose", "approve")

_until_done: ContextVar[ExitStack | None] = ContextVar("until_done", default=None)
_turn = threading.Lock()


@contextmanager
def taking_turns(queue: str) -> Iterator[None]:
    with ExitStack() as held:
        held.callback(_until_done.reset, _until_done.set(held if queue in _COMPUTING else None))
        yield


class WorkerStore(Store):
    def __init__(self, url: str, audit_key: str | None, outlets: Sequence[str], slots: int) -> None:
        super().__init__(url, audit_key=audit_key, worker=True, outlets=outlets)
        self.handover = Handover(self, most=slots)

    def _about_to_read(self, size: int) -> None:
        if size > _LARGE and (held := _until_done.get()):
            _until_done.set(None)  # A step may read again.
            if _turn.acquire(timeout=_LONGEST_WAIT):
                held.callback(_turn.release)

    def _about_to_save(self, record: Record, size: int) -> None:
        if size <= _LARGE:
            self.handover.keep(record)
