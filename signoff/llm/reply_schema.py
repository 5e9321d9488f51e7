"""The schema for structured output: one typed alternative for each option.

The API takes only a subset of JSON Schema. Bounds and the harder patterns are left out here, since
the prompt shows them and the action space checks them. What the subset cannot say at all, such as
an object with free keys, means that the call goes without a schema.
"""

import re
from functools import lru_cache
from typing import Any

from signoff.policies.masking import MASKED
from signoff.schemas.parameters import Schema, choices, flaw, resolve, standard, walk
from signoff.schemas.request import Rationale
from signoff.schemas.values import decode, encode

_MAX_OPTIONAL = 24
_MAX_UNIONS = 16
_MAX_OPTIONS = 20
_MAX_NODES = 2000  # References can repeat a definition without end.

_FORMATS = {
    *("date-time", "time", "date", "duration"),
    *("email", "hostname", "uri", "ipv4", "ipv6", "uuid"),
}
# Only what the API lists as supported: no lookaround, backreference, \b, flag or count over 99.
_ESCAPE = r"\\[dws\\^$.|?*+()\[\]{}/-]"
_ATOM = rf"[^\\^$|?*+(\[\]{{}}]|{_ESCAPE}|\[\^?+(?>[^\\\[\]]|{_ESCAPE})++\]"
_REPEAT = r"[?*+]|\{[0-9]{1,2}(?:,[0-9]{0,2})?\}"
_SIMPLE_PATTERN = re.compile(rf"\^?+(?>(?:{_ATOM})(?>{_REPEAT})?+|\((?>\?:)?+|\|)*+\$?")

# Each may admit keys or items that `properties` and `items` do not name.
_WIDENING = {"allOf", "if", "dependentSchemas", "patternProperties", "propertyNames", "prefixItems"}
_OTHER_KEYS = ("additionalProperties", "unevaluatedProperties")


class _Inexpressible(Exception):
    pass


def _object(members: dict[str, Schema], required: list[str] | None = None) -> Schema:
    """Required members come first, since a model may skip optional ones that stand before them."""
    needed = set(members if required is None else required)
    first = {name: part for name, part in members.items() if name in needed}
    return {
        "type": "object",
        "properties": first | members,
        "required": list(first),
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
        self._nodes += len(encode(schema)) // 1000  # A long list of values is copied each time.
        if (values := choices(schema)) is not None:
            if not values or not all(v is None or type(v) in (str, int, bool) for v in values):
                raise _Inexpressible
            texts = all(isinstance(value, str) for value in values)
            return {"type": "string", "enum": values} if texts else {"enum": values}
        kind = schema.get("type", "object" if "properties" in schema else None)
        variants = schema.get("anyOf") or schema.get("oneOf")
        if schema.keys() & _WIDENING or (variants and (kind or schema.keys() & _OTHER_KEYS)):
            raise _Inexpressible
        if isinstance(kind, list):
            variants = [{**schema, "type": one} for one in kind]
        if variants:
            return {"anyOf": [self.narrow(variant, depth + 1) for variant in variants]}
        if kind == "object":
            return self._members(schema, depth)
        if kind == "array":
            return {"type": "array", "items": self.narrow(schema.get("items"), depth + 1)}
        if kind == "string":
            return _text(schema)
        if kind in ("number", "integer", "boolean", "null"):
            return {"type": kind}
        raise _Inexpressible

    def _members(self, schema: Schema, depth: int) -> Schema:
        members, required = schema.get("properties", {}), schema.get("required", [])
        needed = set(required).union(*schema.get("dependentRequired", {}).values())
        if (
            _has_free_keys(schema, whole_tool=depth == 0)
            or not needed <= members.keys()
            or schema.get("minProperties", 0) > len(members)
        ):
            raise _Inexpressible
        allowed = {name: part for name, part in members.items() if part is not False}
        return _object({k: self.narrow(part, depth + 1) for k, part in allowed.items()}, required)


def _has_free_keys(schema: Schema, *, whole_tool: bool) -> bool:
    """Where it does not say, an object that names keys is taken to want those alone."""
    if schema.get("maxProperties") == 0:
        return False
    for keyword in _OTHER_KEYS:
        if keyword in schema:
            return schema[keyword] is not False
    # Empty `properties` is how a tool says that it takes no arguments.
    return "properties" not in schema if whole_tool else not schema.get("properties")


def _text(schema: Schema) -> Schema:
    text = {"type": "string"}
    if schema.get("format") in _FORMATS:
        text["format"] = schema["format"]
    pattern = schema.get("pattern", "")
    # A masked pattern is not the one that will be checked.
    if 0 < len(pattern) <= 200 and MASKED not in pattern and _SIMPLE_PATTERN.fullmatch(pattern):
        text["pattern"] = pattern
    return text


def _action(name: str, parameters: Schema) -> Schema:
    if flaw(parameters):
        raise _Inexpressible
    root = standard(parameters)
    arguments = _Narrower(root).narrow(root)
    return _object({"name": {"type": "string", "enum": [name]}, "arguments": arguments})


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
        actions = [_action(name, given) for name, given in parameters.items()]
    except _Inexpressible:
        return None
    sentences = {"type": "array", "items": {"type": "string"}}
    rationale = {name: sentences for name in Rationale.model_fields if name != "risk"}
    schema = _object(
        {
            "action": {"anyOf": [*actions, {"type": "null"}]},
            # Not "reasoning": Claude may refuse that as an attempt to extract its thinking.
            "explanation": {"type": "string"},
            "rationale": _object({**rationale, "confidence": {"type": "number"}}),
        },
        required=["action", "explanation"],
    )
    objects = [part for part in walk(schema) if part.get("type") == "object"]
    optional = sum(len(part["properties"]) - len(part["required"]) for part in objects)
    unions = sum(isinstance(part.get("anyOf"), list) for part in walk(schema))
    return schema if optional <= _MAX_OPTIONAL and unions <= _MAX_UNIONS else None
