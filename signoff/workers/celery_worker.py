"""The Celery worker that runs the tasks, answers remote control and sends events.

It takes no messages itself: `slots` does, and each runs its task on its own thread. So decisions
go on whatever becomes of Celery's connection. This file and `store.messages` hold all that depends
on Celery's and kombu's inner workings, which is why both are pinned to one minor version.
"""

import signal
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from threading import Event
from typing import Any

import kombu
from celery import bootsteps, signals
from celery.concurrency.base import BasePool, apply_target
from celery.exceptions import CPendingDeprecationWarning, SecurityWarning
from celery.utils.nodenames import default_nodename, host_format
from celery.worker import state

from signoff.logs import log
from signoff.schemas.values import encode
from signoff.store.connection import Connection
from signoff.store.messages import contents, task_name
from signoff.workers.broker import App
from signoff.workers.tasks import Task


class _BroadcastsOnly:
    """Remote control needs no binding in Redis. A full one would refuse it, and a kill leak it."""

    _fanout_queues: dict[str, tuple[str, str]]

    def basic_consume(self, queue: str, *arguments: Any, **options: Any) -> None:
        if queue in self._fanout_queues:
            super().basic_consume(queue, *arguments, **options)  # type: ignore[misc]

    def _queue_bind(self, exchange: str, routing_key: str, pattern: str, queue: str) -> None:
        self._fanout_queues[queue] = (exchange, routing_key)

    def _new_queue(self, *_: Any, **__: Any) -> None:
        pass

    _delete = _new_queue

    def _size(self, queue: str) -> int:
        """Asked only while declaring, in a transaction, which a full Redis refuses too."""
        return 0


class _InSlot(BasePool):  # type: ignore[misc]
    on_apply = staticmethod(apply_target)


class CeleryWorker:
    def __init__(
        self, redis: Connection, tasks: Mapping[str, Task], concurrency: int, hostname: str
    ) -> None:
        app = App(redis, _BroadcastsOnly)
        app.conf.task_queues = [kombu.Queue(queue, no_declare=True) for queue in tasks]
        for queue, task in tasks.items():
            app.task(name=task_name(queue), bind=True, shared=False, lazy=False)(_bound(task))
        self._app = app
        name = host_format(default_nodename(hostname))
        self._options = {"hostname": name, "queues": list(tasks), "concurrency": concurrency}
        self._strategies: Mapping[str, Callable[..., None]] = {}

    def handler(self, queue: str) -> Callable[[bytes], None]:
        return partial(self._execute, queue)

    def _execute(self, queue: str, raw: bytes) -> None:
        try:
            decision_id, number, message_id = contents(raw)
        except (ValueError, KeyError, TypeError):
            log.warning("dropped a message that is not ours", stage=queue)
            return
        name, arguments = task_name(queue), (decision_id, number)
        message = kombu.Message(
            encode([arguments, {}, {}]),
            content_type="application/json",
            headers={"task": name, "id": message_id, "argsrepr": repr(arguments)},
            delivery_info={"routing_key": queue},
        )
        self._strategies[name](message, None, _unacknowledged, _unacknowledged, ())

    def run(self, begin: Callable[[], None], finish: Callable[[], None], stopping: Event) -> int:
        """Until SIGTERM, Ctrl-C or Celery's `shutdown` sets `stopping`. Returns the exit code."""
        outer = self

        def signalled(number: int, _: object) -> None:
            if number == signal.SIGINT:  # A second one ends it at once. Its jobs are recovered.
                signal.signal(signal.SIGINT, signal.SIG_DFL)
            if not stopping.is_set():
                stopping.set()
            state.should_stop = 0  # The exit code. Celery's loop looks at it about once a second.

        class Ready(bootsteps.StartStopStep):  # type: ignore[misc]
            requires = ("celery.worker.consumer.tasks:Tasks",)

            def start(self, consumer: Any) -> None:
                first, outer._strategies = not outer._strategies, consumer.strategies
                if first:
                    begin()

        class Process(self._app.Worker):  # type: ignore[name-defined, misc]
            def install_platform_tweaks(self, _: object) -> None:
                """In place of Celery's signal handlers, which print plain text among the logs."""
                signal.signal(signal.SIGTERM, signalled)
                signal.signal(signal.SIGINT, signalled)
                # At each lost connection it would warn of its own redelivery, which is not used.
                warnings.simplefilter("ignore", CPendingDeprecationWarning)

            def on_consumer_ready(self, _: object) -> None:
                pass

            def stop(self, **how: Any) -> None:
                stopping.set()
                finish()
                super().stop(**how)

        self._app.steps["consumer"].add(Ready)
        signals.setup_logging.connect(lambda **_: None, weak=False)  # Ours is set up already.
        # Celery's warning about root concerns pickle, which is never accepted here.
        warnings.simplefilter("ignore", SecurityWarning)
        worker = Process(
            **self._options, pool_cls=_InSlot, quiet=True, without_gossip=True, without_mingle=True
        )
        worker.start()
        return worker.exitcode or 0


def _bound(task: Task) -> Callable[..., None]:
    def received(self: Any, decision_id: str, number: int) -> None:
        task(decision_id, number, self.request.id)

    return received


def _unacknowledged(*_: object) -> None:
    """Redis keeps no copy of a message that was taken. The record says what is still owed."""
