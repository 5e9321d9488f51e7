"""Wakes whoever waits for a decision, over one connection however many there are."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import redis

from signoff.store import keys
from signoff.store.connection import Connection

_LOOK_EVERY = 0.5
_PING_EVERY = 5.0
_LINGER = 5.0


class Wakeups:
    """A watcher is called when its decision ends, and whenever an ending might have been missed.

    To miss nothing: start watching, then read the decision, and read it again after each call.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._lock = threading.Lock()
        self._watchers: dict[bytes, list[Callable[[], object]]] = {}
        self._last_used = 0.0
        self._thread: threading.Thread | None = None

    @contextmanager
    def watch(self, decision_id: str, wake: Callable[[], object]) -> Iterator[None]:
        name = decision_id.encode()
        with self._lock:
            self._watchers.setdefault(name, []).append(wake)
            if not (self._thread and self._thread.is_alive()):  # Threads don't survive a fork.
                self._thread = threading.Thread(target=self._run, name="wakeups", daemon=True)
                self._thread.start()
        try:
            yield
        finally:
            with self._lock:
                self._last_used = time.monotonic()
                self._watchers[name].remove(wake)
                if not self._watchers[name]:
                    del self._watchers[name]

    def _wanted(self) -> bool:
        with self._lock:
            if self._thread is not threading.current_thread():
                return False
            if not self._watchers and time.monotonic() - self._last_used > _LINGER:
                self._thread = None
            return self._thread is not None

    def _run(self) -> None:
        while self._wanted():
            # Closing the client pulls the socket away, which redis-py reports in several ways.
            with suppress(redis.RedisError, OSError, ValueError, AttributeError):
                self._listen()
                return
            self._wake(None)
            time.sleep(0.25)

    def _listen(self) -> None:
        with self._connection.redis.pubsub() as subscription:
            subscription.subscribe(keys.WAKE)
            heard_at, pinged = time.monotonic(), False
            while self._wanted():
                heard = subscription.get_message(timeout=_LOOK_EVERY)
                # A primary that has been replaced stays up for a while, and hears of no ending.
                if not self._connection.links.leads_to_primary(subscription.connection):
                    raise redis.ConnectionError
                if heard is None:
                    silence = time.monotonic() - heard_at
                    if silence > 2 * _PING_EVERY:
                        raise redis.TimeoutError  # The connection died without a word.
                    if silence > _PING_EVERY and not pinged:
                        subscription.ping()
                        pinged = True
                    continue
                heard_at, pinged = time.monotonic(), False
                if heard["type"] == "subscribe":  # Anything may have ended before this moment.
                    self._wake(None)
                elif heard["type"] == "message":
                    self._wake(heard["data"])

    def _wake(self, name: bytes | None) -> None:
        with self._lock:
            groups = self._watchers.values() if name is None else [self._watchers.get(name, [])]
            for group in groups:
                for wake in group:
                    with suppress(RuntimeError):  # The watcher's event loop has closed.
                        wake()

    def close(self) -> None:
        """Stop listening, unless someone still waits: they would never be woken."""
        with self._lock:
            if not self._watchers:
                self._thread = None
