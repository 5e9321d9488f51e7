"""What a call leaves out: a null that stands for nothing, and the default that takes its place."""

from collections.abc import Callable, Iterator
from typing import Any

from signoff.errors import InvalidAction
from signoff.schemas.parameters import Schema, checking, has_defaults, standard, validator_for
from signoff.schemas.patterns import matches
from signoff.schemas.time_limit import time_left
from signoff.schemas.translation import pointed_at
from signoff.schemas.values import encode, plain

MAX_DEFAULT_BYTES = 1_000_000

Arguments = dict[str, Any]


def without_nulls(schema: Schema, arguments: Arguments) -> Arguments:
    """Less each null for a member that is optional and cannot be null, at any depth.

    A model that must write every key, as in OpenAI's strict mode, leaves one out that way.
    """
    if b":null" not in encode(arguments):
        return arguments
    with checking():
        reader = _Reader(schema)
        if reader.fits(reader.root, arguments):
            return arguments
        return dict(reader.prune([reader.root], arguments))


def with_defaults(schema: Schema, arguments: Arguments) -> Arguments:
    """With the default of each member that is missing from an object that is there."""
    with checking():
        if not has_defaults(schema):
            return arguments
        reader = _Reader(schema)
        filled: Arguments = reader.fill([reader.root], arguments, frozenset())
    try:
        return dict(plain(filled))  # A copy, since the schema is shared.
    except ValueError as error:
        raise InvalidAction(f"with the option's defaults, {error}") from None


class _Reader:
    """Walks a value together with the subschemas that describe each part of it."""

    def __init__(self, schema: Schema) -> None:
        self.root = standard(schema)
        self._validator = validator_for(self.root)
        self._room = MAX_DEFAULT_BYTES

    def fits(self, part: Any, value: Any) -> bool:
        return self._validator.evolve(schema=part).is_valid(value)

    def prune(self, parts: list[Any], value: Any) -> Any:
        if not isinstance(value, dict | list) or b":null" not in encode(value):
            return value
        if isinstance(value, dict):  # First, or a null would count towards choosing a branch.
            value = self._given(self._reach(parts), value)

        def matching(variants: list[Any]) -> list[Any]:
            whole = [one for one in variants if self.fits(one, value)]
            return whole or [one for one in variants if self.fits(one, self.prune([one], value))]

        schemas = self._applying(parts, value, matching)
        if isinstance(value, list):
            return [self.prune(_item(schemas, n), item) for n, item in enumerate(value)]
        kept = self._given(schemas, value)
        return {name: self.prune(_member(schemas, name), item) for name, item in kept.items()}

    def _given(self, schemas: list[Schema], value: Arguments) -> Arguments:
        optional = {name for schema in schemas for name in schema.get("properties", ())}
        optional -= {name for schema in schemas for name in schema.get("required", ())}
        return {
            name: item
            for name, item in value.items()
            if item is not None
            or name not in optional
            or self.fits({"allOf": _member(schemas, name)}, None)
        }

    def fill(self, parts: list[Any], value: Any, within: frozenset[int]) -> Any:
        """`within` marks the defaults that the value is part of: one may hold itself."""
        if not isinstance(value, dict | list):
            return value
        schemas = self._applying(
            parts, value, lambda variants: [one for one in variants if self.fits(one, value)]
        )
        if not schemas:
            return value
        if isinstance(value, list):
            return [self.fill(_item(schemas, n), item, within) for n, item in enumerate(value)]
        filled = {k: self.fill(_member(schemas, k), item, within) for k, item in value.items()}
        for name in (name for schema in schemas for name in schema.get("properties", ())):
            if name in filled:
                continue
            member = _member(schemas, name)
            source = next((one for one in self._reach(member, _variants) if "default" in one), {})
            # A default of null means that nothing is there.
            if source.get("default") is not None and id(source) not in within:
                self._room -= len(name) + len(encode(source["default"]))
                if self._room < 0:
                    raise InvalidAction(f"its defaults come to over {MAX_DEFAULT_BYTES:,} bytes")
                filled[name] = self.fill(member, source["default"], within | {id(source)})
        return filled

    def _applying(
        self, parts: list[Any], value: Any, matching: Callable[[list[Any]], list[Any]]
    ) -> list[Schema]:
        """The parts, and all that they bring in for this value."""
        keys = value.keys() if isinstance(value, dict) else set[str]()

        def known(variant: Any) -> int:
            declared = (schema.get("properties", ()) for schema in self._reach([variant]))
            return len(keys & {name for names in declared for name in names})

        def branches(schema: Schema) -> Iterator[Any]:
            for union in ("anyOf", "oneOf"):
                # Open objects all match. Like pydantic, take the one that knows the most keys.
                if union in schema and (found := matching(schema[union])):
                    yield max(found, key=known)
            if "if" in schema:
                yield schema.get("then" if self.fits(schema["if"], value) else "else")
            yield from (one for k, one in schema.get("dependentSchemas", {}).items() if k in keys)

        return self._reach(parts, branches)

    def _reach(
        self, parts: list[Any], branches: Callable[[Schema], Iterator[Any]] = lambda _: iter(())
    ) -> list[Schema]:
        """Outermost first, and each once."""
        found: dict[int, Schema] = {}
        queue = list(parts)
        for part in queue:
            time_left()
            if isinstance(part, dict) and id(part) not in found:
                found[id(part)] = part
                if "$ref" in part:
                    queue.append(pointed_at(self.root, part["$ref"]))
                queue += [*part.get("allOf", ()), *branches(part)]
        return list(found.values())


def _variants(schema: Schema) -> Iterator[Any]:
    yield from (*schema.get("anyOf", ()), *schema.get("oneOf", ()))


def _member_schemas(schema: dict[str, Any], name: str) -> list[Any]:
    """The subschemas that an object's member of that name must fit."""
    patterns = schema.get("patternProperties", {})
    found = [part for pattern, part in patterns.items() if matches(pattern, name)]
    if name in schema.get("properties", ()):
        return [schema["properties"][name], *found]
    return found or [schema.get("additionalProperties", True)]


def _member(schemas: list[Schema], name: str) -> list[Any]:
    return [part for schema in schemas for part in _member_schemas(schema, name)]


def _item(schemas: list[Schema], index: int) -> list[Any]:
    return [
        first[index] if index < len(first := schema.get("prefixItems", ())) else schema.get("items")
        for schema in schemas
    ]
