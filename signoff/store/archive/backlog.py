"""What is due to be archived and is still in Redis. It needs no database, which may be down.

Ended decisions are looked at in order. Each leaves, or is put off into a second sorted set. So the
first few of the ended are those that were put off, and the rest have yet to be looked at.
"""

from dataclasses import dataclass

from signoff.store import keys
from signoff.store.connection import Command, Connection, clock

_PROBLEM_LASTS = 20


@dataclass(frozen=True)
class Backlog:
    count: int
    oldest_seconds: float
    """How long the oldest of them has been due."""
    problem: str | None
    """Why a worker cannot archive, if one cannot."""


def backlog(redis: Connection) -> Backlog | None:
    """None if there is no archive."""
    time, (after, problem, until), put_off = redis.batch(
        ("TIME",),
        ("HMGET", keys.ARCHIVE, "after", "problem", "problem_until"),
        ("ZCARD", keys.ARCHIVE_LATER),
    )
    if after is None:
        return None
    now = clock(time).timestamp()
    edge = now - float(after)
    ended, again, *firsts = redis.batch(
        ("ZCOUNT", keys.ENDED, "-inf", edge),
        ("ZCOUNT", keys.ARCHIVE_LATER, "-inf", edge),
        ("ZRANGE", keys.ENDED, put_off, put_off, "WITHSCORES"),
        ("ZRANGE", keys.ARCHIVE_LATER, 0, 0, "WITHSCORES"),
    )
    oldest = min([edge, *(float(first[1]) for first in firsts if first)])
    current = problem and float(until or now) >= now
    return Backlog(
        max(0, ended - put_off) + again,
        round(edge - oldest, 3),
        problem.decode() if current else None,
    )


def complaint(problem: str, now: float) -> Command:
    """It lapses unless it is repeated, and no other worker's success hides it."""
    return ("HSET", keys.ARCHIVE, "problem", problem, "problem_until", now + _PROBLEM_LASTS)
