"""Rewrites a tree so that it means what its author meant, or has no answer.

CEL calls `"500" == 500` false, orders "1000" before "480", and refuses `2 * 9.5`. The library's
operators cannot be overloaded, so each is replaced by a template, in which `a` and `b` are its
operands and `op` is the operator. The usual types never leave the library; Python sees the rest.

A guard is always the condition of `?:`, since `&&` and `||` can swallow its error.
"""

import math
from dataclasses import replace
from datetime import datetime, timedelta
from decimal import Context, Decimal
from functools import reduce
from typing import Any

import regex

from signoff.policies.cel import budget, engine, patterns
from signoff.policies.cel.engine import TYPES, Refusal
from signoff.policies.cel.reads import is_constant, path_of
from signoff.policies.cel.syntax import Node
from signoff.policies.cel.templates import apply, fill
from signoff.policies.cel.variables import VARIABLES

HOW_TO_SUM = "sum takes one list; write list.sum(), or list.map(x, x.amount).sum()"

_SAME = "type(a) == type(b)"
_EQUALS_LITERAL = f"{_SAME} || _alike([a, b]) ? op(a, b) : false"
_EQUALS = f"""
    {_SAME} && type(a) == optional_type
    ? (!a.hasValue() || !b.hasValue() || _alike([a.value(), b.value()]) ? op(a, b) : false)
    : ({_SAME} && type(a) != list && type(a) != map || a == b || _alike([a, b]) ? op(a, b) : false)
"""
_IN = "a in b ? true : !_among([a, b])"
_IN_TEXTS = f"type(a) == string ? a in b : ({_IN})"
_IN_DATA = f"type(a) == string && type(b) == map ? a in b : ({_IN})"
_ORDER = f"""
    {_SAME} && type(a) != string && a == a && b == b || _orderable([a, b]) ? op(a, b) : false
"""
_WHOLE_A, _WHOLE_B = (f"(type({x}) == int || type({x}) == uint)" for x in "ab")
_MIXED = f"""
    {_SAME} ? op(a, b)
    : type(a) == double && {_WHOLE_B} && %s ? op(a, double(b))
    : type(b) == double && {_WHOLE_A} ? op(double(a), b) : op(a, b)
"""

_ALWAYS = {
    **dict.fromkeys([("_+_", 2), ("_-_", 2), ("_*_", 2)], _MIXED % "true"),
    ("_/_", 2): _MIXED % "b != 0",
    ("string", 1): "type(a) == double ? _digits(a) : string(a)",
    ("sum", 1): "_sum([a])",
    ("timestamp", 1): "timestamp(type(a) == string ? a.replace(' ', 'T', 1) : a)",
}
# Between literals, nothing can have been sent in the wrong type, and the specification decides.
_WITH_DATA = {
    **dict.fromkeys([("_==_", 2), ("_!=_", 2)], _EQUALS),
    **dict.fromkeys([("_<_", 2), ("_<=_", 2), ("_>_", 2), ("_>=_", 2)], _ORDER),
    ("@in", 2): _IN,
    ("_%_", 2): "type(a) == double || type(b) == double ? _remainder([a, b]) : a % b",
    ("sort", 1): "_orderable(a) ? op(a) : a",
    ("@sortByAssociatedKeys", 2): "_orderable(b) ? op(a, b) : a",
    ("getMilliseconds", 1): """
        type(a) == google.protobuf.Duration ? a.getSeconds() * 1000 + op(a) % 1000 : op(a)
    """,
    **{
        (name, 2): "op(math, type(b) == int ? double(b) : b)"
        for name in ("ceil", "floor", "round", "trunc", "isNaN", "isInf", "isFinite")
    },
}


def rewrite(node: Node, constant: bool = False, renamed: frozenset[str] = frozenset()) -> Node:
    """`renamed` are the macros' variables that would hide a type from the templates."""
    if node.kind == "name" and node.name in renamed:
        return replace(node, name=f"@{node.name}")
    constant = constant or (not renamed and is_constant(node))
    hiding = node.binds & TYPES
    done = node.having(
        *(
            rewrite(part, constant, renamed | hiding if index > 1 else renamed)
            for index, part in enumerate(node.parts)
        )
    )
    for name in hiding:
        done = done.renaming(name, f"@{name}")
    template = _template_for(node, constant) if node.kind == "call" else None
    return apply(template, done) if template else done


def respell(node: Node) -> Node:
    """`existsOne`, which the library's parser knows only as `exists_one`."""
    node = node.having(*map(respell, node.parts))
    is_macro = node.is_method and len(node.parts) == 3 and node.parts[1].kind == "name"
    if not (is_macro and node.name == "existsOne"):
        return node
    items, variable, test = node.parts
    loop = fill("a.exists_one(item, b)", {"a": items, "b": test}, node)
    return loop.renaming("item", variable.name or "")


def misuses_sum(tree: Node) -> bool:
    return any(n.kind == "call" and n.name == "sum" and len(n.parts) != 1 for n in tree.walk())


def by_wall_clock(node: Node, zoneless: bool = False) -> Node:
    """The other reading of `getHours()` and its kin: the time as written, not in UTC."""
    zoneless |= node.is_method and len(node.parts) == 1 and str(node.name).startswith("get")
    node = node.having(*(by_wall_clock(part, zoneless) for part in node.parts))
    if zoneless and (node.kind, node.name) == ("call", "timestamp") and not is_constant(node):
        template = "timestamp(type(a) == string ? _wall_clock(a) : a)"
        return fill(template, {"a": node.parts[0]}, node)
    return node


def _template_for(call: Node, constant: bool) -> str | None:
    shape = (call.name or "", len(call.parts))
    literals = {part.literal_type for part in call.parts} - {None}
    if any(part.kind == "name" and part.name == "@result" for part in call.parts):
        return None  # A macro's own bookkeeping.
    if shape == ("matches", 2):
        pattern = call.parts[1]
        if pattern.literal_type != "string":
            return "_matches_given(a, b)"
        return None if patterns.is_plain(pattern.name or "") else "_matches(a, b)"
    template = _ALWAYS.get(shape) or (None if constant else _WITH_DATA.get(shape))
    # What follows changes no answer. It keeps the commonest rules quick.
    if template == _EQUALS and literals:
        return None if "null" in literals else _EQUALS_LITERAL
    if template == _ORDER and literals & {"int", "double"} and any(map(_is_sent, call.parts)):
        return None
    if template == _IN:
        among = call.parts[1]
        if among.kind == "list" and all(item.literal_type == "string" for item in among.parts):
            return _IN_TEXTS
        return _IN_DATA if _is_sent(among) else _IN
    return template


def _is_sent(node: Node) -> bool:
    """Such a value is JSON: it is never NaN, and its keys are text."""
    read = path_of(node)
    return read is not None and read.path[0] in VARIABLES


_KINDS = {
    str: "text",
    int: "a number",
    float: "a number",
    bool: "a boolean",
    list: "a list",
    dict: "an object",
    bytearray: "bytes",
    datetime: "a time",
    timedelta: "a duration",
}
# With separators, an exponent, a currency or a unit: "-1,000.50", "1e3", "$5", "USD 5", "10 GB".
_NUMBER = regex.compile(
    r"(?:[A-Z]{3}\s)?+[\s\p{Sc}(+\N{MINUS SIGN}-]*+[.,]?+"
    r"\d[\d\s.,_'\N{RIGHT SINGLE QUOTATION MARK}]*+"
    r"(?:[eE][+-]?+\d++)?+\s*+[\p{L}\p{Sc}%)-]{0,3}+\s*+"
)
_AMOUNT = regex.compile(r"(\D*+)(\d[\d\s.,']*+)(\D*+)")
_OFFSET = regex.compile(r"[+-]\d\d:?\d\d$")
_ISO_DATE = regex.compile(r"\d{4}-\d\d")
_EXACT = Context(prec=700, traps=[])  # From the largest double's first digit to the least's last.


@engine.function("_alike(list<dyn>)")
def _alike(pair: list[Any]) -> bool:
    left, right = pair
    if left is None or right is None:
        return True
    kinds = list(map(_kind_of, pair))
    if kinds[0] != kinds[1]:
        raise Refusal(f"a value has the wrong type: it compares {kinds[0]} with {kinds[1]}")
    if isinstance(left, list):
        return all(_alike([*items]) for items in zip(left, right, strict=False))
    if isinstance(left, dict):
        keys = [next(iter(left), None), next(iter(right), None)]
        shared = (key for key in min(left, right, key=len) if key in left and key in right)
        return _alike(keys) and all(_alike([left[key], right[key]]) for key in shared)
    return True


@engine.function("_among(list<dyn>)")
def _among(pair: list[Any]) -> bool:
    value, items = pair
    nested = isinstance(value, list | dict)
    if not nested:
        items = dict(zip(map(type, items), items, strict=True)).values()  # One of each type.
    return all(_alike([value, item]) for item in items)


@engine.function("_orderable(list<dyn>)")
def _orderable(values: list[Any]) -> bool:
    if any(isinstance(value, float) and math.isnan(value) for value in values):
        raise Refusal("it orders a value that is not a number (NaN)")
    texts = [value for value in values if isinstance(value, str)]
    # A year is a number too, and sorts rightly among dates.
    dated = any(map(_ISO_DATE.match, texts))
    numbers = [t for t in texts if _NUMBER.fullmatch(t) and not (dated and len(t) == 4)]
    if (numbers and len(texts) > 1) or _unlike_amounts(texts):
        raise Refusal("a value has the wrong type: it orders a number as text; use double()")
    return True


def _unlike_amounts(texts: list[str]) -> bool:
    """Numbers beside the same words, such as "kr 1000" and "kr 480", of which one is longer."""
    shapes: dict[tuple[int, str], str] = {}
    for found in filter(None, map(_AMOUNT.fullmatch, texts)):
        shape = regex.sub(r"\d", "0", found[0]).casefold()
        for side in (1, 3):
            words = found[side].casefold().strip(" -").removesuffix("s")
            if words and shapes.setdefault((side, words), shape) != shape:
                return True
    return False


@engine.function("_wall_clock(string)")
def _wall_clock(text: str) -> object:
    return engine.whole(_OFFSET.sub("Z", text))


@engine.function("_remainder(list<dyn>)")
def _remainder(pair: list[Any]) -> float:
    _alike([pair[0], 0.0])
    _alike([pair[1], 0.0])
    return math.fmod(*pair)


@engine.function("_sum(list<dyn>)")
def _sum(given: list[Any]) -> int | float:
    """Fractions add as they are written, so that 0.1 and 0.2 do not exceed 0.3."""
    [items] = given
    budget.spend()
    if not isinstance(items, list):
        raise Refusal(f"a value has the wrong type: sum() takes a list, not {_kind_of(items)}")
    types = set(map(type, items))
    if types - {int, float}:
        odd = next(item for item in items if type(item) not in (int, float))
        raise Refusal(f"a value has the wrong type: sum() adds numbers, not {_kind_of(odd)}")
    if float not in types:
        if not -(2**63) <= (whole := sum(items)) < 2**63:
            raise Refusal("sum() overflows: its total does not fit a whole number of 64 bits")
        return int(whole)
    total = float(reduce(_EXACT.add, map(Decimal, map(repr, items))))
    if not math.isfinite(total):
        raise Refusal("sum() overflows: its total is not a finite number")
    return total


def _kind_of(value: object) -> str:
    return "null" if value is None else _KINDS.get(type(value), "a type")


@engine.function("_digits(double)")
def _digits(number: float) -> str:
    """The library would write 1234567.0 as 1.234567e+06."""
    return format(Decimal(repr(number)), "f").removesuffix(".0")
