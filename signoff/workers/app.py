"""The worker process: its parts put together, and how it starts and stops."""

import ctypes
import gc
import os
import platform
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.metadata import version
from threading import Event
from typing import Any

from signoff.channels.outlet import Outlet
from signoff.channels.slack.api import Slack
from signoff.channels.slack.outlet import SlackOutlet
from signoff.errors import Unavailable
from signoff.logs import log
from signoff.policies.config import Load
from signoff.schemas.record import FIRST_OUTLET
from signoff.settings import Settings
from signoff.store import health
from signoff.store.status import Worker
from signoff.workers.assembly import Assembly
from signoff.workers.celery_worker import CeleryWorker
from signoff.workers.configuration import Configuration, Read
from signoff.workers.outlets import Caller
from signoff.workers.rechecks import Rechecks
from signoff.workers.slots import Slots
from signoff.workers.sweeper import Sweeper
from signoff.workers.tasks import Run
from signoff.workers.watchdog import exit_if_frozen
from signoff.workers.webhooks import Webhooks

_M_ARENA_MAX = -8
_RECHECKS = 8


def _share_heaps() -> None:
    """glibc gives threads up to eight heaps a core, and each keeps the most that it ever held."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 2)


def run_worker(
    settings: Settings,
    read: Read,
    queues: Sequence[str],
    concurrency: int,
    outlets: Sequence[Outlet[Any]] = (),
    hostname: str | None = None,
    *,
    first: Load | None = None,
    signalled: Callable[[], bool] = lambda: False,
) -> None:
    """Work until SIGTERM or Ctrl-C, then finish what is in hand.

    It starts from `first`, or else from `read`, which it calls again when asked or `signalled`.
    Every worker needs the same `outlets`, which come after Slack. Those on its queue call them,
    and the file's webhooks.
    """
    _share_heaps()
    gc.disable()  # Until all is loaded: Anthropic's SDK alone defines thousands of classes.
    load = first or read()
    if FIRST_OUTLET in queues:
        load.check_environment()
    parts = Assembly(settings, load, [one.name for one in outlets], 2 * concurrency)
    store, leases = parts.store, parts.leases
    me = Worker(
        host=socket.gethostname(),
        pid=os.getpid(),
        version=version("signoff"),
        queues=tuple(queues),
        concurrency=concurrency,
        policies=(),
    )
    webhooks = Webhooks(parts, me, calls=FIRST_OUTLET in queues)
    me = me.model_copy(update={"webhooks": webhooks.adopt(load.spec.webhooks)})
    configuration = Configuration(parts, webhooks, load, read, me, signalled)
    health.reach(store)
    with suppress(Unavailable):  # What it read before a reload must not come into force after it.
        configuration.reload_if_asked(starting=True)
        webhooks.follow()
    policies = parts.stages.policies
    sweeper = Sweeper(
        leases, configuration, settings.retention, settings.max_stored, settings.archive_after
    )
    sweeper.start()
    chooses = any(policy.chooser == "llm" for policy in policies.values())
    if "llm" in queues and (chooses or settings.model_provider != "anthropic"):
        parts.claude()  # What a cloud lacks then stops the start, and no decision.
    runs: dict[str, Run] = dict.fromkeys(queues, parts.stages.run)
    if FIRST_OUTLET in queues:
        slack = Slack.configured(settings, timeout=10, count=leases.tally.add)
        for outlet in (SlackOutlet(slack, store, settings), *outlets):
            runs[outlet.name] = Caller(leases, outlet).run
    tasks = {queue: parts.task(queue, run) for queue, run in runs.items()}
    celery = CeleryWorker(store, tasks, concurrency, hostname or f"signoff-{me.pid}@{me.host}")
    stopping = Event()
    slots = {q: Slots(store, q, celery.handler(q), concurrency, stopping) for q in tasks}
    if "approve" in queues:
        again = Rechecks(store, parts.stages, settings.step_timeout)
        slots["recheck"] = Slots(store, "recheck", again.handle, _RECHECKS, stopping, again.take)

    def begin() -> None:
        gc.freeze()  # Or every full collection would walk all that was imported.
        gc.enable()
        exit_if_frozen(settings.step_timeout)
        parts.watchdog.start(lambda q, thread: (slots.get(q) or webhooks.slots(q)).abandon(thread))
        for one in slots.values():
            one.start()
        webhooks.start()
        log.info("worker ready", queues=list(queues), policies=list(policies))

    def finish() -> None:
        log.info("worker stopping", jobs_in_hand=leases.count)
        sweeper.retire()
        webhooks.finish()
        for one in slots.values():
            one.join()

    try:
        code = celery.run(begin, finish, stopping)
    finally:
        sweeper.stop()
    log.info("worker stopped")
    if code:
        raise SystemExit(code)
