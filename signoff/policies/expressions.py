"""CEL, the language of rules and checks."""

import math
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from itertools import product, takewhile
from typing import TYPE_CHECKING, Any

from signoff.policies.cel import engine
from signoff.policies.cel.engine import VARIABLES, Broken
from signoff.policies.cel.reads import Path, reads
from signoff.policies.cel.strict import by_wall_clock, respell, rewrite
from signoff.schemas.actions import Action, Option
from signoff.schemas.base import suggest
from signoff.schemas.config import PolicySpec
from signoff.schemas.request import Request

if TYPE_CHECKING:
    from cel_expr_python.cel import Activation, Expression

__all__ = ["Broken", "Scope", "at", "compile_expression", "facts_read", "paths_in", "sources_in"]

_FIELDS = ("name", "arguments", "persona")


@dataclass(frozen=True)
class Program:
    expression: "Expression"
    paths: tuple[Path, ...]
    sees_absence: bool
    """Whether it would notice that an option has no arguments yet, where others break on it."""
    other_reading: "Expression | None" = None
    """If it reads the hour or day of a time without naming a zone. The two must agree."""


@lru_cache(maxsize=4096)
def compile_expression(source: str) -> Program:
    """Raises ValueError for bad syntax or a variable that will never exist."""
    tree = respell(engine.parse(source))
    # One that is used outside its macro breaks the rule, but must not keep a worker from starting.
    bound = {name for node in tree.walk() for name in node.binds}
    paths, sees_absence = [], False
    for path, tested in reads(tree):
        name, field = str(path[0]), path[1] if len(path) > 1 else None
        if name in VARIABLES:
            paths.append(path)
        elif name not in bound:
            known = suggest(name, VARIABLES)
            raise ValueError(f"unknown variable {name!r}; {known}; text goes in quotes")
        if name == "action":
            sees_absence |= field is None or (field == "arguments" and tested[1])
    for node in tree.walk():
        of_action = node.kind == "select" and node.parts[0].kind == "name"
        of_action = of_action and node.parts[0].name == "action" and "action" not in bound
        if of_action and node.name not in _FIELDS:
            raise ValueError(f"an action has no {node.name!r}; {suggest(str(node.name), _FIELDS)}")
    local = by_wall_clock(tree)
    other = None if local == tree else engine.build(rewrite(local))
    return Program(engine.build(rewrite(tree)), tuple(dict.fromkeys(paths)), sees_absence, other)


def sources_in(policy: PolicySpec) -> dict[Path, str]:
    """Each expression that a policy holds, by its place."""
    sources: dict[Path, str | None] = {
        **{("rules", i, "when"): rule.when for i, rule in enumerate(policy.rules)},
        **{("checks", "custom", i): check.require for i, check in enumerate(policy.checks.custom)},
        **{("limits", i, "when"): limit.when for i, limit in enumerate(policy.limits)},
    }
    return {place: source for place, source in sources.items() if source}


def paths_in(source: str) -> list[Path]:
    """The values that an expression spells out, such as ("facts", "items", 0, "price")."""
    return list(compile_expression(source).paths)


def facts_read(source: str) -> set[tuple[str, ...]]:
    """The paths under `facts` at or below which it may read. The empty path is all of them."""
    return {
        tuple(map(str, takewhile(lambda step: isinstance(step, str), path[1:])))
        for path in paths_in(source)
        if path[0] == "facts"
    }


def at(value: object, path: Path) -> list[object]:
    """What a path reads, in a list. That is empty if nothing is there, which is not null."""
    for step in path:
        if not isinstance(value, dict):
            break
        if step not in value:
            return []
        value = value[step]
    return [value]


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


def _readings(variables: dict[str, Any]) -> list[dict[str, Any]]:
    """Nearly always one. With two, an expression has an answer only if they agree."""
    if _fits(variables):
        return [variables]
    rounded: list[Any] = []
    low = _fitted(variables, -math.inf, rounded)
    return [low, _fitted(variables, math.inf, [])] if rounded else [low]


class Scope:
    """What expressions can see of one request."""

    def __init__(self, request: Request) -> None:
        self._known = _readings(
            {
                "facts": request.snapshot.facts,
                "entity_states": request.snapshot.entity_states,
                "agent": request.agent,
            }
        )
        self._set_action({})

    def about(self, subject: Action | Option) -> "Scope":
        """Set `action`. An option has no arguments yet, so whatever reads them is broken."""
        action: dict[str, Any] = {"name": subject.name, "persona": subject.persona}
        if isinstance(subject, Action):
            action["arguments"] = subject.arguments
        self._set_action(action)
        return self

    def _set_action(self, action: dict[str, Any]) -> None:
        self._action = action
        self._activations: list[Activation] = []

    def holds(self, source: str) -> bool:
        program = compile_expression(source)
        if program.sees_absence and "arguments" not in self._action:
            raise Broken("'arguments' is missing")
        if not self._activations:
            readings = product(self._known, _readings({"action": self._action}))
            self._activations = [engine.environment().Activation(a | b) for a, b in readings]
        answer = None
        for activation in self._activations:
            result = engine.run(program.expression, activation, source)
            if result is not True and result is not False:
                raise Broken("its result is neither true nor false")
            if answer is not None and result is not answer:
                raise Broken("a number has more digits than a rule can compare")
            if (
                program.other_reading
                and engine.run(program.other_reading, activation) is not result
            ):
                raise Broken("a time's own offset and UTC give different answers; name a zone")
            answer = result
        return bool(answer)
