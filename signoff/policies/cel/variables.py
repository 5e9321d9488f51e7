"""The variables of expressions, and how the part of them that is read gets to the library."""

import math
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from decimal import Decimal
from itertools import accumulate, product
from typing import Any, NamedTuple, TypeAlias

from signoff.policies.cel import engine
from signoff.policies.known import Known
from signoff.policies.known import Path as Path
from signoff.schemas.actions import Action, Option
from signoff.schemas.request import Request

Exact = int | Decimal
Wanted: TypeAlias = "dict[str | int, Wanted] | None"
"""The keys that are read, each with what is read below it. None is all of a value."""


class Given(NamedTuple):
    request: Request
    subject: Action | Option
    now: datetime
    known: Known


def _action(given: Given) -> dict[str, Any]:
    subject = given.subject
    if isinstance(subject, Action):
        return {"name": subject.name, "persona": subject.persona, "arguments": subject.arguments}
    return {"name": subject.name, "persona": subject.persona}


VARIABLES: dict[str, Callable[[Given], Any]] = {
    "action": _action,
    "facts": lambda given: given.request.snapshot.facts,
    "entity_states": lambda given: given.request.snapshot.entity_states,
    "agent": lambda given: given.request.agent,
    "goal": lambda given: given.request.goal,
    "on_behalf_of": lambda given: given.request.on_behalf_of,
    "run": lambda given: given.request.run,
    "metadata": lambda given: given.request.metadata,
    "lookups": lambda given: dict(given.known.lookups),
    "earlier": lambda given: list(given.known.earlier),
    "now": lambda given: given.now,
}
"""Each gives JSON data or times, and is called only if an expression reads it."""


def wanted_by(paths: Iterable[Path]) -> dict[str | int, Wanted]:
    below: dict[str | int, list[Path]] = {}
    for path in paths:
        below.setdefault(path[0], []).append(path[1:])
    return {key: wanted_by(rests) if all(rests) else None for key, rests in below.items()}


def values(wanted: dict[str | int, Wanted], given: Given) -> dict[str, Any]:
    return {
        name: _only(VARIABLES[name](given), below)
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
    """Nearly always one. With several, an expression has an answer only if they agree."""
    if _fits(variables):
        return [variables]
    around: dict[Exact, tuple[float, float]] = {}
    first = _fitted(variables, lambda number: around.setdefault(number, _around(number))[0])
    inexact = sorted(number for number, (low, high) in around.items() if low != high)
    if not inexact:
        return [first]
    lows = {number: low for number, (low, _) in around.items()}
    others = _roundings([around[number] for number in inexact])
    chosen = (lows | dict(zip(inexact, one, strict=True)) for one in others)
    return [first, *(_fitted(variables, one.__getitem__) for one in chosen)]


def _around(number: Exact) -> tuple[float, float]:
    """The doubles on either side of it, or twice the one that is written the same."""
    near = float(number)
    written = Decimal(repr(near))
    low = near if written <= number else math.nextafter(near, -math.inf)
    return low, near if written >= number else math.nextafter(near, math.inf)


def _roundings(ascending: list[tuple[float, float]]) -> Iterator[list[float]]:
    """Ways to round numbers, other than all down. If all went one way, unlike ones could meet."""
    yield [high for _, high in ascending]
    # Any two of eight neighbours go opposite ways in some, which moves their difference most.
    for bit, flip in product(range(min(3, (len(ascending) - 1).bit_length())), (0, 1)):
        yield [pair[(rank >> bit & 1) ^ flip] for rank, pair in enumerate(ascending)]
    if len(ascending) > 8:  # This one keeps them all apart, and in order.
        lows = (low for low, _ in ascending)
        yield list(accumulate(lows, lambda last, low: max(low, math.nextafter(last, math.inf))))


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


def _fitted(value: Any, double: Callable[[Exact], float]) -> Any:
    """Each number that CEL cannot hold is replaced by its `double`."""
    if isinstance(value, dict):
        return {engine.whole(key): _fitted(item, double) for key, item in value.items()}
    if isinstance(value, list):
        return [_fitted(item, double) for item in value]
    if isinstance(value, str):
        return engine.whole(value)
    if isinstance(value, datetime):
        return engine.Moment.combine(value.date(), value.timetz())
    if isinstance(value, Decimal) or (isinstance(value, int) and not _fits(value)):
        return double(value)
    return float(value) if isinstance(value, float) else value
