"""An option's parameters: the JSON Schema of its arguments."""

from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache
from typing import Any

import regex
from jsonschema import Draft202012Validator, SchemaError, ValidationError, validators
from jsonschema.exceptions import best_match
from jsonschema.protocols import Validator
from referencing import Registry
from referencing.exceptions import Unresolvable

from signoff.errors import InvalidAction
from signoff.schemas.base import dotted, suggest
from signoff.schemas.values import decode, dumps, is_number

Schema = dict[str, Any]


def _multiple_of(_: Validator, step: Any, value: Any, __: Schema) -> Iterator[ValidationError]:
    # In floats, 19.99 is no multiple of 0.01.
    if is_number(value) and Fraction(str(value)) % Fraction(str(step)):
        yield ValidationError("not a multiple")


def _pattern(_: Validator, pattern: str, value: Any, __: Schema) -> Iterator[ValidationError]:
    # The agent supplies both the pattern and the text, and `re` cannot be interrupted.
    if isinstance(value, str) and not regex.search(pattern, value, timeout=0.25):
        yield ValidationError("no match")


@lru_cache
def _dialect(base: type[Validator]) -> Any:
    return validators.extend(base, {"multipleOf": _multiple_of, "pattern": _pattern})  # type: ignore[no-untyped-call]


def _compile(text: str) -> Validator:
    schema = decode(text)
    if not isinstance(schema.get("$schema", ""), str):
        raise ValueError("not a valid JSON Schema: $schema must be text")
    base = validators.validator_for(schema, default=Draft202012Validator)
    try:
        base.check_schema(schema)
    except SchemaError as error:
        raise ValueError(f"not a valid JSON Schema at {dotted(list(error.path))}") from None
    for part in walk(schema):
        if isinstance(ref := part.get("$ref"), str) and not ref.startswith("#"):
            raise ValueError("a $ref must point inside the schema, starting with #")
    # An empty registry: jsonschema's default one fetches remote references.
    validator: Validator = _dialect(base)(schema, registry=Registry())
    return validator


_compile_cached = lru_cache(maxsize=512)(_compile)


def validator_for(schema: Schema) -> Validator:
    """Raises ValueError if the schema itself is invalid."""
    text = dumps(schema)
    return _compile_cached(text) if len(text) < 20_000 else _compile(text)


def walk(node: object) -> Iterator[Schema]:
    """Every object inside a JSON value, outermost first."""
    if isinstance(node, dict):
        yield node
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            yield from walk(child)


def check_arguments(schema: Schema, arguments: dict[str, Any]) -> None:
    """Raise InvalidAction unless the arguments fit."""
    try:
        error = best_match(validator_for(schema).iter_errors(arguments))
    except (ValueError, Unresolvable, RecursionError, TimeoutError) as problem:
        cause = type(problem).__name__.lstrip("_")
        raise InvalidAction(f"the option's parameters cannot be applied ({cause})") from None
    if error is not None:
        path, problem_text = _describe(error)
        raise InvalidAction(
            f"{dotted(path) or 'the arguments'} {problem_text}",
            field=str(path[0]) if path else None,
        )


_WORDING = {
    "type": "must be of type",
    "enum": "must be one of",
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
    if error.validator == "additionalProperties" and "patternProperties" not in error.schema:
        known = error.schema.get("properties", {})
        extra = next(name for name in error.instance if name not in known)
        return [*path, extra], f"is not a known argument; {suggest(extra, known)}"
    wording = _WORDING.get(error.validator, f"must satisfy {error.validator}:")
    return path, f"{wording} {dumps(error.validator_value)[:500]}"


def properties(schema: Schema) -> dict[str, Schema]:
    """Each declared argument's schema, with a reference into `$defs` followed."""
    declared = {}
    for name, part in schema.get("properties", {}).items():
        own = part if isinstance(part, dict) else {}
        target = schema.get("$defs", {}).get(str(own.get("$ref")).removeprefix("#/$defs/"))
        declared[name] = {**target, **own} if isinstance(target, dict) else own
    return declared


def choices(schema: Schema) -> list[Any] | None:
    """The only values that an argument may take, if its schema lists them."""
    return [schema["const"]] if "const" in schema else schema.get("enum")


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
