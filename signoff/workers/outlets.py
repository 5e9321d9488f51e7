"""An outlet's task: lease the next call owed, wait for its turn, make it, and note how it went."""

import random
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from typing import Generic

from signoff.channels.outlet import Call, CallFailed, Made, Note, Noted, Outlet, T
from signoff.errors import NotFound
from signoff.machine.edges import Transition
from signoff.schemas.decision import Decision
from signoff.schemas.record import Job, Record
from signoff.store.archive import moves
from signoff.store.decisions import Unreadable, Write
from signoff.store.jobs import Ticket, issue
from signoff.store.rate_limits import join_line
from signoff.workers.leases import Leases, Loaded, persistently

_MAX_BACKOFF = 30


class Caller(Generic[T]):
    def __init__(self, leases: Leases, outlet: Outlet[T]) -> None:
        self._leases = leases
        self._outlet = outlet

    def run(self, queue: str, ticket: Ticket, loaded: Loaded) -> Record | None:
        leases, call = self._leases, self._next_call(loaded[0])
        # Saving it is all there is to do for now, which also seals its trail.
        if call is None or (call.after and call.after > leases.store.now()):
            return leases.change(ticket, self._carry_on, loaded)
        if (record := leases.take(ticket, loaded)) is None:
            return None
        if record.decision is not loaded[0].decision:
            call = self._next_call(record)
            if call is None or (call.after and call.after > leases.store.now()):
                return leases.change(ticket, self._carry_on)
        limit, job = call.limit, ticket.job_in(record)
        if limit and job and not leases.rate_limits.enter(limit, record, job, call.priority):
            leases.change(ticket, partial(join_line, limit=limit, priority=call.priority))
            return None
        others = self._others(call)
        try:
            made = call.make(list(others.values()))
            made = made if isinstance(made, Made) else Made(made)
            save, served = partial(self._noted, note=made.note), persistently(made.keep)
        except CallFailed as error:
            save = partial(self._noted, note=call.failed(error), error=error)
            others, served = {}, ()
            if call.limit and error.retry_after:
                leases.rate_limits.shut(call.limit, error.retry_after)
        for other in others:
            persistently(partial(leases.change, other, save))
        for decision_id in served:
            persistently(partial(self._serve, decision_id, save))
        if call.late is None:
            return persistently(partial(leases.change, ticket, save))
        with suppress(NotFound):
            if saved := persistently(partial(leases.change, ticket, save)):
                return saved
        persistently(partial(self._make_up, ticket.decision_id, call.late))
        return None

    def _make_up(self, decision_id: str, late: Callable[[T], T]) -> None:
        """For a call that ended after its job had gone to another worker."""
        store, name = self._leases.store, self._outlet.name

        def noted(record: Record, now: datetime) -> Write:
            record = record.with_told(name, late(self._told(record)).stored())
            return Write(record.with_job(name, record.job(name) or issue(record, name, now)))

        if store.database_url and store.live(decision_id) is None:
            moves.bring_back(store, decision_id)
        store.update(decision_id, noted)

    def _serve(self, decision_id: str, save: Callable[[Record, Job, datetime], Write]) -> None:
        """A job that is on its way, or running, will see for itself."""

        def if_waiting(record: Record, now: datetime) -> Write | None:
            job = record.job(self._outlet.name)
            return save(record, job, now) if job and job.state in ("queued", "later") else None

        with suppress(NotFound, Unreadable):
            self._leases.store.update(decision_id, if_waiting)

    def _told(self, record: Record) -> T:
        return self._outlet.told.model_validate(record.told(self._outlet.name))

    def _next_call(self, record: Record) -> Call[T] | None:
        return self._outlet.next_call(record, self._told(record))

    def _others(self, call: Call[T]) -> dict[Ticket, Decision]:
        if not (call.limit and call.others):
            return {}
        waiting = self._leases.rate_limits.in_line(call.limit, call.priority, call.others)
        return {ticket: self._leases.store.get(ticket.decision_id) for ticket in waiting}

    def _noted(
        self,
        record: Record,
        job: Job,
        now: datetime,
        *,
        note: Note[T],
        error: CallFailed | None = None,
    ) -> Write:
        noted: Noted[T] = note(record.decision, self._told(record), now)
        failures, due = noted.told.failures if error else 0, None
        if error and noted.retry:
            backoff = min(_MAX_BACKOFF, 2 ** min(failures, 10)) * random.uniform(0.5, 1)
            failures, due = failures + 1, now + timedelta(seconds=error.retry_after or backoff)
        told = noted.told.model_copy(update={"failures": failures})
        done = noted.done or Transition(record.decision)
        record = record.model_copy(update={"decision": done.decision})
        record = record.with_told(self._outlet.name, told.stored())
        return Write(self._carry_on(record, job, now, due).record, done.events)

    def _carry_on(
        self, record: Record, job: Job, now: datetime, due: datetime | None = None
    ) -> Write:
        """Issue the next job if more is owed, which covers all that changed during the call."""
        call = self._next_call(record)
        following = issue(record, job.queue, now, due or call.after) if call else None
        return Write(record.with_job(self._outlet.name, following))
