"""Which work a record owes after a change, and the index entries that keep track of it."""

from datetime import datetime
from typing import Any, NamedTuple

from signoff.machine.clock import next_tick
from signoff.schemas.decision import Decision, Status
from signoff.schemas.record import FIRST_OUTLET, Job, Record, lane_of
from signoff.store import keys

BAND = 1e10
"""A rank in a line is a priority times this, plus a timestamp."""
_QUEUE_FOR = {Status.PROPOSING: "propose", Status.SELECTING: "llm", Status.REVIEWING: "approve"}


class Ticket(NamedTuple):
    """Names one job. A later job in the same lane has another number, which fences this one off."""

    decision_id: str
    lane: str
    number: int

    def __str__(self) -> str:
        return f"{self.decision_id}:{self.lane}:{self.number}"

    @classmethod
    def parse(cls, member: bytes) -> "Ticket":
        decision_id, lane, number = member.decode().split(":")
        return cls(decision_id, lane, int(number))

    @classmethod
    def of(cls, record: Record, job: Job) -> "Ticket":
        return cls(record.decision.id, lane_of(job.queue), job.ticket)

    def job_in(self, record: Record) -> Job | None:
        job = record.job(self.lane)
        return job if job and job.ticket == self.number else None


def issue(
    record: Record, queue: str, now: datetime, due: datetime | None = None, **kept: Any
) -> Job:
    """A job for the record's next version: sent at once, unless it is `due` later."""
    later = due is not None and (due > now or queue == "clock")
    return Job(
        queue=queue,
        ticket=record.version + 1,
        state="later" if later else "sent",
        at=due if due and later else now,
        **kept,
    )


def follow(record: Record, decision: Decision, now: datetime, *, stepped: bool = False) -> Record:
    """The record with its changed decision. `stepped` says that the step's own job is done."""
    updates: dict[str, Any] = {"decision": decision}
    if stepped or decision.status is not record.decision.status:
        updates["step"] = _next_step(record, decision, now)
    followed = decision.delivery is not None or record.told(FIRST_OUTLET)
    # A job in line looks again, since it may have nothing left to wait for.
    idle = record.notify is None or record.notify.state == "queued"
    if followed and idle and _progress(decision) != _progress(record.decision):
        updates["notify"] = issue(record, FIRST_OUTLET, now)
    return record.model_copy(update=updates)


def fan_out(record: Record, now: datetime) -> Record:
    """The record with a job for each outlet that has a change to look at."""
    for name in record.behind:
        record = record.with_job(name, issue(record, name, now))
    return record


def _next_step(record: Record, decision: Decision, now: datetime) -> Job | None:
    if decision.ended:
        return None
    if decision.status is Status.WAITING:
        return issue(record, "clock", now, next_tick(decision))
    retry_at = decision.selection.retry_at if decision.selection else None
    return issue(record, _QUEUE_FOR[decision.status], now, retry_at)


def _progress(decision: Decision) -> tuple[object, ...]:
    """The changes that wake the first outlet. Released clients go by `released` alone."""
    d = decision
    released = (d.status, d.round, d.votes, d.reminders, d.escalated, d.evaluation, d.execution)
    return (*released, d.revoked, d.stale, d.lookups, d.masked, d.unmasked)


def taker(old: Record | None, new: Record, job: Job) -> str:
    """Who takes a turn in the queue with this job. Nobody, if it was lost and so has had one.

    What is pressing has turns of its own, so that it does not wait behind its agent's backlog.
    """
    if job.losses:
        return ""
    decision = new.decision
    answered = old is not None and answers(old.decision) != answers(decision)
    pressing = job.released or answered or decision.tier == 4
    return keys.agent(decision.agent) + ("!" if pressing else "")


def answers(decision: Decision) -> tuple[int, int, int]:
    """Changes with each answer that a person gives."""
    return decision.round, len(decision.votes), len(decision.decided_by)


def entries(record: Record | None) -> dict[tuple[str, str], float]:
    """Every sorted-set entry that belongs to a record: its key and member, and its score."""
    if record is None:
        return {}
    decision = record.decision
    lists = [keys.ALL, keys.status(decision.status), keys.agent(decision.agent)]
    if not decision.ended:
        lists.append(keys.open_for(decision.agent))
    if decision.execution == "unknown":
        lists.append(keys.UNKNOWN)
    found = {(key, decision.id): 0.0 for key in lists}
    if decision.ended_at:
        found[keys.ENDED, decision.id] = decision.ended_at.timestamp()
    for job in record.jobs:
        key = keys.sent(job.queue) if job.state == "sent" else keys.DUE
        key, score = (
            (keys.line(job.line[0]), job.line[1]) if job.line else (key, job.at.timestamp())
        )
        member = str(Ticket.of(record, job))
        found[key, member] = score
        if job.line:
            found[keys.part_of_line(job.line[0], int(score // BAND), decision.agent), member] = (
                score
            )
    for name, lane in record.outlets.items():
        if lane.job:
            found[keys.owed(name), decision.id] = 0
    return found
