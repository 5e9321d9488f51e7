"""Which of the ways that a value breaks its schema is worth telling, and in what words.

The words never quote the value, which may be a secret.
"""

from itertools import chain, islice
from typing import Any

from signoff.errors import InvalidAction
from signoff.schemas.base import dotted, suggest
from signoff.schemas.validator import Misfit, Path, Validator, has_type
from signoff.schemas.values import dumps

_MAX_WEIGHED = 1_000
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


def refusal(check: Validator, arguments: dict[str, Any]) -> InvalidAction:
    """For arguments that do not fit. The outermost misfit is told, but in a union the deepest."""
    told = max(islice(check.misfits(check.root, arguments), _MAX_WEIGHED), key=_rank)
    while inner := list(islice(chain.from_iterable(check.variants(told)), _MAX_WEIGHED)):
        first, *others = sorted(inner, key=_rank)
        if others and _rank(first) == _rank(others[0]):
            break  # No variant comes closer than another.
        told = first
    path, problem = _describe(told, inner)
    field = str(path[0]) if path else None
    return InvalidAction(f"{dotted(path) or 'the arguments'} {problem}", field=field)


def _rank(misfit: Misfit) -> tuple[object, ...]:
    keyword, schema, value, path = misfit
    typed = bool(schema) and has_type(value, schema.get("type", ""))
    return -len(path), path, keyword not in ("anyOf", "oneOf"), not typed


def _describe(misfit: Misfit, inner: list[Misfit]) -> tuple[Path, str]:
    rule, schema, value, path = misfit
    if rule is None:
        return path, "must not hold what the schema forbids"
    limit = schema[rule]
    if rule == "required":
        return (*path, next(name for name in limit if name not in value)), "is required"
    if rule == "additionalProperties":
        known = suggest(str(path[-1]), schema.get("properties", ()))
        return path, f"is not a known argument; {known}"
    if rule == "unevaluatedProperties":
        return path, "is not a known argument"
    if rule == "contains" and (
        counts := [k for k in ("minContains", "maxContains") if k in schema]
    ):
        return (
            path,
            f"must satisfy the schema's contains, with {dumps({k: schema[k] for k in counts})}",
        )
    if inner and all(one.keyword == "type" and one.path == path for one in inner):
        rule, limit = "type", [one.schema["type"] for one in inner]
    if inner and inner[0].keyword == "enum" and inner[0].path == path:
        rule, limit = "enum", inner[0].schema["enum"]
    if rule == "enum":  # Whole values only: masking would not recognise half of a secret.
        return path, f"must be one of {dumps(limit[:30])}{' and more' if limit[30:] else ''}"
    if rule not in _WORDING and isinstance(limit, dict | list):
        return path, f"must satisfy the schema's {rule}"
    return path, f"{_WORDING.get(rule, f'must satisfy {rule}:')} {dumps(limit)}"
