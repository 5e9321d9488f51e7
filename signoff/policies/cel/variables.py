"""The variables of expressions, and how the part of them that is read gets to the library."""

import math
from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import Any, TypeAlias

from signoff.policies.cel import engine
from signoff.schemas.actions import Action, Option
from signoff.schemas.request import Request

Path = tuple[str | int, ...]
Wanted: TypeAlias = "dict[str | int, Wanted] | None"
"""The keys that are read, each with what is read below it. None is all of a value."""


def _action(request: Request, subject: Action | Option) -> dict[str, Any]:
    if isinstance(subject, Action):
        return {"name": subject.name, "persona": subject.persona, "arguments": subject.arguments}
    return {"name": subject.name, "persona": subject.persona}


VARIABLES: dict[str, Callable[[Request, Action | Option], Any]] = {
    "action": _action,
    "facts": lambda request, _: request.snapshot.facts,
    "entity_states": lambda request, _: request.snapshot.entity_states,
    "agent": lambda request, _: request.agent,
}
"""Each gives JSON data, and is called only if an expression reads it."""


def wanted_by(paths: Iterable[Path]) -> dict[str | int, Wanted]:
    below: dict[str | int, list[Path]] = {}
    for path in paths:
        below.setdefault(path[0], []).append(path[1:])
    return {key: wanted_by(rests) if all(rests) else None for key, rests in below.items()}


def values(
    wanted: dict[str | int, Wanted], request: Request, subject: Action | Option
) -> dict[str, Any]:
    return {
        name: _only(VARIABLES[name](request, subject), below)
        for name, below in wanted.items()
        if isinstance(name, str)
    }


def _only(value: Any, wanted: Wanted) -> Any:
    if wanted is None or type(value) is not dict:
        return value
    kept = {}
    for key, below in wanted.items():
        if key in value:
            kept[key] = value[key] if below is None else _only(value[key], below)
    return kept


def readings(variables: dict[str, Any]) -> list[dict[str, Any]]:
    """Nearly always one. With two, an expression has an answer only if they agree."""
    if _fits(variables):
        return [variables]
    rounded: list[Any] = []
    low = _fitted(variables, -math.inf, rounded)
    return [low, _fitted(variables, math.inf, [])] if rounded else [low]


def _fits(value: Any) -> bool:
    """Whether the library reads it rightly as it stands."""
    kind = type(value)
    if kind is str:
        return "\0" not in value
    if kind is dict:
        return "\0" not in "".join(value) and all(map(_fits, value.values()))
    if kind is list:
        return all(map(_fits, value))
    if kind is int:
        return bool(-(2**63) <= value < 2**64)
    return kind is float or kind is bool or value is None


def _fitted(value: Any, toward: float, rounded: list[Any]) -> Any:
    """Each number that CEL cannot hold is moved to the next double on one side, and noted."""
    if isinstance(value, dict):
        return {engine.whole(key): _fitted(item, toward, rounded) for key, item in value.items()}
    if isinstance(value, list):
        return [_fitted(item, toward, rounded) for item in value]
    if isinstance(value, str):
        return engine.whole(value)
    if isinstance(value, Decimal) or (isinstance(value, int) and not _fits(value)):
        near = float(value)
        written = Decimal(repr(near))
        if written != value:
            rounded.append(value)
        on_that_side = written >= value if toward > 0 else written <= value
        return near if on_that_side else math.nextafter(near, toward)
    return float(value) if isinstance(value, float) else value
