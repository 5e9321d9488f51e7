"""An option's parameters: the JSON Schema of its arguments."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

from signoff.errors import InvalidAction
from signoff.schemas.base import dotted, suggest
from signoff.schemas.dialects import NULL, or_null, respell
from signoff.schemas.time_limit import time_limit
from signoff.schemas.translation import KEYWORDS, Translation, pointed_at
from signoff.schemas.values import decode, dumps, encode

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

Schema = dict[str, Any]

MAX_CHECK_SECONDS = 5.0


class _Standard(Schema):
    """What `standard` returns, so that it is known when it comes back."""

    has_defaults: bool

    @cached_property
    def validator(self) -> "Validator":
        from signoff.schemas.keywords import exact_validator

        return exact_validator(dict(self))


def unusable(reason: str) -> Schema:
    """The parameters of a tool that cannot be used. No arguments fit, whoever checks them."""
    return {"not": {}, "$comment": reason}


def _translate(text: bytes) -> _Standard | str:
    """The schema, or what is wrong with it: an exception would not be cached."""
    given = decode(text)
    if given.get("not") == {}:
        return str(given.get("$comment") or "no arguments fit its schema")[:500]
    try:
        schema = _Standard(Translation(given).whole())
    except ValueError as error:
        return str(error)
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


_small = lru_cache(maxsize=2048)(_translate)
_large = lru_cache(maxsize=16)(_translate)


def _translated(schema: Schema) -> _Standard | str:
    if isinstance(schema, _Standard):
        return schema
    text = encode(schema)
    return _small(text) if len(text) < 10_000 else _large(text)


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


def validator_for(schema: Schema) -> "Validator":
    """Raises ValueError if the schema itself is invalid."""
    return _usable(schema).validator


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
        causes = {TimeoutError: "it takes too long", RecursionError: "a $ref leads to itself"}
        cause = causes.get(type(problem), type(problem).__name__.lstrip("_"))
        raise InvalidAction(f"the option's parameters cannot be applied: {cause}") from None


def check_arguments(schema: Schema, arguments: dict[str, Any]) -> None:
    """Raise InvalidAction unless the arguments fit."""
    from signoff.schemas.keywords import best_match

    with checking():
        error = best_match(validator_for(schema).iter_errors(arguments))
    if error is not None:
        path, problem_text = _describe(error)
        raise InvalidAction(
            f"{dotted(path) or 'the arguments'} {problem_text}",
            field=str(path[0]) if path else None,
        )


_WORDING = {
    "type": "must be of type",
    "const": "must be",
    "minimum": "must be at least",
    "maximum": "must be at most",
    "exclusiveMinimum": "must be more than",
    "exclusiveMaximum": "must be less than",
    "multipleOf": "must be a multiple of",
    "pattern": "must match",
}


def _describe(error: Any) -> tuple[list[str | int], str]:
    """jsonschema's own messages quote the value, which may be a secret."""
    path = list(error.absolute_path)
    if error.validator == "required" and isinstance(error.validator_value, list):
        missing = next(name for name in error.validator_value if name not in error.instance)
        return [*path, missing], "is required"
    if error.validator == "additionalProperties":
        known = error.schema.get("properties", {})
        return path, f"is not a known argument; {suggest(path[-1], known)}"
    rule, limit = error.validator, error.validator_value
    if rule is None:  # The schema `false`.
        return path, "must not hold what the schema forbids"
    if error.context and all(one.validator == "type" and not one.path for one in error.context):
        rule, limit = "type", [one.validator_value for one in error.context]
    if error.context and error.context[0].validator == "enum" and not error.context[0].path:
        rule, limit = "enum", error.context[0].validator_value
    if rule == "enum":  # Whole values only: masking would not recognise half of a secret.
        return path, f"must be one of {dumps(limit[:30])}{' and more' if limit[30:] else ''}"
    if rule not in _WORDING and isinstance(limit, dict | list):
        return path, f"must satisfy the schema's {rule}"
    return path, f"{_WORDING.get(rule, f'must satisfy {rule}:')} {dumps(limit)}"


def resolve(root: Schema, part: object) -> Schema:
    """A part of a schema in 2020-12 terms, its `$ref` followed and an `allOf` of one unwrapped.

    It is for reading a schema, not for checking against it: what cannot be followed is dropped.
    """
    known = _translated(root)
    if isinstance(known, str) or not isinstance(part, dict):
        return {}
    merged = dict(known) if part is root else respell(part)
    nullable = False
    for _ in range(20):  # References can form a loop.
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


def type_of(value: object) -> str:
    names = {bool: "boolean", str: "string", list: "array", dict: "object", type(None): "null"}
    return names.get(type(value), "number")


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
