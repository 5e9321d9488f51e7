"""Reads any number of stored decisions, oldest first, in constant memory and in short commands."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from signoff.machine.edges import id_prefix
from signoff.schemas.decision import Status
from signoff.schemas.record import Record
from signoff.store import keys
from signoff.store.batches import batches
from signoff.store.connection import Command, Connection, clock
from signoff.store.stored import Stored as Stored
from signoff.store.stored import Unreadable, parse_record

_PAGE = 100
_EVENTS_AT_ONCE = 2000
_LATEST = datetime(2112, 1, 1, tzinfo=UTC)  # Soon after, a prefix gains a digit and sorts wrongly.


def _bound(moment: datetime) -> str:
    return id_prefix(min(moment, _LATEST))


@dataclass(frozen=True)
class Filter:
    """`since` and `until` bound when a decision was submitted. `after` is an id to resume from."""

    since: datetime | None = None
    until: datetime | None = None
    policy: str | None = None
    agent: str | None = None
    status: Status | None = None
    after: str | None = None

    def _span(self) -> tuple[str, str, str]:
        index = keys.agent(self.agent) if self.agent else keys.ALL
        start = max(_bound(self.since) if self.since else "", self.after or "")
        return index, f"({start}", f"({_bound(self.until)}" if self.until else "+"

    def admits(self, record: Record) -> bool:
        decision = record.decision
        return self.policy in (None, decision.policy) and self.status in (None, decision.status)


def count(redis: Connection, wanted: Filter) -> int:
    """How many `scan` will yield, before `Filter.admits`."""
    return int(redis.call("ZLEXCOUNT", *wanted._span()))


def scan(redis: Connection, wanted: Filter, *, events: bool = False) -> Iterator[Stored]:
    """Everything in the filter's span, so that progress can be counted; test each with `admits`."""
    index, start, stop = wanted._span()
    while ids := redis.call("ZRANGEBYLEX", index, start, stop, "LIMIT", 0, _PAGE):
        names = [name.decode(errors="replace") for name in ids]
        for batch in batches(redis, names, events=events):
            yield from read(redis, batch, events=events)
        start = b"(" + ids[-1]


def read(redis: Connection, ids: Sequence[str], *, events: bool = False) -> Iterator[Stored]:
    """A page of decisions. One that has left no trace, as after retention, is left out."""
    reads: list[Command] = [("TIME",)]
    for name in ids:
        reads.append(("HGET", keys.decision(name), "record"))
        if events:
            reads.append(("LRANGE", keys.audit(name), 0, _EVENTS_AT_ONCE - 1))
    # A key of the wrong type spoils its own decision, and must not hide the others.
    replies = iter(redis.batch(*reads, atomic=events, lenient=True))
    now = clock(next(replies))
    for name in ids:
        raw = _checked(next(replies), b"")
        lines = _checked(next(replies), [b""]) if events else []
        if raw is None:
            if lines or redis.call("ZSCORE", keys.ALL, name) is not None:
                missing = Unreadable(f"the record of decision {name} is missing")
                yield Stored(name, missing, lines, now)
            continue
        try:
            record = parse_record(name, raw)
        except Unreadable as error:
            yield Stored(name, error, lines, now)
            continue
        # A trail only grows, so the rest of a long one is as it was at that instant.
        while lines and len(lines) % _EVENTS_AT_ONCE == 0 and len(lines) < record.chain.length:
            stop = min(len(lines) + _EVENTS_AT_ONCE, record.chain.length) - 1
            if not (more := redis.call("LRANGE", keys.audit(name), len(lines), stop)):
                break
            lines += more
        yield Stored(name, record, lines, now)


def _checked(reply: Any, damaged: Any) -> Any:
    return damaged if isinstance(reply, Exception) else reply


def unlisted(redis: Connection) -> Iterator[str]:
    """Ids that have a record or a trail but are not in the index, so that `scan` misses them."""
    owners, cursor = (keys.decision(""), keys.audit("")), 0
    while True:
        cursor, found = redis.call("SCAN", cursor, "MATCH", "signoff:*", "COUNT", 1000)
        names = [name.decode(errors="replace") for name in found]
        pairs = [(key, key.split(":", 2)[2]) for key in names if key.startswith(owners)]
        scores = redis.batch(*(("ZSCORE", keys.ALL, name) for _, name in pairs))
        for (key, name), score in zip(pairs, scores, strict=True):
            if score is None:
                # Retention may have taken it since. And a decision with both keys counts once.
                exists = redis.batch(*(("EXISTS", owner + name) for owner in owners), atomic=True)
                if any(exists) and key == owners[exists.index(1)] + name:
                    yield name
        if not cursor:
            return
