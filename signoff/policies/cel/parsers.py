"""`shell()` and `sql()`, whose results have only the fields that are known in full.

A CEL map cannot hold an error, and a key that is left out would be a quiet false under has(). So
each use of a result becomes a call of its own, which names the field that it is about to read.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from hashlib import sha256
from importlib import import_module
from typing import Any

from signoff.policies.cel import budget, engine
from signoff.policies.cel.engine import Refusal
from signoff.policies.cel.syntax import Node
from signoff.policies.cel.templates import fill
from signoff.policies.cel.variables import readings
from signoff.schemas.base import suggest

DIALECTS = ("postgres", "mysql", "sqlite")
KINDS = (
    *("select", "insert", "update", "delete", "truncate", "create", "alter", "drop"),
    *("grant", "revoke", "show", "begin", "commit", "rollback"),
)
"""Of SQL statements."""
FIELDS = {
    "shell": ("read_only", "commands", "reads", "writes"),
    "sql": ("read_only", "statements"),
}

_ARITY = {"shell": 1, "sql": 2}
_USAGE = {
    "shell": "shell takes one text; write shell(action.arguments.command)",
    "sql": 'sql takes a text and its dialect; write sql(action.arguments.query, "postgres")',
}
_ALIASES = {"postgresql": "postgres", "mariadb": "mysql"}
_PICKS = ("_[_]", "_[?_]", "_?._")


def calls(tree: Node) -> Iterator[Node]:
    return (node for node in tree.walk() if node.kind == "call" and node.name in FIELDS)


def misuses(tree: Node) -> Iterator[str]:
    """What the text alone shows to be wrong with its calls."""
    for call in calls(tree):
        name = str(call.name)
        if call.is_method or len(call.parts) != _ARITY[name]:
            yield _USAGE[name]
        elif any(part.literal_type not in (None, "string") for part in call.parts):
            yield f"{name}() takes text"
        elif name == "sql" and (given := call.parts[1]).literal_type and not _dialect(given.name):
            yield f"no SQL dialect {given.name!r}; {suggest(str(given.name), DIALECTS)}"


def load(tree: Node) -> None:
    """Import the libraries that it needs now, or its first run would pay for that."""
    for call in calls(tree):
        _load(str(call.name))


@cache
def _load(name: str) -> None:
    for given in [["true"]] if name == "shell" else [["SELECT 1", one] for one in DIALECTS]:
        _understand(name, *given)


def _understand(name: str, *given: str) -> dict[str, Any]:
    found: dict[str, Any] = import_module(f"signoff.policies.{name}").understand(*given)
    return found


def by_field(tree: Node) -> Node:
    """Reading `args` fails by itself where a command has none. Testing for them would not."""
    tests_args = any(n.name == "args" and (n.is_has or n.kind == "literal") for n in tree.walk())
    marked = _by_field(tree, {})
    return _needing_args(marked) if tests_args else marked


def _needing_args(node: Node) -> Node:
    if (node.kind, node.name) == ("call", "_parsed"):
        node = replace(node, name="_parsed_with_args")
    return node.having(*map(_needing_args, node.parts))


def _by_field(node: Node, bound: Mapping[str, str]) -> Node:
    """`bound` has the parser for each variable of a `cel.bind` that stands for a result."""
    if source := _source(node, bound):
        return _reading(*source, "")
    if node.kind == "loop":
        inner = {name: parser for name, parser in bound.items() if name not in node.binds}
        items, start = node.parts[:2]
        if "@result" not in node.binds and (source := _source(start, bound)):
            # The variable holds the operands, and each use of it is a call.
            parser, start = source
            inner |= dict.fromkeys(node.binds, parser)
            return node.having(items, start, *node.parts[2:4], _by_field(node.parts[4], inner))
        rest = (_by_field(part, inner) for part in node.parts[2:])
        return node.having(_by_field(items, bound), _by_field(start, bound), *rest)
    if (field := _field_of(node)) and (source := _source(node.parts[0], bound)):
        return node.having(_reading(*source, field), *node.parts[1:])
    return node.having(*(_by_field(part, bound) for part in node.parts))


def _field_of(node: Node) -> str | None:
    if node.kind == "call" and node.name in _PICKS and node.parts[1].literal_type == "string":
        return node.parts[1].name
    return node.name if node.kind == "select" else None


def _source(node: Node, bound: Mapping[str, str]) -> tuple[str, Node] | None:
    """If it is a parser's result, that parser and the list of its operands."""
    if node.kind == "name" and node.name in bound:
        return bound[str(node.name)], node
    if node.kind != "call" or node.name not in FIELDS:
        return None
    operands = () if node.is_method else tuple(_by_field(part, bound) for part in node.parts)
    return str(node.name), Node("list", None, operands, (1,) * len(operands))


def _reading(parser: str, operands: Node, field: str) -> Node:
    given = {"a": Node("literal", parser), "b": operands, "c": Node("literal", field)}
    return fill("_parsed(a, b, c)", given, operands)


def _dialect(name: str | None) -> str | None:
    name = (name or "").lower()
    return name if name in DIALECTS else _ALIASES.get(name)


@engine.function("_parsed(string,list<dyn>,string)")
def _parsed(name: str, operands: list[Any], field: str) -> dict[str, Any]:
    """The result with just that field, or with all."""
    if len(operands) != _ARITY[name]:
        raise Refusal(_USAGE[name])
    if not all(isinstance(one, str) for one in operands):
        raise Refusal(f"a value has the wrong type: {name}() takes text")
    if field and field not in FIELDS[name]:
        raise Refusal(f"{name}() has no {field!r}; {suggest(field, FIELDS[name])}")
    text, *dialect = operands
    if dialect and not (dialect := [*filter(None, map(_dialect, dialect))]):
        raise Refusal(f"sql() has no such dialect; known: {', '.join(DIALECTS)}")
    found = _once(name, text, *dialect)
    if "why" in found and field not in found:
        what = "the command" if name == "shell" else "the SQL"
        raise Refusal(f"{what} is not wholly understood: {found['why']}")
    return readings({key: found[key] for key in ([field] if field else FIELDS[name])})[0]


@engine.function("_parsed_with_args(string,list<dyn>,string)")
def _parsed_with_args(name: str, operands: list[Any], field: str) -> dict[str, Any]:
    found: dict[str, Any] = _parsed(name, operands, field)
    if any("args" not in command for command in found.get("commands", ())):
        raise Refusal("the command is not wholly understood: its arguments are made at run time")
    return found


def _once(name: str, text: str, *dialect: str) -> dict[str, Any]:
    if "\0" in text:  # Some programs stop reading there, and others go on.
        return {"read_only": False, "why": "it holds a NUL character"}
    parsed = (budget.current.get() or budget.Budget()).parsed
    key = (name, *dialect, sha256(text.encode()).hexdigest())
    # What is made of the text takes some room for each word, and is copied for each use.
    budget.spend(len(text))
    if key not in parsed:
        parsed[key] = _understand(name, text, *dialect)
    return parsed[key]
