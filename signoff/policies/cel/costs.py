"""Rewrites a tree so that its work grows in line with the data, or is charged to the budget.

The library cannot be interrupted, and counts only its macros' steps. Work outgrows the data in two
ways: a macro goes over the same large value at each step, or one function multiplies the sizes of
its operands. Small values never leave the library, since each call of Python waits for the GIL.

`mark` sees what the author wrote, and `bound` what the strict operators have made of it.
"""

from collections.abc import Set
from dataclasses import dataclass, field
from typing import Any

from signoff.policies.cel import budget, engine
from signoff.policies.cel.engine import NAMESPACES, TYPES, Refusal
from signoff.policies.cel.reads import path_of, reads
from signoff.policies.cel.syntax import Node
from signoff.policies.cel.templates import apply, bind, fill
from signoff.policies.cel.variables import VARIABLES, Path

_ITEM_BYTES = 48
_MAX_COMPARISONS = 10**10  # Of characters, in a search that starts afresh at each. About 0.3 s.
_MAX_COMPARED_IN_PAIRS = 2_000  # About 0.4 s.
_ONCE = "@once"
_RESULT = Node("name", "@result")

_PICKS = {"_[_]", "_[?_]", "_?._", "orValue", "or", "value"}
_KEEPS_NOTHING = {
    *("contains", "startsWith", "endsWith", "matches", "indexOf", "lastIndexOf", "charAt"),
    *("_==_", "_!=_", "_<_", "_<=_", "_>_", "_>=_", "@in", "size", "type", "hasValue"),
    "sum",
}
_BUILDS = {"lowerAscii", "upperAscii", "trim", "split", "replace", "join", "format", "reverse"}
_BUILDS |= {"sort", "distinct", "flatten", "slice", "sum", "decode", "encode", "_+_", "_?_:_"}
_BUILDS |= {"_parsed"}

_IS_TEXT = "type(a) == string || type(a) == bytes"
_IS_SCALAR = "type(a) != list && type(a) != map"
_SEARCH = "size(b) < 256 || _search(a, b, 0)"
_SPLIT = f"size(a) < 256 || _search(a, b, {_ITEM_BYTES})"
_REPLACE = "size(a) * (size(b) + size(c)) < 4096 || _search(a, b, size(c))"
_TEMPLATES = {
    ("@scan", 1): f"({_IS_TEXT} ? size(a) < 256 : {_IS_SCALAR}) || _spend(0) ? a : a",
    ("@keep", 1): f"""
        ({_IS_TEXT} ? size(a) < 256 || _spend(size(a))
        : {_IS_SCALAR} || (_spend(0) ? _keep([a]) : false)) ? a : a
    """,
    ("@in_index", 3): """
        type(a) == string && type(b) == map ? a in b
        : type(a) == string && has(c.texts) ? a in c.texts
        : type(a) == int && has(c.numbers) ? a in c.numbers
        : _spend(0) ? (a in b ? true : !_among([a, b])) : false
    """,
    ("range", 2): f"b < 16 || _spend(b * {_ITEM_BYTES}) ? op(a, b) : []",
    ("distinct", 1): f"size(a) <= {_MAX_COMPARED_IN_PAIRS} || _hashable(a) ? op(a) : []",
    ("split", 2): f"{_SPLIT} ? op(a, b) : []",
    ("split", 3): f"{_SPLIT} ? op(a, b, c) : []",
}
# These outgrow their first operand only if the request supplies another.
_UNLESS_LITERAL = {
    ("contains", 2): "size(b) < 256 ? op(a, b) : _contains(a, b)",
    ("join", 2): "size(b) < 16 || _spend(size(a) * size(b)) ? op(a, b) : ''",
    ("replace", 3): f"{_REPLACE} ? op(a, b, c) : ''",
    ("replace", 4): f"{_REPLACE} ? op(a, b, c, d) : ''",
    **{(name, 2): f"{_SEARCH} ? op(a, b) : 0" for name in ("indexOf", "lastIndexOf")},
    **{(name, 3): f"{_SEARCH} ? op(a, b, c) : 0" for name in ("indexOf", "lastIndexOf")},
}
# `map` and `filter` copy their whole result for each item. So it is kept as [full runs, last run].
_APPEND = """[
    size(a[1]) < 32 ? a[0] : a[0] + [a[1]],
    (size(a[1]) < 32 ? a[1] : []) + b
]"""


@dataclass
class _Macro:
    """An outermost macro, while its steps are marked."""

    once: dict[Node, str] = field(default_factory=dict)
    """What is the same at every step, and the name under which it is worked out once."""


def mark(
    node: Node,
    names: Set[str] = frozenset(),
    macro: _Macro | None = None,
    item: str | None = None,
    use: str | None = "@keep",
) -> Node:
    """Wrap what a macro reads at each step in `use`, which says what becomes of the value.

    `names` are the macros' variables. `item` is one whose values are each read only once.
    """
    if macro and _is_repeated(node, names):
        node = Node("name", macro.once.setdefault(node, f"{_ONCE}{len(macro.once)}"))
        return _call(use, node) if use else node
    if node.kind == "loop":
        return _mark_loop(node, names, macro, item)
    if (
        macro
        and (node.kind, node.name) == ("call", "@in")
        and (path := _sent(node.parts[1], names))
    ):
        sought = mark(node.parts[0], names, macro, item, "@scan")
        return _call("@in_index", sought, node.parts[1], Node("name", index_name(path)))
    uses: list[str | None] = ["@scan" if node.name in _KEEPS_NOTHING else "@keep"] * len(node.parts)
    if _picks(node) and _root(node, names):
        uses[0] = None  # Only the piece counts.
    elif node.name == "_?_:_":
        uses[1:] = use, use
    elif node.is_method and node.parts[0].kind == "name" and node.parts[0].name in NAMESPACES:
        uses[0] = None
    done = node.having(
        *(mark(part, names, macro, item, how) for part, how in zip(node.parts, uses, strict=True))
    )
    root = None if node.is_has else _root(node, names)
    is_data = root in (*names, _ONCE) or (root or "").removeprefix(".") in VARIABLES
    return _call(use, done) if macro and use and is_data and root not in (item, "@result") else done


def _mark_loop(loop: Node, names: Set[str], macro: _Macro | None, item: str | None) -> Node:
    start = [mark(part, names, macro, item, "@scan") for part in loop.parts[:2]]
    within, inner = names | loop.binds, macro
    if "@result" in loop.binds:
        inner, item = macro or _Macro(), None if macro else loop.name
    elif item in loop.binds:
        item = None
    # The library knows a `cel.bind` by its condition and its step, which it never runs.
    fixed = 2 if "@result" in loop.binds else 4
    rest = (mark(part, within, inner, item) for part in loop.parts[fixed:])
    done = loop.having(*start, *loop.parts[2:fixed], *rest)
    for value, name in inner.once.items() if inner and not macro else ():
        done = bind(name, mark(value), done)
    return done


def _is_repeated(node: Node, names: Set[str]) -> bool:
    if node.kind != "loop" and not (node.kind == "call" and node.name in _BUILDS):
        return False
    roots = {read.path[0] for read in reads(node)}
    # A macro's variable that is named like a type or a namespace is not among the reads.
    hidden = names & (TYPES | NAMESPACES)
    return bool(roots) and not hidden and roots <= VARIABLES.keys() - names


def _picks(node: Node) -> bool:
    return node.kind == "select" or (node.kind == "call" and node.name in _PICKS)


def _root(node: Node, names: Set[str]) -> str | None:
    """The variable that the node is, or is a piece of."""
    if _picks(node):
        return _root(node.parts[0], names)
    if _is_repeated(node, names):
        return _ONCE
    return node.name if node.kind == "name" else None


def _sent(node: Node, names: Set[str]) -> Path | None:
    read = path_of(node)
    plain = read and not any(read.tested) and all(isinstance(step, str) for step in read.path)
    return read.path if read and plain and read.path[0] in VARIABLES.keys() - names else None


def _call(name: str, *operands: Node) -> Node:
    return Node("call", name, operands, (3,) * len(operands))


def indexed(marked: Node) -> set[Path]:
    """The values that need an `index_of` them, under their `index_name`."""
    calls = (node for node in marked.walk() if (node.kind, node.name) == ("call", "@in_index"))
    return {read.path for call in calls if (read := path_of(call.parts[1]))}


def index_name(path: Path) -> str:
    return "@index" + repr(path).encode().hex()


def index_of(value: Any, path: Path) -> dict[str, Any]:
    """A list of texts or of whole numbers as a map, in which the library finds one at once."""
    for step in path:
        value = value.get(step) if isinstance(value, dict) else None
    if not isinstance(value, list):
        return {}
    kinds = set(map(type, value)) - {type(None)}
    return {
        name: {one: True for one in value if one is not None}
        for name, kind in (("texts", str), ("numbers", int))
        if kinds <= {kind}
    }


def bound(node: Node) -> Node:
    node = node.having(*map(bound, node.parts))
    if node.kind == "loop" and "@result" in node.binds and node.parts[1].kind == "list":
        return _in_runs(node)
    if node.kind != "call":
        return node
    shape = (node.name or "", len(node.parts))
    sent = any(part.kind != "literal" for part in node.parts[1:3])
    template = _TEMPLATES.get(shape) or (_UNLESS_LITERAL.get(shape) if sent else None)
    return apply(template, node) if template else node


def _in_runs(loop: Node) -> Node:
    def appending(step: Node) -> Node:
        if step.name == "_?_:_":
            return step.having(step.parts[0], appending(step.parts[1]), step.parts[2])
        return fill(_APPEND, {"a": _RESULT, "b": step.parts[1]}, step)

    items, _, condition, step, _ = loop.parts
    result = fill("(a[0] + [a[1]]).flatten()", {"a": _RESULT}, loop)
    return loop.having(items, fill("[[], []]", {}, loop), condition, appending(step), result)


@engine.function("_spend(int)")
def _spend(size: int) -> bool:
    return budget.spend(size)


@engine.function("_keep(list<dyn>)")
def _keep(values: list[Any]) -> bool:
    """A value that is kept at each step may be copied as often by whatever comes after."""
    size = 0
    for value in values:
        size += _ITEM_BYTES
        if isinstance(value, dict):
            values += [*value, *value.values()]
        elif isinstance(value, list):
            values += value
        elif isinstance(value, str | bytearray):
            size += len(value)
    return budget.spend(size)


@engine.function("_hashable(list<dyn>)")
def _hashable(values: list[Any]) -> bool:
    """In any other list, `distinct` compares each item with all before it."""
    if set(map(type, values)) not in ({str}, {int}):
        most = f"{_MAX_COMPARED_IN_PAIRS:,}"
        raise Refusal(f"distinct() takes {most} items, unless all are text or all whole numbers")
    return budget.spend()


@engine.function("_contains(string,string)")
def _contains(text: str, part: str) -> bool:
    """Python's search takes linear time."""
    return part in text


@engine.function("_search(string,string,int)")
def _search(text: str, part: str, bytes_for_each: int) -> bool:
    if (len(text) - len(part)) * len(part) > _MAX_COMPARISONS:
        raise Refusal("it searches a long text for another that is too long")
    return budget.spend(text.count(part) * bytes_for_each)
