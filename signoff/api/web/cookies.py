"""The inbox's cookies, which no script can read and no other site can post with."""

from datetime import timedelta
from typing import Literal

from fastapi import Request, Response

from signoff.api.web.pages import HOME

Purpose = Literal["login", "sign-on"]


def origin(request: Request) -> str:
    """Where browsers reach this server."""
    asked = f"{request.scope['scheme']}://{request.headers.get('host', '')}"
    return str(request.app.state.settings.public_url or asked)


def _is_secure(request: Request) -> bool:
    return origin(request).startswith("https:")


def _name(request: Request, purpose: Purpose) -> str:
    """A host's ports share their cookies. The prefix keeps a sibling domain from planting one."""
    port = origin(request).rpartition(":")[2]
    name = f"signoff-{purpose}" + (f"-{port}" if port.isascii() and port.isdigit() else "")
    return f"__Host-{name}" if _is_secure(request) else name


def read(request: Request, purpose: Purpose) -> str:
    return request.cookies.get(_name(request, purpose), "")


def write(
    request: Request, response: Response, purpose: Purpose, value: str, lasting: timedelta
) -> None:
    response.set_cookie(
        _name(request, purpose),
        value,
        max_age=int(lasting.total_seconds()),
        path="/" if _is_secure(request) else HOME,  # As the prefix demands.
        secure=_is_secure(request),
        httponly=True,
        samesite="lax",  # With strict, a link in Slack would find its reader signed out.
    )


def clear(request: Request, response: Response, purpose: Purpose) -> None:
    write(request, response, purpose, "", timedelta(0))
