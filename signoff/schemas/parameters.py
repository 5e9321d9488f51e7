"""An option's parameters: the JSON Schema of its arguments."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

from jsonschema import Draft3Validator, Draft202012Validator, validators
from jsonschema.exceptions import best_match
from jsonschema.protocols import Validator
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import specification_with

from signoff.errors import InvalidAction
from signoff.schemas.base import dotted, suggest
from signoff.schemas.keywords import PATTERNS, dialect, time_limit
from signoff.schemas.values import decode, dumps

Schema = dict[str, Any]

MAX_CHECK_SECONDS = 5.0
_ANNOTATIONS = {"title", "description", "$schema", "$comment", "$defs", "definitions"}


def _compile(text: str) -> Validator:
    schema = decode(text)
    if not isinstance(schema.get("$schema", ""), str):
        raise ValueError("not a valid JSON Schema: $schema must be text")
    base = validators.validator_for(schema, default=Draft202012Validator)
    if base is Draft3Validator:
        raise ValueError("JSON Schema draft 3 is not supported; use draft 4 or later")
    if schema and not schema.keys() & {*base.VALIDATORS, *_ANNOTATIONS}:
        # As a schema this is valid, and would let any arguments through.
        raise ValueError('must be a JSON Schema: {"type": "object", "properties": {...}}')
    for part in _parts(base, schema):
        # jsonschema would go back to its own keywords wherever it met this one.
        part.pop("$schema", None)
    if "object" not in schema.get("type", "object"):
        raise ValueError('the arguments are an object, so the type must be "object"')
    # An empty registry: jsonschema's default one fetches remote references.
    validator: Validator = dialect(base)(schema, registry=Registry())
    return validator


def _parts(base: Any, schema: Schema) -> list[Schema]:
    """Every subschema, wherever a reference leads. Raises ValueError if one is invalid."""
    draft = specification_with(base.META_SCHEMA["$schema"])
    parts: dict[int, Schema] = {}
    references: list[tuple[str, Any]] = []

    def visit(part: Any, resolver: Any) -> None:
        if isinstance(part, dict):
            parts[id(part)] = part
            resolver = resolver.in_subresource(draft.create_resource(part))
            if "$ref" in part:
                references.append((str(part["$ref"]), resolver))
            for child in draft.subresources_of(part):
                visit(child, resolver)

    _require_valid(base, schema)
    visit(schema, Registry().resolver_with_root(draft.create_resource(schema)))
    while references:
        reference, resolver = references.pop()
        if not reference.startswith("#"):
            raise ValueError("a $ref must point inside the schema, starting with #")
        try:
            target = resolver.lookup(reference)
        except (Unresolvable, ValueError, TypeError, AttributeError):
            raise ValueError(f"the $ref {reference[:80]!r} points at nothing") from None
        if id(target.contents) not in parts:
            _require_valid(base, target.contents, reference[:80])
            visit(target.contents, target.resolver)
    return list(parts.values())


def _require_valid(base: Any, schema: Any, *within: str) -> None:
    judge = base(base.META_SCHEMA, format_checker=PATTERNS, registry=Registry())
    try:
        error = next(judge.iter_errors(schema), None)
    except RecursionError:
        raise ValueError("the schema is nested too deeply") from None
    if error is not None:
        path, problem = _describe(error)
        older = error.path and error.path[-1] in ("items", "exclusiveMinimum", "exclusiveMaximum")
        hint = "; if it follows an older draft, name that in $schema" if older else ""
        raise ValueError(f"not a valid JSON Schema: {dotted([*within, *path])} {problem}{hint}")


_compile_cached = lru_cache(maxsize=512)(_compile)


def validator_for(schema: Schema) -> Validator:
    """Raises ValueError if the schema itself is invalid."""
    text = dumps(schema)
    return _compile_cached(text) if len(text) < 20_000 else _compile(text)


def walk(node: object) -> Iterator[Schema]:
    """Every object inside a JSON value, outermost first."""
    nodes = [node]
    for part in nodes:
        if isinstance(part, dict):
            yield part
            nodes += part.values()
        elif isinstance(part, list):
            nodes += part


def check_arguments(schema: Schema, arguments: dict[str, Any]) -> None:
    """Raise InvalidAction unless the arguments fit."""
    try:
        validator = validator_for(schema)
        with time_limit(MAX_CHECK_SECONDS):
            error = best_match(validator.iter_errors(arguments))
    except Exception as problem:  # Whatever stops the check, the action has not passed it.
        causes = {TimeoutError: "it takes too long", RecursionError: "a $ref leads to itself"}
        cause = causes.get(type(problem), type(problem).__name__.lstrip("_"))
        raise InvalidAction(f"the option's parameters cannot be applied: {cause}") from None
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
    if rule == "format":
        return path, f"must be a valid {limit}"
    if rule in ("minimum", "maximum") and error.schema.get(f"exclusive{rule.title()}") is True:
        rule = f"exclusive{rule.title()}"  # Draft 4's spelling.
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
    """A part of a schema with its `$ref` followed, and an `allOf` of one unwrapped.

    It is for reading a schema, not for checking against it: what cannot be followed is dropped.
    """
    merged = dict(part) if isinstance(part, dict) else {}
    for _ in range(20):  # References can form a loop.
        target: Any = root
        if "$ref" in merged:
            pointer = unquote(str(merged.pop("$ref")))
            target = root if pointer == "#" or pointer.startswith("#/") else None
            for step in pointer.split("/")[1:]:
                if isinstance(target, list):
                    target = {str(index): item for index, item in enumerate(target)}
                key = step.replace("~1", "/").replace("~0", "~")
                target = target.get(key) if isinstance(target, dict) else None
        elif len(merged.get("allOf", ())) == 1:
            [target] = merged.pop("allOf")
        else:
            break
        if isinstance(target, dict):
            both = {**target, **merged}
            if "properties" in target and "properties" in merged:
                both["properties"] = {**target["properties"], **merged["properties"]}
            if "required" in target and "required" in merged:
                both["required"] = list(dict.fromkeys(target["required"] + merged["required"]))
            merged = both
    return merged


def properties(schema: Schema) -> dict[str, Schema]:
    """Each declared argument's schema, with references followed."""
    declared = resolve(schema, schema).get("properties", {})
    return {name: resolve(schema, part) for name, part in declared.items()}


def choices(schema: Schema) -> list[Any] | None:
    """The only values that an argument may take, if its schema lists them."""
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
