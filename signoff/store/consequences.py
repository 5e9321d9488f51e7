"""The index entries, messages, notes and wake-up that are written together with a change."""

from collections.abc import Iterator

from signoff.schemas.record import Record
from signoff.store import keys, precedents, runs, twins, waiting_changes
from signoff.store.connection import Command
from signoff.store.jobs import Ticket, entries, taker
from signoff.store.messages import message
from signoff.store.status import increment


def consequences(old: Record | None, new: Record) -> Iterator[Command]:
    decision = new.decision
    before, after = entries(old), entries(new)
    for key, member in before.keys() - after.keys():
        yield ("ZREM", key, member)
    added = dict(after.items() - before.items())
    for job in new.jobs:
        if job.state == "sent" and job.ticket == new.version:
            entry = (keys.sent(job.queue), str(Ticket.of(new, job)))
            del added[entry]
            turn = (keys.turns(job.queue), taker(old, new, job))
            yield ("SEND", job.queue, *turn, *entry, message(decision.id, job))
    for (key, member), score in added.items():
        yield ("ZADD", key, score, member)
    if new.behind:
        yield ("ZADD", keys.CHANGED, "NX", 0, decision.id)
    elif new.outlets:
        yield ("ZREM", keys.CHANGED, decision.id)
    previous = old.decision if old else None
    yield from precedents.remember(previous, decision)
    yield from twins.index(previous, decision)
    yield from runs.record(previous, decision)
    yield from waiting_changes.note(previous, decision)
    if old and old.decision.ended:
        yield ("TOUCH", keys.decision(decision.id), keys.ARCHIVE_LATER, decision.id)
    elif decision.ended:
        yield increment("endings", decision.status.value, decision.tier or "none")
        yield ("PUBLISH", keys.WAKE, decision.id)
