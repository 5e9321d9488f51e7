"""The Celery app, and the worker process that runs it."""

import gc
import os
import socket
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from importlib.metadata import version
from typing import Any

import structlog
from celery import Celery, Task, signals
from celery.exceptions import SecurityWarning

from signoff.channels.slack.api import Slack
from signoff.errors import NotFound, Unavailable
from signoff.logs import log
from signoff.policies.policy import Policy
from signoff.schemas.llm import LlmClient
from signoff.schemas.record import QUEUES, Record, lane_of
from signoff.settings import Settings, reveal
from signoff.store.decisions import Store, Unreadable
from signoff.store.jobs import Ticket
from signoff.store.messages import task_name
from signoff.store.status import Worker
from signoff.workers.broker import celery_app
from signoff.workers.handover import Handover
from signoff.workers.hands import Hands, Loaded
from signoff.workers.notifier import Notifier
from signoff.workers.recovery import lost
from signoff.workers.stages import Stages
from signoff.workers.sweeper import Sweeper

Run = Callable[[str, Ticket, Loaded], Record | None]


def _perform(
    hands: Hands,
    handover: Handover,
    queue: str,
    run: Run,
    task: Task,
    decision_id: str,
    number: int,
) -> None:
    ticket, started = Ticket(decision_id, lane_of(queue), number), time.perf_counter()
    with (
        structlog.contextvars.bound_contextvars(decision=decision_id, stage=queue),
        hands.holding(ticket, queue),
    ):
        try:
            loaded = handover.load(decision_id, task.request.id)
            job = ticket.job_in(loaded[0])
            if job and job.state == "sent" and (saved := run(queue, ticket, loaded)):
                handover.keep(saved)
                hands.tally.timed(queue, time.perf_counter() - started)
                log.info("done", round=saved.decision.round, status=saved.decision.status.value)
        except (NotFound, Unavailable, Unreadable) as error:
            log.warning("left to the sweeper", error=str(error))
        except BaseException as error:
            # A user's sys.exit() too: Celery would never acknowledge that message, and the worker
            # would be a slot short for good. Signals go to the main thread, so none is swallowed.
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

    me = Worker(
        host=socket.gethostname(),
        pid=os.getpid(),
        version=version("signoff"),
        queues=tuple(queues),
        concurrency=concurrency,
        policies=tuple(policies),
    )
    url = settings.find_redis()
    hands = Hands(Store(url, audit_key=reveal(settings.audit_key), worker=True), settings.lease)
    sweeper = Sweeper(hands, me, settings.retention)
    sweeper.start()
    if "llm" in queues and any(policy.chooser == "llm" for policy in policies.values()):
        claude()
    stages = Stages(hands, policies, claude, settings.model, settings.model_calls_per_minute)
    notifier = Notifier(
        hands, Slack.configured(settings, timeout=10, count=hands.tally.add), settings.slack_pace
    )
    app = celery_app(hands.store)
    perform = partial(_perform, hands, Handover(hands.store, most=concurrency))
    for queue in QUEUES:
        run = notifier.run if queue == "notify" else stages.run
        _register(app, queue, partial(perform, queue, run))

    def ready(**_: Any) -> None:
        log.info("worker ready", queues=list(queues), policies=list(policies))

    signals.worker_ready.connect(ready, weak=False)
    signals.setup_logging.connect(lambda **_: None, weak=False)  # Ours is set up already.
    # Celery's warning about root concerns pickle, which is never accepted here.
    warnings.simplefilter("ignore", SecurityWarning)
    worker = app.Worker(
        hostname=f"signoff-{me.pid}@{me.host}",
        queues=list(queues),
        pool="threads",
        concurrency=concurrency,
        quiet=True,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    )
    gc.freeze()  # Or every full collection would walk all that was imported.
    try:
        worker.start()
    finally:
        sweeper.stop()
    if worker.exitcode:
        raise SystemExit(worker.exitcode)


def _register(app: Celery, queue: str, perform: Callable[[Task, str, int], None]) -> None:
    def task(self: Task, decision_id: str, number: int) -> None:
        perform(self, decision_id, number)

    app.task(name=task_name(queue), bind=True, shared=False, lazy=False)(task)
