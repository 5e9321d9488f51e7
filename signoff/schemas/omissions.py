"""What a call leaves out: a null that stands for nothing, and the default that takes its place."""

from collections.abc import Callable, Iterator
from typing import Any

from signoff.errors import InvalidAction
from signoff.schemas.parameters import Schema, checking, has_defaults, standard
from signoff.schemas.time_limit import require_time
from signoff.schemas.validator import Validator, member_schemas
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
        if reader.holds(reader.root, arguments):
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


class _Reader(Validator):
    """Walks a value together with the subschemas that describe each part of it."""

    def __init__(self, schema: Schema) -> None:
        super().__init__(standard(schema))
        self._room = MAX_DEFAULT_BYTES
        self._defaults: dict[tuple[int, ...], list[tuple[str, list[Any], Schema]]] = {}

    def prune(self, parts: list[Any], value: Any) -> Any:
        if not isinstance(value, dict | list) or b":null" not in encode(value):
            return value
        if isinstance(value, dict):  # First, or a null would count towards choosing a branch.
            value = self._given(self.reach(parts), value)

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
            or all(self.fits(part, None) for part in _member(schemas, name))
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
        for name, member, source in self._defaulted(schemas):
            if name not in filled and id(source) not in within:
                self._room -= len(name) + len(encode(source["default"]))
                if self._room < 0:
                    raise InvalidAction(f"its defaults come to over {MAX_DEFAULT_BYTES:,} bytes")
                filled[name] = self.fill(member, source["default"], within | {id(source)})
        return filled

    def _defaulted(self, schemas: list[Schema]) -> list[tuple[str, list[Any], Schema]]:
        """Each member that has a default: its name, its subschemas, and the one that gives it."""
        key = tuple(map(id, schemas))
        if key not in self._defaults:
            found = []
            for name in {name: 0 for schema in schemas for name in schema.get("properties", ())}:
                member = _member(schemas, name)
                source = next((s for s in self.reach(member, _variants) if "default" in s), {})
                if source.get("default") is not None:  # Null means that nothing is there.
                    found.append((name, member, source))
            self._defaults = {key: found} | (self._defaults if len(self._defaults) < 20 else {})
        return self._defaults[key]

    def _applying(
        self, parts: list[Any], value: Any, matching: Callable[[list[Any]], list[Any]]
    ) -> list[Schema]:
        """The parts, and all that they bring in for this value."""
        keys = value.keys() if isinstance(value, dict) else set[str]()

        def known(variant: Any) -> int:
            declared = (schema.get("properties", ()) for schema in self.reach([variant]))
            return len(keys & {name for names in declared for name in names})

        def branches(schema: Schema) -> Iterator[Any]:
            for union in ("anyOf", "oneOf"):
                # Open objects all match. Like pydantic, take the one that knows the most keys.
                if union in schema and (found := matching(schema[union])):
                    yield max(found, key=known)
            yield from self.conditional(schema, value)

        return self.reach(parts, branches)


def _variants(schema: Schema) -> Iterator[Any]:
    yield from (*schema.get("anyOf", ()), *schema.get("oneOf", ()))


def _member(schemas: list[Schema], name: str) -> list[Any]:
    """The subschemas that an object's member of that name must fit."""
    return [
        part
        for schema in schemas
        for part in member_schemas(schema, name) or [schema.get("additionalProperties", True)]
    ]


def _item(schemas: list[Schema], index: int) -> list[Any]:
    require_time()
    return [
        first[index] if index < len(first := schema.get("prefixItems", ())) else schema.get("items")
        for schema in schemas
    ]
