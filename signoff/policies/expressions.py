"""CEL, the language of rules and checks."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile
from typing import TYPE_CHECKING

from signoff.policies.addresses import holes_in
from signoff.policies.cel import costs, engine, parsers
from signoff.policies.cel.engine import Broken
from signoff.policies.cel.reads import path_of, reads
from signoff.policies.cel.strict import HOW_TO_SUM, by_wall_clock, misuses_sum, respell, rewrite
from signoff.policies.cel.syntax import Node
from signoff.policies.cel.variables import VARIABLES, Path
from signoff.schemas.base import suggest
from signoff.schemas.config import PolicySpec

if TYPE_CHECKING:
    from cel_expr_python.cel import Expression

__all__ = ["Broken", "at", "compile_expression", "facts_read", "paths_in", "sources_in"]

_SIMPLE = {"_&&_", "_||_", "!_", "_==_", "_!=_", "_<_", "_<=_", "_>_", "_>=_", "@in", "_[_]"}
_FIELDS = ("name", "arguments", "persona")


@dataclass(frozen=True, eq=False)
class Program:
    source: str
    trees: tuple[Node, ...]
    """Two if it reads the hour or day of a time without naming a zone. They must agree."""
    expressions: tuple["Expression", ...]
    """One for each tree."""
    paths: tuple[Path, ...]
    indexed: frozenset[Path]
    """The lists that a macro seeks its items in."""
    names: frozenset[str] | None
    """If it is false for an action with any other name."""
    is_simple: bool
    """Whether it only picks values and compares them, and so needs no budget."""
    sees_absence: bool
    """Whether it would notice that an option has no arguments yet, where others break on it."""
    reads_known: bool
    """Whether it reads `lookups` or `earlier`, which may be unknown."""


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
            if misuses_sum(tree):  # Written like a macro, which would have bound the name.
                raise ValueError(HOW_TO_SUM)
            known = suggest(name, VARIABLES)
            raise ValueError(f"unknown variable {name!r}; {known}; text goes in quotes")
        if name == "action":
            sees_absence |= field is None or (field == "arguments" and tested[1])
    for node in tree.walk():
        of_action = node.kind == "select" and node.parts[0].kind == "name"
        of_action = of_action and node.parts[0].name == "action" and "action" not in bound
        if of_action and node.name not in _FIELDS:
            raise ValueError(f"an action has no {node.name!r}; {suggest(str(node.name), _FIELDS)}")
    parsers.load(tree)
    readings = dict.fromkeys([tree, by_wall_clock(tree)])
    marked = [costs.mark(parsers.by_field(one)) for one in readings]
    trees = tuple(costs.bound(rewrite(one)) for one in marked)
    return Program(
        source,
        trees,
        tuple(map(engine.build, trees)),
        tuple(dict.fromkeys(paths)),
        frozenset(costs.indexed(marked[0])),
        _names(tree),
        all(n.kind != "loop" and (n.kind != "call" or n.name in _SIMPLE) for n in tree.walk()),
        sees_absence,
        any(path[0] in ("lookups", "earlier") for path in paths),
    )


def _names(node: Node) -> frozenset[str] | None:
    """In CEL, one false operand makes `&&` false, even if the other is an error."""
    if node.kind != "call" or len(node.parts) != 2:
        return None
    if node.name in ("_&&_", "_||_"):
        left, right = map(_names, node.parts)
        if left is None or right is None:
            return (right if left is None else left) if node.name == "_&&_" else None
        return left & right if node.name == "_&&_" else left | right
    if path_of(node.parts[0]) != (("action", "name"), (False, False)):
        return None
    given = node.parts[1]
    if node.name == "_==_":
        listed: tuple[Node, ...] = (given,)
    elif node.name == "@in" and given.kind == "list" and not given.rest:
        listed = given.parts
    else:
        return None
    texts = all(one.literal_type == "string" for one in listed)
    return frozenset(one.name or "" for one in listed) if texts else None


def sources_in(policy: PolicySpec, *, shadows: bool = True) -> dict[Path, str]:
    """Each expression that a policy holds, by its place."""
    sources: dict[Path, str | None] = {
        **{("lookups", name, "when"): lookup.when for name, lookup in policy.lookups.items()},
        **{
            ("lookups", name, "get", i): hole
            for name, lookup in policy.lookups.items()
            for i, hole in enumerate(holes_in(lookup.get or ""))
        },
        **{
            ("rules", i, "when"): rule.when
            for i, rule in enumerate(policy.rules)
            if shadows or not rule.shadow
        },
        **{("checks", "custom", i): check.require for i, check in enumerate(policy.checks.custom)},
        **{("limits", i, "when"): limit.when for i, limit in enumerate(policy.limits)},
        **{("limits", i, "per"): limit.per_expression for i, limit in enumerate(policy.limits)},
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
