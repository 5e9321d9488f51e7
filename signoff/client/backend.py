"""The two ways to reach Signoff, and how a wait sits out an outage on either."""

import asyncio
import math
import time
from typing import Protocol

from signoff.client.direct import Direct
from signoff.errors import ConfigError, Unavailable
from signoff.schemas.bodies import ClaimBody, OutcomeBody
from signoff.schemas.decision import Decision
from signoff.schemas.request import Request
from signoff.settings import load_settings, reveal

_PATIENCE = 60.0
_RETRY_EVERY = 0.5


class Backend(Protocol):
    def submit(self, request: Request) -> Decision: ...
    def get(self, decision_id: str) -> Decision: ...
    def cancel(self, decision_id: str) -> Decision: ...
    def claim(self, decision_id: str, body: ClaimBody) -> Decision: ...
    def outcome(self, decision_id: str, body: OutcomeBody) -> Decision: ...
    def poll(self, decision_id: str, seconds: float) -> Decision: ...
    async def poll_async(self, decision_id: str, seconds: float) -> Decision: ...
    def close(self) -> None: ...


def connect(url: str | None, token: str | None) -> Backend:
    if url is None:
        settings = load_settings()
        url = settings.url or settings.find_redis()
    if url.lower().startswith(("http://", "https://")):
        from signoff.client.http import Http  # Slow to import, and a worker never needs it.

        return Http(url, (token or "").strip() or reveal(load_settings().token))
    if token:
        raise ConfigError("a token is for an http:// or https:// URL; Redis would ignore it")
    return Direct(url)


class _Vigil:
    def __init__(self, timeout: float | None) -> None:
        self._deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        self._down_since: float | None = None

    @property
    def left(self) -> float:
        return max(0, self._deadline - time.monotonic())

    @property
    def next_poll(self) -> float:
        """After a failure it returns at once, which shows that the outage is over."""
        return 0 if self._down_since else self.left

    def heard(self, decision: Decision) -> Decision:
        self._down_since = None
        return decision

    def endure(self, error: Unavailable) -> float:
        """How long to pause before the next try, unless it is time to give up."""
        self._down_since = self._down_since or time.monotonic()
        if not self.left or time.monotonic() - self._down_since >= _PATIENCE:
            raise error
        return min(self.left, _RETRY_EVERY)


def wait(backend: Backend, decision: Decision, timeout: float | None) -> Decision:
    vigil = _Vigil(timeout)
    while not decision.ended and vigil.left:
        try:
            decision = vigil.heard(backend.poll(decision.id, vigil.next_poll))
        except Unavailable as error:
            time.sleep(vigil.endure(error))
    return decision


async def wait_async(backend: Backend, decision: Decision, timeout: float | None) -> Decision:
    vigil = _Vigil(timeout)
    while not decision.ended and vigil.left:
        try:
            decision = vigil.heard(await backend.poll_async(decision.id, vigil.next_poll))
        except Unavailable as error:
            await asyncio.sleep(vigil.endure(error))
    return decision
