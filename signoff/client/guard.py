"""One approval, one execution: ask, wait, claim, run, report. Everything that runs a call on an
approval from the workers goes through here."""

import asyncio
import inspect
import time
import uuid
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar, cast

from signoff.client.backend import Backend, wait, wait_async
from signoff.errors import ConfigError, SignoffError, Unavailable
from signoff.logs import log
from signoff.policies.tools import Tool
from signoff.schemas.actions import Action
from signoff.schemas.bodies import ClaimBody, OutcomeBody
from signoff.schemas.decision import Decision
from signoff.schemas.request import Request, admit, read

_RETRY_FOR = 5.0

P = ParamSpec("P")
T = TypeVar("T")
Fields = Mapping[str, Any]


class NotApproved(SignoffError):
    """The call did not run. `decision` says how it ended, and the message is fit for a model."""

    def __init__(self, decision: Decision) -> None:
        instead = f"\nDo this instead: {decision.instead}" if decision.instead else ""
        super().__init__(f"The call did not run ({decision.status}): {decision.reason}{instead}")
        self.decision = decision

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.decision,)


def _insisting(call: Callable[[], Decision]) -> Decision:
    """For calls that are safe to repeat when their reply was lost."""
    deadline = time.monotonic() + _RETRY_FOR
    while True:
        try:
            return call()
        except Unavailable:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.25)


async def _undoable(call: Callable[[], T], undo: Callable[[T], object]) -> T:
    """A thread cannot be cancelled, so if its task is, let it finish and then take that back."""
    running = asyncio.ensure_future(asyncio.to_thread(call))
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        with suppress(SignoffError):
            await asyncio.to_thread(undo, await running)
        raise


class Guard:
    """Made by `client.guard`. Decorate a function with it, or give it to a framework's adapter.

    Unless the call runs, it raises: NotApproved, Conflict if the approval cannot be claimed, or
    Unavailable.
    """

    def __init__(
        self, backend: Backend, policy: str, timeout: float | None, fields: Fields
    ) -> None:
        if not isinstance(policy, str):
            raise ConfigError('a guard needs the name of a policy: @client.guard("refunds")')
        self._backend = backend
        self._timeout = timeout
        self._fields = {"policy": policy, **fields}

    def __call__(self, function: Callable[P, T]) -> Callable[P, T]:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise ConfigError("a generator cannot be guarded: it does its work after it returns")
        first = next(iter(inspect.signature(function).parameters), None)
        owners = 1 if first in ("self", "cls") else 0  # Whose method it is, is no argument.
        tool = Tool.of(partial(function, *[None] * owners))  # type: ignore[arg-type]

        def prepare(*args: Any, **kwargs: Any) -> tuple[Action, Callable[[Action], Any], Fields]:
            values = tool.bind(args[owners:], kwargs)
            bound = replace(tool, function=partial(function, *args[:owners]))
            fields = {
                name: partial(value, *args, **kwargs)
                for name, value in self._fields.items()
                if callable(value)
            }
            return (
                tool.action(values),
                lambda approved: bound.call(tool.read(approved, values)),
                {**fields, "options": [tool.option]},
            )

        @wraps(function)
        def guarded(*args: P.args, **kwargs: P.kwargs) -> Any:
            action, call, fields = prepare(*args, **kwargs)
            return self.run(action, call, **fields)

        @wraps(function)
        async def guarded_async(*args: P.args, **kwargs: P.kwargs) -> Any:
            action, call, fields = prepare(*args, **kwargs)
            return await self.run_async(action, call, **fields)

        awaited = any(map(inspect.iscoroutinefunction, (function, inspect.unwrap(function))))
        return cast(Callable[P, T], guarded_async if awaited else guarded)

    def run(self, action: Action | Fields, call: Callable[[Action], T], **request: Any) -> T:
        """Have `action` decided, and give `call` the one that is approved, which may be an edit."""
        decision = self._decide(self._request(action, request))
        with self._executing(decision, self._fresh(request)) as approved:
            result = call(approved)
            if inspect.iscoroutine(result):  # Its work would happen after its outcome.
                result.close()
                raise ConfigError("the call returned a coroutine; guard an `async def` instead")
            return result

    async def run_async(
        self, action: Action | Fields, call: Callable[[Action], Awaitable[T]], **request: Any
    ) -> T:
        decision = await self._decide_async(self._request(action, request))
        approved = await _undoable(
            partial(self._claim, decision, self._fresh(request)),
            lambda _: self._report(decision, "it was cancelled before it ran"),
        )
        try:
            result = await call(approved)
        except Exception as error:
            await asyncio.to_thread(self._report, decision, type(error).__name__)
            raise
        await asyncio.to_thread(self._report, decision, None)
        return result

    def _request(self, action: Action | Fields, given: Fields) -> Request:
        fields = {name: v() if callable(v) else v for name, v in {**self._fields, **given}.items()}
        return admit({**fields, "action": action})

    def _fresh(self, given: Fields) -> object:
        """A snapshot that comes from a function is taken again, now that the wait is over."""
        snapshot = given.get("snapshot", self._fields.get("snapshot"))
        return snapshot() if callable(snapshot) else None

    @contextmanager
    def _executing(self, decision: Decision, snapshot: object) -> Iterator[Action]:
        """An interrupt or a crash in between reports nothing, so the outcome stays unknown."""
        approved = self._claim(decision, snapshot)
        try:
            yield approved
        except Exception as error:  # Its message may hold anything, and would end up in Slack.
            self._report(decision, type(error).__name__)
            raise
        self._report(decision, None)

    def _decide(self, request: Request) -> Decision:
        """A decision that nobody waits for any more is withdrawn, so that nobody is asked."""
        decision = self._backend.submit(request)
        try:
            decision = wait(self._backend, decision, self._timeout)
        finally:
            decision = self._withdrawn(decision)
        return decision

    async def _decide_async(self, request: Request) -> Decision:
        decision = await _undoable(partial(self._backend.submit, request), self._withdrawn)
        try:
            decision = await wait_async(self._backend, decision, self._timeout)
        finally:
            if not decision.ended:
                decision = await asyncio.to_thread(self._withdrawn, decision)
        return decision

    def _withdrawn(self, decision: Decision) -> Decision:
        with suppress(Unavailable):
            return decision if decision.ended else self._backend.cancel(decision.id)
        return decision

    def _claim(self, decision: Decision, snapshot: object = None) -> Action:
        if not decision.approved:
            raise NotApproved(decision)
        given = {"action": decision.action, "snapshot": snapshot, "key": uuid.uuid4().hex}
        body = read(ClaimBody, given)
        _insisting(lambda: self._backend.claim(decision.id, body))
        return body.action

    def _report(self, decision: Decision, failure: str | None) -> None:
        """It has run, so a report that fails must not look like a call that failed."""
        body = OutcomeBody(success=failure is None, detail=failure or "")
        try:
            _insisting(lambda: self._backend.outcome(decision.id, body))
        except SignoffError as error:
            log.warning("outcome not recorded", decision=decision.id, error=str(error))
