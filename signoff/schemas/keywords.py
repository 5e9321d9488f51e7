"""The JSON Schema keywords that jsonschema applies inexactly, or without a bound on the time."""

import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from typing import Any

import regex
from jsonschema import FormatChecker, ValidationError, validators

from signoff.schemas.values import is_number

Errors = Iterator[ValidationError]
Keyword = Callable[[Any, Any, Any, Any], Errors]

_deadline: ContextVar[float] = ContextVar("deadline")
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Counted in this thread's processor time, so that a busy machine refuses nothing more."""
    token = _deadline.set(time.thread_time() + seconds)
    try:
        yield
    finally:
        _deadline.reset(token)


def _time_left() -> float:
    left = _deadline.get(float("inf")) - time.thread_time()
    if left <= 0:
        raise TimeoutError
    return left


@lru_cache(maxsize=1024)
def _compiled(pattern: str) -> "regex.Pattern[str]":
    """`re` cannot be interrupted, and lacks the \\p{L} and (?<name>) that JavaScript writes."""
    # Python's $ also matches before a last line break; a schema's does not.
    tokens = r"\\.|\[(?:\\.|[^\]\\])*\]|\$"
    return regex.compile(regex.sub(tokens, lambda m: r"\Z" if m[0] == "$" else m[0], pattern))


def _matches(pattern: str, text: str) -> bool:
    return bool(_compiled(pattern).search(text, timeout=min(1, _time_left())))


PATTERNS = FormatChecker(formats=())
"""Checks the patterns in a schema with the engine that will run them."""
PATTERNS.checks("regex", raises=regex.error)(
    lambda pattern: not isinstance(pattern, str) or bool(_compiled(pattern))
)


def _pattern(_: Any, pattern: str, value: Any, __: Any) -> Errors:
    if isinstance(value, str) and not _matches(pattern, value):
        yield ValidationError("no match")


def _pattern_properties(validator: Any, patterns: Any, value: Any, _: Any) -> Errors:
    for name in value if isinstance(value, dict) else ():
        for pattern, part in patterns.items():
            if _matches(pattern, name):
                yield from validator.descend(value[name], part, path=name)


def _additional_properties(validator: Any, part: Any, value: Any, schema: Any) -> Errors:
    declared, patterns = schema.get("properties", ()), schema.get("patternProperties", ())
    for name in value if isinstance(value, dict) else ():
        if name in declared or any(_matches(pattern, name) for pattern in patterns):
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
        _time_left()  # A few references can stand for billions of checks.
        return keyword(*arguments)

    return apply


@lru_cache
def dialect(base: Any) -> Any:
    """A draft's validator class, with these keywords in place of its own."""
    keywords = {
        **base.VALIDATORS,
        **{name: _exact(base.VALIDATORS[name]) for name in _BOUNDS if name in base.VALIDATORS},
        "pattern": _pattern,
        "patternProperties": _pattern_properties,
        "additionalProperties": _additional_properties,
        "multipleOf": _multiple_of,
        "uniqueItems": _unique_items,
    }
    return validators.extend(base, {name: _timed(one) for name, one in keywords.items()})  # type: ignore[no-untyped-call]
