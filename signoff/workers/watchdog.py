"""Notices a job that does not end, and a process in which no thread can run at all."""

import ctypes
import faulthandler
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import partial
from threading import Thread
from typing import NamedTuple

from signoff.errors import NotFound, Unavailable
from signoff.logs import log, places
from signoff.schemas.base import format_duration
from signoff.store.decisions import Unreadable
from signoff.store.jobs import Ticket
from signoff.workers.leases import Leases
from signoff.workers.recovery import given_up

FROZEN_AFTER = timedelta(seconds=30)
_STARTING = timedelta(seconds=10)
_AFTER_AN_OUTAGE = 10


def exit_if_frozen(after: timedelta, report_to: int = 2) -> None:
    """Write every thread's stack to a file descriptor, and exit with 1.

    A call into C, such as a pattern that backtracks, can keep all of Python's threads from running.
    The timer of `faulthandler` runs all the same.
    """
    seconds = min(after, FROZEN_AFTER).total_seconds()

    def postpone() -> None:
        while True:
            faulthandler.dump_traceback_later(seconds, exit=True, file=report_to)
            time.sleep(seconds / 10)

    Thread(target=postpone, daemon=True).start()


class _Watched(NamedTuple):
    ticket: Ticket
    queue: str
    limit: timedelta
    until: float


class Watchdog:
    """Leases are renewed for as long as a job is in hand, so no sweeper finds a stuck one."""

    def __init__(self, leases: Leases, step: timedelta, model: timedelta) -> None:
        self._leases = leases
        self._step = step
        self._model = model
        self._watched: dict[Thread, _Watched] = {}
        self._lock = threading.Lock()

    @contextmanager
    def watching(self, ticket: Ticket, queue: str) -> Iterator[None]:
        limit = self._step + self._model if queue == "llm" else self._step
        until = time.monotonic() + limit.total_seconds()
        with self._lock:
            self._watched[threading.current_thread()] = _Watched(ticket, queue, limit, until)
        try:
            yield
        finally:
            with self._lock:
                self._watched.pop(threading.current_thread(), None)

    def allow_for_a_freeze(self) -> None:
        """For this thread's job, which another may hold up by freezing the process they share."""
        extra = (min(self._step, FROZEN_AFTER) + _STARTING).total_seconds()
        with self._lock:
            if job := self._watched.get(me := threading.current_thread()):
                self._watched[me] = job._replace(until=job.until + extra)

    def start(self, abandon: Callable[[str, Thread], None]) -> None:
        """`abandon` is given the queue and the thread of each job that was given up."""

        def watch() -> None:
            while True:
                time.sleep(min(1, self._step.total_seconds() / 4))
                if time.monotonic() < self._leases.store.failed_at + _AFTER_AN_OUTAGE:
                    continue  # They may only be waiting for Redis.
                for thread, job in self._watched.copy().items():
                    if job.until < time.monotonic():
                        with suppress(Unavailable):  # The next round tries again.
                            if self._give_up(thread, job):
                                abandon(job.queue, thread)

        Thread(target=watch, daemon=True).start()

    def _give_up(self, thread: Thread, job: _Watched) -> bool:
        frame = sys._current_frames().get(thread.ident or 0)
        stack = places(traceback.extract_stack(frame)) if frame else []
        cause = f"it did not finish within {format_duration(job.limit)}"
        with suppress(NotFound, Unreadable):
            self._leases.change(job.ticket, partial(given_up, cause=cause))
        with self._lock:
            if self._watched.get(thread) is not job:
                return False
            del self._watched[thread]
            # It ends a loop, which would slow every other thread. A blocked call goes on waiting.
            interrupt = ctypes.pythonapi.PyThreadState_SetAsyncExc
            interrupt(ctypes.c_ulong(thread.ident or 0), ctypes.py_object(Abandoned))
        log.error("job stuck", decision=job.ticket.decision_id, stage=job.queue, stack=stack)
        return True


class Abandoned(BaseException):
    """Raised in a thread whose job was given up."""
