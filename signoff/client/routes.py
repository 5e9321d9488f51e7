"""What Signoff's HTTP clients agree on: routes, time-outs and the meaning of a status."""

from typing import Any

from signoff.errors import (
    ConfigError,
    Conflict,
    Forbidden,
    InvalidRequest,
    NotFound,
    SignoffError,
    TooManyOpen,
    Unavailable,
)

DECISIONS = "/v1/decisions"
LONGEST_POLL = 25.0  # Under the 30 s after which many proxies drop a quiet request.
TIMEOUT = 15.0
CONNECT_TIMEOUT = 3.0
BAD_URL = "the URL must look like http://host:8470"
_ERRORS = {401: Forbidden, 403: Forbidden, 404: NotFound, 409: Conflict, 429: TooManyOpen}


def path(decision_id: str, verb: str = "") -> str:
    if not decision_id.isalnum():  # Even when quoted, a slash would lead to another route.
        raise NotFound(f"no decision {decision_id[:80]!r}")
    return f"{DECISIONS}/{decision_id}{verb}"


def headers(token: str | None) -> dict[str, str]:
    if not token or not (token.isascii() and token.isprintable()):
        raise ConfigError(
            "a client over HTTP needs token= or SIGNOFF_TOKEN; `signoff token create` makes one"
        )
    return {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}


def unreachable(where: str, error: Exception) -> Unavailable:
    return Unavailable(f"cannot reach Signoff at {where} ({type(error).__name__})")


def refusal(status: int, body: Any) -> SignoffError:
    """The error for an answer that holds no decision."""
    try:
        message, field = body["error"]["message"], body["error"].get("field")
    except (KeyError, TypeError):
        return Unavailable(f"the answer, with status {status}, did not come from Signoff")
    if status in (400, 413, 422):
        return InvalidRequest(message, field=field)
    return _ERRORS.get(status, Unavailable)(message)
