"""Signoff over HTTP with the standard library and plain data, for a process that is soon gone."""

import json
from contextlib import suppress
from dataclasses import dataclass, fields
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import Any
from urllib.parse import urlsplit

from signoff.client import routes
from signoff.errors import ConfigError

Json = dict[str, Any]


@dataclass(frozen=True)
class PlainDecision:
    """As much of a decision as `Steps` and a hook read."""

    id: str
    status: str
    action: Json | None
    tier: int | None
    reason: str
    instead: str
    ended_at: str | None

    @property
    def ended(self) -> bool:
        return self.ended_at is not None

    @property
    def approved(self) -> bool:
        return self.status == "approved"


class PlainHttp:
    """One thread may cancel while another polls. It knows no proxies."""

    def __init__(self, url: str, token: str | None) -> None:
        self._headers = routes.headers(token)
        try:
            parts = urlsplit(url)
            self._kind = HTTPSConnection if parts.scheme == "https" else HTTPConnection
            self._address = parts.hostname or "", parts.port or self._kind.default_port
        except ValueError:
            raise ConfigError(routes.BAD_URL) from None
        if not parts.hostname:
            raise ConfigError(routes.BAD_URL)
        self._where, self._prefix = parts.netloc.rpartition("@")[2], parts.path.rstrip("/")
        self._idle: list[HTTPConnection] = []

    def submit(self, request: Json) -> PlainDecision:
        return self._send(routes.DECISIONS, request)

    def get(self, decision_id: str) -> PlainDecision:
        return self.poll(decision_id, 0)

    def cancel(self, decision_id: str) -> PlainDecision:
        return self._send(routes.path(decision_id, "/cancel"), {})

    def claim(self, decision_id: str, body: Json) -> PlainDecision:
        return self._send(routes.path(decision_id, "/claim"), body)

    def outcome(self, decision_id: str, body: Json) -> PlainDecision:
        return self._send(routes.path(decision_id, "/outcome"), body)

    def poll(self, decision_id: str, seconds: float) -> PlainDecision:
        seconds = min(seconds, routes.LONGEST_POLL)
        return self._send(routes.path(decision_id, f"?wait={seconds:.3f}"), None, seconds)

    def _send(self, path: str, body: Json | None, wait: float = 0) -> PlainDecision:
        text = None if body is None else json.dumps(body, ensure_ascii=False, allow_nan=False)
        try:
            status, content = self._exchange(path, text.encode() if text else None, wait)
        except (OSError, HTTPException) as error:
            raise routes.unreachable(self._where, error) from None
        answer = None
        with suppress(ValueError, KeyError, TypeError):
            answer = json.loads(content)
            if status == 200:
                return PlainDecision(*(answer[field.name] for field in fields(PlainDecision)))
        raise routes.refusal(status, answer)

    def _exchange(self, path: str, body: bytes | None, wait: float) -> tuple[int, bytes]:
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = self._kind(*self._address, timeout=routes.CONNECT_TIMEOUT)
        if connection.sock is None:
            connection.connect()
        connection.sock.settimeout(wait + routes.TIMEOUT)
        # A body that is too large is refused before it has all been sent.
        with suppress(BrokenPipeError, ConnectionResetError):
            connection.request("POST" if body else "GET", self._prefix + path, body, self._headers)
        response = connection.getresponse()
        content = response.read()
        self._idle.append(connection)
        return response.status, content
