"""A client's way to Signoff over HTTP, with a token and no Redis credentials."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import httpx2

from signoff.errors import (
    ConfigError,
    Conflict,
    Forbidden,
    InvalidRequest,
    NotFound,
    TooManyOpen,
    Unavailable,
)
from signoff.schemas.base import Model
from signoff.schemas.bodies import ClaimBody, OutcomeBody
from signoff.schemas.decision import Decision
from signoff.schemas.request import Request
from signoff.schemas.values import decode, encode

_LONGEST_POLL = 25.0  # Under the 30 s after which many proxies drop a quiet request.
_TIMEOUT = 15.0
_trust = cache(httpx2.create_ssl_context)  # Loading the certificates takes tens of milliseconds.
_ERRORS = {401: Forbidden, 403: Forbidden, 404: NotFound, 409: Conflict, 429: TooManyOpen}


def _path(decision_id: str, verb: str = "") -> str:
    if not decision_id.isalnum():  # Even when quoted, a slash would lead to another route.
        raise NotFound(f"no decision {decision_id[:80]!r}")
    return f"/v1/decisions/{decision_id}{verb}"


class Http:
    def __init__(self, url: str, token: str | None) -> None:
        if not token or not (token.isascii() and token.isprintable()):
            raise ConfigError(
                "a client over HTTP needs token= or SIGNOFF_TOKEN; `signoff token create` makes one"
            )
        self._options: dict[str, Any] = {
            "base_url": url,
            "headers": {"Authorization": f"Bearer {token}", "Content-Type": "application/json"},
            "timeout": httpx2.Timeout(_TIMEOUT, connect=3),
            "limits": httpx2.Limits(max_connections=None),
            "verify": _trust(),
        }
        try:
            self._http = httpx2.Client(**self._options)
        except httpx2.InvalidURL:
            raise ConfigError("the URL must look like http://host:8470") from None

    def submit(self, request: Request) -> Decision:
        return self._post("/v1/decisions", request)

    def get(self, decision_id: str) -> Decision:
        return self.poll(decision_id, 0)

    def cancel(self, decision_id: str) -> Decision:
        return self._post(_path(decision_id, "/cancel"), Model())

    def claim(self, decision_id: str, body: ClaimBody) -> Decision:
        return self._post(_path(decision_id, "/claim"), body)

    def outcome(self, decision_id: str, body: OutcomeBody) -> Decision:
        return self._post(_path(decision_id, "/outcome"), body)

    def poll(self, decision_id: str, seconds: float) -> Decision:
        with self._reachable():
            return _read(self._http.get(_path(decision_id), **_waiting(seconds)))

    async def poll_async(self, decision_id: str, seconds: float) -> Decision:
        # One for each poll: an async connection belongs to the event loop that opened it.
        async with httpx2.AsyncClient(**self._options) as http:
            with self._reachable():
                return _read(await http.get(_path(decision_id), **_waiting(seconds)))

    def close(self) -> None:
        self._http.close()

    def _post(self, path: str, body: Model) -> Decision:
        with self._reachable():
            content = encode(body.model_dump(exclude_defaults=True))
            return _read(self._http.post(path, content=content))

    @contextmanager
    def _reachable(self) -> Iterator[None]:
        try:
            yield
        except httpx2.HTTPError as error:
            where = self._http.base_url.netloc.decode()
            raise Unavailable(f"cannot reach Signoff at {where} ({type(error).__name__})") from None


def _waiting(seconds: float) -> dict[str, Any]:
    seconds = min(seconds, _LONGEST_POLL)
    timeout = httpx2.Timeout(seconds + _TIMEOUT, connect=3)
    return {"params": {"wait": f"{seconds:.3f}"}, "timeout": timeout}


def _read(response: httpx2.Response) -> Decision:
    status = response.status_code
    try:
        body = decode(response.content)
        if status == 200:
            return Decision.model_validate(body)
        message, field = body["error"]["message"], body["error"].get("field")
    except (ValueError, KeyError, TypeError):
        raise Unavailable(f"the answer, with status {status}, did not come from Signoff") from None
    if status in (400, 413, 422):
        raise InvalidRequest(message, field=field)
    raise _ERRORS.get(status, Unavailable)(message)
