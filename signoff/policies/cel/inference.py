"""Follows an expression with shapes in place of values, and notes what fits and what does not.

It is run once for each tool, so a test of `action.name` or a `has()` has an answer, and the terms
that it switches off are left out.
"""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING

from signoff.policies.cel import costs, engine
from signoff.policies.cel.engine import NAMESPACES, Broken
from signoff.policies.cel.shapes import (
    ABSENT,
    BOOLEAN,
    BROKEN,
    DURATION,
    LIST,
    NUMBER,
    OBJECT,
    PARSED,
    TEXT,
    TIME,
    UNKNOWN,
    Shape,
    either,
    list_of,
    of_kind,
    of_value,
)
from signoff.policies.cel.strict import rewrite
from signoff.policies.cel.syntax import Node
from signoff.schemas.base import suggest
from signoff.schemas.values import dumps, same

if TYPE_CHECKING:
    from cel_expr_python.cel import Expression

Names = Mapping[str, Shape]

_SEARCHES = ("startsWith", "endsWith", "contains", "matches")
_ON_TEXT = ("lowerAscii", "upperAscii", "trim", "replace", "substring", "charAt")
_ON_TIME = ("getHours", "getMinutes", "getDayOfWeek", "getDate", "getMonth", "getFullYear")
_FUNCTIONS: dict[str, tuple[tuple[str, ...], str]] = {
    **dict.fromkeys(_SEARCHES, ((TEXT,), BOOLEAN)),
    **dict.fromkeys(_ON_TEXT, ((TEXT,), TEXT)),
    **dict.fromkeys(_ON_TIME, ((TIME, DURATION), NUMBER)),
    **dict.fromkeys(("int", "uint", "double"), ((TEXT, NUMBER, BOOLEAN, TIME, DURATION), NUMBER)),
    "string": ((TEXT, NUMBER, BOOLEAN, TIME, DURATION), TEXT),
    "timestamp": ((TEXT, NUMBER, TIME), TIME),
    "duration": ((TEXT, DURATION), DURATION),
    "size": ((TEXT, LIST, OBJECT), NUMBER),
    "split": ((TEXT,), LIST),
    "join": ((LIST,), TEXT),
    "sum": ((LIST,), NUMBER),
    "!_": ((BOOLEAN,), BOOLEAN),
}
"""What each takes first, and what it gives."""
_TYPES = {"string": TEXT, "bool": BOOLEAN, "list": LIST, "map": OBJECT}
_TYPES |= dict.fromkeys(("int", "uint", "double"), NUMBER)


@dataclass(frozen=True)
class Misfit:
    tool: str
    what: str
    fix: str = ""
    word: str = ""
    known: Sequence[str] = ()
    """What `word` may have been meant as."""
    breaks: bool = True
    """Whether the expression then cannot be evaluated. Otherwise a test is never true."""
    may_be_meant: bool = False


Site = tuple[object, ...]
Note = tuple[Site, Misfit | None]


class Inference:
    def __init__(self, tools: Collection[str]) -> None:
        self._tools = tools
        self._visited: set[int] = set()
        self._searched: set[tuple[str, str]] = set()
        self.notes: list[Note] = []
        self.unknown_tools: dict[str, None] = {}
        """As messages. These hold whichever tool is called."""

    def shape(self, node: Node, names: Names) -> Shape:
        self._visited.add(id(node))
        if node.kind == "literal":
            return _computed(node)
        if node.kind == "name":
            return names.get(str(node.name), UNKNOWN)
        if node.kind == "loop":
            return self._loop(node, names)
        if node.kind == "call":
            return self._call(node, names)
        parts = [self.shape(part, names) for part in node.parts]
        if node.kind == "select":
            found = self.member((id(node),), parts[0], str(node.name), tested=node.is_has)
            return _presence(found) if node.is_has else found
        if node.kind == "list":
            return list_of([UNKNOWN]) if node.rest else list_of(parts, is_fixed=True)
        if node.kind == "map":
            return Shape(frozenset([OBJECT]), listed=tuple(parts), is_fixed=True)
        return parts[0]  # Of a map's entry, its key.

    def member(self, site: Site, whole: Shape, key: str, *, tested: bool = False) -> Shape:
        if whole.is_nothing:
            return whole
        if not self.require((*site, "keys"), whole, (OBJECT,), f"reading {key!r} from it"):
            return BROKEN
        tested |= whole.is_optional
        if (found := whole.member(key)) is None:
            what = f"there is no {'argument' if whole.tool else 'key'} {whole.path_to(key)!r}"
            misfit = Misfit(whole.tool, what, word=key, known=whole.keys, breaks=not tested)
            meant = tested and not whole.forbids_others
            self.notes.append(((*site, key), replace(misfit, may_be_meant=meant)))
            return ABSENT if tested else BROKEN
        self.notes.append(((*site, key), None))
        return replace(found, is_optional=True) if whole.is_optional else found

    def require(self, site: Site, shape: Shape, kinds: Sequence[str], use: str) -> bool:
        if shape.is_nothing or shape.is_written:
            return True
        misfit = None
        if shape.path and shape.cannot_be(kinds):
            needed = " or ".join(kinds[:3])
            misfit = Misfit(shape.tool, f"{shape.path} is {shape.kind}, but {use} takes {needed}")
        self.notes.append((site, misfit))
        return misfit is None

    def condition(self, node: Node, names: Names) -> bool | None:
        shape = self.shape(node, names)
        self.require((id(node), "truth"), shape, (BOOLEAN,), "a condition")
        return shape.truth

    def require_tool(self, name: str) -> None:
        if name and name not in self._tools:  # In `earlier`, an action may have no name yet.
            message = f"no tool {name!r}; {suggest(name, self._tools)}"
            self.unknown_tools[message] = None

    def _skip(self, node: Node, names: Names) -> None:
        """It does not count for this tool, but the tools that it names must still exist."""
        if id(node) not in self._visited:
            start = len(self.notes)
            self.shape(node, names)
            del self.notes[start:]

    def _call(self, node: Node, names: Names) -> Shape:
        name, site = str(node.name), (id(node),)
        if name in ("_&&_", "_||_"):
            return self._logic(node, names)
        if name == "_?_:_":
            truth = self.condition(node.parts[0], names)
            if truth is None:
                return either([self.shape(part, names) for part in node.parts[1:]])
            self._skip(node.parts[2 if truth else 1], names)
            return self.shape(node.parts[1 if truth else 2], names)
        given = [self.shape(part, names) for part in node.parts]
        if not given:
            return UNKNOWN
        if node.is_method and node.parts[0].kind == "name" and node.parts[0].name in NAMESPACES:
            if node.parts[0].name == "math" and len(given) == 2:
                self.require(site, given[1], (NUMBER,), f"math.{name}()")
            return UNKNOWN
        if name in ("_==_", "_!=_"):
            equal = self._equal(site, *given) if _is_typed(node, given, names) else False
            return _boolean(equal if equal is None else equal == (name == "_==_"))
        if name in ("_<_", "_<=_", "_>_", "_>=_"):
            self._alike(site, given[0], given[1])
            return _folded(node, given) or of_kind(BOOLEAN)
        if name in ("_+_", "_-_", "_*_", "_/_", "_%_", "-_"):
            return self._arithmetic(node, given)
        if name == "@in":
            return _boolean(self._among(site, *given))
        if name in ("_[_]", "_[?_]", "_?._"):
            return self._pick(node, *given)
        if name == "type" and given[0].kinds:
            return Shape(listed=(given[0],))
        if name in PARSED:
            for index, one in enumerate(given):
                self.require((*site, index), one, (TEXT,), f"{name}()")
            return PARSED[name]
        if name == "hasValue":
            return _presence(given[0])
        if name == "orValue" and len(given) == 2:
            return _or_value(*given)
        if name in ("sort", "distinct", "slice") and given[0].kind == LIST:
            return list_of(given[0].items)
        return self._function(node, given)

    def _logic(self, node: Node, names: Names) -> Shape:
        """Either operand can decide it alone, even if the other is an error."""
        decisive, (left, right) = node.name == "_||_", node.parts
        start = len(self.notes)
        first = self.condition(left, names)
        middle = len(self.notes)
        if first is decisive and not any(misfit for _, misfit in self.notes[start:]):
            self._skip(right, names)
            return _boolean(decisive)
        second = self.condition(right, names)
        flawless = not any(misfit for _, misfit in self.notes[middle:])
        if second is decisive and flawless:
            del self.notes[start:middle]
        elif first is decisive:
            del self.notes[middle:]
        elif second is decisive:  # Perhaps only by its mistake, so what fitted before it counts.
            self.notes[start:middle] = [note for note in self.notes[start:middle] if not note[1]]
        if decisive in (first, second):
            return _boolean(decisive)
        return _boolean(None if None in (first, second) else not decisive)

    def _loop(self, node: Node, names: Names) -> Shape:
        source, start, _, step, result = node.parts
        if "@result" not in node.binds:  # It is a cel.bind.
            value = self.shape(start, names)
            return self.shape(result, {**names, **dict.fromkeys(node.binds, value)})
        whole = self.shape(source, names)
        fits = self.require((id(node),), whole, (LIST, OBJECT), "a macro")
        scopes = [{**names, str(node.name): one} for one in (whole.items if fits else [UNKNOWN])]
        if step.name in ("_&&_", "_||_"):
            decisive = step.name == "_||_"
            truths = {self.condition(step.parts[1], scope) for scope in scopes}
            if decisive in truths and whole.is_fixed:
                return _boolean(decisive)
            return _boolean(not decisive if truths <= {not decisive} else None)
        if step.name == "_?_:_":
            scopes = [one for one in scopes if self.condition(step.parts[0], one) is not False]
            step = step.parts[1]
        if start.kind != "list":
            return _boolean(None if scopes else False)
        return list_of(one for scope in scopes for one in self.shape(step.parts[1], scope).items)

    def _alike(self, site: Site, left: Shape, right: Shape, verb: str = "compared with") -> bool:
        if left.is_nothing or right.is_nothing or (left.is_written and right.is_written):
            return True
        left, right = (right, left) if right.path and not left.path else (left, right)
        misfit = None
        if right.kinds and left.cannot_be(right.kinds):
            what = f"{left.path or 'a value'} is {left.kind}, but is {verb} {right.kind}"
            misfit = Misfit(left.tool, what, _how_to_match(left, right))
        self.notes.append((site, misfit))
        return misfit is None

    def _equal(self, site: Site, left: Shape, right: Shape) -> bool | None:
        if right.is_tool_name or left.is_written:
            left, right = right, left
        value = right.values[0] if right.is_written and right.values else None
        site = (*site, repr(value))
        if left.is_nothing or not self._alike(site, left, right):
            return None
        if left.is_tool_name and isinstance(value, str):
            self.require_tool(value)
        if left.is_lower_case and isinstance(value, str) and value != value.lower():
            what, fix = f"{left.path} is never {value!r}", "write it in lower case"
            self.notes.append(((*site, "values"), Misfit(left.tool, what, fix, breaks=False)))
            return False
        if not (left.values and right.values):
            self.notes.append(((*site, "values"), None))
            return None
        possible = any(same(one, other) for one in left.values for other in right.values)
        if value not in (None, "") and left.path and not left.is_tool_name:
            known = [one if isinstance(one, str) else dumps(one) for one in left.values]
            what = f"{left.path} is never {value!r}"
            misfit = Misfit(left.tool, what, word=str(value), known=known, breaks=False)
            self.notes.append(((*site, "values"), None if possible else misfit))
        return possible if not possible or (left.is_fixed and right.is_fixed) else None

    def _among(self, site: Site, sought: Shape, whole: Shape) -> bool | None:
        if not self.require(site, whole, (LIST, OBJECT), "`in`"):
            return None
        if whole.kind == OBJECT and whole.listed is None:
            key = _text_of(sought)
            return _presence(self.member(site, whole, key, tested=True)).truth if key else None
        truths = {self._equal(site, sought, item) for item in whole.items}
        if True in truths and whole.is_fixed:
            return True
        return False if truths <= {False} else None

    def _pick(self, node: Node, whole: Shape, key: Shape) -> Shape:
        site, optional = (id(node),), node.name != "_[_]"
        if (text := _text_of(key)) is not None:
            found = self.member(site, whole, text, tested=optional)
        elif key.kind == NUMBER and self.require(site, whole, (LIST,), "an index"):
            found = either(whole.items) if whole.kind == LIST else UNKNOWN
            if whole.is_fixed and (index := node.parts[1].key) in range(len(whole.items)):
                found = whole.items[int(index or 0)] if whole.kind == LIST else UNKNOWN
        else:
            found = UNKNOWN
        return replace(found, is_optional=True) if optional or whole.is_optional else found

    def _arithmetic(self, node: Node, given: list[Shape]) -> Shape:
        site, kinds = (id(node),), {kind for one in given for kind in one.kinds or ()}
        if kinds & {TIME, DURATION} and node.name in ("_+_", "_-_"):
            for index, one in enumerate(given):
                self.require((*site, index), one, (TIME, DURATION), "arithmetic on times")
            return of_kind(TIME, DURATION)
        if node.name == "_+_":
            self._alike(site, given[0], given[1], "added to")
        else:
            for index, one in enumerate(given):
                self.require((*site, index), one, (NUMBER, TIME, DURATION), "arithmetic")
        if kinds == {LIST}:
            fixed = all(one.is_fixed for one in given)
            return list_of((item for one in given for item in one.items), is_fixed=fixed)
        return _folded(node, given) or (of_kind(*kinds) if len(kinds) == 1 else UNKNOWN)

    def _function(self, node: Node, given: list[Shape]) -> Shape:
        name, site = str(node.name), (id(node),)
        if name not in _FUNCTIONS:
            return _folded(node, given) or UNKNOWN
        takes, gives = _FUNCTIONS[name]
        fits = self.require(site, given[0], takes, "!" if name == "!_" else f"{name}()")
        if name in _SEARCHES and len(given) == 2:
            self.require((*site, 1), given[1], (TEXT,), f"{name}()")
            if given[0].is_tool_name and not given[1].path:
                self._require_match(node, given[1])
        if fits and name in ("sum", "join"):
            for item in given[0].items:
                self.require((*site, 1), item, (NUMBER if name == "sum" else TEXT,), f"{name}()")
        return _folded(node, given) or of_kind(gives)

    def _require_match(self, node: Node, sought: Shape) -> None:
        text = _text_of(sought)
        if text is None or (str(node.name), text) in self._searched:
            return
        self._searched.add((str(node.name), text))
        answers = (_folded(node, [of_value(tool), sought]) for tool in self._tools)
        if all(answer and answer.truth is False for answer in answers):
            message = f"no tool's name fits {node.name}({text!r}); {suggest(text, self._tools)}"
            self.unknown_tools[message] = None


def _boolean(truth: bool | None) -> Shape:
    return _BOOLEANS[truth]


_BOOLEANS = {None: of_kind(BOOLEAN), True: of_value(True), False: of_value(False)}


def _presence(shape: Shape) -> Shape:
    return _boolean(False if shape.is_absent else None)


def _or_value(given: Shape, spare: Shape) -> Shape:
    if given.is_absent:
        return spare
    if given.kinds is None or spare.kinds is None:
        return UNKNOWN
    if spare.listed:  # Its own items or keys may be read as well.
        return of_kind(*given.kinds)
    return replace(given, values=either([given, spare]).values, is_optional=False, is_fixed=False)


def _text_of(shape: Shape) -> str | None:
    value = shape.values[0] if shape.is_fixed and shape.values else None
    return value if isinstance(value, str) else None


def _is_typed(node: Node, given: list[Shape], names: Names) -> bool:
    """False for `type(x) == string` where x is never text, so that it guards what follows."""
    for (call, other), shape in zip((node.parts, node.parts[::-1]), given, strict=True):
        if (call.kind, call.name, other.kind) == ("call", "type", "name") and shape.listed:
            kind = None if other.name in names else _TYPES.get(str(other.name))
            return kind is None or not shape.listed[0].cannot_be([kind])
    return True


def _how_to_match(left: Shape, right: Shape) -> str:
    if left.kind == TEXT and right.kind == NUMBER:
        return "convert it with double(), or put the number in quotes"
    if left.kind == TEXT and not right.cannot_be([TIME]):
        return "convert it with timestamp()"
    if right.is_fixed and right.kind == TEXT and not left.cannot_be([NUMBER, BOOLEAN]):
        return "remove the quotes"
    return "give both sides the same type"


def _folded(call: Node, given: Sequence[Shape]) -> Shape | None:
    """The call's own answer, where each operand is known."""
    values = tuple(one.values[0] for one in given if one.is_fixed and one.values)
    if len(values) < len(given) or not all(isinstance(v, str | int | float) for v in values):
        return None
    operands = (Node("name", f"v{index}") for index in range(len(values)))
    found = _computed(call.having(*operands), *values)
    return None if found is UNKNOWN else found


@lru_cache(maxsize=4096, typed=True)
def _computed(node: Node, *values: str | float) -> Shape:
    variables = {
        f"v{index}": engine.whole(value) if isinstance(value, str) else value
        for index, value in enumerate(values)
    }
    with suppress(Broken, ValueError):
        return of_value(engine.run(_built(node), engine.environment().Activation(variables)))
    return UNKNOWN


@lru_cache(maxsize=1024)
def _built(node: Node) -> "Expression":
    return engine.build(costs.bound(rewrite(node)))
