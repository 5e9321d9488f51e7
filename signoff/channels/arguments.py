"""An argument, or a part of one, as a field to edit: what it holds, and what typing there means."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from signoff.channels import words
from signoff.errors import InvalidAction, InvalidRequest
from signoff.policies.masking import Mask
from signoff.schemas.parameters import Schema, choices, flaw, properties, resolve, standard
from signoff.schemas.validator import type_of
from signoff.schemas.values import is_number, parse, plain, same

LEFT_OUT: Any = object()
"""What a field reads as when its argument is to be removed."""

_LONGEST_DEFAULT = 100
_QUOTED_BLANK = re.compile(r'"([ \t]*)"')
_WANTED = {
    "number": "a number, such as 49.90",
    "integer": "a whole number",
    "boolean": "true or false",
    "array": 'a JSON list, such as ["a", "b"]',
}


@dataclass(frozen=True)
class Argument:
    name: str
    """The argument's name, also for a part of it."""
    within: tuple[str | int, ...]
    """The way from the argument down to the part."""
    place: str
    """What people call it, such as `draft.subject`."""
    value: Any
    """Masked, and None if there is none."""
    required: bool
    schema: Schema
    root: Schema
    mask: Mask

    @classmethod
    def of(cls, root: Schema, values: dict[str, Any], mask: Mask) -> list["Argument"]:
        """Those that are declared and those that are given, in an order that no edit changes."""
        root = {} if flaw(root) else standard(root)  # Once, and not again for each part.
        declared, required = properties(root), set(resolve(root, root).get("required", ()))
        return [
            cls(
                name=name,
                within=(),
                place=words.path("", name),
                value=values.get(name),
                required=name in required,
                schema=declared.get(name, {}),
                root=root,
                mask=mask,
            )
            for name in {**declared, **values}
        ]

    def parts(self) -> Iterator["Argument"]:
        """What it holds directly, and what else its schema lets it hold."""
        if not isinstance(self.value, dict | list) or len(self.place) > words.MAX_PATH:
            return
        is_object = isinstance(self.value, dict)
        variants = (resolve(self.root, variant) for variant in self._variants)
        fitting = [one for one in variants if ("properties" if is_object else "items") in one]
        shape = fitting[0] if len(fitting) == 1 and "prefixItems" not in fitting[0] else {}
        declared = shape.get("properties", {}) if is_object else {}
        required = set(shape.get("required", ()))
        for key, value in (dict.fromkeys(declared) | dict(words.inside(self.value))).items():
            yield Argument(
                name=self.name,
                within=(*self.within, key),
                place=words.path(self.place, key),
                value=value,
                required=not is_object or key in required,
                schema=resolve(self.root, declared.get(key) if is_object else shape.get("items")),
                root=self.root,
                mask=self.mask,
            )

    def descendants(self) -> Iterator["Argument"]:
        for part in self.parts():
            yield part
            yield from part.descendants()

    @property
    def _variants(self) -> list[Schema]:
        return [one for one in self.schema.get("anyOf") or [self.schema] if isinstance(one, dict)]

    @cached_property
    def _types(self) -> set[str]:
        listed = [variant.get("type", []) for variant in self._variants]
        return {kind for one in listed for kind in ([one] if isinstance(one, str) else one)}

    @cached_property
    def kind(self) -> str:
        """A JSON type, or `json` where several would do."""
        examples = choices(self.schema) or [self.value]
        kinds = self._types - {"null"} or {type_of(one) for one in examples if one is not None}
        kind = kinds.pop() if len(kinds) == 1 else "json"
        if self.value is not None and type_of(self.value) != kind.replace("integer", "number"):
            return "json"  # It fits a branch that names no type, such as a $ref.
        return kind

    @cached_property
    def choices(self) -> list[Any] | None:
        allowed = choices(self.schema)
        return [True, False] if self.kind == "boolean" and not allowed else self.mask.data(allowed)

    @cached_property
    def text(self) -> str:
        """The present value as a person would type it. Empty if there is none."""
        # 5.0 is the choice 5. A menu that opened blank would remove the argument.
        value = next((one for one in self.choices or () if same(one, self.value)), self.value)
        return "" if value is None else self.spell(value)

    @property
    def masked(self) -> bool:
        key = self.within[-1] if self.within else self.name
        return isinstance(key, str) and self.mask.hides(key)

    @property
    def description(self) -> str:
        return words.prose(self.mask.text(str(self.schema.get("description", ""))))

    @property
    def default(self) -> str:
        """What applies if it is left out, as people read that. Empty if nothing does."""
        default = self.schema.get("default")
        return "" if default is None or self.masked else words.literal(self.mask.data(default))

    @property
    def hint(self) -> str:
        """What to say beside its field."""
        default = self.default
        if len(default) > _LONGEST_DEFAULT:
            default = default[: _LONGEST_DEFAULT - 1] + "…"
        hints = [
            "Required." if self.required and self.value is None else "",
            "Written as JSON." if self.kind in ("array", "object", "json") else "",
            f"Default: {default}." if default else "",
            self.description,
        ]
        return " ".join(filter(None, hints))

    def spell(self, value: Any) -> str:
        return value if self.kind == "string" and isinstance(value, str) else words.as_json(value)

    def read(self, text: str) -> Any:
        """The value that typed text means. Whatever it leaves as it was keeps its spelling."""
        if text and text == self.text:
            return self.value
        if text and (named := [one for one in self.choices or () if self.spell(one) == text]):
            return named[0]
        if not text.strip():
            return self._blank()
        if self.kind == "string":
            return blank[1] if (blank := _QUOTED_BLANK.fullmatch(text)) else text
        return _respelled(self._parsed(text), self.value)

    def _blank(self) -> Any:
        if "null" in self._types:
            return None
        is_text = self.kind == "string" or isinstance(self.value, str)
        if self.required and is_text and (self.choices is None or "" in self.choices):
            return ""
        if self.within and isinstance(self.within[-1], int):  # Removing it would move the others.
            raise self._invalid()
        return LEFT_OUT

    def _parsed(self, text: str) -> Any:
        try:
            value = plain(parse(text.lower() if self.kind == "boolean" else text))
        except (InvalidRequest, ValueError) as error:
            if self.kind == "json" and not text.lstrip().startswith(("{", "[", '"')):
                return text
            if self.kind in ("array", "object", "json") and "\n" in text.strip():
                raise self._invalid(f" ({error})") from None  # It says on which line.
        else:
            fits = is_number(value) if self.kind == "integer" else type_of(value) == self.kind
            if fits or self.kind == "json" or (value is None and "null" in self._types):
                return value
        raise self._invalid()

    def _invalid(self, detail: str = "") -> InvalidAction:
        wanted = _WANTED.get(self.kind, 'valid JSON, such as {"a": 1}')
        field = self.place if self.within else self.name
        return InvalidAction(f"{self.place} must be {wanted}{detail}", field=field)


def _respelled(new: Any, old: Any) -> Any:
    """People edit numbers in plain digits, and those that they left go back as they were sent."""
    if isinstance(new, dict | list) and type(new) is type(old):
        was = dict(words.inside(old))
        items = {key: _respelled(item, was.get(key)) for key, item in words.inside(new)}
        return items if isinstance(new, dict) else list(items.values())
    return old if is_number(new) and same(new, old) else new
