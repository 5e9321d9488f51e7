"""How a worker holds records: small ones are handed to their next step, and large ones take turns.

A record that has been read takes some twenty times its size in memory.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

from signoff.schemas.record import Record
from signoff.settings import Settings
from signoff.store.decisions import Store
from signoff.workers.handover import Handover
from signoff.workers.slots import COMPUTING
from signoff.workers.turnstile import Turnstile

_LARGE = 100_000
_MOST_KEPT = 64

_until_done: ContextVar[ExitStack | None] = ContextVar("until_done", default=None)
_turn: ContextVar[ExitStack | None] = ContextVar("turn", default=None)
_large = Turnstile(1)


@contextmanager
def taking_turns(queue: str) -> Iterator[None]:
    with ExitStack() as held:
        held.callback(_until_done.reset, _until_done.set(held if queue in COMPUTING else None))
        held.callback(_turn.reset, _turn.set(None))
        yield


def leave_turn() -> bool:
    """For a step that is about to wait. Returns whether its record is large."""
    if turn := _turn.get():
        turn.close()
    return turn is not None


class WorkerStore(Store):
    def __init__(self, settings: Settings, outlets: Sequence[str], slots: int) -> None:
        super().__init__(settings.find_redis(), worker=True, outlets=outlets, **settings.for_store)
        self.handover = Handover(self, most=min(slots, _MOST_KEPT))

    def _about_to_read(self, size: int) -> None:
        if size > _LARGE and (held := _until_done.get()):
            _until_done.set(None)  # A step may read again.
            _turn.set(turn := held.enter_context(ExitStack()))
            turn.enter_context(_large.passing())

    def _about_to_save(self, record: Record, size: int) -> None:
        if size <= _LARGE:
            self.handover.keep(record)
