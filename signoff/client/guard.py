"""Guards a Python function, or any other call, with the steps of `steps.py`."""

import inspect
import sys
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from functools import cache, partial, wraps
from types import MethodType
from typing import Any, ParamSpec, TypeVar, cast

from signoff.client.backend import steps_on
from signoff.client.functions.bound import unwrap
from signoff.client.functions.tool import Tool, finished
from signoff.client.invocation import Invocation
from signoff.client.steps import Backend, Execution, NotApproved
from signoff.errors import ConfigError
from signoff.schemas.actions import Action
from signoff.schemas.request import Request, admit

__all__ = ["Guard", "NotApproved"]

P = ParamSpec("P")
T = TypeVar("T")
Fields = Mapping[str, Any]


def _class_of(function: Callable[..., Any]) -> str:
    """The name of the class whose method this is, if it still waits for its object."""
    owner = getattr(function, "__qualname__", "").rpartition(".")[0]
    first = next(iter(inspect.signature(function).parameters), None)
    return owner if first in ("self", "cls") and not owner.endswith("<locals>") else ""


def _belongs(value: object, owner: str) -> bool:
    """A static method's `cls` is an argument like any other."""
    kinds = (*type(value).__mro__, *(value.__mro__ if isinstance(value, type) else ()))
    return any(kind.__qualname__ == owner for kind in kinds)


class Guard:
    """Made by `client.guard`. Decorate a function with it, or give it to a framework's adapter.

    Unless the call runs, it raises: NotApproved, Conflict if the approval cannot be claimed or
    what was shown has changed, InvalidAction if a value cannot be shown, or Unavailable.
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
        # Whoever guards a function owns the classes in their package, wherever it is installed.
        home = sys._getframe(1).f_globals.get("__name__", "")
        owner = _class_of(function)
        tools = cache(lambda method: Tool.of(MethodType(function, ...) if method else function))
        tools(bool(owner))  # A function that cannot be a tool fails here, not at its first call.

        def prepare(args: Any, kwargs: Any) -> tuple[Invocation, Fields]:
            if owner and args and _belongs(args[0], owner):
                method = replace(tools(True), function=MethodType(function, args[0]))
                call = Invocation(method, args[1:], kwargs, home)
            else:
                call = Invocation(tools(False), args, kwargs, home)
            fields = {
                name: partial(value, *args, **kwargs)
                for name, value in self._fields.items()
                if callable(value)
            }
            return call, {**fields, "options": [call.option]}

        @wraps(function)
        def guarded(*args: P.args, **kwargs: P.kwargs) -> Any:
            call, fields = prepare(args, kwargs)
            with self._decide(call.action, fields) as execution:
                return finished(call.run(execution.decision, execution.action))

        @wraps(function)
        async def guarded_async(*args: P.args, **kwargs: P.kwargs) -> Any:
            call, fields = prepare(args, kwargs)
            async with await self._decide_async(call.action, fields) as execution:
                return finished(await call.run(execution.decision, execution.action))

        inner = unwrap(function)
        awaited = any(map(inspect.iscoroutinefunction, (function, inner.method, inner.function)))
        return cast(Callable[P, T], guarded_async if awaited else guarded)

    def run(self, action: Action | Fields, call: Callable[[Action], T], **request: Any) -> T:
        """Have `action` decided, and give `call` the one that is approved, which may be an edit."""
        with self._decide(action, request) as execution:
            return cast(T, finished(call(execution.action)))

    async def run_async(
        self, action: Action | Fields, call: Callable[[Action], Awaitable[T]], **request: Any
    ) -> T:
        async with await self._decide_async(action, request) as execution:
            return cast(T, finished(await call(execution.action)))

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
