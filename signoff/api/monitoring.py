"""Health, readiness and Prometheus metrics. The figures come from Redis, so any one server's are
those of the whole installation."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from itertools import accumulate

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.metrics_core import Metric

from signoff.channels.slack.sockets import sockets
from signoff.errors import ConfigError, Unavailable
from signoff.schemas.record import QUEUES
from signoff.store import health, versions, webhooks
from signoff.store.archive.backlog import Backlog
from signoff.store.claims import oldest_unknown
from signoff.store.connection import Connection
from signoff.store.status import STAGE_BUCKETS, Overview, Tally, counters, overview

_COUNTERS = {
    "endings": ("Decisions that have ended.", ["status", "tier"]),
    "model_tokens": ("Tokens used by the model.", ["direction"]),
    "model_cache_tokens": ("Input tokens read from the prompt cache, or written to it.", ["use"]),
    "model_errors": ("Model calls that failed, or gave an invalid reply.", ["kind"]),
    "slack_errors": ("Slack calls that failed.", ["method", "error"]),
    "webhook_errors": ("Calls to a webhook that failed.", ["webhook"]),
    "webhook_given_up": ("Events that a webhook will never be sent.", ["webhook"]),
    "jobs_lost": ("Jobs that crashed or vanished.", ["queue"]),
}
# Prometheus sees no increase in a series' first sample, so those worth an alert start at zero.
_ZEROS: dict[tuple[str, ...], float] = {
    ("endings", "failed", "none"): 0,
    **{("model_tokens", direction): 0 for direction in ("input", "output")},
    **{("model_cache_tokens", use): 0 for use in ("read", "written")},
    **{("model_errors", kind): 0 for kind in ("passing", "lasting", "invalid_reply")},
    **{("jobs_lost", queue): 0 for queue in QUEUES},
}


class _Collector:
    def __init__(self, redis: Connection) -> None:
        self._confirming = redis
        self._redis = redis.unconfirmed()

    def collect(self) -> Iterator[Metric]:
        found: list[Metric] = []
        with suppress(Unavailable, ConfigError):
            now = overview(self._redis)
            receivers = webhooks.survey(self._redis, now.workers)
            outlets = [*_of_archive(now.archive), *_of_webhooks(receivers)]
            found = [*self._gauges(now), *outlets, *self._counters(receivers)]
        yield GaugeMetricFamily("signoff_redis_up", "Whether Redis answers.", bool(found))
        if found:
            writable = not health.trouble(self._confirming)
            yield GaugeMetricFamily("signoff_redis_writable", "Whether it saves.", writable)
        yield from found

    def _gauges(self, now: Overview) -> Iterator[Metric]:
        servers = sockets(self._redis, now.now)
        for name, meaning, value in (
            ("waiting", "Decisions that wait for a person.", now.open["waiting"]),
            ("unknown_outcomes", "Claims without an outcome.", now.unknown),
            (
                "unknown_outcome_oldest_seconds",
                "How long the oldest of those claims has lacked one.",
                oldest_unknown(self._redis, now.now),
            ),
            ("workers", "Workers that have reported lately.", len(now.workers)),
            (
                "policies_differing",
                "Policies of which the workers do not all have the same version.",
                sum(policy.differs for policy in versions.survey(self._redis, now.workers)),
            ),
            (
                "workers_refusing",
                "Workers that refused their file at the last reload.",
                sum(bool(worker.problem) for worker in now.workers),
            ),
            (
                "paced_jobs",
                "Calls that wait for Slack's or the model's pace.",
                sum(now.paced.values()),
            ),
            ("overdue_seconds", "How far the sweepers are behind.", now.overdue_seconds),
            ("redis_used_bytes", "The memory that Redis uses.", now.memory.used),
            ("redis_limit_bytes", "Its maxmemory, or 0 without one.", now.memory.limit),
        ):
            yield GaugeMetricFamily(f"signoff_{name}", meaning, value)
        yield GaugeMetricFamily(
            "signoff_socket_mode_connected",
            "Servers that Slack's clicks can reach over Socket Mode. Absent if none uses it.",
            sum(socket.connected for socket in servers) if servers else None,
        )
        stored = GaugeMetricFamily(
            "signoff_agent_stored_bytes", "For the agents that hold most.", labels=["agent"]
        )
        for agent, size in now.stored.items():
            stored.add_metric([agent], size)
        yield stored
        for name, meaning in (
            ("depth", "Messages in the queue."),
            ("oldest_seconds", "How long its oldest job has waited for a worker."),
            ("slots", "Worker threads that serve it."),
        ):
            family = GaugeMetricFamily(f"signoff_queue_{name}", meaning, labels=["queue"])
            for queue, state in now.queues.items():
                family.add_metric([queue], getattr(state, name))
            yield family

    def _counters(self, receivers: list[webhooks.Standing]) -> Iterator[Metric]:
        counted = _ZEROS | counters(self._redis)
        for one in receivers:
            counted.setdefault(("webhook_errors", one.name), 0)
            counted.setdefault(("webhook_given_up", one.name), 0)
        for name, (meaning, labels) in _COUNTERS.items():
            family = CounterMetricFamily(f"signoff_{name}", meaning, labels=labels)
            for key, value in sorted(counted.items()):
                if key[0] == name:
                    family.add_metric(key[1:], value)
            yield family
        times = HistogramMetricFamily("signoff_stage_seconds", "Time in a task.", labels=["stage"])
        edges = [*map(str, STAGE_BUCKETS), "+Inf"]
        for stage in QUEUES:
            totals = accumulate(counted.get(("stage", stage, edge), 0) for edge in edges)
            buckets = list(zip(edges, totals, strict=True))
            times.add_metric([stage], buckets, counted.get(("stage_seconds", stage), 0))
        yield times


def _of_archive(backlog: Backlog | None) -> Iterator[Metric]:
    shown = backlog or Backlog(0, 0, None)
    for name, meaning, value in (
        ("backlog", "Decisions that are due to leave Redis.", shown.count),
        ("oldest_seconds", "How long the oldest of them has been due.", shown.oldest_seconds),
        ("failing", "Whether workers cannot archive.", bool(shown.problem)),
    ):
        meaning += " Absent without an archive."
        yield GaugeMetricFamily(f"signoff_archive_{name}", meaning, value if backlog else None)


def _of_webhooks(receivers: list[webhooks.Standing]) -> Iterator[Metric]:
    for name, meaning in (
        ("owed", "Decisions with an event to deliver."),
        ("failing_seconds", "For how long some delivery has kept failing."),
        ("senders", "Workers that can call it."),
    ):
        family = GaugeMetricFamily(f"signoff_webhook_{name}", meaning, labels=["webhook"])
        for one in receivers:
            family.add_metric([one.name], getattr(one, name))
        yield family


def routes(redis: Connection, tally: Tally) -> APIRouter:
    async def flush() -> None:
        with suppress(Unavailable, ConfigError):
            await asyncio.to_thread(tally.flush)

    async def keep_flushing() -> None:
        while True:
            await asyncio.sleep(1)
            await flush()

    @asynccontextmanager
    async def flushing(_: object) -> AsyncIterator[None]:
        """This server's own counts must reach Redis even if only another one is scraped."""
        task = asyncio.create_task(keep_flushing())
        try:
            yield
        finally:
            task.cancel()
            await flush()

    router = APIRouter(tags=["monitoring"], lifespan=flushing)

    @router.get("/healthz")
    async def alive() -> dict[str, bool]:
        """The process is up, whatever the state of Redis."""
        return {"ok": True}

    @router.get("/readyz", responses={503: {"description": "Redis cannot save a decision"}})
    def ready() -> dict[str, bool]:
        """It can take requests. Neither workers nor Slack are needed for that."""
        health.check(redis)
        return {"ok": True}

    @router.get("/metrics", response_class=Response)
    def metrics() -> Response:
        return Response(generate_latest(_Collector(redis)), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return router
