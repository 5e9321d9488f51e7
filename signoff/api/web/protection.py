"""What holds for every request under /inbox: its headers, its origin and the size of its body."""

from contextlib import AsyncExitStack

from fastapi import Request
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from signoff.api.bodies import read_body
from signoff.api.turns import LARGE
from signoff.api.web import cookies, problems
from signoff.api.web.pages import HOME
from signoff.api.web.visitors import READS, signed_in
from signoff.errors import Forbidden

MOST_BYTES = 4_000_000
"""A form spells a byte in up to three, so this holds the largest argument of any request."""

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Referrer-Policy": "same-origin",  # With no-referrer, forms send `Origin: null`.
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Robots-Tag": "noindex",
}


def with_headers(app: ASGIApp) -> ASGIApp:
    """A route may set a stricter policy of its own."""

    async def handle(scope: Scope, receive: Receive, send: Send) -> None:
        static = scope["path"].startswith(f"{HOME}/static/")

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
                lasts = static and message["status"] in (200, 304)
                headers["Cache-Control"] = "max-age=31536000, immutable" if lasts else "no-store"
            await send(message)

        await app(scope, receive, send_with_headers)

    return handle


def _refuse_other_sites(request: Request) -> None:
    """Over plain HTTP a browser sends only `Origin`. What sends neither is not a browser."""
    if (site := request.headers.get("sec-fetch-site")) is not None:
        ours = site == "same-origin"
    elif (origin := request.headers.get("origin")) is not None:
        host = request.headers.get("host")
        ours = origin in (cookies.origin(request), f"http://{host}", f"https://{host}")
    else:
        ours = True
    if not ours:
        raise Forbidden("That form was sent from another site, so nothing was done.")


async def _body(request: Request, held: AsyncExitStack) -> bytes:
    """No stranger's large body is read, and only a few of one person's at a time."""
    length, most = int(request.headers.get("content-length", 0)), MOST_BYTES
    if "transfer-encoding" in request.headers and not cookies.read(request, "login"):
        most = LARGE
    elif "transfer-encoding" in request.headers or LARGE < length <= MOST_BYTES:
        await held.enter_async_context((await signed_in(request)).line.uploads)
    refusal = f"That form has more than {most:,} bytes, so nothing was done."
    return await read_body(request, most, refusal)


def checking_posts(app: ASGIApp) -> ASGIApp:
    """It comes before the routes, since FastAPI reads a form before it asks who sent it."""

    async def handle(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] in READS:
            await app(scope, receive, send)
            return
        request = Request(scope, receive)
        async with AsyncExitStack() as held:
            try:
                _refuse_other_sites(request)
                body = await _body(request, held)
            except problems.EXPECTED as error:
                refusal = await problems.explain(request, error)
                await refusal(scope, receive, send)
                return
            request.state.posted = len(body)
            unread: list[Message] = [{"type": "http.request", "body": body}]

            async def replay() -> Message:
                return unread.pop() if unread else await receive()

            await app(scope, replay, send)

    return handle
