"""Gets one lookup's value, over HTTP or from the operator's Python, within its limits."""

import atexit
import inspect
import os
import time
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from signoff.awaiting import awaited
from signoff.errors import InvalidRequest
from signoff.policies.choosers import load_object
from signoff.schemas.base import format_duration
from signoff.schemas.config import Lookup
from signoff.schemas.values import encode, parse, plain
from signoff.threads import Overdue, within

if TYPE_CHECKING:
    from httpx2 import HTTPTransport

MAX_BYTES = 256_000
_TOO_LARGE = f"its answer is larger than {MAX_BYTES:,} bytes"
# Uncompressed, so that the limit is on what is held in memory.
_HEADERS = {"accept": "application/json", "accept-encoding": "identity", "user-agent": "signoff"}
_MOST_OVERDUE = 200
_overdue: Counter[str] = Counter()
"""For each function, the calls that were given up and have still not returned."""


class NoAnswer(Exception):
    """Its message quotes neither the URL nor the answer, since either may hold a secret."""


def over_http(lookup: Lookup, url: str, headers: Mapping[str, str]) -> Any:
    seconds = lookup.timeout.total_seconds()
    headers = _HEADERS | {name.lower(): value for name, value in headers.items()}
    body = _in_time(lookup, partial(_download, _transport(os.getpid()), url, headers, seconds))
    try:
        return plain(parse(body.decode()))
    except (InvalidRequest, ValueError):
        raise NoAnswer("its answer is not valid JSON") from None


@cache
def _transport(pid: int) -> "HTTPTransport":
    """Not a client, which would log each URL, and carry one answer's cookies to the next."""
    import httpx2

    transport = httpx2.HTTPTransport(limits=httpx2.Limits(max_connections=None))
    atexit.register(transport.close)
    return transport


def _download(
    transport: "HTTPTransport", url: str, headers: Mapping[str, str], seconds: float
) -> bytes:
    import httpx2

    deadline, body = time.monotonic() + seconds, bytearray()
    try:
        timeout = {"timeout": httpx2.Timeout(seconds).as_dict()}
        request = httpx2.Request("GET", url, headers=headers, extensions=timeout)
        with closing(transport.handle_request(request)) as response:
            if not response.is_success:
                what = "a redirect, which is not followed," if response.is_redirect else "with"
                raise NoAnswer(f"its source answered {what} status {response.status_code}")
            for chunk in response.iter_raw():
                body += chunk
                if len(body) > MAX_BYTES:
                    raise NoAnswer(_TOO_LARGE)
                if time.monotonic() > deadline:
                    raise Overdue
    except httpx2.TimeoutException:
        raise Overdue from None
    except httpx2.InvalidURL:
        raise NoAnswer("its URL is not valid") from None
    except httpx2.HTTPError as error:
        raise NoAnswer(f"its source cannot be reached ({type(error).__name__})") from None
    return bytes(body)


def parameters_of(lookup: Lookup) -> list[str]:
    """What its function is given, by name. Other parameters take the action, then the snapshot."""
    function = load_object(lookup.call)
    if not callable(function):
        raise ValueError("call must name a function")
    return list(_arguments(function).values())


def _arguments(function: Callable[..., Any]) -> dict[int | str, str]:
    """By position, or by keyword."""
    parameters = inspect.signature(function).parameters
    spare = [name for name in ("action", "snapshot") if name not in parameters]
    given: dict[int | str, str] = {}
    for place, (name, parameter) in enumerate(parameters.items()):
        in_order = len(given) == place and parameter.kind < parameter.KEYWORD_ONLY
        if parameter.kind is parameter.VAR_POSITIONAL and in_order:
            given |= enumerate(spare, place)
        elif name in ("action", "snapshot", "lookups", "request"):
            given[place if in_order else name] = name
        elif parameter.default is parameter.empty and parameter.kind is not parameter.VAR_KEYWORD:
            if not (spare and in_order):
                known = "action, snapshot, lookups and request"
                raise ValueError(f"its function takes {name!r}, and can be given only {known}")
            given[place] = spare.pop(0)
    return given


def from_python(lookup: Lookup, values: Mapping[str, Callable[[], object]]) -> Any:
    """`values` make a copy of each thing that the function may take."""
    function, name = load_object(lookup.call), repr(lookup.call)
    if _overdue[name] >= _MOST_OVERDUE:  # Each holds a thread, perhaps for ever.
        raise NoAnswer(f"{_MOST_OVERDUE} earlier calls of its function have not returned")
    given = {place: values[what]() for place, what in _arguments(function).items()}

    def call() -> Any:
        keywords = {place: value for place, value in given.items() if isinstance(place, str)}
        try:
            result = function(*(v for k, v in given.items() if k not in keywords), **keywords)
            result = awaited(result, lookup.timeout.total_seconds())
        except Overdue:
            raise
        except BaseException as error:
            raise NoAnswer(f"its function raised {type(error).__name__}") from None
        try:
            return plain(result)
        except ValueError as error:
            raise NoAnswer(f"its answer is not JSON: {error}") from None

    value = _in_time(lookup, call, lambda by: _overdue.update({name: by}))
    if len(encode(value)) > MAX_BYTES:
        raise NoAnswer(_TOO_LARGE)
    return value


def _in_time(
    lookup: Lookup, call: Callable[[], Any], count: Callable[[int], None] | None = None
) -> Any:
    try:
        return within(lookup.timeout.total_seconds(), call, count)
    except Overdue:
        raise NoAnswer(f"it timed out after {format_duration(lookup.timeout)}") from None
