"""The JSON Schema keywords that jsonschema applies inexactly, or without a bound on the time.

jsonschema is slow to import, and a client checks no arguments. So others import this module only
where they need it, and reach jsonschema through it alone.
"""

from collections.abc import Callable, Hashable, Iterator
from decimal import Decimal
from fractions import Fraction
from typing import Any

from jsonschema import Draft202012Validator, FormatChecker, ValidationError, validators
from jsonschema.exceptions import best_match
from jsonschema.protocols import Validator
from referencing import Registry

from signoff.schemas.patterns import matches
from signoff.schemas.time_limit import time_left
from signoff.schemas.values import is_number

__all__ = ["FormatChecker", "best_match", "exact_validator"]

Errors = Iterator[ValidationError]
Keyword = Callable[[Any, Any, Any, Any], Errors]

_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")


def _pattern(_: Any, pattern: str, value: Any, __: Any) -> Errors:
    if isinstance(value, str) and not matches(pattern, value):
        yield ValidationError("no match")


def _pattern_properties(validator: Any, patterns: Any, value: Any, _: Any) -> Errors:
    for name in value if isinstance(value, dict) else ():
        for pattern, part in patterns.items():
            if matches(pattern, name):
                yield from validator.descend(value[name], part, path=name)


def _additional_properties(validator: Any, part: Any, value: Any, schema: Any) -> Errors:
    declared, patterns = schema.get("properties", ()), schema.get("patternProperties", ())
    for name in value if isinstance(value, dict) else ():
        if name in declared or any(matches(pattern, name) for pattern in patterns):
            continue
        if part is False:
            yield ValidationError("not declared", path=[name])
        else:
            yield from validator.descend(value[name], part, path=name)


def _multiple_of(_: Any, step: Any, value: Any, __: Any) -> Errors:
    # In floats, 19.99 is no multiple of 0.01.
    if is_number(value) and Fraction(str(value)) % Fraction(str(step)):
        yield ValidationError("not a multiple")


def _identity(value: Any) -> Hashable:
    if isinstance(value, dict):
        return frozenset((key, _identity(item)) for key, item in value.items())
    if isinstance(value, list):
        return tuple(map(_identity, value))
    return Decimal(str(value)) if is_number(value) else repr(value)


def _unique_items(_: Any, wanted: bool, value: Any, __: Any) -> Errors:
    # jsonschema compares every pair of objects.
    if wanted and isinstance(value, list) and len(set(map(_identity, value))) < len(value):
        yield ValidationError("not unique")


def _exact(bound: Keyword) -> Keyword:
    def apply(validator: Any, limit: Any, value: Any, schema: Any) -> Errors:
        if is_number(value):
            yield from bound(validator, Decimal(str(limit)), Decimal(str(value)), schema)

    return apply


def _timed(keyword: Keyword) -> Keyword:
    def apply(*arguments: Any) -> Errors:
        time_left()  # A few references can stand for billions of checks.
        return keyword(*arguments)

    return apply


_KEYWORDS = {
    **Draft202012Validator.VALIDATORS,
    **{name: _exact(Draft202012Validator.VALIDATORS[name]) for name in _BOUNDS},
    "pattern": _pattern,
    "patternProperties": _pattern_properties,
    "additionalProperties": _additional_properties,
    "multipleOf": _multiple_of,
    "uniqueItems": _unique_items,
}
_ExactValidator = validators.extend(  # type: ignore[no-untyped-call]
    Draft202012Validator, {name: _timed(keyword) for name, keyword in _KEYWORDS.items()}
)


def exact_validator(schema: dict[str, Any]) -> Validator:
    # An empty registry: jsonschema's default one fetches remote references.
    validator: Validator = _ExactValidator(schema, registry=Registry())
    return validator
