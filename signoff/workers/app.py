"""The worker process: its parts put together, and how it starts and stops."""

import gc
import os
import signal
import socket
import warnings
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.metadata import version
from threading import Event, Thread
from typing import Any

from celery import signals
from celery.exceptions import CPendingDeprecationWarning, SecurityWarning
from celery.worker import state

from signoff.channels.outlet import Outlet
from signoff.channels.slack.api import Slack
from signoff.channels.slack.outlet import SlackOutlet
from signoff.logs import log
from signoff.policies.policy import Policy
from signoff.schemas.llm import LlmClient
from signoff.schemas.record import FIRST_OUTLET, QUEUES
from signoff.settings import Settings, reveal
from signoff.store.decisions import Store
from signoff.store.status import Worker
from signoff.workers.broker import celery_app
from signoff.workers.handover import Handover
from signoff.workers.leases import Leases
from signoff.workers.outlets import Caller
from signoff.workers.stages import Stages
from signoff.workers.sweeper import Sweeper
from signoff.workers.tasks import Run, consume, register, task_for


def run_worker(
    settings: Settings,
    policies: Mapping[str, Policy],
    queues: Sequence[str],
    concurrency: int,
    outlets: Sequence[Outlet[Any]] = (),
) -> None:
    """Work until SIGTERM or Ctrl-C, then finish what is in hand.

    Every worker needs the same `outlets`, which come after Slack. Those on its queue call them.
    """
    gc.disable()  # Until all is loaded: Anthropic's SDK alone defines thousands of classes.

    @cache
    def claude() -> LlmClient:
        from signoff.llm.claude import claude_for  # A second to import, which most never need.

        return claude_for(settings)

    me = Worker(
        host=socket.gethostname(),
        pid=os.getpid(),
        version=version("signoff"),
        queues=tuple(queues),
        concurrency=concurrency,
        policies=tuple(policies),
    )
    key, names = reveal(settings.audit_key), [outlet.name for outlet in outlets]
    store = Store(settings.find_redis(), audit_key=key, worker=True, outlets=names)
    leases = Leases(store, settings.lease)
    sweeper = Sweeper(leases, me, settings.retention, settings.max_stored)
    sweeper.start()
    chooses = any(policy.chooser == "llm" for policy in policies.values())
    if "llm" in queues and (chooses or settings.model_provider != "anthropic"):
        claude()  # What a cloud lacks then stops the start, and no decision.
    calls, seconds = settings.model_calls_per_minute, settings.model_timeout.total_seconds()
    stages = Stages(leases, policies, claude, settings.model, calls, seconds)
    app, handover, stopping = celery_app(store), Handover(store, most=concurrency), Event()
    runs: dict[str, Run] = {queue: stages.run for queue in QUEUES if queue != FIRST_OUTLET}
    if FIRST_OUTLET in queues:
        slack = Slack.configured(settings, timeout=10, count=leases.tally.add)
        for outlet in (SlackOutlet(slack, settings.slack_pace), *outlets):
            runs[outlet.name] = Caller(leases, outlet).run
    consumers = []
    for queue, run in runs.items():
        task = task_for(queue, run, leases, handover)
        if queue in QUEUES:
            register(app, queue, task)
        else:
            consumers.append(
                Thread(target=consume, args=(store, queue, task, concurrency, stopping))
            )

    class Process(app.Worker):  # type: ignore[name-defined, misc]
        def install_platform_tweaks(self, _: object) -> None:
            """In place of Celery's signal handlers, which print plain text among the logs."""
            signal.signal(signal.SIGTERM, _finish)
            signal.signal(signal.SIGINT, _interrupt)
            # At each lost connection it would warn of its own redelivery, which is not used here.
            warnings.simplefilter("ignore", CPendingDeprecationWarning)

        def on_consumer_ready(self, _: object) -> None:
            log.info("worker ready", queues=list(queues), policies=list(policies))

        def stop(self, **how: Any) -> None:
            log.info("worker stopping", jobs_in_hand=leases.count)
            sweeper.retire()
            stopping.set()
            super().stop(**how)

    signals.setup_logging.connect(lambda **_: None, weak=False)  # Ours is set up already.
    # Celery's warning about root concerns pickle, which is never accepted here.
    warnings.simplefilter("ignore", SecurityWarning)
    worker = Process(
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
    gc.enable()
    try:
        for consumer in consumers:
            consumer.start()
        worker.start()
    finally:
        stopping.set()
        for consumer in consumers:
            consumer.join()
        sweeper.stop()
    log.info("worker stopped")
    if worker.exitcode:
        raise SystemExit(worker.exitcode)


def _finish(*_: object) -> None:
    state.should_stop = 0  # The exit code. Celery's loop looks at it between messages.


def _interrupt(*_: object) -> None:
    """A second Ctrl-C ends the process at once. Its jobs are recovered like any others."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    _finish()
