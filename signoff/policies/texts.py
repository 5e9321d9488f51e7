"""A policy as text: a whole configuration that holds it alone, and loads to the same policy."""

import io
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from signoff.policies.masking import MASKED, Mask
from signoff.policies.policy import Policy, name_of
from signoff.schemas.config import ConfigSpec, PolicySpec
from signoff.schemas.inheritance import Place
from signoff.schemas.request import Request

_SUGGESTS_SECRET = re.compile(r"(?i)auth|key|token|secret|pass|sig|cookie|session|credential|jwt")
_ORDINARY = re.compile(r"(?i)author(?!i[sz])|keyword|passenger|design|assign|signoff")
_WORDS = re.compile(r"[a-z]+(?:[-_](?:[a-z]+|v?\d{1,4}))+")
_OPAQUE = re.compile(r"(?a)(?<![\w+=-])(?=[\w+=-]*\d)(?=[\w+=-]*[A-Za-z])[\w+=-]{20,}")
_FILLED = re.compile(r"(\$?\{(?:[^{}]|\{[^{}]*\})*\})")
_SCHEME = re.compile(r"(?i)\W*+(?:(?:bearer|basic|token|bot|api-?key) +|[\w-]+=)?")
_HOST = re.compile(r"(?i)https?://[^/?]*")


def text_of(policy: Policy) -> str:
    """A secret that was written into a lookup, and not left to the environment, is masked."""
    keys = policy.model_dump(exclude_defaults=True)
    name = keys.pop("name", policy.name)
    shared = {key: keys.pop(key) for key in ("roles", "people") if key in keys}
    for (*parents, key), masked in written_secrets(policy):
        section: Any = keys
        for parent in parents:
            section = section[parent]
        section[key] = masked
    yaml, text = YAML(), io.StringIO()
    yaml.width = 10**6
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.dump(_written(shared | {"policies": {name: keys}}), text)
    return text.getvalue()


def written_secrets(policy: PolicySpec) -> Iterator[tuple[Place, str]]:
    """Each URL or header of a lookup that seems to spell out a secret, with that part masked."""
    mask = Mask(policy.mask, Request(policy="any", options=()))
    for name, lookup in policy.lookups.items():
        if lookup.get and (url := _masked_url(lookup.get, mask)) != lookup.get:
            yield ("lookups", name, "get"), url
        for header, value in lookup.headers.items():
            if (masked := _masked(header, _FILLED.split(value), mask)) != value:
                yield ("lookups", name, "headers", header), masked


def _without_keys(text: str) -> str:
    """A long name such as bookings-v2-by-customer is no key."""
    return _OPAQUE.sub(lambda found: found[0] if _WORDS.fullmatch(found[0]) else MASKED, text)


def _masked(name: str, pieces: list[str], mask: Mask) -> str:
    """Every other piece is a `{…}` or a `${…}`, which holds no secret itself."""
    secret = mask.hides(name) or _SUGGESTS_SECRET.search(_ORDINARY.sub(" ", name))

    def literal(text: str) -> str:
        if not secret:
            return _without_keys(mask.text(text))
        return text if not text or (len(pieces) > 1 and _SCHEME.fullmatch(text)) else MASKED

    return "".join(piece if n % 2 else literal(piece) for n, piece in enumerate(pieces))


def _masked_url(url: str, mask: Mask) -> str:
    host = found[0] if (found := _HOST.match(url)) else ""
    rest = url[len(host) :]
    outline = _FILLED.sub(lambda hole: "_" * len(hole[0]), rest)  # CEL has its own ? and &.
    query = outline.find("?") if "?" in outline else len(rest)
    shown = host + _masked("", _FILLED.split(rest[:query]), mask)
    for pair in re.compile(r"([?&][^&=]*=?)[^&]*").finditer(outline, query):
        name, value = rest[pair.start() : pair.end(1)], rest[pair.end(1) : pair.end()]
        shown += _without_keys(name) if not value else name
        shown += _masked(name.strip("?&="), _FILLED.split(value), mask)
    return shown


def _written(value: object) -> Any:
    if isinstance(value, dict):
        return {_written(key): _written(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_written, value))
    if isinstance(value, str) and not value.isprintable():
        return DoubleQuotedScalarString(value)  # Only there can a character be an escape.
    if isinstance(value, Decimal):
        number = int(value) if value == value.to_integral() else float(value)
        return number if str(number) == str(value) else str(value)
    return value if value is None or isinstance(value, str | int | float) else name_of(value)


def spec_in(text: str) -> tuple[str, PolicySpec]:
    """The name and the keys of the policy in such a text. No code that it names is imported."""
    [found] = ConfigSpec.model_validate(YAML(typ="safe", pure=True).load(text)).policies.items()
    return found
