"""What every queue does with a message, around its own step, and how messages get there."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from threading import Event, Semaphore
from typing import Any

import structlog
from celery import Celery

from signoff.errors import NotFound, Unavailable
from signoff.logs import log
from signoff.schemas.record import Record, lane_of
from signoff.store.connection import Connection
from signoff.store.decisions import Unreadable
from signoff.store.jobs import Ticket
from signoff.store.messages import contents, task_name
from signoff.workers.handover import Handover
from signoff.workers.leases import Leases, Loaded
from signoff.workers.recovery import lost

Run = Callable[[str, Ticket, Loaded], Record | None]
Task = Callable[[str, int, str], None]
"""Given a message: its decision's id, its ticket's number, and its own id."""


def task_for(queue: str, run: Run, leases: Leases, handover: Handover) -> Task:
    def perform(ticket: Ticket, message: str) -> None:
        started = time.perf_counter()
        loaded = handover.load(ticket.decision_id, message)
        job = ticket.job_in(loaded[0])
        owed = job and job.queue == queue and job.state == "sent"
        if owed and (saved := run(queue, ticket, loaded)):
            handover.keep(saved)
            leases.tally.timed(queue, time.perf_counter() - started)
            log.info("done", round=saved.decision.round, status=saved.decision.status.value)

    def task(decision_id: str, number: int, message: str) -> None:
        ticket = Ticket(decision_id, lane_of(queue), number)
        with (
            structlog.contextvars.bound_contextvars(decision=decision_id, stage=queue),
            leases.holding(ticket, queue),
        ):
            try:
                perform(ticket, message)
            except (NotFound, Unavailable, Unreadable) as error:
                log.warning("left to the sweeper", error=str(error))
            except BaseException as error:
                # A user's sys.exit() too: Celery would never acknowledge that message, and the
                # worker would be a slot short for good. Signals only ever reach the main thread.
                log.exception("step crashed")
                cause = f"it crashed with {type(error).__name__}"
                with suppress(Unavailable):
                    leases.change(ticket, partial(lost, cause=cause))

    return task


def register(app: Celery, queue: str, task: Task) -> None:
    def received(self: Any, decision_id: str, number: int) -> None:
        task(decision_id, number, self.request.id)

    app.task(name=task_name(queue), bind=True, shared=False, lazy=False)(received)


def consume(redis: Connection, queue: str, task: Task, most: int, stopping: Event) -> None:
    """Serve a queue from threads of its own. Celery's are shared, so one slow queue takes all."""
    free = Semaphore(most)
    with ThreadPoolExecutor(most, queue) as pool:
        while free.acquire() and not stopping.is_set():
            try:
                if taken := redis.call("BRPOP", queue, 1):
                    pool.submit(task, *contents(taken[1]), "").add_done_callback(
                        lambda _: free.release()
                    )
                    continue
            except Unavailable:  # The sweeper says so, and sends again what was lost.
                stopping.wait(0.25)
            except (ValueError, KeyError, TypeError):
                log.warning("dropped a message that is not ours", stage=queue)
            free.release()
