"""What is due to be archived and is still in Redis. It needs no database, which may be down."""

from dataclasses import dataclass

from signoff.store.connection import Connection, clock

STATE = "signoff:archive:state"


@dataclass(frozen=True)
class Backlog:
    count: int
    oldest_seconds: float
    """How long the oldest of them has been due."""
    problem: str | None
    """Why a worker cannot archive, if one cannot."""


def backlog(redis: Connection) -> Backlog | None:
    """None if there is no archive."""
    time, (after, problem) = redis.batch(("TIME",), ("HMGET", STATE, "after", "problem"))
    if after is None:
        return None
    edge = clock(time).timestamp() - float(after)
    count, first = redis.batch(
        ("ZCOUNT", "signoff:ended", "-inf", edge), ("ZRANGE", "signoff:ended", 0, 0)
    )
    since = redis.call("ZSCORE", "signoff:ended", first[0]) if count else None
    return Backlog(count, round(edge - (since or edge), 3), problem and problem.decode())
