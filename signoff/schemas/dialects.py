"""The dialects of JSON Schema that tools are written in, one subschema at a time, as 2020-12.

No dialect gives another's spelling a meaning of its own, so each is known by its shape and
`$schema` need not be right.
"""

import re
from typing import Any

from signoff.schemas.values import decode

Schema = dict[str, Any]

COUNTS = (
    *("minLength", "maxLength", "minItems", "maxItems"),
    *("minProperties", "maxProperties", "minContains", "maxContains"),
)
NOTES: dict[str, type] = {
    **dict.fromkeys(("title", "description", "format", "$comment"), str),
    **dict.fromkeys(("contentEncoding", "contentMediaType"), str),
    **dict.fromkeys(("deprecated", "readOnly", "writeOnly"), bool),
    "examples": list,
    "default": object,
}
"""The keywords that only describe, each with the type that it must have to be kept."""
NULL = {"const": None}
"""The second alternative of a nullable schema that could not take null into its own type."""

# Google's SDK dumps its schemas with Python's names.
_RENAMED = {
    re.sub("[A-Z]", r"_\g<0>", name).lower(): name
    for name in (*COUNTS, "anyOf", "additionalProperties")
} | {"x-nullable": "nullable", "divisibleBy": "multipleOf"}
_COMBINING = {"$ref", "allOf", "anyOf", "oneOf", "not", "if", "const"}
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,18})(\.[0-9]{1,18})?")


def respell(given: Schema) -> Schema:
    """The schema's own keywords in 2020-12's spelling. Its subschemas are left as they are."""
    schema = {
        _RENAMED.get(key, key): value
        for key, value in given.items()
        if (value is not None or key in ("const", "default"))
        and isinstance(value, NOTES.get(key, object))
    }
    for step in (_types, _numbers, _tuples, _members, _dependencies):
        step(schema)
    nullable = schema.pop("nullable", None) is True
    if isinstance(branches := schema.get("oneOf"), list):
        marked = [isinstance(one, dict) and one.get("nullable") is True for one in branches]
        if sum(marked) > 1:  # Null would fit several, so it becomes an alternative of its own.
            pairs = zip(branches, marked, strict=True)
            schema["oneOf"] = [{**one, "nullable": False} if mark else one for one, mark in pairs]
            nullable = True
    if not schema.keys() & _COMBINING:
        # OpenAI's guide makes an enum optional by adding null to its type alone.
        typed_null = isinstance(kinds := schema.get("type"), list) and "null" in kinds
        return or_null(schema) if nullable or typed_null else schema
    if nullable:
        notes = {key: schema.pop(key) for key in NOTES if key in schema}
        return {**notes, "anyOf": [schema, NULL]}
    return schema


def or_null(schema: Schema) -> Schema:
    """The schema with null among whatever it lists: its types, values or alternatives."""
    schema = dict(schema)
    if "const" in schema:
        schema["enum"] = [schema.pop("const")]
    if isinstance(schema.get("type"), str):
        schema["type"] = [schema["type"]]
    nulls = {"type": "null", "enum": None, "anyOf": NULL, "oneOf": NULL}
    for key, null in nulls.items():
        if isinstance(schema.get(key), list) and null not in schema[key]:
            schema[key] = [*schema[key], null]
    return schema


def _types(schema: Schema) -> None:
    kind = schema.get("type")
    if kind in ("any", "TYPE_UNSPECIFIED"):
        del schema["type"]
    elif isinstance(kind, str):
        schema["type"] = kind.lower()
    elif isinstance(kind, list) and all(isinstance(one, str | None) for one in kind):
        schema["type"] = list(dict.fromkeys("null" if k is None else k.lower() for k in kind))


def _numbers(schema: Schema) -> None:
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:
            schema[exclusive] = schema.pop(bound)
    # Google's API writes its counts as text, and the values of every enum too.
    for key in schema.keys() & COUNTS:
        schema[key] = _number(schema[key])
    if schema.get("type") in ("integer", "number") and isinstance(schema.get("enum"), list):
        schema["enum"] = [_number(value) for value in schema["enum"]]


def _number(value: object) -> object:
    return decode(value) if isinstance(value, str) and _NUMBER.fullmatch(value) else value


def _tuples(schema: Schema) -> None:
    rest = schema.pop("additionalItems", None)
    if isinstance(schema.get("items"), list):
        if first := schema.pop("items"):
            schema = _also(schema) if "prefixItems" in schema else schema
            schema["prefixItems"] = first
    elif "prefixItems" not in schema or "items" in schema:
        return
    if rest is not None:
        schema["items"] = rest


def _also(schema: Schema) -> Schema:
    """A new subschema that must hold as well, for a keyword that is already taken."""
    extra: Schema = {}
    if isinstance(others := schema.get("allOf", []), list):
        schema["allOf"] = [*others, extra]
    return extra


def _members(schema: Schema) -> None:
    """Draft 3 marks each required member, and many schemas written by hand still do."""
    if schema.get("properties") == []:  # PHP and Lua have one value for both kinds of empty.
        schema["properties"] = {}
    if isinstance(schema.get("required"), bool) or schema.get("required") == {}:
        del schema["required"]
    members, required = schema.get("properties"), schema.get("required", [])
    if isinstance(members, dict) and isinstance(required, list):
        marked = [
            name
            for name, member in members.items()
            if isinstance(member, dict) and member.get("required") is True
        ]
        if marked:
            schema["required"] = [*required, *marked]
    required = schema.get("required")
    if isinstance(required, list) and all(isinstance(name, str) for name in required):
        schema["required"] = list(dict.fromkeys(required))


def _dependencies(schema: Schema) -> None:
    if isinstance(schema.get("dependencies"), dict):
        given = schema.pop("dependencies").items()
        needs = {name: [need] if isinstance(need, str) else need for name, need in given}
        for keyword, listed in (("dependentRequired", True), ("dependentSchemas", False)):
            if some := {k: need for k, need in needs.items() if isinstance(need, list) is listed}:
                (_also(schema) if keyword in schema else schema)[keyword] = some
