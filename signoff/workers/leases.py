"""The jobs that this worker has in hand, and the one way in which a job is taken and finished."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from typing import TypeVar

from signoff.errors import Unavailable
from signoff.schemas.record import Job, Record
from signoff.store import keys
from signoff.store.decisions import Store, Write
from signoff.store.jobs import Ticket
from signoff.store.rate_limits import RateLimits
from signoff.store.status import Tally

T = TypeVar("T")

_KEEP_TRYING = 60.0

Loaded = tuple[Record, datetime]


class Leases:
    def __init__(self, store: Store, lease: timedelta) -> None:
        self.store = store
        self.rate_limits = RateLimits(store)
        self.tally = Tally(store)
        self.lease = lease
        self._held: list[tuple[Ticket, str]] = []
        self._lock = threading.Lock()

    @property
    def count(self) -> int:
        return len(self._held)

    @contextmanager
    def holding(self, ticket: Ticket, queue: str) -> Iterator[None]:
        with self._lock:
            self._held.append((ticket, queue))
        try:
            yield
        finally:
            with self._lock:
                self._held.remove((ticket, queue))

    def renew(self, now: datetime) -> None:
        """Tell the sweepers that these jobs are alive, so that leases can be short."""
        with self._lock:
            held = list(self._held)
        # XX: a job that has finished meanwhile has no entry, and must not get one back.
        self.store.batch(
            *(
                ("ZADD", key, "XX", moment.timestamp(), str(ticket))
                for ticket, queue in held
                for key, moment in ((keys.DUE, now + self.lease), (keys.sent(queue), now))
            )
        )

    def take(self, ticket: Ticket, loaded: Loaded) -> Record | None:
        """Lease a job that has outside effects. Of two copies of its message, one gets None."""

        def lease(record: Record, job: Job, now: datetime) -> Write | None:
            if job.state != "sent":
                return None
            leased = job.model_copy(update={"state": "leased", "at": now + self.lease})
            return Write(record.with_job(ticket.lane, leased))

        return self.change(ticket, lease, loaded)

    def change(
        self,
        ticket: Ticket,
        change: Callable[[Record, Job, datetime], Write | None],
        loaded: Loaded | None = None,
    ) -> Record | None:
        """Save a change, as long as the ticket's job is still the one that is owed."""
        # A failover that loses writes can give this ticket's number to another job.
        seen = ticket.job_in(loaded[0]) if loaded else None

        def fenced(record: Record, now: datetime) -> Write | None:
            job = ticket.job_in(record)
            return change(record, job, now) if job and seen in (None, job) else None

        return self.store.update(ticket.decision_id, fenced, loaded)


def persistently(save: Callable[[], T]) -> T:
    """Sit out a restart of Redis rather than lose the result of a call that has been made."""
    deadline = time.monotonic() + _KEEP_TRYING
    while True:
        try:
            return save()
        except Unavailable:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.25)
