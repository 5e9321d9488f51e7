"""What becomes of a job that crashed, vanished, or reached a worker without its policy."""

import random
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from signoff.machine.edges import Edge, Transition, move, note
from signoff.machine.events import Reason
from signoff.schemas.record import FIRST_OUTLET, Job, Record, lane_of
from signoff.store.decisions import Write, no_policy
from signoff.store.jobs import follow, issue
from signoff.store.status import increment

MAX_LOSSES = 5
SUSPECT_AFTER = 2
_WAIT_FOR_A_KNOWN_POLICY = timedelta(minutes=5)
_WAIT_FOR_AN_UNKNOWN_POLICY = timedelta(seconds=10)


def stepped(record: Record, done: Transition, now: datetime) -> Write:
    return Write(follow(record, done.decision, now, stepped=True), done.events)


def lost(record: Record, job: Job, now: datetime, *, cause: str) -> Write:
    return replace(_again(record, job, now, cause), commands=[increment("jobs_lost", job.queue)])


def given_up(record: Record, job: Job, now: datetime, *, cause: str) -> Write:
    """For a job that is known to hang. A step would only hang the next worker, so it fails."""
    if lane_of(job.queue) != "step":
        return lost(record, job, now, cause=cause)
    why = Reason(f"its {job.queue} step was given up", cause)
    failed = stepped(record, move(record.decision, now, Edge.FAIL, why), now)
    return replace(failed, commands=[increment("jobs_lost", job.queue)])


def _again(record: Record, job: Job, now: datetime, cause: str) -> Write:
    lane, losses = lane_of(job.queue), job.losses + 1
    if lane == "step" and losses >= MAX_LOSSES:
        why = Reason(f"its {job.queue} step was lost {losses} times; the last time,", cause, " ")
        return stepped(record, move(record.decision, now, Edge.FAIL, why), now)
    if lane == FIRST_OUTLET and losses >= MAX_LOSSES * 4:
        return Write(record.with_job(lane, None))
    due = now + timedelta(seconds=random.uniform(0, 2 * min(job.losses, MAX_LOSSES * 4)))
    again = issue(record, job.queue, now, due, losses=losses)
    if lane in record.outlets:  # Never given up, so events would pile up, each waking the others.
        return Write(record.with_job(lane, again))
    noted = note(
        record.decision, now, "recovered", Reason(f"the {job.queue} step runs again", cause)
    )
    return Write(record.with_job(lane, again), noted.events)


def postponed(record: Record, job: Job, now: datetime, within: float = 1, **kept: Any) -> Write:
    """Offer a step to the workers again shortly, without counting it as lost."""
    due = now + timedelta(seconds=random.uniform(0.1, within))
    again = issue(record, job.queue, now, due, losses=job.losses, **kept)
    return Write(record.with_job("step", again))


def without_policy(record: Record, job: Job, now: datetime, *, known: list[str]) -> Write:
    """During a deploy another worker may have it, so leave it to them, but not for ever."""
    since, name = job.unclaimed_since or now, record.decision.policy
    if now - since < (_WAIT_FOR_A_KNOWN_POLICY if name in known else _WAIT_FOR_AN_UNKNOWN_POLICY):
        return postponed(record, job, now, unclaimed_since=since)
    why = no_policy(name, known)
    if name in known:
        why = f"no worker on the {job.queue} queue has the policy {name!r}"
    return stepped(record, move(record.decision, now, Edge.FAIL, Reason(why)), now)
