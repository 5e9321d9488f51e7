"""Gates pace the calls of all workers together.

A job that finds its gate full waits in that gate's line, holding no worker and no message. Sweepers
release the head of a line when there is room, and the job then tries the gate again.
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


class Gate(Model):
    name: str
    windows: tuple[Window, ...]


class Gates:
    def __init__(self, redis: Connection) -> None:
        self._redis = redis
        self._room = redis.redis.register_script(
            (files("signoff.store") / "rate_limit.lua").read_text()
        )

    def enter(self, gate: Gate, ticket: Ticket, job: Job) -> bool:
        """Whether the call may be made now. Nobody passes those who are already in line."""
        if not job.released and self._redis.call("EXISTS", keys.line(gate.name)):
            return False
        return self._ask(gate, str(ticket)) > 0

    def shut(self, gate: Gate, seconds: float) -> None:
        self._redis.call("SET", keys.gate(gate.name, "shut"), 1, "PX", round(seconds * 1000))

    def in_line(self, gate: Gate, priority: int, most: int) -> list[Ticket]:
        start = priority * _BAND
        span = (start, f"({start + _BAND}", "LIMIT", 0, most)
        return list(
            map(Ticket.parse, self._redis.call("ZRANGEBYSCORE", keys.line(gate.name), *span))
        )

    def releasable(self, lines: list[bytes]) -> Iterator[tuple[str, list[bytes]]]:
        """For each gate in `keys.LINES`: its line's key, and those in it for whom there is room."""
        for gate in (Gate.model_validate(decode(raw)) for raw in lines):
            line = keys.line(gate.name)
            heads = self._redis.call("ZRANGE", line, 0, _RELEASE_AT_ONCE - 1)
            if heads:
                yield line, heads[: self._ask(gate, "")]
            else:
                self._redis.commit([("0", ("EXISTS", line))], [("HDEL", keys.LINES, gate.name)])

    def _ask(self, gate: Gate, taker: str) -> int:
        names = [keys.gate(window.name, "calls") for window in gate.windows]
        sizes = [n for w in gate.windows for n in (w.calls, max(1, round(w.seconds * 1000)))]
        with self._redis.reachable():
            return int(self._room([keys.gate(gate.name, "shut"), *names], [taker, *sizes]))


def join_line(record: Record, job: Job, gate: Gate, priority: int = 0) -> Write:
    """A lower priority goes first, and within one, the older decision."""
    rank = priority * _BAND + record.decision.created_at.timestamp()
    waiting = job.model_copy(update={"state": "queued", "line": (gate.name, rank)})
    return Write(
        record.model_copy(update={lane_of(job.queue): waiting}),
        commands=[("HSET", keys.LINES, gate.name, gate.to_json())],
    )
