"""What is wrong with an expression that loads."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from signoff.policies.cel import engine, parsers, patterns
from signoff.policies.cel.engine import Broken
from signoff.policies.cel.reads import is_constant
from signoff.policies.cel.strict import HOW_TO_SUM, misuses_sum, respell, rewrite
from signoff.policies.cel.syntax import Node
from signoff.policies.cel.variables import VARIABLES
from signoff.schemas.base import suggest

_METHODS = (
    *("contains", "startsWith", "endsWith", "matches", "all", "exists", "filter", "map"),
    *("lowerAscii", "upperAscii", "trim", "split", "replace", "join", "sum"),
)
_FUNCTIONS = (
    *("size", "has", "int", "uint", "double", "string", "timestamp", "duration"),
    *parsers.FIELDS,
)
_UNDECLARED = re.compile(r"undeclared reference to '([^']+)'")
_MISAPPLIED = re.compile(r"found no matching overload for '([A-Za-z][\w.]*)' applied to '(.*)'")
# The checker wants one type on both sides of these, which the evaluator does not.
_LENIENT = {"or", "orValue", "math.ceil", "math.floor", "math.round", "math.trunc"}
_LENIENT |= {"math.isNaN", "math.isInf", "math.isFinite"}
_LENIENT |= {"sum", *parsers.FIELDS}  # Ours, of which the checker has never heard.


def mistakes(source: str) -> list[str]:
    """Each part of a valid expression that can never work as it was meant."""
    tree = respell(engine.parse(source))
    return list(dict.fromkeys([*_calls(source, tree), *_arguments(tree, {})]))


def _calls(source: str, tree: Node) -> Iterator[str]:
    calls = {node.name: node for node in tree.walk() if node.kind == "call"}
    if misuses_sum(tree):
        yield HOW_TO_SUM
    yield from parsers.misuses(tree)
    for complaint in engine.complaints(source.replace("existsOne", "exists_one"), tuple(VARIABLES)):
        found = _UNDECLARED.match(complaint) or _MISAPPLIED.match(complaint)
        if not found or (name := found[1]) in _LENIENT:
            continue
        call = calls.get(name)
        if call and call.is_method and name in _FUNCTIONS and len(call.parts) == 1:
            yield f"write {name}(x), not x.{name}()"
        elif call and not call.is_method and name in _METHODS:
            yield f"write x.{name}(…), not {name}(x)"
        elif found.re is _MISAPPLIED:
            yield f"{name} cannot be applied to {found[2]}"
        elif call:
            yield f"CEL has no function {name!r}; {suggest(name, (*_METHODS, *_FUNCTIONS))}"
        elif name not in engine.NAMESPACES:
            yield f"unknown variable {name!r}; {suggest(name, VARIABLES)}"


def _arguments(node: Node, ranges: Mapping[str, Node]) -> Iterator[str]:
    """`ranges` are where the enclosing macros' variables take their values from."""
    if node.kind == "call" and len(node.parts) == 2:
        given = node.parts[1]
        if node.name == "matches":
            yield from _patterns(given, ranges)
        elif (node.name or "").startswith("get"):
            zoned = engine.parse("timestamp(0).getHours(zone)")
            if given.literal_type == "string" and not _values(zoned.having(zoned.parts[0], given)):
                yield f"no time zone {given.name!r}; write it like 'Europe/Oslo' or '+01:00'"
    # A macro's variable goes through its range, and that of cel.bind is its start.
    inner = {name: node.parts[name != node.name] for name in node.binds - {"@result"}}
    for part in node.parts:
        yield from _arguments(part, {**ranges, **inner})


def _patterns(given: Node, ranges: Mapping[str, Node]) -> Iterator[str]:
    origins = [ranges[n.name or ""] for n in given.walk() if n.kind == "name" and n.name in ranges]
    pieces = [n.name or "" for o in (given, *origins) for n in o.walk() if n.kind == "literal"]
    whole = [text for text in _candidates(given, ranges) if isinstance(text, str)]
    if any(map(patterns.has_stray_backspace, whole or pieces)):
        yield (
            r'a pattern holds a backspace, which is what "\b" means in CEL and in YAML; '
            r"""for a word boundary write r"\b", and put the expression in 'single quotes'"""
        )
    elif any("\b" in text for text in whole):
        yield r'a pattern holds a backspace; write it as r"\x08", or a word boundary as r"\b"'
    for pattern in whole:
        if not patterns.is_valid(pattern):
            yield (
                f"the pattern {pattern!r} is not a valid regular expression; close its brackets, "
                "escape what is plain text, and use no lookaround or backreference"
            )


def _candidates(node: Node, ranges: Mapping[str, Node]) -> list[Any]:
    """The values that it may have, as far as the text alone tells."""
    if node.kind == "name" and node.name in ranges:
        found = _values(ranges[node.name or ""])
        return [*found[0]] if found and isinstance(found[0], list | dict) else found
    if node.kind == "call" and node.name == "_?_:_":
        return [value for branch in node.parts[1:] for value in _candidates(branch, ranges)]
    return _values(node)


def _values(node: Node) -> list[Any]:
    with suppress(Broken):
        if is_constant(node):
            return [engine.run(engine.build(rewrite(node)), None)]
    return []
