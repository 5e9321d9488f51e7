"""Reads any number of stored decisions, oldest first, in constant memory and in short commands."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from signoff.policies.steps import id_prefix
from signoff.schemas.decision import Status
from signoff.schemas.record import Record
from signoff.store import keys
from signoff.store.connection import Command, Connection
from signoff.store.decisions import Unreadable, parse_record

_PAGE = 100
_MOST_EVENTS = 5000  # Far beyond what Signoff writes, which `chain` caps.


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
        start = max(id_prefix(self.since) if self.since else "", self.after or "")
        return index, f"({start}", f"({id_prefix(self.until)}" if self.until else "+"

    def admits(self, record: Record) -> bool:
        decision = record.decision
        return self.policy in (None, decision.policy) and self.status in (None, decision.status)


class Stored(NamedTuple):
    id: str
    record: Record | Unreadable
    events: list[bytes]
    """The lines as they are stored, read at the same instant as the record."""


def count(redis: Connection, wanted: Filter) -> int:
    """How many `scan` will yield, before `Filter.admits`."""
    return int(redis.call("ZLEXCOUNT", *wanted._span()))


def scan(redis: Connection, wanted: Filter, *, events: bool = False) -> Iterator[Stored]:
    """Everything in the filter's span, so that progress can be counted; test each with `admits`."""
    index, start, stop = wanted._span()
    while ids := redis.call("ZRANGEBYLEX", index, start, stop, "LIMIT", 0, _PAGE):
        names = [name.decode() for name in ids]
        reads: list[Command] = [("HGET", keys.decision(name), "record") for name in names]
        if events:
            reads += [("LRANGE", keys.audit(name), 0, _MOST_EVENTS) for name in names]
        replies = redis.batch(*reads, atomic=events)
        trails = replies[len(names) :] or [[] for _ in names]
        for name, raw, lines in zip(names, replies, trails, strict=False):
            if raw is not None:
                try:
                    record: Record | Unreadable = parse_record(name, raw)
                except Unreadable as error:
                    record = error
                yield Stored(name, record, lines)
            elif redis.call("ZSCORE", index, name) is not None:  # Or retention has just taken it.
                yield Stored(name, Unreadable(f"the record of decision {name} is missing"), lines)
        start = f"({names[-1]}"
