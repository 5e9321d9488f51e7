"""A backend for a process that may start before Signoff does, and outlive it."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from signoff.client.steps import Backend
from signoff.errors import ConfigError, Unavailable
from signoff.schemas.decision import Decision

_AT_MOST_EVERY = 1.0


class Reconnecting:
    """Connects at its first use, and again after an outage: `signoff up` may have moved."""

    def __init__(self, connect: Callable[[], Backend]) -> None:
        self._connect = connect
        self._lock = threading.Lock()
        self._backend: Backend | None = None
        self._failed = False
        self._made_at = 0.0

    def current(self) -> Backend:
        with self._lock:
            due = self._failed and time.monotonic() - self._made_at > _AT_MOST_EVERY
            if self._backend is None or due:
                try:
                    self._backend = self._connect()
                except ConfigError as error:
                    raise Unavailable(f"cannot reach Signoff: {error}") from None
                self._failed, self._made_at = False, time.monotonic()
            return self._backend

    @contextmanager
    def _using(self) -> Iterator[Backend]:
        try:
            yield self.current()
        except Unavailable:
            self._failed = True
            raise

    def submit(self, request: Any) -> Decision:
        with self._using() as backend:
            return backend.submit(request)

    def get(self, decision_id: str) -> Decision:
        return self.poll(decision_id, 0)

    def cancel(self, decision_id: str) -> Decision:
        with self._using() as backend:
            return backend.cancel(decision_id)

    def claim(self, decision_id: str, body: Any) -> Decision:
        with self._using() as backend:
            return backend.claim(decision_id, body)

    def outcome(self, decision_id: str, body: Any) -> Decision:
        with self._using() as backend:
            return backend.outcome(decision_id, body)

    def poll(self, decision_id: str, seconds: float) -> Decision:
        with self._using() as backend:
            return backend.poll(decision_id, seconds)

    async def poll_async(self, decision_id: str, seconds: float) -> Decision:
        with self._using() as backend:
            return await backend.poll_async(decision_id, seconds)

    def close(self) -> None:
        if self._backend:
            self._backend.close()
