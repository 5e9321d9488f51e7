"""A policy as text: a whole configuration that holds it alone, and loads to the same policy."""

import io
from decimal import Decimal
from typing import Any

from ruamel.yaml import YAML

from signoff.policies.addresses import variables_in
from signoff.policies.masking import MASKED, Mask
from signoff.policies.policy import Policy, name_of
from signoff.schemas.config import ConfigSpec, PolicySpec
from signoff.schemas.request import Request


def text_of(policy: Policy) -> str:
    """A secret that was written into a lookup, and not left to the environment, is masked."""
    keys = _written(policy.model_dump(exclude_defaults=True))
    name = keys.pop("name", policy.name)
    shared = {key: keys.pop(key) for key in ("roles", "people") if key in keys}
    mask = Mask((), Request(policy=name, options=()))
    for lookup in keys.get("lookups", {}).values():
        if "get" in lookup:
            lookup["get"] = _masked_url(lookup["get"], mask)
        for header, value in lookup.get("headers", {}).items():
            if not variables_in(value) and mask.data({header: value}) != {header: value}:
                lookup["headers"][header] = MASKED
    yaml, text = YAML(), io.StringIO()
    yaml.width = 10**6
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.dump({**shared, "policies": {name: keys}}, text)
    return text.getvalue()


def _masked_url(url: str, mask: Mask) -> str:
    start, mark, query = url.partition("?")
    pairs = [pair.partition("=") for pair in query.split("&")]
    shown = (
        name + sign + (MASKED if value and "{" not in value and mask.hides(name) else value)
        for name, sign, value in pairs
    )
    return start + mark + "&".join(shown)


def _written(value: object) -> Any:
    if isinstance(value, dict):
        return {key: _written(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_written, value))
    if isinstance(value, Decimal):
        number = int(value) if value == value.to_integral() else float(value)
        return number if str(number) == str(value) else str(value)
    return value if value is None or isinstance(value, str | int | float) else name_of(value)


def spec_in(text: str) -> tuple[str, PolicySpec]:
    """The name and the keys of the policy in such a text. No code that it names is imported."""
    [found] = ConfigSpec.model_validate(YAML(typ="safe", pure=True).load(text)).policies.items()
    return found
