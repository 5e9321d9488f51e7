"""The agent's side of Signoff."""

import math
import threading
import time
from collections.abc import Mapping
from typing import Any, Self

from signoff.errors import Unavailable
from signoff.policies import steps
from signoff.schemas.decision import Decision
from signoff.schemas.request import Request, admit
from signoff.settings import load_settings
from signoff.store.decisions import Store
from signoff.store.wakeups import Wakeups

_PATIENCE = 60.0


class Client:
    """Submits requests and waits for their decisions. One client may serve many threads.

    `url` is a Redis URL. It defaults to SIGNOFF_REDIS_URL, or else to the Redis that
    `signoff up` runs in this folder.
    """

    def __init__(self, url: str | None = None) -> None:
        self._store = Store(url or load_settings().find_redis())
        self._wakeups = Wakeups(self._store.redis)

    def submit(self, request: Request | Mapping[str, Any]) -> Decision:
        """Store the request and return at once. From here on it will reach exactly one ending."""
        return self._store.submit(admit(request))

    def get(self, id: str) -> Decision:
        return self._store.get(id)

    def wait(self, id: str, timeout: float | None = None) -> Decision:
        """Return the decision once it has ended or, still open, after `timeout` seconds.

        A wait that has begun sits out an outage of up to a minute.
        """
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        woken = threading.Event()
        with self._wakeups.watch(id, woken.set):
            decision, down_since = self.get(id), None
            while not decision.ended and (left := deadline - time.monotonic()) > 0:
                woken.wait(min(left, 1 if down_since else threading.TIMEOUT_MAX))
                woken.clear()
                try:
                    decision, down_since = self.get(id), None
                except Unavailable:
                    down_since = down_since or time.monotonic()
                    if time.monotonic() >= min(deadline, down_since + _PATIENCE):
                        raise
        return decision

    def decide(
        self, request: Request | Mapping[str, Any], timeout: float | None = None
    ) -> Decision:
        """`submit`, then `wait`."""
        return self.wait(self.submit(request).id, timeout)

    def cancel(self, id: str) -> Decision:
        """End an open decision as cancelled. One that has ended is returned as it is."""
        return self._store.apply(id, steps.cancel).decision

    def close(self) -> None:
        self._wakeups.close()
        self._store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
