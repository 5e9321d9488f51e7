"""Guards a Python function, or any other call, with the steps of `steps.py`."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar, cast

from signoff.client.backend import steps_on
from signoff.client.steps import Backend, Execution, NotApproved
from signoff.errors import ConfigError
from signoff.policies.tools import Tool
from signoff.schemas.actions import Action
from signoff.schemas.request import Request, admit

__all__ = ["Guard", "NotApproved"]

P = ParamSpec("P")
T = TypeVar("T")
Fields = Mapping[str, Any]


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
        self._steps = steps_on(backend)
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
        with self._decide(action, request) as execution:
            result = call(execution.action)
            if inspect.iscoroutine(result):  # Its work would happen after its outcome.
                result.close()
                raise ConfigError("the call returned a coroutine; guard an `async def` instead")
            return result

    async def run_async(
        self, action: Action | Fields, call: Callable[[Action], Awaitable[T]], **request: Any
    ) -> T:
        async with await self._decide_async(action, request) as execution:
            return await call(execution.action)

    def _decide(self, action: Action | Fields, given: Fields) -> Execution:
        decision = self._steps.decide(self._request(action, given), self._timeout)
        return Execution(self._steps, decision, self._fresh(given))

    async def _decide_async(self, action: Action | Fields, given: Fields) -> Execution:
        decision = await self._steps.decide_async(self._request(action, given), self._timeout)
        return Execution(self._steps, decision, self._fresh(given))

    def _request(self, action: Action | Fields, given: Fields) -> Request:
        fields = {name: v() if callable(v) else v for name, v in {**self._fields, **given}.items()}
        return admit({**fields, "action": action})

    def _fresh(self, given: Fields) -> object:
        """A snapshot that comes from a function is taken again, now that the wait is over."""
        snapshot = given.get("snapshot", self._fields.get("snapshot"))
        return snapshot() if callable(snapshot) else None
