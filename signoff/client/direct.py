"""A client's way to Signoff through Redis itself. The HTTP server uses it too."""

import asyncio
import threading
import time
from contextlib import suppress
from functools import partial
from typing import Any

from signoff import tracing
from signoff.schemas.bodies import ClaimBody, OutcomeBody
from signoff.schemas.decision import Decision
from signoff.schemas.request import Request
from signoff.store.decisions import Store
from signoff.store.wakeups import Wakeups


class Direct(Store):
    def __init__(self, url: str, **options: Any) -> None:
        super().__init__(url, **options)
        self._wakeups = Wakeups(self)

    def submit(self, request: Request, **limits: int | None) -> Decision:
        return tracing.submission(partial(super().submit, request, **limits))

    def claim(self, decision_id: str, body: ClaimBody) -> Decision:
        with tracing.called():
            return super().claim(decision_id, body)

    def outcome(self, decision_id: str, body: OutcomeBody, by: str | None = None) -> Decision:
        with tracing.called():
            return super().outcome(decision_id, body, by)

    def poll(self, decision_id: str, seconds: float) -> Decision:
        """The decision once it has ended, or as it is after so long."""
        deadline, woken = time.monotonic() + seconds, threading.Event()
        with self._wakeups.watch(decision_id, woken.set):
            while not (decision := self.get(decision_id)).ended:
                if (left := deadline - time.monotonic()) <= 0:
                    break
                woken.wait(min(left, threading.TIMEOUT_MAX))
                woken.clear()
        return decision

    async def poll_async(self, decision_id: str, seconds: float) -> Decision:
        """While it waits, it holds neither a thread nor a connection."""
        loop, woken = asyncio.get_running_loop(), asyncio.Event()
        deadline = loop.time() + seconds
        with self._wakeups.watch(decision_id, partial(loop.call_soon_threadsafe, woken.set)):
            while not (decision := await asyncio.to_thread(self.get, decision_id)).ended:
                if (left := deadline - loop.time()) <= 0:
                    break
                with suppress(TimeoutError):
                    # Not `wait_for`, which drops a cancellation that comes with the wake-up.
                    async with asyncio.timeout(min(left, threading.TIMEOUT_MAX)):
                        await woken.wait()
                woken.clear()
        return decision

    def close(self) -> None:
        self._wakeups.close()
        super().close()
