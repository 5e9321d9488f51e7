"""The Celery tasks: what every queue does with a message, around its own step."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import structlog
from celery import Celery, Task

from signoff.errors import NotFound, Unavailable
from signoff.logs import log
from signoff.schemas.record import Record, lane_of
from signoff.store.decisions import Unreadable
from signoff.store.jobs import Ticket
from signoff.store.messages import task_name
from signoff.workers.handover import Handover
from signoff.workers.leases import Leases, Loaded
from signoff.workers.recovery import lost

Run = Callable[[str, Ticket, Loaded], Record | None]


def register(app: Celery, leases: Leases, handover: Handover, queue: str, run: Run) -> None:
    def perform(ticket: Ticket, message: str) -> None:
        started = time.perf_counter()
        loaded = handover.load(ticket.decision_id, message)
        job = ticket.job_in(loaded[0])
        owed = job and job.queue == queue and job.state == "sent"
        if owed and (saved := run(queue, ticket, loaded)):
            handover.keep(saved)
            leases.tally.timed(queue, time.perf_counter() - started)
            log.info("done", round=saved.decision.round, status=saved.decision.status.value)

    def task(self: Task, decision_id: str, number: int) -> None:
        ticket = Ticket(decision_id, lane_of(queue), number)
        with (
            structlog.contextvars.bound_contextvars(decision=decision_id, stage=queue),
            leases.holding(ticket, queue),
        ):
            try:
                perform(ticket, self.request.id)
            except (NotFound, Unavailable, Unreadable) as error:
                log.warning("left to the sweeper", error=str(error))
            except BaseException as error:
                # A user's sys.exit() too: Celery would never acknowledge that message, and the
                # worker would be a slot short for good. Signals only ever reach the main thread.
                log.exception("step crashed")
                cause = f"it crashed with {type(error).__name__}"
                with suppress(Unavailable):
                    leases.change(ticket, partial(lost, cause=cause))

    app.task(name=task_name(queue), bind=True, shared=False, lazy=False)(task)
