"""Slack's Web API, with each failure sorted into those worth another try and the rest."""

import logging
from collections.abc import Callable
from functools import cached_property
from http.client import HTTPException
from typing import TYPE_CHECKING, Any, Self

from signoff.channels.outlet import CallFailed
from signoff.settings import Settings, reveal

if TYPE_CHECKING:
    from slack_sdk import WebClient

_PASSING = {
    *("ratelimited", "rate_limited", "service_unavailable", "request_timeout", "update_failed"),
    *("team_added_to_org", "org_login_required", "external_channel_migrating"),
    *("fatal_error", "internal_error"),
}
_FORMS = {  # No JSON body for these.
    *("auth.test", "apps.connections.open", "usergroups.users.list"),
    *("conversations.info", "users.conversations", "users.lookupByEmail"),
}

Count = Callable[[str, str, str], None]


class SlackError(CallFailed):
    def __init__(self, code: str, *, passing: bool = False, retry_after: float = 0) -> None:
        super().__init__(f"Slack answered {code}")
        self.code = code
        self.passing = passing
        self.retry_after = retry_after


class Slack:
    def __init__(
        self, token: str, base_url: str, *, timeout: int, count: Count | None = None
    ) -> None:
        self._token, self._base_url, self._timeout, self._count = token, base_url, timeout, count

    @cached_property
    def client(self) -> "WebClient":
        from slack_sdk import WebClient  # Slow to import, and most workers never call Slack.

        silent = logging.Logger("slack_sdk", logging.CRITICAL)  # Callers log failures, briefly.
        # The default retry handler posts twice when a connection drops, and tells nobody.
        return WebClient(
            self._token,
            base_url=self._base_url.rstrip("/") + "/",
            timeout=self._timeout,
            retry_handlers=[],
            logger=silent,
        )

    @classmethod
    def configured(
        cls, settings: Settings, *, timeout: int, count: Count | None = None
    ) -> Self | None:
        token = reveal(settings.slack_bot_token)
        return cls(token, settings.slack_api_url, timeout=timeout, count=count) if token else None

    def call(self, method: str, **params: Any) -> dict[str, Any]:
        try:
            return self._call(method, params)
        except SlackError as error:
            if self._count:
                self._count("slack_errors", method, error.code)
            raise

    def _call(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        from slack_sdk.errors import SlackApiError, SlackClientError

        if not (token := self.client.token or "").isascii() or not token.isprintable():
            raise SlackError("invalid_auth")  # Sending it would look like an outage.
        try:
            if method in _FORMS:
                reply = self.client.api_call(method, params=params)
            else:
                reply = self.client.api_call(method, json=params)
        except SlackApiError as error:
            raise _sort(error.response) from None
        except (SlackClientError, OSError, HTTPException, ValueError) as error:
            raise SlackError(f"nothing ({type(error).__name__})", passing=True) from None
        if not isinstance(reply.data, dict):
            raise SlackError("something unreadable", passing=True)
        return reply.data


def _sort(response: Any) -> SlackError:
    data = getattr(response, "data", None)
    code = str(data.get("error", "")) if isinstance(data, dict) else ""
    status = getattr(response, "status_code", 0)
    headers = {key.lower(): value for key, value in getattr(response, "headers", {}).items()}
    wait = str(headers.get("retry-after", ""))
    named = code.isidentifier()  # A proxy's HTML page arrives as a whole sentence.
    return SlackError(
        code if named else f"HTTP {status}",
        passing=not named or code in _PASSING or status == 429 or status >= 500,
        retry_after=min(float(wait), 3600) if wait.isdecimal() else 0,
    )
