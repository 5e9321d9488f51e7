"""Rate limits pace the calls of all workers together.

A job that finds no room waits in that limit's line, holding no worker and no message. Sweepers
release jobs when there is room, and each then tries again. The lowest priority goes first. Within
one, agents take turns, each with its oldest decision. A line may never empty, so its last priority
gets an occasional turn ahead of the others, though never ahead of priority 0.
"""

import random
from collections.abc import Iterator
from datetime import datetime
from importlib.resources import files

from signoff.schemas.base import Model
from signoff.schemas.record import Job, Record, lane_of
from signoff.schemas.values import decode
from signoff.store import keys
from signoff.store.connection import Connection, Guard, clock
from signoff.store.decisions import Write
from signoff.store.jobs import BAND, Ticket

_ROOM = (files("signoff.store") / "rate_limit.lua").read_text()
_RELEASE_AT_ONCE = 50
_HEAD_START = 2.0
"""An agent that joins a line goes before those who had a turn within so many seconds."""
_LONGEST_WITHOUT_A_TURN = 30
"""For a line's last priority, in seconds."""


class Window(Model):
    name: str
    calls: int
    seconds: float


class RateLimit(Model):
    name: str
    """Of its line."""
    windows: tuple[Window, ...]
    gate: str = ""
    """Limits with the same gate are shut together. Without one, its name serves."""

    def key(self, part: str) -> str:
        return keys.rate_limit(self.gate or self.name, part)

    @property
    def unhindered(self) -> Guard:
        """Holds unless its gate is shut, or has only just opened again."""
        return ("0", ("EXISTS", self.key("ramp")))


class RateLimits:
    def __init__(self, redis: Connection) -> None:
        self._redis = redis

    def enter(self, limit: RateLimit, record: Record, job: Job, priority: int = 0) -> bool:
        """Whether the call may be made now. Nobody passes those who are already in line."""
        if not job.released and self._redis.call("EXISTS", keys.line(limit.name)):
            return False
        if not self._ask(limit, str(Ticket.of(record, job))):
            return False
        if job.released:
            part = keys.part_of_line(limit.name, priority, record.decision.agent)
            last = priority * BAND + self._redis.now().timestamp() + _HEAD_START
            self._redis.call("ZADD", keys.parts(limit.name), "XX", last, part)
            if priority > 1:  # The others never go out of turn.
                turn = keys.had_turn(limit.name, priority)
                self._redis.call("SET", turn, 1, "EX", _LONGEST_WITHOUT_A_TURN)
        return True

    def shut(self, limit: RateLimit, seconds: float) -> None:
        """It never shortens an earlier hold."""
        self._ask(limit, "", max(1, round(seconds * 1000)))

    def in_line(self, limit: RateLimit, priority: int, most: int) -> list[Ticket]:
        start = priority * BAND
        span = (start, f"({start + BAND}", "LIMIT", 0, most)
        return list(
            map(Ticket.parse, self._redis.call("ZRANGEBYSCORE", keys.line(limit.name), *span))
        )

    def releasable(self, lines: list[bytes]) -> Iterator[tuple[str, bytes]]:
        """Those for whom there is room at the limits in `keys.LINES`, and where each is listed."""
        # Lines may share a window, and then the first to be looked at gets its room.
        for raw in random.sample(lines, len(lines)):
            limit = RateLimit.model_validate(decode(raw))
            line = keys.line(limit.name)
            if not self._redis.call("EXISTS", line):
                self._close(limit)
            elif room := min(self._ask(limit, ""), _RELEASE_AT_ONCE):
                passed_over = self._passed_over(limit)
                yield from passed_over
                if room := room - len(passed_over):
                    yield from self._next(limit, room)

    def _passed_over(self, limit: RateLimit) -> list[tuple[str, bytes]]:
        """The oldest job with the last priority, if it is time for that to have a turn."""
        line = keys.line(limit.name)
        *ends, time = self._redis.batch(
            *(("ZRANGE", line, end, end, "WITHSCORES") for end in (0, -1)), ("TIME",)
        )
        first, last = (int(float(end[1]) // BAND) if end else 0 for end in ends)
        if not 0 < first < last or self._redis.call("EXISTS", keys.had_turn(limit.name, last)):
            return []
        old = last * BAND + clock(time).timestamp() - _LONGEST_WITHOUT_A_TURN
        found = self._redis.call("ZRANGEBYSCORE", line, last * BAND, old, "LIMIT", 0, 1)
        return [(line, job) for job in found]

    def _next(self, limit: RateLimit, room: int) -> list[tuple[str, bytes]]:
        line, order = keys.line(limit.name), keys.parts(limit.name)
        found, heads = self._redis.batch(
            ("ZRANGE", order, 0, _RELEASE_AT_ONCE - 1, "WITHSCORES"),
            ("ZRANGE", line, 0, room - 1, "WITHSCORES"),
        )
        parts = [part.decode() for part in found[::2]]
        members = self._redis.batch(*(("ZRANGE", part, 0, room - 1) for part in parts))
        turns = []
        for part, score, jobs in zip(parts, map(float, found[1::2]), members, strict=True):
            turns += [(score // BAND, depth, score, part, job) for depth, job in enumerate(jobs)]
            if not jobs:
                self._redis.commit([("0", ("EXISTS", part))], [("ZREM", order, part)])
        turns.sort()
        if heads and (not turns or float(heads[1]) // BAND < turns[0][0]):
            return [(line, job) for job in heads[::2]]  # The first release lists no parts.
        return [(part, job) for *_, part, job in turns[:room]]

    def _close(self, limit: RateLimit) -> None:
        """With any parts that are left, as they are when a released client ends a job."""
        order = keys.parts(limit.name)
        parts = self._redis.call("ZRANGE", order, 0, -1)
        self._redis.commit(
            [("0", ("EXISTS", keys.line(limit.name)))],
            [("HDEL", keys.LINES, limit.name), *(("DEL", key) for key in (order, *parts))],
        )

    def _ask(self, limit: RateLimit, call: str, hold: int = 0) -> int:
        names = [keys.rate_limit(window.name, "calls") for window in limit.windows]
        sizes = [n for w in limit.windows for n in (w.calls, max(1, round(w.seconds * 1000)))]
        gate = [limit.key("shut"), limit.key("ramp")]
        return int(self._redis.evaluate(_ROOM, [*gate, *names], [call, hold, *sizes]))


def join_line(
    record: Record, job: Job, now: datetime, *, limit: RateLimit, priority: int = 0
) -> Write:
    decision, band = record.decision, priority * BAND
    place = (limit.name, band + decision.created_at.timestamp())
    waiting = job.model_copy(update={"state": "queued", "line": place})
    part = keys.part_of_line(limit.name, priority, decision.agent)
    return Write(
        record.with_job(lane_of(job.queue), waiting),
        commands=[
            ("HSET", keys.LINES, limit.name, limit.to_json()),
            ("ZADD", keys.parts(limit.name), "NX", band + now.timestamp(), part),
        ],
    )
