"""How a worker holds records: small ones are handed to their next step, and large ones take turns.

A record that has been read takes some twenty times its size in memory.
"""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from signoff.errors import NotFound, Unavailable
from signoff.schemas.decision import Decision
from signoff.schemas.record import Record
from signoff.settings import Settings
from signoff.store.archive import access
from signoff.store.decisions import Store, Unreadable
from signoff.threads import Overdue, in_background, within
from signoff.workers.handover import Handover
from signoff.workers.slots import COMPUTING
from signoff.workers.turnstile import Turnstile

if TYPE_CHECKING:
    from signoff.store.archive.database import Archive

T = TypeVar("T")

_ARCHIVE_WITHIN = 3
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
        self._hanging = threading.Lock()

    def _bring_back(self, decision_id: str) -> bool:
        """No job is owed on an archived decision, so its message is a stale one."""
        return False

    def find(self, decision_id: str) -> Decision | None:
        """None too if it is in an archive that cannot be read. Its denial then simply holds."""
        with suppress(NotFound, Unreadable):
            if loaded := self.live(decision_id):
                return loaded[0].decision
            if self.database_url:
                with suppress(Unavailable):
                    return self.briefly(lambda _: self.get(decision_id))
        return None

    def briefly(self, read: Callable[["Archive"], T]) -> T:
        """Read the archive for a step. Once it hangs, no step waits for it until it answers."""
        archive = access.required(self)
        if not self._hanging.locked():
            with suppress(Overdue):
                return within(_ARCHIVE_WITHIN, partial(read, archive))
            if self._hanging.acquire(blocking=False):
                in_background(partial(self._await_answer, archive))
        raise Unavailable(f"the database at {archive.address} does not answer")

    def _await_answer(self, archive: "Archive") -> None:
        while True:
            with suppress(Exception):
                archive.receipt()
                break
            time.sleep(0.5)
        self._hanging.release()

    def _about_to_read(self, size: int) -> None:
        if size > _LARGE and (held := _until_done.get()):
            _until_done.set(None)  # A step may read again.
            _turn.set(turn := held.enter_context(ExitStack()))
            turn.enter_context(_large.passing())

    def _about_to_save(self, record: Record, size: int) -> None:
        if size <= _LARGE:
            self.handover.keep(record)
