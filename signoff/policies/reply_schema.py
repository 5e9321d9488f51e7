"""The schema for structured output: one typed alternative for each option.

The API takes only a subset of JSON Schema. Bounds and patterns are left out here, since the
prompt shows them and the action space checks them. What the subset cannot say at all, such as
an object with free keys, means that the call goes without a schema.
"""

from functools import lru_cache
from typing import Any

from signoff.schemas.parameters import Schema, choices, resolve, walk
from signoff.schemas.request import Rationale
from signoff.schemas.values import decode, encode

_MAX_OPTIONAL = 24
_MAX_UNIONS = 16
_MAX_OPTIONS = 20
_MAX_NODES = 2000  # References can repeat a definition without end.


class _Inexpressible(Exception):
    pass


def _object(members: dict[str, Schema], required: list[str] | None = None) -> Schema:
    return {
        "type": "object",
        "properties": members,
        "required": list(members) if required is None else required,
        "additionalProperties": False,
    }


class _Narrower:
    def __init__(self, root: Schema) -> None:
        self._root = root
        self._nodes = 0

    def narrow(self, schema: Any, depth: int = 0) -> Schema:
        self._nodes += 1
        if not isinstance(schema, dict) or depth > 20 or self._nodes > _MAX_NODES:
            raise _Inexpressible
        schema = resolve(self._root, schema)
        if (values := choices(schema)) is not None:
            if not values or not all(v is None or type(v) in (str, int, bool) for v in values):
                raise _Inexpressible
            return {"type": "string", "enum": values} if _all_text(values) else {"enum": values}
        kind = schema.get("type", "object" if "properties" in schema else None)
        variants = schema.get("anyOf") or schema.get("oneOf")
        if "allOf" in schema or (variants and kind):
            raise _Inexpressible
        if isinstance(kind, list):
            variants = [{**schema, "type": one} for one in kind]
        if variants:
            return {"anyOf": [self.narrow(variant, depth + 1) for variant in variants]}
        if kind == "object":
            return self._members(schema, depth)
        if kind == "array" and "prefixItems" not in schema:
            return {"type": "array", "items": self.narrow(schema.get("items"), depth + 1)}
        if kind in ("string", "number", "integer", "boolean", "null"):
            return {"type": kind}
        raise _Inexpressible

    def _members(self, schema: Schema, depth: int) -> Schema:
        members, required = schema.get("properties", {}), schema.get("required", [])
        free_keys = schema.get("additionalProperties", "properties" not in schema)
        if free_keys or "patternProperties" in schema or not set(required) <= set(members):
            raise _Inexpressible
        narrowed = {name: self.narrow(part, depth + 1) for name, part in members.items()}
        return _object(narrowed, required)


def _all_text(values: list[Any]) -> bool:
    return all(isinstance(value, str) for value in values)


def reply_schema(parameters: dict[str, Schema]) -> Schema | None:
    """`parameters` holds each option's schema, by name. The result is shared: don't change it."""
    text = encode(parameters)
    return _remembered(text) if len(text) < 20_000 else _build(parameters)


@lru_cache(maxsize=256)
def _remembered(text: bytes) -> Schema | None:
    return _build(decode(text))


def _build(parameters: dict[str, Schema]) -> Schema | None:
    if len(parameters) > _MAX_OPTIONS:
        return None
    try:
        actions = [
            _object(
                {
                    "name": {"type": "string", "enum": [name]},
                    "arguments": _Narrower(given).narrow(given) if given else _object({}),
                }
            )
            for name, given in parameters.items()
        ]
    except _Inexpressible:
        return None
    sentences = {"type": "array", "items": {"type": "string"}}
    rationale = {name: sentences for name in Rationale.model_fields if name != "risk"}
    schema = _object(
        {
            "action": {"anyOf": [*actions, {"type": "null"}]},
            "reasoning": {"type": "string"},
            "rationale": _object({**rationale, "confidence": {"type": "number"}}),
        },
        required=["action", "reasoning"],
    )
    objects = [part for part in walk(schema) if part.get("type") == "object"]
    optional = sum(len(part["properties"]) - len(part["required"]) for part in objects)
    unions = sum(isinstance(part.get("anyOf"), list) for part in walk(schema))
    return schema if optional <= _MAX_OPTIONAL and unions <= _MAX_UNIONS else None
