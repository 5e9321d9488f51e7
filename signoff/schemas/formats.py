"""The common values of `format`, which bind a person's edits and nothing else.

To JSON Schema a format only describes, and tools often take more than theirs says. So what an
agent sent is left alone, but a slip in a dialog is caught while it can be put right.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import date
from ipaddress import IPv4Address, IPv6Address
from typing import Any
from urllib.parse import urlsplit

from signoff.errors import InvalidAction
from signoff.schemas import patterns
from signoff.schemas.base import dotted
from signoff.schemas.parameters import Schema, checking, standard
from signoff.schemas.time_limit import require_time
from signoff.schemas.validator import Misfit, Validator

Place = tuple[str, ...]
Earlier = dict[Place, set[str]]


def _like(pattern: str) -> Callable[[str], object]:
    return re.compile(pattern, re.ASCII | re.IGNORECASE).fullmatch


_day = _like(r"\d{4}-\d\d-\d\d")
_CLOCK = r"([01]\d|2[0-3]):[0-5]\d:([0-5]\d|60)(\.\d++)?"
_local_time = _like(_CLOCK)
_time = _like(rf"{_CLOCK}(Z|[+-]([01]\d|2[0-3]):[0-5]\d)")
_label = _like(r"(?!-)[a-z0-9-]{1,63}(?<!-)")
_mailbox = _like(r'[^\x00- "(),.:;<>@\[\\\]]++(?>\.[^\x00- "(),.:;<>@\[\\\]]++)*+|"[^"\r\n]*+"')
_url_text = _like(r'(?>[^\x00- "<>\\^`{|}%\x7f]|%[0-9a-f]{2})*+')
_N = r"\d++(?>[.,]\d++)?+"


def _date(text: str) -> object:
    return _day(text) and date.fromisoformat(text)


def _on_a_date(time: Callable[[str], object]) -> Callable[[str], object]:
    return lambda text: _date(text[:10]) and text[10:11] in ("T", "t") and time(text[11:])


def _hostname(text: str) -> bool:
    return len(text) <= 253 and all(map(_label, text.removesuffix(".").split(".")))


def _any_hostname(text: str) -> bool:
    return len(text) <= 253 and _hostname(text.encode("idna").decode())


def _email(text: str) -> object:
    mailbox, _, host = text.rpartition("@")
    return _mailbox(mailbox) and not host.endswith(".") and _any_hostname(host)


def _uri(text: str) -> object:
    parts = urlsplit(text)
    return _url_text(text) and parts.scheme and (parts.hostname or "http" not in parts.scheme)


_FORMATS: dict[str, tuple[Callable[[str], object], str]] = {
    "date": (_date, "a date, such as 2030-01-31"),
    "date-time": (_on_a_date(_time), "a date and time, such as 2030-01-31T09:30:00Z"),
    "time": (_time, "a time, such as 09:30:00Z"),
    "duration": (
        _like(rf"-?P(?=.)({_N}Y)?({_N}M)?({_N}W)?({_N}D)?(T(?=.)({_N}H)?({_N}M)?({_N}S)?)?"),
        "a duration, such as P2D or PT1H30M",
    ),
    **dict.fromkeys(("email", "idn-email"), (_email, "an e-mail address, such as ann@example.com")),
    "hostname": (_hostname, "a host name, such as db.example.com"),
    "idn-hostname": (_any_hostname, "a host name, such as db.example.com"),
    "ipv4": (IPv4Address, "an IPv4 address, such as 192.0.2.1"),
    "ipv6": (IPv6Address, "an IPv6 address, such as 2001:db8::1"),
    **dict.fromkeys(("uri", "iri", "url"), (_uri, "a URL, such as https://example.com/a")),
    **dict.fromkeys(("uri-reference", "iri-reference"), (_url_text, "a URL, or a relative one")),
    **dict.fromkeys(
        ("uuid", "uuid4", "guid"),
        (_like(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"), "a UUID of 32 digits and 4 dashes"),
    ),
    "json-pointer": (_like(r"(/(?>[^~]|~[01])*+)?"), "a JSON pointer, such as /a/0"),
    "regex": (lambda text: not patterns.flaw(text), "a regular expression"),
}
# Pydantic gives these formats to times without a zone too.
_WITHOUT_ZONE = {"date-time": _on_a_date(_local_time), "time": _local_time}


def _passes(test: Callable[[str], object], value: object) -> bool:
    try:
        return not isinstance(value, str) or bool(test(value))
    except ValueError:
        return False


def _has_format(name: str, text: str) -> bool:
    return name not in _FORMATS or _passes(_FORMATS[name][0], text)


def require_formats(
    schema: Schema, arguments: Mapping[str, Any], before: Mapping[str, Any] | None
) -> None:
    """Raise InvalidAction if text that `before` does not have in that place breaks its format."""
    earlier: Earlier = defaultdict(set)
    for place, text in _texts(before or {}, ()):
        earlier[place].add(text)
    with checking():
        check = Validator(standard(schema), _has_format)
        slip = next(_slips(check, check.misfits(check.root, dict(arguments)), earlier), None)
    if slip is not None:
        wanted = _FORMATS[slip.schema["format"]][1]
        raise InvalidAction(f"{dotted(slip.path)} must be {wanted}", field=str(slip.path[0]))


def _texts(value: object, place: Place) -> Iterator[tuple[Place, str]]:
    """A place leaves out positions in lists, since an item that only moved has not changed."""
    if isinstance(value, str):
        yield place, value
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from _texts(item, (*place, key))
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item, place)


def _slips(check: Validator, misfits: Iterable[Misfit], earlier: Earlier) -> Iterator[Misfit]:
    for misfit in misfits:
        if not _excused(check, misfit, earlier):
            if misfit.keyword == "format" and misfit.path:
                yield misfit
            for variant in check.variants(misfit):
                yield from _slips(check, variant, earlier)


def _excused(check: Validator, misfit: Misfit, earlier: Earlier) -> bool:
    """Whether it comes only from text that is no edit. For a union, one such variant is enough."""
    require_time()
    keyword, schema, text, path = misfit
    if keyword != "format":
        variants = check.variants(misfit)
        return any(all(_excused(check, one, earlier) for one in some) for some in variants)
    old = earlier[tuple(step for step in path if isinstance(step, str))]
    if text in old or text == schema.get("default") or text in schema.get("enum", ()):
        return True
    local = _WITHOUT_ZONE.get(schema["format"])
    return bool(local and _passes(local, text) and any(_passes(local, one) for one in old))
