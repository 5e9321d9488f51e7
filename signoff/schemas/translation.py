"""A whole schema as plain 2020-12: every subschema respelled and checked, every reference local.

The checks are the meta-schema's. Validating against that takes some fifty times as long, and a
request may bring a thousand tools.
"""

import re
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any
from urllib.parse import unquote, urljoin

from signoff.schemas import patterns
from signoff.schemas.base import dotted, suggest
from signoff.schemas.dialects import COUNTS, NOTES, NULL, Schema, respell
from signoff.schemas.time_limit import require_time
from signoff.schemas.values import encode, is_number

Path = tuple[str | int, ...]

MAX_HOPS = 20
"""How far `resolve` follows references, which can form a loop."""
MAX_REFERRED = 1_000_000
MAX_REFERRED_PER_BYTE = 20

_ONE = {
    *("items", "contains", "additionalProperties", "propertyNames", "not", "if", "then", "else"),
    *("unevaluatedItems", "unevaluatedProperties"),
}
_LISTED = {"allOf", "anyOf", "oneOf", "prefixItems"}
_NAMED = {"properties", "patternProperties", "dependentSchemas"}
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
# These serve only references, which are all rewritten.
_ADDRESSES = {
    *("$schema", "$vocabulary", "$id", "$anchor", "$dynamicAnchor", "$recursiveAnchor"),
    *("$defs", "definitions"),
}
_TYPES = ("array", "boolean", "integer", "null", "number", "object", "string")


def _names(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(name, str) for name in value)


_SHAPES: dict[str, tuple[Callable[[Any], object], str]] = {
    **dict.fromkeys(
        ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), (is_number, "a number")
    ),
    **dict.fromkeys(COUNTS, (lambda v: is_number(v) and int(v) == v >= 0, "a whole number from 0")),
    **dict.fromkeys(_LISTED, (lambda v: isinstance(v, list) and v, "a list of schemas")),
    **dict.fromkeys((*_NAMED, "dependencies"), (lambda v: isinstance(v, dict), "an object")),
    **dict.fromkeys(_REFERENCES, (lambda v: isinstance(v, str), "text")),
    "type": (lambda v: isinstance(v, str) or (_names(v) and v), "a type's name, or a list of them"),
    "enum": (lambda v: isinstance(v, list), "a list"),
    "multipleOf": (lambda v: is_number(v) and v > 0, "a number above 0"),
    "required": (_names, "a list of names"),
    "uniqueItems": (lambda v: isinstance(v, bool), "true or false"),
    "dependentRequired": (
        lambda v: isinstance(v, dict) and all(map(_names, v.values())),
        "an object with lists of names",
    ),
}
KEYWORDS = {*_SHAPES, *_ONE, "pattern", "const", "title", "description", "format", "$comment"}


def _is_simple(schema: Schema) -> bool:
    """Most arguments have only a type and some words, which every dialect writes alike."""
    return (
        schema.keys() <= {"type", "title", "description", "format"}
        and all(type(value) is str for value in schema.values())
        and schema.get("type", "null") in _TYPES
    )


def _invalid(path: Path, problem: str) -> ValueError:
    return ValueError(f"not a valid JSON Schema: {dotted(path)[-300:]} {problem}")


def _require_valid(schema: Schema, path: Path) -> None:
    for key, value in schema.items():
        if key in _SHAPES and not _SHAPES[key][0](value):
            raise _invalid((*path, key), f"must be {_SHAPES[key][1]}")
    kinds = schema.get("type", ())
    for kind in [kinds] if isinstance(kinds, str) else kinds:
        if kind not in _TYPES:
            raise _invalid((*path, "type"), f"cannot be {kind[:40]!r}; {suggest(kind, _TYPES)}")
    if "pattern" in schema and (wanted := patterns.flaw(schema["pattern"])):
        raise _invalid((*path, "pattern"), f"must be {wanted}")
    for wanted in filter(None, map(patterns.flaw, schema.get("patternProperties", ()))):
        raise _invalid((*path, "patternProperties"), f"must have {wanted} as each key")


def pointed_at(root: object, pointer: str) -> Any:
    """What a JSON pointer such as `/$defs/a` leads to, or None."""
    for step in unquote(pointer).split("/")[1:]:
        key = step.replace("~1", "/").replace("~0", "~")
        if isinstance(root, list) and re.fullmatch("[0-9]{1,9}", key) and int(key) < len(root):
            root = root[int(key)]
        else:
            root = root.get(key) if isinstance(root, dict) else None
    return root


class Translation:
    """Respelling moves subschemas, so whatever a reference leads to is copied into `$defs`."""

    def __init__(self, root: Schema) -> None:
        self._root = root
        draft = re.search(r"json-schema\.org/draft-0(\d)/", str(root.get("$schema")))
        self._draft = int(draft[1]) if draft else 2020
        self._own = root["$defs"] if isinstance(root.get("$defs"), dict) else {}
        self._names: dict[int, str] = {}
        self._taken = set(self._own)
        self._owed: deque[tuple[str, object, Path]] = deque()
        self._referring: list[Schema] = []

    def whole(self, size: int) -> Schema:
        """Raises ValueError if any part that can be reached is invalid. `size` is in bytes."""
        schema: Schema = self._part(self._root, ())
        while self._owed:
            name, target, path = self._owed.popleft()
            schema.setdefault("$defs", {})[name] = self._part(target, path)
        limit = room = min(MAX_REFERRED, MAX_REFERRED_PER_BYTE * size)
        for part in self._referring:
            if (room := room - _referred(schema, part)) < 0:
                raise ValueError(f"its references stand for over {limit:,} keywords and values")
        return schema

    def _part(self, given: object, path: Path, base: str = "") -> Any:
        require_time()
        if isinstance(given, bool):
            return given
        if not isinstance(given, dict):
            raise _invalid(path, "must be a schema: an object, true or false")
        if _is_simple(given):
            return given
        if not given.keys().isdisjoint(_REFERENCES):
            base = self._index[0].get(id(given), base)
        if self._draft <= 7 and given.get("$ref") is not None:  # These drafts read it alone.
            given = {k: v for k, v in given.items() if k in ("$ref", "nullable", *NOTES)}
        if self._draft == 3 and given.keys() & {"extends", "disallow"}:
            raise _invalid(path, "uses draft 3's extends or disallow; write allOf or not")
        schema = respell({key: part for key, part in given.items() if key not in _ADDRESSES})
        _require_valid(schema, path)
        for key, value in schema.items():
            at = (*path, key)
            if key in _ONE:
                schema[key] = self._part(value, at, base)
            elif key in _LISTED:
                schema[key] = [self._part(one, (*at, n), base) for n, one in enumerate(value)]
            elif key in _NAMED:
                schema[key] = {k: self._part(one, (*at, k), base) for k, one in value.items()}
        links = [self._link(schema.pop(key), base) for key in _REFERENCES if key in schema]
        if links:
            schema["$ref"], *more = links
            self._referring.append(schema)
            if more:
                schema["allOf"] = [*schema.get("allOf", ()), *({"$ref": link} for link in more)]
        return schema

    def _link(self, reference: str, base: str) -> str:
        target = self._target(reference, base)
        if target is self._root:
            return "#"
        if id(target) not in self._names:
            name = re.sub(r"[^\w.-]", "_", reference.rpartition("/")[2][-80:], flags=re.ASCII)
            if self._own.get(name) is not target:
                while not name or name in self._taken:
                    name += f"_{len(self._names)}"
            self._taken.add(name)
            self._names[id(target)] = name
            self._owed.append((name, target, (reference[:80],)))
        return f"#/$defs/{self._names[id(target)]}"

    def _target(self, reference: str, base: str) -> object:
        address, _, fragment = reference.partition("#")
        named = self._index[1]
        # Generators that give each part an $id still write their pointers from the root.
        for home in (_joined(base, address),) if address else (base, ""):
            if home not in named:
                raise ValueError("a $ref must point inside the schema, starting with #")
            if not fragment or fragment.startswith("/"):
                target = pointed_at(named[home], fragment)
            else:
                target = named.get(f"{home}#{fragment}")
            if target is not None:
                return target
        raise ValueError(f"the $ref {reference[:80]!r} points at nothing")

    @cached_property
    def _index(self) -> tuple[dict[int, str], dict[str, object]]:
        """Each object's base address, and the objects that have an address or an anchor."""
        bases: dict[int, str] = {}
        named: dict[str, object] = {"": self._root}
        nodes: list[tuple[object, str]] = [(self._root, "")]
        for node, base in nodes:
            require_time()
            if isinstance(node, list):
                nodes += ((item, base) for item in node)
            elif isinstance(node, dict):
                given = node.get("$id", node.get("id") if self._draft <= 4 else None)
                address, _, anchor = given.partition("#") if isinstance(given, str) else ("",) * 3
                base = bases[id(node)] = _joined(base, address)
                named.setdefault(base, node)
                for name in (anchor, node.get("$anchor"), node.get("$dynamicAnchor")):
                    if name and isinstance(name, str):
                        named.setdefault(f"{base}#{name}", node)
                nodes += ((item, base) for item in node.values())
        return bases, named


def _referred(root: Schema, part: Any) -> int:
    """How much a form or a prompt copies when it writes this part's reference out."""
    size = 0
    for _ in range(MAX_HOPS):
        if isinstance(part, dict) and "$ref" in part:
            part = pointed_at(root, part["$ref"])
        elif isinstance(part, dict) and len(part.get("allOf", ())) == 1:
            [part] = part["allOf"]
        elif isinstance(part, dict) and part.get("anyOf", [])[1:] == [NULL]:
            part = part["anyOf"][0]
        else:
            break
        size += _entries(part)
    return size


def _entries(part: Any) -> int:
    require_time()
    if not isinstance(part, dict):
        return 0
    own = sum(len(value) if isinstance(value, dict | list) else 1 for value in part.values())
    own += len(encode([part.get("default"), part.get("const"), part.get("enum")])) // 50
    return own + sum(map(_entries, (*part.get("anyOf", ()), *part.get("oneOf", ()))))


def _joined(base: str, address: str) -> str:
    with suppress(ValueError):
        return urljoin(base, address)[:500] if address else base
    return address[:500]
