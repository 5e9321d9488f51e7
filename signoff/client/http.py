"""A client's way to Signoff over HTTP, with a token and no Redis credentials."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import httpx2

from signoff import tracing
from signoff.client import routes
from signoff.errors import ConfigError
from signoff.schemas.base import Model
from signoff.schemas.bodies import ClaimBody, OutcomeBody
from signoff.schemas.decision import Decision
from signoff.schemas.request import Request
from signoff.schemas.values import decode, encode

_trust = cache(httpx2.create_ssl_context)  # Loading the certificates takes tens of milliseconds.


class Http:
    def __init__(self, url: str, token: str | None) -> None:
        self._options: dict[str, Any] = {
            "base_url": url,
            "headers": routes.headers(token),
            "timeout": httpx2.Timeout(routes.TIMEOUT, connect=routes.CONNECT_TIMEOUT),
            "limits": httpx2.Limits(max_connections=None),
            "verify": _trust(),
        }
        try:
            self._http = httpx2.Client(**self._options)
        except httpx2.InvalidURL:
            raise ConfigError(routes.BAD_URL) from None

    def submit(self, request: Request) -> Decision:
        return self._post(routes.DECISIONS, request)

    def get(self, decision_id: str) -> Decision:
        return self.poll(decision_id, 0)

    def cancel(self, decision_id: str) -> Decision:
        return self._post(routes.path(decision_id, "/cancel"), Model())

    def claim(self, decision_id: str, body: ClaimBody) -> Decision:
        return self._post(routes.path(decision_id, "/claim"), body)

    def outcome(self, decision_id: str, body: OutcomeBody) -> Decision:
        return self._post(routes.path(decision_id, "/outcome"), body)

    def poll(self, decision_id: str, seconds: float) -> Decision:
        with self._reachable():
            return _read(self._http.get(routes.path(decision_id), **_waiting(seconds)))

    async def poll_async(self, decision_id: str, seconds: float) -> Decision:
        # One for each poll: an async connection belongs to the event loop that opened it.
        async with httpx2.AsyncClient(**self._options) as http:
            with self._reachable():
                return _read(await http.get(routes.path(decision_id), **_waiting(seconds)))

    def close(self) -> None:
        self._http.close()

    def _post(self, path: str, body: Model) -> Decision:
        with self._reachable():
            content = encode(body.model_dump(exclude_defaults=True))
            headers = {"traceparent": span} if (span := tracing.parent()) else None
            return _read(self._http.post(path, content=content, headers=headers))

    @contextmanager
    def _reachable(self) -> Iterator[None]:
        try:
            yield
        except httpx2.HTTPError as error:
            raise routes.unreachable(self._http.base_url.netloc.decode(), error) from None


def _waiting(seconds: float) -> dict[str, Any]:
    seconds = min(seconds, routes.LONGEST_POLL)
    timeout = httpx2.Timeout(seconds + routes.TIMEOUT, connect=routes.CONNECT_TIMEOUT)
    return {"params": {"wait": f"{seconds:.3f}"}, "timeout": timeout}


def _read(response: httpx2.Response) -> Decision:
    body = None
    with suppress(ValueError):
        body = decode(response.content)
        if response.status_code == 200:
            return Decision.model_validate(body)
    raise routes.refusal(response.status_code, body)
