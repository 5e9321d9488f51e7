"""A person's denial also ends the same request wherever else it is waiting.

    signoff:twins:DIGEST         zset    the clock tickets of the twins that wait; expires
    signoff:twins:DIGEST:denial  string  the latest denial of one of them; expires
    signoff:twins:doomed         zset    the clock tickets of twins that are yet to be denied

The denial's own write dooms its twins, and brings their clocks forward. `Store.save` lets no doomed
decision be approved or go on waiting: whoever next tries to save it denies it instead. So if the
denier's process dies, or has too many to do, a sweeper ends them.
"""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta

from signoff.policies.limits import Denial
from signoff.policies.precedents import circumstances
from signoff.schemas.decision import Decision, Status
from signoff.schemas.record import Record
from signoff.schemas.values import decode
from signoff.store import keys, precedents
from signoff.store.connection import Command, Connection, Guard
from signoff.store.jobs import Ticket

DOOMED = "signoff:twins:doomed"
_KEEP_FOR = 3600
_HEAD_START = timedelta(seconds=3)
"""The denier's, so that the rest of a bulk denial is audited as theirs."""
_PER_COMMAND = 500


class _Denied(Denial):
    at: datetime


def _indexes(decision: Decision, subjects: Iterable[str]) -> list[str]:
    """Twins share at least one."""
    ways = [keys.digest(one) for one in circumstances(decision)]
    return [f"signoff:twins:{keys.digest(subject, way)}" for subject in subjects for way in ways]


def _own(decision: Decision) -> list[str]:
    return _indexes(decision, precedents.subjects(decision, decision.action))


def _of_denied(decision: Decision) -> list[str]:
    return _indexes(decision, precedents.denied_subjects(decision))


def _ticket(record: Record | None) -> str | None:
    """None unless it can be a twin. What a person has modified is a question of its own."""
    if record is None or record.decision.status is not Status.WAITING or record.decision.round > 1:
        return None
    return str(Ticket.of(record, record.step)) if record.step else None


def index(old: Record | None, new: Record) -> Iterator[Command]:
    """The commands that a change to a decision calls for."""
    before, after = _ticket(old), _ticket(new)
    if old and before:
        judged = [(one.decision.evaluation, one.decision.lookups) for one in (old, new)]
        if before == after and judged[0] == judged[1]:
            return
        yield from (("ZREM", key, before) for key in (*_own(old.decision), DOOMED))
    if after and (deadline := new.decision.expires_at):
        for key in _own(new.decision):
            yield ("ZADD", key, 0, after)
            for longer_only in ("NX", "GT"):
                yield ("EXPIREAT", key, int(deadline.timestamp()) + _KEEP_FOR, longer_only)


def waiting(redis: Connection, denied: Decision) -> list[Ticket]:
    """The twins that would go with this denial, were it stored now."""
    indexes = _of_denied(denied)
    tickets, _ = _live(redis, redis.call("ZUNION", len(indexes), *indexes))
    return [ticket for ticket in tickets if ticket.decision_id != denied.id]


def doom(denied: Decision, known: Sequence[Ticket], now: datetime) -> list[Command]:
    """For the denial's write. It also catches those that have begun to wait since `known`."""
    indexes = _of_denied(denied)
    denial = _Denied(decision=denied.id, reason=denied.reason, instead=denied.instead, at=now)
    return [
        ("ZUNIONSTORE", DOOMED, len(indexes) + 1, DOOMED, *indexes),
        ("DEL", *indexes),
        *(("SET", f"{key}:denial", denial.to_json(), "EX", _KEEP_FOR) for key in indexes),
        *_wake(known, now + _HEAD_START),
    ]


def hurry(redis: Connection) -> list[Ticket]:
    """Have the sweepers take up every doomed twin now. Returns them."""
    tickets, gone = _live(redis, redis.call("ZRANGE", DOOMED, 0, -1))
    if tickets or gone:
        redis.batch(*_wake(tickets, redis.now()), *(("ZREM", DOOMED, one) for one in gone))
    return tickets


def _live(redis: Connection, members: Sequence[bytes]) -> tuple[list[Ticket], list[bytes]]:
    """And the others, since a released client that ends a decision leaves its entries behind."""
    due = redis.call("ZMSCORE", keys.DUE, *members) if members else []
    found = list(zip(members, due, strict=True))
    tickets = [Ticket.parse(member) for member, at in found if at is not None]
    return tickets, [member for member, at in found if at is None]


def _wake(tickets: Sequence[Ticket], at: datetime) -> Iterator[Command]:
    for start in range(0, len(tickets), _PER_COMMAND):
        some = tickets[start : start + _PER_COMMAND]
        yield ("ZADD", keys.DUE, "XX", "LT", *(w for t in some for w in (at.timestamp(), str(t))))


def not_doomed(old: Record | None, new: Decision) -> list[Guard]:
    """For every write but one that ends it unapproved."""
    if (ticket := _ticket(old)) is None or (new.ended and not new.approved):
        return []
    return [("", ("ZSCORE", DOOMED, ticket))]


def is_doomed(redis: Connection, record: Record) -> bool:
    ticket = _ticket(record)
    return ticket is not None and redis.call("ZSCORE", DOOMED, ticket) is not None


def denial_of(redis: Connection, twin: Decision) -> Denial | None:
    """None if it has lapsed, which takes an hour without any worker."""
    return _latest(redis, twin)[0]


def overtaken(
    redis: Connection, old: Record | None, new: Decision
) -> tuple[Denial | None, list[Guard]]:
    """The denial that came while it was on its way to a person or a grant, or guards that none has.

    Where denials are remembered, the approve step has seen to that.
    """
    arrives = old is not None and old.decision.status is Status.REVIEWING and new.round == 1
    if not arrives or new.requirements is None or new.terms.remember_denials:
        return None, []
    denial, guards = _latest(redis, new)
    return (denial, []) if denial and denial.at >= new.created_at else (None, guards)


def _latest(redis: Connection, twin: Decision) -> tuple[_Denied | None, list[Guard]]:
    reads: list[Command] = [("GET", f"{key}:denial") for key in _own(twin)]
    raws = redis.batch(*reads)
    denials = (_Denied.model_validate(decode(raw)) for raw in raws if raw)
    guards = [((raw or b"").decode(), read) for raw, read in zip(raws, reads, strict=True)]
    return max(denials, key=lambda one: one.at, default=None), guards
