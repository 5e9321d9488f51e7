"""Rate limits pace the calls of all workers together.

A job that finds no room waits in that limit's line, holding no worker and no message. Sweepers
release the head of a line when there is room, and the job then tries again.
"""

from collections.abc import Iterator
from importlib.resources import files

from signoff.schemas.base import Model
from signoff.schemas.record import Job, Record, lane_of
from signoff.schemas.values import decode
from signoff.store import keys
from signoff.store.connection import Connection
from signoff.store.decisions import Write
from signoff.store.jobs import Ticket

_RELEASE_AT_ONCE = 50
_BAND = 1e10  # More than any timestamp.


class Window(Model):
    name: str
    calls: int
    seconds: float


class RateLimit(Model):
    name: str
    windows: tuple[Window, ...]


class RateLimits:
    def __init__(self, redis: Connection) -> None:
        self._redis = redis
        self._room = redis.redis.register_script(
            (files("signoff.store") / "rate_limit.lua").read_text()
        )

    def enter(self, limit: RateLimit, ticket: Ticket, job: Job) -> bool:
        """Whether the call may be made now. Nobody passes those who are already in line."""
        if not job.released and self._redis.call("EXISTS", keys.line(limit.name)):
            return False
        return self._ask(limit, str(ticket)) > 0

    def shut(self, limit: RateLimit, seconds: float) -> None:
        self._redis.call("SET", keys.rate_limit(limit.name, "shut"), 1, "PX", round(seconds * 1000))

    def in_line(self, limit: RateLimit, priority: int, most: int) -> list[Ticket]:
        start = priority * _BAND
        span = (start, f"({start + _BAND}", "LIMIT", 0, most)
        return list(
            map(Ticket.parse, self._redis.call("ZRANGEBYSCORE", keys.line(limit.name), *span))
        )

    def releasable(self, lines: list[bytes]) -> Iterator[tuple[str, list[bytes]]]:
        """For each limit in `keys.LINES`: its line's key, and those for whom there is room."""
        for limit in (RateLimit.model_validate(decode(raw)) for raw in lines):
            line = keys.line(limit.name)
            heads = self._redis.call("ZRANGE", line, 0, _RELEASE_AT_ONCE - 1)
            if heads:
                yield line, heads[: self._ask(limit, "")]
            else:
                self._redis.commit([("0", ("EXISTS", line))], [("HDEL", keys.LINES, limit.name)])

    def _ask(self, limit: RateLimit, taker: str) -> int:
        names = [keys.rate_limit(window.name, "calls") for window in limit.windows]
        sizes = [n for w in limit.windows for n in (w.calls, max(1, round(w.seconds * 1000)))]
        with self._redis.reachable():
            return int(self._room([keys.rate_limit(limit.name, "shut"), *names], [taker, *sizes]))


def join_line(record: Record, job: Job, limit: RateLimit, priority: int = 0) -> Write:
    """A lower priority goes first, and within one, the older decision."""
    rank = priority * _BAND + record.decision.created_at.timestamp()
    waiting = job.model_copy(update={"state": "queued", "line": (limit.name, rank)})
    return Write(
        record.with_job(lane_of(job.queue), waiting),
        commands=[("HSET", keys.LINES, limit.name, limit.to_json())],
    )
