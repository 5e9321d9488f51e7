"""What is known of a value before any request: from a tool's schema, or an expression's text.

Whatever is in doubt is unknown, and nothing is ever reported about what is unknown.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from decimal import Decimal
from functools import cached_property
from typing import Any

from signoff.policies.cel.parsers import KINDS
from signoff.schemas.actions import Option
from signoff.schemas.parameters import Schema, flaw, resolve, standard

TEXT, NUMBER, BOOLEAN, LIST, OBJECT = "text", "a number", "a boolean", "a list", "an object"
TIME, DURATION = "a time", "a duration"

_OF_SCHEMA = {"string": TEXT, "integer": NUMBER, "number": NUMBER, "boolean": BOOLEAN}
_OF_SCHEMA |= {"array": LIST, "object": OBJECT}
_OF_PYTHON: dict[type, str] = {str: TEXT, int: NUMBER, float: NUMBER, Decimal: NUMBER}
_OF_PYTHON |= {bool: BOOLEAN, list: LIST, dict: OBJECT, datetime: TIME, timedelta: DURATION}
_EXTRAS = ("additionalProperties", "unevaluatedProperties")


@dataclass(frozen=True, eq=False)
class Shape:
    kinds: frozenset[str] | None = None
    """What it may be, apart from null."""
    values: tuple[Any, ...] | None = None
    """The only values that it may have, apart from null."""
    is_fixed: bool = False
    """Whether it has just that one value, or just these items."""
    is_tool_name: bool = False
    is_lower_case: bool = False
    is_optional: bool = False
    """After `?`, where a key that is missing is no error."""
    is_absent: bool = False
    tool: str = ""
    path: str = ""
    """What to call it in a message, if it comes from an action."""
    members: Mapping[str, "Shape"] | None = None
    listed: tuple["Shape", ...] | None = None
    """What its items, or its keys, may be."""
    root: Schema = field(default_factory=dict)
    parts: tuple[Schema, ...] = ()
    """Every subschema that may describe it."""
    is_open: bool = True
    """Whether it is meant to hold keys that it does not declare."""

    @property
    def truth(self) -> bool | None:
        fixed = self.values[0] if self.is_fixed and self.values else None
        return fixed if isinstance(fixed, bool) else None

    @property
    def is_written(self) -> bool:
        """Whether the policy's own text gives it."""
        return self.is_fixed and not self.path

    @property
    def is_nothing(self) -> bool:
        return self.kinds is not None and not self.kinds

    def cannot_be(self, kinds: Iterable[str]) -> bool:
        return bool(self.kinds and self.kinds.isdisjoint(kinds))

    @property
    def kind(self) -> str:
        return " or ".join(sorted(self.kinds or ()))

    @property
    def forbids_others(self) -> bool:
        """Most schemas only leave a key unmentioned, and an agent can still send it."""
        closed = (part.get(key) is False for part in self.parts for key in _EXTRAS)
        return self.members is not None or any(closed)

    @cached_property
    def keys(self) -> list[str]:
        named = (k for p in self.parts for k in (*p.get("properties", ()), *p.get("required", ())))
        return list(self.members or dict.fromkeys(named))

    @cached_property
    def _below(self) -> dict[str, "Shape"]:
        return dict(self.members or {})

    def member(self, key: str) -> "Shape | None":
        """None if there is no such key."""
        if key not in self._below:
            if not self.is_open and key not in self.keys:
                return None
            found = [p["properties"][key] for p in self.parts if key in p.get("properties", ())]
            if not found and not any("patternProperties" in part for part in self.parts):
                found = [part[k] for part in self.parts for k in _EXTRAS if part.get(k)]
            self._below[key] = self._part(found, self.path_to(key))
        return self._below[key]

    def path_to(self, key: str) -> str:
        return f"{self.path}.{key}" if self.path else key

    @cached_property
    def items(self) -> tuple["Shape", ...]:
        """What a macro's variable may be."""
        if self.listed is not None:
            return self.listed
        if self.kind == OBJECT:
            return (of_kind(TEXT),)
        if self.kinds is None or OBJECT in self.kinds:
            return (UNKNOWN,)
        lists = [p for p in self.parts if "items" in p or "prefixItems" in p]
        found = [one for p in lists for one in (*p.get("prefixItems", ()), p.get("items", True))]
        return (self._part([one for one in found if one is not False], f"{self.path}[]"),)

    def _part(self, schemas: list[Any], path: str) -> "Shape":
        if not schemas:
            return UNKNOWN
        return replace(_read(self.root, {"anyOf": schemas}), tool=self.tool, path=path)


UNKNOWN = Shape()
BROKEN = Shape(frozenset(), ())
"""In place of a value whose reading has been reported already."""
ABSENT = Shape(frozenset(), (), is_optional=True, is_absent=True)


def of_kind(*kinds: str) -> Shape:
    return Shape(frozenset(kinds))


def of_value(value: Any) -> Shape:
    if isinstance(value, list):
        return list_of(map(of_value, value), is_fixed=True)
    if (kind := _OF_PYTHON.get(type(value))) is None:
        return UNKNOWN
    return Shape(frozenset([kind]), (value,), is_fixed=True)


def list_of(items: Iterable[Shape], *, is_fixed: bool = False) -> Shape:
    return Shape(frozenset([LIST]), listed=tuple(items), is_fixed=is_fixed)


def object_of(members: Mapping[str, Shape], path: str = "") -> Shape:
    return Shape(frozenset([OBJECT]), members=members, path=path, is_open=False)


def _described(path: str, layout: Shape | list[Any] | dict[str, Any]) -> Shape:
    if isinstance(layout, dict):
        return object_of({k: _described(f"{path}.{k}", v) for k, v in layout.items()}, path)
    if isinstance(layout, list):
        return replace(list_of([_described(f"{path}[]", layout[0])]), path=path)
    return replace(layout, path=path)


_TEXT, _BOOLEAN = of_kind(TEXT), of_kind(BOOLEAN)
_COMMAND = {"name": _TEXT, "args": [_TEXT]}
_STATEMENT = {
    "kind": replace(_TEXT, values=KINDS),
    "tables": [replace(_TEXT, is_lower_case=True)],
    "filtered": _BOOLEAN,
}
PARSED = {
    "shell": _described(
        "shell()",
        {"read_only": _BOOLEAN, "commands": [_COMMAND], "reads": [_TEXT], "writes": [_TEXT]},
    ),
    "sql": _described("sql()", {"read_only": _BOOLEAN, "statements": [_STATEMENT]}),
}
"""What each of these functions gives."""


def of_action(tool: Option) -> Shape:
    arguments = of_kind(OBJECT)
    if not flaw(tool.parameters):
        root = standard(tool.parameters)
        arguments = replace(_read(root, root), kinds=arguments.kinds, tool=tool.name)
        if root.get("properties") == {} and root.keys() <= _OF_NO_ARGUMENTS:
            arguments = replace(arguments, is_open=False)
    name = replace(of_value(tool.name), is_tool_name=True, path="action.name")
    return object_of({"name": name, "persona": of_kind(TEXT), "arguments": arguments}, "action")


# Deeper down, empty `properties` stand for an object that may hold anything.
_OF_NO_ARGUMENTS = {"type", "properties", "required", "title", "description"}


def either(shapes: Sequence[Shape]) -> Shape:
    """What they have in common."""
    if len(shapes) < 2:
        return shapes[0] if shapes else UNKNOWN
    if all(one.members and one.keys == shapes[0].keys for one in shapes):
        members = {key: either([one._below[key] for one in shapes]) for key in shapes[0].keys}
        return object_of(members, shapes[0].path)
    present = [one for one in shapes if not one.is_absent]
    kinds = [one.kinds for one in present]
    values = [one.values for one in present]
    return Shape(
        None if None in kinds else frozenset(k for some in kinds for k in some or ()),
        None if None in values else tuple(value for some in values for value in some or ()),
        is_tool_name=all(one.is_tool_name for one in shapes),
        is_optional=any(one.is_optional for one in shapes),
        tool=shapes[0].tool,
        path=shapes[0].path,
    )


def _read(root: Schema, part: object, within: tuple[int, ...] = ()) -> Shape:
    if id(part) in within:
        return UNKNOWN
    schema = resolve(root, part)

    def read(subschemas: Iterable[object]) -> list[Shape]:
        return [_read(root, one, (*within, id(part))) for one in subschemas]

    branches = read((*schema.get("anyOf", ()), *schema.get("oneOf", ())))
    always = read(schema.get("allOf", ()))
    sometimes = read(schema[key] for key in ("if", "then", "else") if key in schema)
    sometimes += read(schema.get("dependentSchemas", {}).values())
    parts = (schema, *(p for one in (*branches, *always, *sometimes) for p in one.parts))
    # A value fits each of these, so any one that says something is true of it.
    views = [_own(schema), either(branches), *always]
    objects = [one for one in branches if one.kinds is None or OBJECT in one.kinds]
    declares = (
        schema.get("properties")
        or any(schema.get(key) is False for key in _EXTRAS)
        or any(not one.is_open for one in always)
        or (objects and not any(one.is_open for one in objects))
    )
    invites = any(
        "patternProperties" in one or any(one.get(key, False) is not False for key in _EXTRAS)
        for one in parts
    )
    return Shape(
        next((one.kinds for one in views if one.kinds is not None), None),
        next((one.values for one in views if one.values is not None), None),
        root=root,
        parts=parts,
        is_open=invites or not declares,
    )


def _own(schema: Schema) -> Shape:
    if (listed := [schema["const"]] if "const" in schema else schema.get("enum")) is not None:
        values = tuple(value for value in listed if value is not None)
        return Shape(frozenset(_OF_PYTHON[type(value)] for value in values), values)
    if (types := schema.get("type")) is None:
        return UNKNOWN
    named = [types] if isinstance(types, str) else types
    kinds = frozenset(_OF_SCHEMA[name] for name in named if name != "null")
    return Shape(kinds, None if kinds else ())
