"""Which webhooks there are, and how each is doing. No URL and no secret is kept here.

signoff:webhooks             hash    each webhook's Entry, by its lane
signoff:webhook:LANE:failing zset    ids by when their next delivery first failed
signoff:webhook:LANE:streak  zset    the first few ids that have failed since one succeeded
signoff:webhook:LANE:problem string  why the last call failed

The last three expire.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal, NamedTuple

from signoff.schemas.base import Model
from signoff.schemas.record import FIRST_OUTLET
from signoff.schemas.values import decode
from signoff.store import keys
from signoff.store.connection import Command, Connection, clock
from signoff.store.status import Worker, counters

ENTRIES = "signoff:webhooks"
_DOWN_AFTER = 3
"""Decisions that fail in a row. One that a receiver always refuses must not hold up the rest."""
_FORGET_AFTER = 7200
"""Seconds, and more than any pause. While no worker tries a receiver, it is not failing."""


class Entry(Model):
    label: str
    since: datetime
    """When it was added. It is sent no earlier event."""
    state: Literal["new", "following", "removed"] = "new"
    """It is new until the decisions that were under way then have been given its lane."""

    @classmethod
    def parse(cls, raw: bytes) -> "Entry":
        return cls.model_validate(decode(raw))


def entries(redis: Connection) -> dict[str, bytes]:
    return {lane.decode(): raw for lane, raw in redis.call("HGETALL", ENTRIES).items()}


def replace(redis: Connection, lane: str, old: bytes, new: Entry, *first: Command) -> bool:
    """Unless another worker has changed it. A full Redis agrees if `first` frees memory."""
    same = (old.decode(), ("HGET", ENTRIES, lane))
    return redis.commit([same], [*first, ("HSET", ENTRIES, lane, new.to_json())])


class Health(NamedTuple):
    """The keys that tell of one webhook's failures."""

    failing: str
    streak: str
    problem: str

    @classmethod
    def of(cls, lane: str) -> "Health":
        return cls(*(f"signoff:webhook:{lane}:{part}" for part in cls._fields))

    def failed(self, decision_id: str, now: float, problem: str) -> list[Command]:
        return [
            ("ZADD", self.failing, "NX", now, decision_id),
            ("ZADD", self.streak, "NX", now, decision_id),
            ("ZREMRANGEBYRANK", self.streak, _DOWN_AFTER, -1),
            ("SET", self.problem, problem),
            *(("EXPIRE", key, _FORGET_AFTER) for key in self),
        ]

    def succeeded(self, decision_id: str) -> list[Command]:
        return [("ZREM", self.failing, decision_id), ("DEL", self.streak)]

    @property
    def asking(self) -> Command:
        return ("ZRANGE", self.streak, 0, -1, "WITHSCORES")

    @staticmethod
    def down_for(streak: list[bytes], now: float) -> float | None:
        """Given the reply to `asking`: for how many seconds it has been down, if it is."""
        return now - float(streak[1]) if len(streak) >= 2 * _DOWN_AFTER else None


class Standing(Model):
    name: str
    owed: int
    """Decisions with an event to deliver."""
    failing_seconds: float
    """For how long some delivery has kept failing."""
    problem: str | None
    senders: int
    """Workers that can call it."""
    given_up: int
    """Events that were never delivered, in all."""

    @property
    def warning(self) -> str | None:
        owed = f"It is owed {self.owed} decision{'s' * (self.owed != 1)}."
        if not self.senders:
            return f"No worker on the notify queue has the webhook {self.name}. {owed}"
        if self.problem:
            failed = f"has been failing for {self.failing_seconds:.0f}s: {self.problem}"
            return f"The webhook {self.name} {failed}. {owed}"
        return None


def survey(redis: Connection, workers: Sequence[Worker]) -> list[Standing]:
    found = []
    for lane, raw in entries(redis).items():
        if (entry := Entry.parse(raw)).state == "removed":
            continue
        health = Health.of(lane)
        time, owed, oldest, streak, problem = redis.batch(
            ("TIME",),
            ("ZCARD", keys.owed(lane)),
            ("ZRANGE", health.failing, 0, 0, "WITHSCORES"),
            health.asking,
            ("GET", health.problem),
        )
        now = clock(time).timestamp()
        ages = [now - float(oldest[1]) if oldest else None, Health.down_for(streak, now)]
        failing = [age for age in ages if age is not None and owed]
        found.append(
            Standing(
                name=entry.label,
                owed=owed,
                failing_seconds=round(max([0, *failing]), 3),
                problem=problem.decode() if failing and problem else None,
                senders=sum(lane in w.webhooks and FIRST_OUTLET in w.queues for w in workers),
                given_up=int(counters(redis).get(("webhook_given_up", entry.label), 0)),
            )
        )
    return sorted(found, key=lambda one: one.name)
