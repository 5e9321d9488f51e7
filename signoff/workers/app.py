"""The Celery app, and the worker process that runs it."""

import os
import socket
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

import structlog
from celery import Celery, signals
from celery.exceptions import SecurityWarning

from signoff.channels.slack.api import Slack
from signoff.errors import NotFound, Unavailable
from signoff.logs import log
from signoff.policies.policy import Policy
from signoff.policies.selection import LlmClient
from signoff.schemas.record import QUEUES, Record, lane_of
from signoff.settings import Settings, reveal
from signoff.store.decisions import Store, Unreadable
from signoff.store.jobs import Ticket
from signoff.store.messages import task_name
from signoff.workers.hands import Hands, Loaded
from signoff.workers.notifier import Notifier
from signoff.workers.recovery import lost
from signoff.workers.stages import Stages
from signoff.workers.sweeper import Sweeper

Run = Callable[[str, Ticket, Loaded], Record | None]


def _celery(redis_url: str) -> Celery:
    if redis_url.startswith("unix://"):
        redis_url = redis_url.replace("unix://", "redis+socket://").replace("db=", "virtual_host=")
    app = Celery("signoff", set_as_current=False, fixups=[])
    app.conf.update(
        broker_read_url=redis_url,
        broker_write_url=redis_url,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        # Lost messages are the sweeper's business. Celery's own record of them would cost two
        # more writes a task, and would bring them back only after minutes.
        broker_transport_options={
            "ack_emulation": False,
            "priority_steps": [0],
            "socket_connect_timeout": 2,
            "socket_timeout": 10,
        },
        accept_content=["json"],
        task_ignore_result=True,
        # Together, these stop a worker from taking more messages than it has free threads.
        task_acks_late=True,
        worker_prefetch_multiplier=1,
        worker_enable_prefetch_count_reduction=False,
        worker_enable_remote_control=False,
        worker_disable_rate_limits=True,
        worker_redirect_stdouts=False,
    )
    return app


def _perform(hands: Hands, queue: str, run: Run, decision_id: str, version: int) -> None:
    ticket = Ticket(decision_id, lane_of(queue), version)
    with (
        structlog.contextvars.bound_contextvars(decision=decision_id, stage=queue),
        hands.holding(ticket, queue),
    ):
        try:
            loaded = hands.store.load(decision_id)
            job = ticket.job_in(loaded[0])
            if job and job.state == "sent" and (saved := run(queue, ticket, loaded)):
                log.info("done", round=saved.decision.round, status=saved.decision.status.value)
        except (NotFound, Unavailable, Unreadable) as error:
            log.warning("left to the sweeper", error=str(error))
        except Exception as error:
            log.exception("step crashed")
            with suppress(Unavailable):
                hands.change(ticket, partial(lost, cause=f"it crashed with {type(error).__name__}"))


def run_worker(
    settings: Settings, policies: Mapping[str, Policy], queues: Sequence[str], concurrency: int
) -> None:
    """Work until SIGTERM or Ctrl-C, then finish what is in hand."""

    @cache
    def claude() -> LlmClient:
        from signoff.claude import AnthropicClient  # A second to import, which most never need.

        return AnthropicClient(
            reveal(settings.anthropic_api_key),
            base_url=settings.anthropic_base_url,
            timeout=settings.model_timeout.total_seconds(),
        )

    url = settings.find_redis()
    hands = Hands(Store(url, audit_key=reveal(settings.audit_key), worker=True), settings.lease)
    sweeper = Sweeper(hands, policies, settings.retention)
    sweeper.start()
    if "llm" in queues and any(policy._uses_model for policy in policies.values()):
        claude()
    stages = Stages(hands, policies, claude, settings.model, settings.model_calls_per_minute)
    notifier = Notifier(hands, Slack.configured(settings, timeout=10), settings.slack_pace)
    app = _celery(url)
    for queue in QUEUES:
        _register(app, hands, queue, notifier.run if queue == "notify" else stages.run)

    def ready(**_: Any) -> None:
        log.info("worker ready", queues=list(queues), policies=list(policies))

    signals.worker_ready.connect(ready, weak=False)
    signals.setup_logging.connect(lambda **_: None, weak=False)  # Ours is set up already.
    # Celery's warning about root concerns pickle, which is never accepted here.
    warnings.simplefilter("ignore", SecurityWarning)
    worker = app.Worker(
        hostname=f"signoff-{os.getpid()}@{socket.gethostname()}",
        queues=list(queues),
        pool="threads",
        concurrency=concurrency,
        quiet=True,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    )
    try:
        worker.start()
    finally:
        sweeper.stop()
    if worker.exitcode:
        raise SystemExit(worker.exitcode)


def _register(app: Celery, hands: Hands, queue: str, run: Run) -> None:
    def task(decision_id: str, version: int) -> None:
        _perform(hands, queue, run, decision_id, version)

    app.task(name=task_name(queue), shared=False, lazy=False)(task)
