"""Every error under /inbox is a page that says what happened and what to do."""

from contextlib import suppress
from urllib.parse import quote

from fastapi import FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from signoff.api import errors
from signoff.api.web import cookies, no_role
from signoff.api.web.pages import HOME, fragment
from signoff.api.web.visitors import READS, SignedOut, Visitor, signed_in
from signoff.errors import NotFound, SignoffError, Unavailable
from signoff.schemas.base import locate
from signoff.store.logins import LINK_PATH

EXPECTED = (SignedOut, SignoffError, HTTPException, RequestValidationError, ClientDisconnect)

_TITLES = {
    403: "That is not allowed",
    404: "There is nothing here",
    405: "That address is not a page",
    409: "That has changed",
    413: "That is too large",
    500: "Something went wrong",
    503: "Signoff is unavailable",
}


def _asked_for(request: Request) -> str:
    query = request.scope["query_string"].decode("latin-1")
    return quote(request.scope["path"], errors="replace") + (f"?{query}" if query else "")


def _page(template: str, status: int, visitor: Visitor | None, **context: object) -> Response:
    """It asks nothing of Redis, which may be what failed."""
    return HTMLResponse(fragment(template, visitor=visitor, notices=(), **context), status)


def sign_in_page(
    request: Request, status: int = 401, *, then: str = HOME, title: str = "", message: str = ""
) -> Response:
    """How to sign in, with why that is needed. `then` is where the provider's way leads back to."""
    start = f"{HOME}/oidc/start?then={quote(then, safe='')}"
    sign_on = start if request.app.state.settings.oidc_issuer else None
    maybe_in = status != 401 and cookies.read(request, "login")
    return _page(
        "sign_in.html",
        status,
        None,
        title=title,
        message=message,
        sign_on=sign_on,
        maybe_in=maybe_in,
        elsewhere=then != HOME,
    )


def _signed_out(request: Request) -> Response:
    if request.method not in READS:
        back = request.headers.get("referer", "").removeprefix(cookies.origin(request))
        said = "You are not signed in any more, so nothing was done."
        return sign_in_page(request, then=back or HOME, message=said)
    said = "Your login has ended." if cookies.read(request, "login") else ""
    return sign_in_page(request, then=_asked_for(request), message=said)


def _account_of(error: Exception) -> tuple[int, str]:
    match error:
        case SignoffError():
            return errors.account_of(error)
        case HTTPException(status_code=404, detail="Not Found"):
            return 404, "the inbox has no page at this address"
        case HTTPException(status_code=405):
            return 405, "it is only for the inbox's own forms and buttons"
        case HTTPException():
            return error.status_code, error.detail
        case RequestValidationError():
            path, problem = locate(error.errors()[0])
            return 422, f"the field {path[-1]!r}: {problem}"
        case ClientDisconnect():
            return 400, "the form ended early"
    return 500, errors.CRASHED


async def explain(request: Request, error: Exception) -> Response:
    if isinstance(error, SignedOut):
        return _signed_out(request)
    status, message = _account_of(error)
    visitor, roleless = getattr(request.state, "visitor", None), None
    with suppress(SignedOut, Unavailable):
        if status < 500:
            visitor = visitor or await signed_in(request)
            if isinstance(error, NotFound) and not visitor.auditor:
                roleless = await run_in_threadpool(no_role.why, visitor)
    reading = request.method in READS
    # Every form but a link's button needs a visitor, so without one it was not begun.
    begun = visitor is not None or request.scope["path"].startswith(f"{LINK_PATH}/")
    failed_form = status >= 500 and not reading
    response = _page(
        "problem.html",
        status,
        visitor,
        title=_TITLES.get(status, "That could not be done"),
        message=message[:1].upper() + message[1:].removesuffix(".") + ".",
        no_role=roleless,
        again=_asked_for(request) if status >= 500 and reading else None,
        in_doubt=failed_form and begun,
        untouched=failed_form and not begun,
    )
    response.headers.update(getattr(error, "headers", None) or {})
    if status == 503:
        response.headers["Retry-After"] = "5"
    return response


def install(app: FastAPI) -> None:
    for kind in (*EXPECTED, Exception):
        app.add_exception_handler(kind, explain)
