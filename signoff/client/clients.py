"""`Client`, and the same for asyncio."""

import asyncio
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

from signoff.client.backend import connect, steps_on
from signoff.client.guard import Guard
from signoff.errors import InvalidRequest
from signoff.schemas.actions import Action, AgentSnapshot
from signoff.schemas.base import Seconds, duration
from signoff.schemas.bodies import ClaimBody, OutcomeBody
from signoff.schemas.decision import Decision
from signoff.schemas.request import Request, admit, read

if TYPE_CHECKING:
    from signoff.inline.policy_classes import AgentPolicy

Json = Mapping[str, Any]


def _seconds(timeout: Seconds | None) -> float | None:
    if timeout is None or isinstance(timeout, int | float):  # Zero and infinity are fine here.
        return timeout
    return duration("timeout", timeout).total_seconds()


def _id(given: object) -> str:
    if not isinstance(given, str):
        kind = type(given).__name__
        raise InvalidRequest(f"id: must be text, such as decision.id, not a {kind}", field="id")
    return given


class Client:
    """Submits requests and waits for their decisions. One client may serve many threads.

    `url` is that of `signoff serve`, with a `token`, or a Redis URL. They default to SIGNOFF_URL
    and SIGNOFF_TOKEN, then to SIGNOFF_REDIS_URL, then to the Redis of `signoff up` in this folder.
    """

    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        self._backend = connect(url, token)
        self._steps = steps_on(self._backend)

    def submit(self, request: Request | Json) -> Decision:
        """Store the request and return at once. From here on it will reach exactly one ending."""
        return self._backend.submit(admit(request))

    def get(self, id: str) -> Decision:
        return self._backend.get(_id(id))

    def wait(self, id: str, timeout: Seconds | None = None) -> Decision:
        """Return the decision once it has ended or, still open, after `timeout`: seconds, or "5m".

        A wait that has begun sits out an outage of up to a minute.
        """
        return self._steps.wait(_id(id), _seconds(timeout))

    def decide(self, request: Request | Json, timeout: Seconds | None = None) -> Decision:
        """`submit`, then `wait`."""
        seconds = _seconds(timeout)  # First, or a bad one would leave a decision behind.
        return self._steps.wait(self.submit(request), seconds)

    def cancel(self, id: str) -> Decision:
        """End an open decision as cancelled. One that has ended is returned as it is."""
        return self._backend.cancel(_id(id))

    def claim(
        self,
        id: str,
        action: Action | Json,
        *,
        snapshot: AgentSnapshot | Json | None = None,
        key: str | None = None,
    ) -> Decision:
        """Take the one right to run the approved action, or raise Conflict.

        With a fresh `snapshot`, the policy's critical facts must be unchanged. With a `key`, the
        same claim can be repeated if its reply was lost.
        """
        body = read(ClaimBody, {"action": action, "snapshot": snapshot, "key": key})
        return self._backend.claim(_id(id), body)

    def outcome(self, id: str, success: bool, detail: str = "") -> Decision:
        """Record how a claimed action went."""
        body = read(OutcomeBody, {"success": success, "detail": detail})
        return self._backend.outcome(_id(id), body)

    def guard(self, policy: str, *, timeout: Seconds | None = None, **request: Any) -> Guard:
        """A decorator for sync and async functions: each call runs only if approved, and once.

        The other keywords are fields of the request, such as `agent`, `key` and `snapshot`. Each
        may be a function, which is given the call's own arguments.
        """
        return Guard(self._backend, policy, _seconds(timeout), request)

    def policy(
        self, name: str, *, agent: str | None = None, timeout: Seconds | None = None
    ) -> "AgentPolicy":
        """One of the workers' policies, to use wherever a policy in process would do."""
        from signoff.client.policy import RemotePolicy  # With it comes the whole inline driver.

        return RemotePolicy(self.guard(name, timeout=timeout), name, agent)

    def close(self) -> None:
        self._backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient:
    """`Client` for asyncio. Its short calls borrow a thread; its waits hold none."""

    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        self._client = Client(url, token)
        self.guard = self._client.guard
        self.policy = self._client.policy

    async def submit(self, request: Request | Json) -> Decision:
        return await asyncio.to_thread(self._client.submit, request)

    async def get(self, id: str) -> Decision:
        return await asyncio.to_thread(self._client.get, id)

    async def wait(self, id: str, timeout: Seconds | None = None) -> Decision:
        return await self._client._steps.wait_async(await self.get(id), _seconds(timeout))

    async def decide(self, request: Request | Json, timeout: Seconds | None = None) -> Decision:
        seconds = _seconds(timeout)
        return await self._client._steps.wait_async(await self.submit(request), seconds)

    async def cancel(self, id: str) -> Decision:
        return await asyncio.to_thread(self._client.cancel, id)

    async def claim(
        self,
        id: str,
        action: Action | Json,
        *,
        snapshot: AgentSnapshot | Json | None = None,
        key: str | None = None,
    ) -> Decision:
        return await asyncio.to_thread(self._client.claim, id, action, snapshot=snapshot, key=key)

    async def outcome(self, id: str, success: bool, detail: str = "") -> Decision:
        return await asyncio.to_thread(self._client.outcome, id, success, detail)

    async def close(self) -> None:
        self._client.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
