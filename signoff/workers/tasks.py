"""What every queue does with a message, around its own step."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from signoff import tracing
from signoff.errors import NotFound, Unavailable
from signoff.logs import about, log
from signoff.schemas.record import Record, lane_of
from signoff.store.decisions import Unreadable
from signoff.store.jobs import Ticket
from signoff.workers.handover import Handover
from signoff.workers.leases import Leases, Loaded
from signoff.workers.quarantine import Quarantine
from signoff.workers.records import taking_turns
from signoff.workers.recovery import lost
from signoff.workers.watchdog import Abandoned, Watchdog

Run = Callable[[str, Ticket, Loaded], Record | None]
Task = Callable[[str, int, str], None]
"""Given a message: its decision's id, its ticket's number, and its own id."""


def task_for(
    queue: str,
    run: Run,
    leases: Leases,
    handover: Handover,
    watchdog: Watchdog,
    quarantine: Quarantine | None,
) -> Task:
    tracing.start()

    def perform(ticket: Ticket, message: str) -> None:
        started = time.perf_counter()
        loaded = handover.load(ticket.decision_id, message)
        job = ticket.job_in(loaded[0])
        if not job or job.queue != queue or job.state != "sent":
            return
        if quarantine and job.losses and ticket.lane == "step":
            watchdog.allow_for_a_freeze()
            quarantine.run(ticket, job, loaded)
        elif saved := tracing.stage(
            queue, loaded[0], lambda it: run(queue, ticket, (it, loaded[1]))
        ):
            leases.tally.timed(queue, time.perf_counter() - started)
            log.info("done", round=saved.decision.round, status=saved.decision.status.value)

    def task(decision_id: str, number: int, message: str) -> None:
        ticket = Ticket(decision_id, lane_of(queue), number)
        with about(decision=decision_id, stage=queue), leases.holding(ticket, queue):
            try:
                with watchdog.watching(ticket, queue), taking_turns(queue):
                    perform(ticket, message)
            except Abandoned:
                pass
            except (NotFound, Unavailable, Unreadable) as error:
                log.warning("left to the sweeper", error=str(error))
            except BaseException as error:
                # A user's sys.exit() too. Signals only ever reach the main thread.
                log.exception("step crashed")
                cause = f"it crashed with {type(error).__name__}"
                with suppress(Unavailable):
                    leases.change(ticket, partial(lost, cause=cause))

    return task
