"""The threads that take one queue's messages.

Each queue has slots of its own, so slow model calls never keep a quick step waiting. A message
leaves Redis only when a slot is free for it, so the order and the length of the list stay true.
"""

import threading
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from threading import Event, Thread

from signoff.errors import Unavailable
from signoff.logs import log
from signoff.store import health
from signoff.store.connection import Connection

COMPUTING = ("propose", "approve")
"""The other queues mostly wait for an answer from outside."""
_MOST_COMPUTING = 64  # More would only fight over the GIL.
_serving: ContextVar["Slots | None"] = ContextVar("serving", default=None)


def step_aside() -> None:
    """Give this thread's slot to another. It ends once its job is done, and is waited for."""
    if slots := _serving.get():
        slots.abandon(threading.current_thread(), wait=True)


def _pop(redis: Connection, queue: str) -> bytes | None:
    taken = redis.call("BRPOP", queue, 1)
    return taken[1] if taken else None


class Slots:
    def __init__(
        self,
        redis: Connection,
        queue: str,
        handle: Callable[[bytes], None],
        most: int,
        stopping: Event,
        take: Callable[[], bytes | None] | None = None,
    ) -> None:
        """`take` waits a second or so for a message. Without it, the queue is a list."""
        self._redis = redis
        self._next = take or partial(_pop, redis, queue)
        self._queue = queue
        self._handle = handle
        self._most = min(most, _MOST_COMPUTING) if queue in COMPUTING else most
        self._stopping = stopping
        self._threads: set[Thread] = set()
        self._busy: set[Thread] = set()
        self._aside: set[Thread] = set()
        self._changed = threading.Condition()
        self._listening = threading.Lock()
        """One idle thread waits at Redis, however many slots there are."""

    def start(self) -> None:
        """Add a thread, if all are busy and there is room."""
        with self._changed:
            if len(self._busy) == len(self._threads) < self._most:
                self._threads.add(thread := Thread(target=self._serve, daemon=True))
                thread.start()

    def abandon(self, thread: Thread, *, wait: bool = False) -> None:
        """Give a thread's slot to another. A stuck one is never waited for."""
        with self._changed:
            (self._aside.add if wait else self._aside.discard)(thread)
            self._threads.discard(thread)
            self._busy.discard(thread)
            self._changed.notify_all()
            if not self._stopping.is_set():
                self.start()

    def join(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not (self._threads or self._aside))

    def _serve(self) -> None:
        me = threading.current_thread()
        _serving.set(self)
        try:
            while me in self._threads and (message := self._take()) is not None:
                with self._changed:
                    self._busy.add(me)
                    self.start()
                self._handle(message)
                self._busy.discard(me)
        except Exception:  # Its message is recovered like that of a killed worker.
            log.exception("slot crashed", stage=self._queue)
            self._stopping.wait(0.25)
        finally:
            self.abandon(me)

    def _take(self) -> bytes | None:
        with self._listening:
            while not self._stopping.is_set():
                try:
                    health.recheck(self._redis)  # A Redis that saves nothing still gives messages.
                    if (message := self._next()) is not None:
                        return message
                except Unavailable:  # The sweeper says so, and sends again what was lost.
                    self._stopping.wait(0.25)
        return None
