"""An option's parameters: the JSON Schema of its arguments."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from hashlib import sha256
from threading import Lock
from typing import Any, NamedTuple

from cachetools import LRUCache, cached

from signoff.errors import InvalidAction
from signoff.schemas.dialects import NULL, or_null, respell
from signoff.schemas.misfits import refusal
from signoff.schemas.time_limit import require_time, time_limit
from signoff.schemas.translation import KEYWORDS, MAX_HOPS, Translation, pointed_at
from signoff.schemas.validator import Validator, type_of
from signoff.schemas.values import decode, encode

Schema = dict[str, Any]

MAX_CHECK_SECONDS = 2.0
MAX_READ_SECONDS = 2.0
"""For one schema, and for all those of one request."""
_CACHE_BYTES = 4_000_000
"""Of JSON text. As Python's objects it takes about ten times as much."""
_TOO_SLOW = f"takes over {MAX_READ_SECONDS:g} s to read"


class _Standard(Schema):
    """What `standard` returns, so that it is known when it comes back."""

    has_defaults: bool


class _Reading(NamedTuple):
    found: _Standard | str
    """The schema, or what is wrong with it: an exception would not be cached."""
    size: int


def unusable(reason: str) -> Schema:
    """The parameters of a tool that cannot be used. No arguments fit, whoever checks them."""
    return {"not": {}, "$comment": reason}


@cached(LRUCache(_CACHE_BYTES, lambda reading: reading.size), key=bytes, lock=Lock())
def _reading(text: bytes) -> _Reading:
    with time_limit(MAX_READ_SECONDS):
        found = _translate(text)
    return _Reading(found, len(text) + len(encode(found)) + 100)


def _translate(text: bytes) -> _Standard | str:
    given = decode(text)
    if given.get("not") == {}:
        return str(given.get("$comment") or "no arguments fit its schema")[:500]
    try:
        schema = _Standard(Translation(given).whole(len(text)))
    except ValueError as error:
        return str(error)
    except TimeoutError:
        return f"its schema {_TOO_SLOW}"
    except RecursionError:
        return "the schema is nested too deeply"
    said = any(v is not None and k[:1] != "$" and k != "definitions" for k, v in given.items())
    if said and not schema.keys() & KEYWORDS:
        # As a schema this is valid, and would let any arguments through.
        return 'its parameters must be a JSON Schema: {"type": "object", "properties": {...}}'
    if "object" not in schema.get("type", "object"):
        return 'the arguments are an object, so the type must be "object"'
    schema.has_defaults = b'"default":' in text
    return schema


def _translated(schema: Schema) -> _Standard | str:
    return schema if isinstance(schema, _Standard) else _reading(encode(schema)).found


def _usable(schema: Schema) -> _Standard:
    found = _translated(schema)
    if isinstance(found, str):
        raise ValueError(found)
    return found


def standard(schema: Schema) -> Schema:
    """The schema in plain 2020-12 terms, whatever its dialect. It is shared: don't change it.

    Each `$ref` is `#` or `#/$defs/NAME`. Raises ValueError if the schema is invalid.
    """
    return _usable(schema)


def flaw(schema: Schema) -> str | None:
    """Why no arguments can be checked against the schema, if that is so."""
    found = _translated(schema)
    return found if isinstance(found, str) else None


def _bytes_of_flaws(found: dict[int, str]) -> int:
    return 200 + sum(100 + len(one) for one in found.values())


@cached(
    LRUCache(_CACHE_BYTES, _bytes_of_flaws),
    key=lambda schemas: sha256(encode(schemas)).digest(),
    lock=Lock(),
)
def flaws(schemas: Sequence[Schema]) -> dict[int, str]:
    """The `flaw` of each schema that has one, by position. A list is read only once."""
    found = dict.fromkeys(range(len(schemas)), f"the list of tools {_TOO_SLOW}")
    with suppress(TimeoutError), time_limit(MAX_READ_SECONDS):
        # The short ones first, so that a costly tool blocks only itself.
        for index in sorted(found, key=lambda index: len(encode(schemas[index]))):
            require_time()
            found[index] = flaw(schemas[index]) or ""
    return {index: reason for index, reason in found.items() if reason}


def has_defaults(schema: Schema) -> bool:
    return _usable(schema).has_defaults


def walk(node: object) -> Iterator[Schema]:
    """Every object inside a JSON value, outermost first."""
    nodes = [node]
    for part in nodes:
        if isinstance(part, dict):
            yield part
            nodes += part.values()
        elif isinstance(part, list):
            nodes += part


@contextmanager
def checking() -> Iterator[None]:
    """Bounds the time that a check takes. Whatever stops it, the action has not passed it."""
    try:
        with time_limit(MAX_CHECK_SECONDS):
            yield
    except InvalidAction:
        raise
    except Exception as problem:
        known = isinstance(problem, TimeoutError | OverflowError)
        cause = str(problem) if known else type(problem).__name__.lstrip("_")
        cause = "a $ref leads to itself" if isinstance(problem, RecursionError) else cause
        raise InvalidAction(f"the option's parameters cannot be applied: {cause}") from None


def check_arguments(schema: Schema, arguments: dict[str, Any]) -> None:
    """Raise InvalidAction unless the arguments fit."""
    with checking():
        check = Validator(standard(schema))
        if not check.holds(check.root, arguments):
            raise refusal(check, arguments)


def resolve(root: Schema, part: object) -> Schema:
    """A part of a schema in 2020-12 terms, its `$ref` followed and an `allOf` of one unwrapped.

    It is for reading a schema, not for checking against it: what cannot be followed is dropped.
    """
    known = _translated(root)
    if isinstance(known, str) or not isinstance(part, dict):
        return {}
    merged = dict(known) if part is root else respell(part)
    nullable = False
    for _ in range(MAX_HOPS):
        if "$ref" in merged:
            # The part may be from the schema as it was sent, or from an earlier answer.
            address, _, pointer = str(merged.pop("$ref")).partition("#")
            found = (pointed_at(known, pointer) or pointed_at(root, pointer)) if pointer else known
            target = None if address or pointer[:1] not in "/" else found
        elif len(merged.get("allOf", ())) == 1:
            [target] = merged.pop("allOf")
        elif merged.get("anyOf", [])[1:] == [NULL]:
            target, nullable = merged.pop("anyOf")[0], True
        else:
            break
        if isinstance(target, dict):
            target = respell(target)
            both = {**target, **merged}
            if "properties" in target and "properties" in merged:
                both["properties"] = {**target["properties"], **merged["properties"]}
            if "required" in target and "required" in merged:
                both["required"] = list(dict.fromkeys(target["required"] + merged["required"]))
            merged = both
    return or_null(merged) if nullable else merged


def properties(schema: Schema) -> dict[str, Schema]:
    """Each declared argument's schema, with references followed."""
    root = _translated(schema)
    if isinstance(root, str):
        return {}
    declared = resolve(root, root).get("properties", {})
    return {name: resolve(root, part) for name, part in declared.items()}


def choices(schema: Schema) -> list[Any] | None:
    """The only values that an argument may take, if its schema lists them."""
    schema = respell(schema)
    if "const" in schema or "enum" in schema:
        return [schema["const"]] if "const" in schema else list(schema["enum"])
    # Zod writes a union of literals like this, and MCP an enum with titles.
    variants = schema.get("anyOf") or schema.get("oneOf") or ()
    lists = [choices(one) if isinstance(one, dict) else None for one in variants]
    return [value for values in lists for value in values or ()] if lists and all(lists) else None


def infer(arguments: dict[str, Any]) -> Schema:
    """The parameters of an action that came alone: the same names, with the same types."""
    return {
        "type": "object",
        "properties": {
            name: {} if value is None else {"type": type_of(value)}
            for name, value in arguments.items()
        },
        "required": list(arguments),
        "additionalProperties": False,
    }
