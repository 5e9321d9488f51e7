"""A second process for steps that have been lost before, so that they cannot harm this worker.

A step that freezes or kills a worker takes all the others in hand with it, and they look alike.
The process starts when the first of them comes, and ends once it has been idle for a while.
"""

import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from datetime import timedelta
from functools import partial
from itertools import count
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from threading import Thread

from signoff import tracing
from signoff.logs import log
from signoff.schemas.record import Job
from signoff.store.decisions import Write
from signoff.store.jobs import Ticket
from signoff.workers.leases import Leases, Loaded
from signoff.workers.recovery import MAX_LOSSES, SUSPECT_AFTER, given_up, lost, postponed
from signoff.workers.watchdog import exit_if_frozen

_IDLE_FOR = 10
_FEWER = 8
"""With each loss a step has so many times less company, and none on its last try."""

Start = Callable[[], Callable[[str, Ticket], None]]
"""Sent to the process, where it makes what runs a step, given its queue and its ticket."""
_Verdict = Callable[..., Write] | None


class Quarantine:
    def __init__(self, leases: Leases, start: Start, frozen_after: timedelta) -> None:
        self._leases = leases
        self._setup = (start, frozen_after)
        self._pipe: Connection | None = None
        self._in_hand: dict[int, Future[_Verdict]] = {}
        self._numbers = count()
        self._lock = threading.Lock()
        self._suspects: list[int] = []
        """For each in hand, how many may be with it, counting itself."""

    def run(self, ticket: Ticket, job: Job, loaded: Loaded) -> None:
        with ExitStack() as held:
            if job.losses >= SUSPECT_AFTER:
                most = _FEWER ** max(0, MAX_LOSSES - 1 - job.losses)
                if not self._admit(most):
                    later = partial(postponed, within=1 + len(self._suspects) / 4)
                    self._leases.change(ticket, later, loaded)
                    return
                held.callback(self._suspects.remove, most)
            if verdict := self._send(job.queue, ticket):
                self._leases.change(ticket, verdict)

    def restart_with(self, start: Start) -> None:
        """A running process takes it up for the steps that it is sent from now on."""
        with self._lock, suppress(OSError):
            self._setup = (start, self._setup[1])
            if self._pipe:
                self._pipe.send(start)

    def _admit(self, most: int) -> bool:
        with self._lock:
            if room := len(self._suspects) < min([most, *self._suspects]):
                self._suspects.append(most)
        return room

    def _send(self, queue: str, ticket: Ticket) -> _Verdict:
        number, ended = next(self._numbers), Future[_Verdict]()
        try:
            with self._lock:
                self._pipe = self._pipe or self._start()
                self._in_hand[number] = ended
                with suppress(OSError):  # It has just died, which its listener is about to say.
                    self._pipe.send((number, queue, ticket))
            while True:
                with suppress(TimeoutError):  # In steps, so that the watchdog can interrupt it.
                    return ended.result(1)
        finally:
            with self._lock:
                self._in_hand.pop(number, None)

    def _start(self) -> Connection:
        ours, theirs = Pipe()
        stacks = tempfile.TemporaryFile()  # noqa: SIM115 (The listener closes it.)
        passed = (theirs.fileno(), stacks.fileno())
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, *map(str, passed)],
                stdin=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                pass_fds=passed,
                process_group=0,  # Ctrl-C is for the worker, which lets its jobs finish.
            )

        def listen() -> None:
            with ours, stacks:
                with suppress(EOFError, OSError):
                    self._listen(ours)
                with self._lock:
                    self._bury(ours, frozen=os.fstat(stacks.fileno()).st_size > 0)
            process.kill()
            process.wait()

        with suppress(OSError):
            ours.send(self._setup)
        Thread(target=listen, daemon=True).start()
        return ours

    def _listen(self, pipe: Connection) -> None:
        while True:
            number = pipe.recv() if pipe.poll(_IDLE_FOR) else None
            with self._lock:
                if number is None and not self._in_hand:
                    self._pipe = None
                    return
                if number is not None and (ended := self._in_hand.pop(number, None)):
                    ended.set_result(None)

    def _bury(self, pipe: Connection, *, frozen: bool) -> None:
        if self._pipe is not pipe:  # It was idle, and what is in hand is its successor's.
            return
        cause = f"it {'froze' if frozen else 'killed'} the process that ran it"
        blame = given_up if frozen and len(self._in_hand) == 1 else lost
        log.warning("quarantine ended", frozen=frozen, jobs_in_hand=len(self._in_hand))
        for ended in self._in_hand.values():
            ended.set_result(partial(blame, cause=cause))
        self._pipe, self._in_hand = None, {}


def _serve(pipe: Connection, stacks: int) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # It ends with its worker, not before.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # A service manager may signal them all.
    start, frozen_after = pipe.recv()
    run, sending = start(), threading.Lock()
    exit_if_frozen(frozen_after, stacks)

    def perform(number: int, queue: str, ticket: Ticket) -> None:
        try:
            run(queue, ticket)
        finally:
            with sending, suppress(OSError):
                pipe.send(number)

    while True:
        if callable(message := pipe.recv()):
            run = message()
        else:
            Thread(target=perform, args=message, daemon=True).start()


if __name__ == "__main__":
    with suppress(EOFError, ConnectionError):
        _serve(Connection(int(sys.argv[1])), int(sys.argv[2]))
    tracing.flush()
    os._exit(0)  # Without waiting for any thread that a user's code has started.
