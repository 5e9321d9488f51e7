"""SIGHUP means "reload", unless it comes with the loss of the terminal. Then it means "stop"."""

import os
import signal
import threading
import time
from contextlib import suppress
from functools import cache

_TOGETHER = 2.0
"""Seconds. Some terminals signal and then close, and others the other way round."""


class Hangups:
    def __init__(self) -> None:
        self._last = -float("inf")
        self._pending = False
        under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
        self._terminal = set() if under_nohup else _terminal()
        signal.signal(signal.SIGHUP, self._received)
        if self._terminal:
            threading.Thread(target=self._watch, daemon=True).start()

    def take(self) -> bool:
        """Whether a reload has been asked for since the last call."""
        if not self._pending or self._closed():
            return False
        self._pending = False
        return True

    def _received(self, *_: object) -> None:
        self._last, self._pending = time.monotonic(), True

    def _closed(self) -> bool:
        return not self._terminal <= _terminal()

    def _watch(self) -> None:
        while not self._closed():
            time.sleep(0.2)
        closed = time.monotonic()
        while time.monotonic() < closed + _TOGETHER:
            if self._last > closed - _TOGETHER:
                os.kill(os.getpid(), signal.SIGTERM)
                return
            time.sleep(0.05)
        self._terminal = set()  # It was disowned, so a later SIGHUP asks for a reload.


@cache
def hangups() -> Hangups:
    """The process listens from the first call on."""
    return Hangups()


def _terminal() -> set[int | str]:
    """The ways by which this process reaches one."""
    ways: set[int | str] = {stream for stream in range(3) if os.isatty(stream)}
    with suppress(OSError):
        os.close(os.open("/dev/tty", os.O_RDONLY | os.O_NONBLOCK))
        ways.add("controlling")
    return ways
