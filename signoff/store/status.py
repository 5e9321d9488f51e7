"""How the installation is doing: its workers, its queues, and counters that they all add to."""

import threading
from collections import defaultdict
from contextlib import suppress
from datetime import datetime

from pydantic import ConfigDict, Field

from signoff.errors import Unavailable
from signoff.schemas.base import Model, is_empty
from signoff.schemas.decision import Status
from signoff.schemas.record import QUEUES
from signoff.schemas.values import decode, dumps
from signoff.store import keys, shares
from signoff.store.archive.backlog import Backlog, backlog
from signoff.store.connection import Command, Connection, clock

SILENT_FOR = 10
"""Seconds after which a worker that has not reported is taken to be gone."""
_NEARLY_FULL = 0.8
_ARCHIVE_LATE_AFTER = 300
STAGE_BUCKETS = (0.005, 0.025, 0.1, 0.5, 2, 5, 15, 60, 300)


class Worker(Model):
    model_config = ConfigDict(extra="ignore")  # In a rolling deploy, a later version may say more.

    host: str
    pid: int
    version: str
    queues: tuple[str, ...]
    concurrency: int
    policies: tuple[str, ...]
    fingerprints: dict[str, str] = Field(default_factory=dict)
    """By policy. A worker of the first release gives none, and cannot reload."""
    reloaded: str = ""
    """The latest `signoff reload` that it has heeded."""
    problem: str = ""
    """Why it refused its file at the last reload, if it did."""
    webhooks: tuple[str, ...] = Field(default=(), exclude_if=is_empty)
    """The lanes of those in its file."""

    @property
    def name(self) -> str:
        return f"{self.host}:{self.pid}"


def live_workers(redis: Connection) -> list[Worker]:
    time, reported = redis.batch(("TIME",), ("ZRANGE", keys.WORKERS, 0, -1, "WITHSCORES"))
    workers = (
        Worker.model_validate(decode(raw))
        for raw, seen in zip(reported[::2], reported[1::2], strict=True)
        if clock(time).timestamp() - float(seen) < SILENT_FOR
    )
    return sorted(workers, key=lambda worker: (worker.host, worker.pid))


class Queue(Model):
    depth: int
    oldest_seconds: float
    """How long its oldest job has been waiting for a worker."""
    slots: int


class Memory(Model):
    used: int = 0
    limit: int = 0
    """In bytes. 0 if Redis has none, or does not say."""

    @property
    def warning(self) -> str | None:
        if not self.limit or self.used < _NEARLY_FULL * self.limit:
            return None
        return (
            f"Redis uses {self.used / self.limit:.0%} of its maxmemory, and once full it refuses "
            "requests, answers and workers' reports; raise that, or shorten SIGNOFF_RETENTION"
        )


def memory(redis: Connection) -> Memory:
    with suppress(Unavailable):  # A managed Redis may have no INFO.
        info = redis.call("INFO", "memory")
        return Memory(used=info.get("used_memory", 0), limit=info.get("maxmemory", 0))
    return Memory()


class Overview(Model):
    now: datetime
    workers: tuple[Worker, ...]
    queues: dict[str, Queue]
    open: dict[str, int]
    """Decisions, by status."""
    unknown: int
    """Claims without an outcome."""
    paced: dict[str, int]
    """Jobs in line, by rate limit."""
    overdue_seconds: float
    """How far the sweepers are behind."""
    memory: Memory
    stored: dict[str, int]
    """Bytes, for the agents that hold most."""
    archive: Backlog | None
    """None if there is no archive."""


def overview(redis: Connection) -> Overview:
    statuses = [status.value for status in Status if not status.final]
    time, rate_limits, unknown, due = redis.batch(
        ("TIME",),
        ("HKEYS", keys.LINES),
        ("ZCARD", keys.UNKNOWN),
        _earliest(keys.DUE),
    )
    now = clock(time)

    def age(earliest: list[bytes]) -> float:
        return round(max(0, now.timestamp() - float(earliest[1])), 3) if earliest else 0

    workers = live_workers(redis)
    # A webhook's line has no pace, and `webhooks.survey` tells of it.
    lines = [name.decode() for name in rate_limits if not name.startswith(b"webhook-")]
    replies = iter(
        redis.batch(
            *(command for q in QUEUES for command in (("LLEN", q), _earliest(keys.sent(q)))),
            *(("ZCARD", keys.status(status)) for status in statuses),
            *(("ZCARD", keys.line(name)) for name in lines),
        )
    )
    return Overview(
        now=now,
        workers=tuple(workers),
        queues={
            queue: Queue(
                depth=next(replies),
                oldest_seconds=age(next(replies)),
                slots=sum(worker.concurrency for worker in workers if queue in worker.queues),
            )
            for queue in QUEUES
        },
        open={status: next(replies) for status in statuses},
        paced={name: next(replies) for name in lines},
        unknown=unknown,
        overdue_seconds=age(due),
        memory=memory(redis),
        stored=shares.largest(redis, 10),
        archive=backlog(redis),
    )


def archive_warning(found: Backlog | None) -> str | None:
    if not found or not (found.problem or found.oldest_seconds > _ARCHIVE_LATE_AFTER):
        return None
    cause = f"cannot be written: {found.problem}" if found.problem else "is behind"
    waits = f"{found.count} due, the oldest for {found.oldest_seconds:.0f}s"
    return f"The archive {cause}. Its backlog stays in Redis: {waits}."


def _earliest(key: str) -> Command:
    return ("ZRANGE", key, 0, 0, "WITHSCORES")


def increment(name: str, *labels: object, by: float = 1) -> Command:
    return ("HINCRBYFLOAT", keys.METRICS, dumps([name, *map(str, labels)]), by)


def counters(redis: Connection) -> dict[tuple[str, ...], float]:
    """Each counter, by its name followed by its labels."""
    stored = redis.call("HGETALL", keys.METRICS)
    return {tuple(decode(field)): float(value) for field, value in stored.items()}


class Tally:
    """Counts in memory and adds them up in Redis now and then, which keeps steps to one write."""

    def __init__(self, redis: Connection) -> None:
        self._redis = redis
        self._lock = threading.Lock()
        self._counts: dict[tuple[str, ...], float] = defaultdict(float)

    def add(self, name: str, *labels: str, by: float = 1) -> None:
        with self._lock:
            self._counts[name, *labels] += by

    def timed(self, stage: str, seconds: float) -> None:
        bucket = next((str(edge) for edge in STAGE_BUCKETS if seconds <= edge), "+Inf")
        self.add("stage", stage, bucket)
        self.add("stage_seconds", stage, by=seconds)

    def flush(self) -> None:
        with self._lock:
            counts = dict(self._counts)
            self._counts.clear()
        try:
            self._redis.batch(*(increment(*key, by=count) for key, count in counts.items()))
        except Unavailable:  # Kept for the next time: an outage is when they matter most.
            for key, count in counts.items():
                self.add(*key, by=count)
            raise
