"""Whether a value fits a schema that `translation` has checked and put in 2020-12's terms.

A schema comes from an agent, and a few hundred bytes of it can stand for billions of checks. A
library's validator cannot be stopped halfway, or holds every other thread up while it runs. This
one stops at the `time_limit`, judges a value once for each part that is referred to, runs patterns
through `patterns` alone, and compares numbers exactly.
"""

import operator
from collections.abc import Callable, Iterable, Iterator
from decimal import MIN_EMIN, Context, Decimal
from itertools import chain, islice, repeat
from typing import Any, NamedTuple

from signoff.schemas.dialects import Schema
from signoff.schemas.patterns import matches
from signoff.schemas.time_limit import require_time
from signoff.schemas.values import canonical, encode, same

Path = tuple[str | int, ...]
Parts = Iterable[tuple[str | int | None, Any, Any]]
"""Each is a step into the value, or None to stay, then a subschema and what must fit it."""

_MAX_REMEMBERED = 50_000
_KINDS = {bool: "boolean", str: "string", list: "array", dict: "object", type(None): "null"}


def type_of(value: object) -> str:
    return _KINDS.get(type(value), "number")


def has_type(value: Any, wanted: str | list[str]) -> bool:
    kind, names = _KINDS.get(type(value), "number"), [wanted] if type(wanted) is str else wanted
    if kind in names:
        return True
    return kind == "number" and "integer" in names and value == int(value)


class Misfit(NamedTuple):
    """A keyword of `schema` that the value at `path` breaks. It is None for the schema `false`."""

    keyword: str | None
    schema: Any
    value: Any
    path: Path


class Validator:
    """For one check: it remembers values by their identity, so they must not change meanwhile."""

    def __init__(self, root: Schema, has_format: Callable[[str, str], bool] | None = None) -> None:
        self.root = root
        self.has_format = has_format
        self._verdicts: dict[tuple[int, int], tuple[bool, object, object]] = {}
        self._enums: dict[int, set[bytes]] = {}

    def target(self, reference: str) -> Any:
        return self.root if reference == "#" else self.root["$defs"][reference[len("#/$defs/") :]]

    def fits(self, part: Any, value: Any) -> bool:
        """Remembered, for a part that may be reached in many ways."""
        key = id(part), id(value)
        if key not in self._verdicts:
            verdict = self.holds(part, value)
            if len(self._verdicts) >= _MAX_REMEMBERED:
                self._verdicts.clear()
            self._verdicts[key] = verdict, part, value  # Kept alive, or their ids could be reused.
        return self._verdicts[key][0]

    def holds(self, part: Any, value: Any) -> bool:
        require_time()
        if type(part) is bool:
            return part
        tests, descents = _KEYWORDS[_KINDS.get(type(value), "number")]
        for keyword, given in part.items():
            if keyword in tests:
                if not tests[keyword](self, given, value, part):
                    return False
            elif keyword in descents:
                judge = self.fits if keyword == "$ref" else self.holds
                for _, inner, item in descents[keyword](self, given, value, part):
                    if not judge(inner, item):
                        return False
        return True

    def misfits(self, part: Any, value: Any, path: Path = ()) -> Iterator[Misfit]:
        """There may be very many. Those of a union's variants are left to `variants`."""
        require_time()
        if self.fits(part, value):
            return
        if part is False:
            yield Misfit(None, part, value, path)
            return
        tests, descents = _KEYWORDS[type_of(value)]
        for keyword, given in part.items():
            if keyword in tests and not tests[keyword](self, given, value, part):
                yield Misfit(keyword, part, value, path)
            elif keyword in descents:
                for step, inner, item in descents[keyword](self, given, value, part):
                    place = path if step is None else (*path, step)
                    if inner is False and keyword in _FOR_THE_REST:
                        yield Misfit(keyword, part, item, place)
                    else:
                        yield from self.misfits(inner, item, place)

    def variants(self, misfit: Misfit) -> list[Iterator[Misfit]]:
        """If the value fits no variant of a union, what is wrong with it for each."""
        union = misfit.schema[misfit.keyword] if misfit.keyword in ("anyOf", "oneOf") else ()
        if any(self.fits(one, misfit.value) for one in union):
            return []
        return [self.misfits(one, misfit.value, misfit.path) for one in union]

    def lists(self, values: list[Any], value: Any) -> bool:
        if type(value) is str and len(values) < 50:
            return value in values
        if id(values) not in self._enums:
            self._enums[id(values)] = set(map(_identity, values))
        return _identity(value) in self._enums[id(values)]

    def reach(
        self, parts: list[Any], branches: Callable[[Schema], Iterable[Any]] = lambda _: ()
    ) -> list[Schema]:
        """The parts and all that they bring in for the same value: outermost first, each once."""
        found: dict[int, Schema] = {}
        queue = list(parts)
        for part in queue:
            require_time()
            if isinstance(part, dict) and id(part) not in found:
                found[id(part)] = part
                if "$ref" in part:
                    queue.append(self.target(part["$ref"]))
                queue += [*part.get("allOf", ()), *branches(part)]
        return list(found.values())

    def conditional(self, schema: Schema, value: Any) -> Iterator[Any]:
        """The subschemas that hold only for some values, and do for this one."""
        if "if" in schema:
            yield schema.get("then" if self.fits(schema["if"], value) else "else", True)
        if isinstance(value, dict):
            yield from (one for k, one in schema.get("dependentSchemas", {}).items() if k in value)


def member_schemas(schema: Schema, name: str) -> list[Any]:
    """The subschemas that an object's member has by its name."""
    require_time()
    patterns = schema.get("patternProperties", {})
    found = [part for pattern, part in patterns.items() if matches(pattern, name)]
    return [schema["properties"][name], *found] if name in schema.get("properties", ()) else found


def _identity(value: Any) -> bytes:
    """Not a number, since an agent could choose numbers that all have one hash."""
    require_time()
    return encode(canonical(value))


def _compare(holds: Callable[[Any, Any], bool]) -> Callable[..., bool]:
    def test(_: Validator, limit: Any, value: Any, __: Schema) -> bool:
        if type(limit) is type(value):
            return holds(value, limit)
        return holds(Decimal(str(value)), Decimal(str(limit)))

    return test


def _multiple_of(_: Validator, step: Any, value: Any, __: Schema) -> bool:
    # In floats, 19.99 is no multiple of 0.01. Exponents are bounded, so 1,000 digits hold the rest.
    exact = Context(prec=1_000, Emin=MIN_EMIN)
    return not exact.remainder(Decimal(str(value)), Decimal(str(step)))


def _one_of(check: Validator, variants: list[Any], value: Any, _: Schema) -> bool:
    return len(list(islice((one for one in variants if check.fits(one, value)), 2))) == 1


def _contains(check: Validator, part: Any, value: Any, schema: Schema) -> bool:
    found = sum(check.holds(part, item) for item in value)
    return bool(schema.get("minContains", 1) <= found <= schema.get("maxContains", found))


def _dependent_required(_: Validator, needs: Any, value: Any, __: Schema) -> bool:
    return all(name in value for key, names in needs.items() if key in value for name in names)


def _properties(_: Validator, declared: Any, value: Any, __: Schema) -> Parts:
    return [(name, declared[name], item) for name, item in value.items() if name in declared]


def _pattern_properties(_: Validator, patterns: Any, value: Any, __: Schema) -> Parts:
    for name, item in value.items():
        yield from ((name, part, item) for key, part in patterns.items() if matches(key, name))


def _additional_properties(_: Validator, part: Any, value: Any, schema: Schema) -> Parts:
    declared = schema.get("properties", ())
    others = (name for name in value if name not in declared and not member_schemas(schema, name))
    return ((name, part, value[name]) for name in others)


def _items(_: Validator, part: Any, value: Any, schema: Schema) -> Parts:
    first = len(schema.get("prefixItems", ()))
    return islice(zip(range(len(value)), repeat(part), value), first, None)


def _evaluating(check: Validator, schema: Schema, value: Any, keywords: set[str]) -> list[Schema]:
    """The subschemas that speak of this value, or none if one of those keywords takes the rest."""

    def branches(part: Schema) -> Iterator[Any]:
        maybe = chain(part.get("anyOf", ()), part.get("oneOf", ()), [part.get("if", False)])
        return chain(
            (one for one in maybe if check.fits(one, value)), check.conditional(part, value)
        )

    found = check.reach([schema], branches)
    # The schema's own `unevaluated` keyword is the one that asks.
    taken = len(keywords & schema.keys()) > 1 or any(keywords & one.keys() for one in found[1:])
    return [] if taken else found


def _unevaluated_properties(check: Validator, part: Any, value: Any, schema: Schema) -> Parts:
    schemas = _evaluating(check, schema, value, {"additionalProperties", "unevaluatedProperties"})
    for name, item in value.items() if schemas else ():
        if not any(member_schemas(one, name) for one in schemas):
            yield name, part, item


def _unevaluated_items(check: Validator, part: Any, value: Any, schema: Schema) -> Parts:
    if schemas := _evaluating(check, schema, value, {"items", "unevaluatedItems"}):
        first = max(len(one.get("prefixItems", ())) for one in schemas)
        contained = [one["contains"] for one in schemas if "contains" in one]
        for index, item in enumerate(value[first:], first):
            if not any(check.fits(one, item) for one in contained):
                yield index, part, item


def _sizes(noun: str) -> dict[str, Callable[..., object]]:
    return {
        f"min{noun}": lambda _, limit, value, __: len(value) >= limit,
        f"max{noun}": lambda _, limit, value, __: len(value) <= limit,
    }


# Each takes the validator, the keyword's value, the value to check and the keyword's schema.
_TESTS: dict[str, dict[str, Callable[..., object]]] = {
    "any": {
        "type": lambda _, wanted, value, __: has_type(value, wanted),
        "enum": lambda check, values, value, _: check.lists(values, value),
        "const": lambda _, only, value, __: same(only, value),
        "not": lambda check, part, value, _: not check.holds(part, value),
        "anyOf": lambda check, variants, value, _: any(check.fits(one, value) for one in variants),
        "oneOf": _one_of,
    },
    "number": {
        "minimum": _compare(operator.ge),
        "maximum": _compare(operator.le),
        "exclusiveMinimum": _compare(operator.gt),
        "exclusiveMaximum": _compare(operator.lt),
        "multipleOf": _multiple_of,
    },
    "string": {
        "pattern": lambda _, pattern, text, __: matches(pattern, text),
        "format": lambda check, name, text, _: not check.has_format or check.has_format(name, text),
        **_sizes("Length"),
    },
    "array": {
        **_sizes("Items"),
        "uniqueItems": lambda _, on, all, __: not on or len(set(map(_identity, all))) == len(all),
        "contains": _contains,
    },
    "object": {
        **_sizes("Properties"),
        "required": lambda _, names, value, __: all(map(value.__contains__, names)),
        "dependentRequired": _dependent_required,
    },
}
_DESCENTS: dict[str, dict[str, Callable[..., Parts]]] = {
    "any": {
        "$ref": lambda check, reference, value, _: [(None, check.target(reference), value)],
        "allOf": lambda _, parts, value, __: ((None, part, value) for part in parts),
        "if": lambda check, part, value, schema: [
            (None, schema.get("then" if check.fits(part, value) else "else", True), value)
        ],
    },
    "array": {
        "prefixItems": lambda _, parts, all, __: zip(range(len(all)), parts, all, strict=False),
        "items": _items,
        "unevaluatedItems": _unevaluated_items,
    },
    "object": {
        "properties": _properties,
        "patternProperties": _pattern_properties,
        "additionalProperties": _additional_properties,
        "unevaluatedProperties": _unevaluated_properties,
        "propertyNames": lambda _, part, value, __: ((None, part, name) for name in value),
        "dependentSchemas": lambda _, parts, value, __: (
            (None, part, value) for name, part in parts.items() if name in value
        ),
    },
}
_FOR_THE_REST = ("additionalProperties", "unevaluatedProperties")
_KEYWORDS = {
    kind: (_TESTS["any"] | _TESTS.get(kind, {}), _DESCENTS["any"] | _DESCENTS.get(kind, {}))
    for kind in (*_KINDS.values(), "number")
}
