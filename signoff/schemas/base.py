"""What all the models share, and how their errors are worded."""

import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from datetime import timedelta
from difflib import SequenceMatcher, get_close_matches
from heapq import nlargest
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationInfo,
    WithJsonSchema,
    model_validator,
)
from pydantic_core import ErrorDetails

from signoff.errors import ConfigError
from signoff.schemas.values import dumps, plain


class Model(BaseModel):
    """Frozen data. Readers skip keys they don't know, so a newer server suits an older client."""

    model_config = ConfigDict(
        frozen=True,
        hide_input_in_errors=True,  # It may be a secret.
        defer_build=True,
        json_schema_serialization_defaults_required=True,  # A reply has them, and OpenAPI says so.
    )

    def to_json(self) -> str:
        """One line of JSON. Unlike `model_dump_json`, it keeps every digit of every number."""
        return dumps(self.model_dump())


_IN_OUTPUT = ContextVar("in_output", default=False)


class Output(Model):
    """Data that Signoff wrote, perhaps a later version. Any Input inside it is read leniently."""

    @model_validator(mode="wrap")
    @classmethod
    def _leniently(cls, data: Any, validate: Callable[[Any], Self]) -> Self:
        token = _IN_OUTPUT.set(True)
        try:
            return validate(data)
        finally:
            _IN_OUTPUT.reset(token)


class Input(Model):
    """Data that people write, where an unknown key is a mistake."""

    # Any constraint makes pydantic refuse half a surrogate pair, which could not be stored.
    model_config = ConfigDict(str_min_length=0, json_schema_extra={"additionalProperties": False})

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        if not _IN_OUTPUT.get() and isinstance(data, Mapping):
            data = cls._respell(dict(data))
            known = cls.__pydantic_fields__
            if not data.keys() <= known.keys():
                key = next(key for key in data if key not in known)
                word = str(key)[:80].encode(errors="replace").decode()
                raise Misplaced([word], f"unknown key; {suggest(word, known)}")
        return data

    @classmethod
    def _respell(cls, data: dict[str, Any]) -> dict[str, Any]:
        """Translate another accepted spelling of this model into our own."""
        return data


def true_regardless(go_ahead: bool, what: str, instead: str) -> bool:
    """For `__bool__`. Released programs test these objects against None, so they stay true."""
    if not go_ahead:
        advice = f"test {instead} to know whether to go ahead, or `is not None`"
        warnings.warn(f"always true, though {what}; {advice}", RuntimeWarning, stacklevel=3)
    return True


class Misplaced(ValueError):
    """A validator's error about something deeper inside its model."""

    def __init__(self, path: Sequence[str | int], message: str) -> None:
        super().__init__(f"{dotted(path)}: {message}")
        self.path = path
        self.message = message


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of a message about a name that does not exist."""
    names = list(known)
    listed = f"known: {', '.join(names[:30]) or 'none'}{', …' if len(names) > 30 else ''}"
    # The full comparison is cubic at worst, and an agent may send thousands of names.
    rough = SequenceMatcher(b=word[:80].lower())

    def shared_letters(name: str) -> float:
        rough.set_seq1(name)
        return rough.quick_ratio()

    close = get_close_matches(word[:80].lower(), nlargest(10, names, key=shared_letters), n=1)
    return f"did you mean {close[0]!r}? ({listed})" if close else listed


def locate(error: ErrorDetails) -> tuple[tuple[str | int, ...], str]:
    """Where a validation error is, and what it says in a user's words."""
    cause = error.get("ctx", {}).get("error")
    if isinstance(cause, Misplaced):
        return (*error["loc"], *cause.path), cause.message
    wording = {
        "missing": "this is required",
        "model_type": "must be an object",
        "dict_type": "must be an object",
        "tuple_type": "must be a list",
        "string_type": "must be text",
        "string_unicode": "text holds half of a surrogate pair",
        "string_too_short": "must not be empty",
        "too_short": "must not be empty",
        "too_long": f"must have at most {error.get('ctx', {}).get('max_length')} items",
    }
    message = str(cause) if cause else wording.get(error["type"], error["msg"])
    path = tuple(step for step in error["loc"] if step != "[key]")
    return path, re.sub("^(Input|String) should", "must", message)


def dotted(path: Sequence[str | int]) -> str:
    return "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in path).removeprefix(".")


_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_SPELLINGS = {
    "w wk wks week weeks": 604800,
    "d day days": 86400,
    "h hr hrs hour hours": 3600,
    "m min mins minute minutes": 60,
    "s sec secs second seconds": 1,
    "ms msec millisecond milliseconds": 0.001,
}
_SECONDS = {word: size for words, size in _SPELLINGS.items() for word in words.split()}
_PART = r"(\d{1,9}(?:\.\d+)?) *([A-Za-z]+)"
_DURATION = rf"^{_PART}(?:,? *(?:and +)?{_PART}){{0,5}}$"


def parse_duration(value: object) -> timedelta:
    """Such as 90s, 1h30m or 1 hour. Months and years have no one length, so they are refused."""
    if isinstance(value, str) and re.match(_DURATION, text := " ".join(value.lower().split())):
        parts = re.findall(_PART, text)
        amounts = {_SECONDS[unit]: float(amount) for amount, unit in parts if unit in _SECONDS}
        if len(amounts) == len(parts):  # Each unit is known, and comes once.
            value = timedelta(seconds=min(sum(size * n for size, n in amounts.items()), 1e12))
    if not isinstance(value, timedelta):
        raise ValueError("must be a duration with its unit, such as 30s, 5m, 2h or 7d")
    if not timedelta(milliseconds=1) <= value <= timedelta(days=36500):
        raise ValueError("must be longer than zero and at most 100 years")
    return value


Seconds = float | timedelta | str
"""A number of seconds, or a duration such as "5m"."""


def duration(name: str, value: Seconds) -> timedelta:
    try:
        return parse_duration(timedelta(seconds=value) if isinstance(value, int | float) else value)
    except (ValueError, OverflowError) as error:
        raise ConfigError(f"{name}: {error}") from None


def format_duration(value: timedelta) -> str:
    seconds = value.total_seconds()
    for unit, size in _UNITS.items():
        if seconds % size == 0:
            return f"{seconds // size:.0f}{unit}"
    return f"{seconds:.3f}".rstrip("0").rstrip(".") + "s"


Duration = Annotated[
    timedelta,
    PlainValidator(parse_duration),
    PlainSerializer(format_duration),
    WithJsonSchema({"type": "string", "pattern": _DURATION}),
]
DurationOrOff = Annotated[
    timedelta | None,
    PlainValidator(lambda value: None if value in (None, False, "off") else parse_duration(value)),
    PlainSerializer(lambda value: format_duration(value) if value else "off"),
    WithJsonSchema({"anyOf": [{"type": "string", "pattern": _DURATION}, {"enum": ["off", False]}]}),
]
Name = Annotated[str, Field(min_length=1, max_length=200)]
Tier = Annotated[int, Field(ge=1, le=4, strict=True)]
Count = Annotated[int, Field(ge=1, strict=True)]
STORED = object()
"""The context for validating a record, whose values were checked before they were written."""


def _json(value: object, info: ValidationInfo) -> Any:
    return value if info.context is STORED else plain(value)


def is_empty(value: object) -> bool:
    """For `exclude_if`, on fields that the first release did not print."""
    return not value


JsonValue = Annotated[Any, AfterValidator(_json)]
JsonObject = Annotated[dict[str, Any], AfterValidator(_json)]
