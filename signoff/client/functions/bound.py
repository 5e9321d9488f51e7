"""The values that a callable brings with it: a partial's arguments, and a method's object."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from inspect import Parameter
from typing import Any, NamedTuple

from signoff.client.functions.attributes import reads
from signoff.client.functions.showing import View, show, state


class Unwrapped(NamedTuple):
    function: Callable[..., Any]
    """The innermost one, which has the name, the docstring and the type hints."""
    args: tuple[Any, ...]
    keywords: dict[str, Any]
    method: Callable[..., Any] | None
    """What is called on the first of `args`, if that is its object."""


def unwrap(function: Any) -> Unwrapped:
    args: tuple[Any, ...] = ()
    keywords: dict[str, Any] = {}
    method = None
    while True:
        if isinstance(function, partial):
            args, keywords = (*function.args, *args), function.keywords | keywords
            function, method = function.func, None if function.args else method
        elif inspect.ismethod(function):
            args = (function.__self__, *args)
            function = method = function.__func__
        elif hasattr(function, "__wrapped__"):
            function = function.__wrapped__
        elif inspect.isfunction(call := type(function).__call__) and not isinstance(function, type):
            args = (function, *args)
            function = method = call
        else:
            return Unwrapped(function, args, keywords, method)


def bound_values(
    outer: Callable[..., Any],
    home: str = "",
    given: Mapping[str, Any] | None = None,
    view: View = "shown",
) -> dict[str, Any]:
    """As they are now, by their parameters' names. Raises InvalidAction if one cannot be shown.

    `given` are the call's own arguments, which tell what it will look up in its object.
    """
    function, args, keywords, method = unwrap(outer)
    values = dict(keywords)
    owner = getattr(function, "__self__", None)  # Of a method that is written in C.
    if owner is not None and not inspect.ismodule(owner):
        values["self"] = owner
    parameters = inspect.signature(function).parameters.values() if args else ()
    names = [p.name for p in parameters if p.kind < Parameter.VAR_POSITIONAL]
    shown = {}
    if method:
        name = names.pop(0) if names else "self"
        if (used := state(args[0], reads(method, given), view, home)) is not None:
            shown[name] = used
        args = args[1:]
    values |= zip(names, args, strict=False)
    for parameter in parameters:
        if parameter.kind is Parameter.VAR_POSITIONAL and args[len(names) :]:
            values[f"*{parameter.name}"] = args[len(names) :]
    return shown | {name: show(value, name, home=home) for name, value in values.items()}
