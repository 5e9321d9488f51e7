"""Reads any number of decisions, wherever they lie, in constant memory and in short commands.

Redis is always read first, and has the last word on a decision that is in both stores.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from signoff.machine.edges import id_prefix
from signoff.schemas.decision import Status
from signoff.schemas.record import Record
from signoff.store import keys
from signoff.store.archive import access, moves
from signoff.store.archive.access import Copy
from signoff.store.archive.access import archive_of as archive_of
from signoff.store.batches import batches
from signoff.store.connection import Command, Connection, clock
from signoff.store.stored import Stored as Stored
from signoff.store.stored import Unreadable, parse_record

_PAGE = 100
_EVENTS_AT_ONCE = 2000
_ARCHIVED = {keys.status(one): {"status": one.value} for one in Status if one.final}
_ARCHIVED[keys.ALL] = {}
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

    def _in_archive(self) -> dict[str, Any]:
        _, start, stop = self._span()
        agent = self.agent and keys.digest(self.agent)
        narrowed = {"policy": self.policy, "agent": agent, "status": self.status}
        return {"after": start[1:], "before": stop[1:], **narrowed}

    def admits(self, record: Record) -> bool:
        decision = record.decision
        return self.policy in (None, decision.policy) and self.status in (None, decision.status)


def count(redis: Connection, wanted: Filter) -> int:
    """How many `scan` will yield, before `Filter.admits`. One that is moving may count twice."""
    live = int(redis.call("ZLEXCOUNT", *wanted._span()))
    return live + (archive.count(**wanted._in_archive()) if (archive := archive_of(redis)) else 0)


def scan(redis: Connection, wanted: Filter, *, events: bool = False) -> Iterator[Stored]:
    """Oldest first. Redis gives all that is in the filter's span, so test each with `admits`."""
    (index, after, stop), span = wanted._span(), wanted._in_archive()
    start = after.encode(errors="replace")
    while True:
        listed = redis.call("ZRANGEBYLEX", index, start, stop, "LIMIT", 0, _PAGE)
        if archive := archive_of(redis):
            older = (name.encode() for name in archive.ids(_PAGE, **span))
            listed = sorted({*listed, *older})[:_PAGE]
        if not listed:
            return
        names = [name.decode(errors="replace") for name in listed]
        for batch in batches(redis, names, events=events):
            yield from read(redis, batch, events=events)
        start, span["after"] = b"(" + listed[-1], names[-1]


def newest_ids(redis: Connection, index: str, before: str | None, most: int) -> list[str]:
    """A page of one of Redis's indexes, as if nothing had left it for the archive."""
    start = f"({before}" if before else "+"
    ids = [
        name.decode() for name in redis.call("ZREVRANGEBYLEX", index, start, "-", "LIMIT", 0, most)
    ]
    span = {"agent": index.removeprefix(keys.AGENT)} if index.startswith(keys.AGENT) else None
    if (span := _ARCHIVED.get(index, span)) is not None and (archive := archive_of(redis)):
        older = archive.ids(most, newest=True, before=before, **span)
        return sorted({*ids, *older}, reverse=True)[:most]
    return ids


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
    found = [
        (name, _checked(next(replies), b""), _checked(next(replies), [b""]) if events else [])
        for name in ids
    ]
    away = [name for name, raw, _ in found if raw is None]
    archived = access.copies(redis, away, events=events)
    for name, raw, lines in found:
        if (copy := archived.get(name)) is not None:
            yield _from_archive(name, copy, now)
            continue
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
        if len(lines) >= _EVENTS_AT_ONCE and len(lines) < record.chain.length:  # Has it just left?
            copy = access.copies(redis, [name], events=True).get(name)
            lines = copy.events[: record.chain.length] if isinstance(copy, Copy) else lines
        yield Stored(name, record, lines, now)


def _from_archive(name: str, copy: Copy | Unreadable, now: datetime) -> Stored:
    if isinstance(copy, Unreadable):
        return Stored(name, copy, [], now)
    try:
        return Stored(name, parse_record(name, copy.record), copy.events, now)
    except Unreadable as error:
        return Stored(name, error, copy.events, now)


def missing(redis: Connection) -> int:
    """How many decisions were archived and are no longer there, though retention left them."""

    def held() -> int:
        return int(redis.call("HGET", keys.ARCHIVE, "held") or 0)

    while (archive := archive_of(redis)) and (expected := held()):
        unmoved, moves_now = moves.unmoved(redis)
        lacking = min(expected, held()) - archive.count()
        if lacking <= 0 or (redis.call(*moves_now) or b"").decode() == unmoved:
            return max(0, lacking)
    return 0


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
                # It may have left or come back since. And one with both keys counts once.
                asked = [("EXISTS", owner + name) for owner in owners]
                listed, *exists = redis.batch(("ZSCORE", keys.ALL, name), *asked, atomic=True)
                if listed is None and any(exists) and key == owners[exists.index(1)] + name:
                    yield name
        if not cursor:
            return
