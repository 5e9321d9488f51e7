"""The inbox's own application, so that its errors are pages and its headers are strict."""

from anyio import CancelScope
from fastapi import FastAPI, Response
from fastapi.staticfiles import StaticFiles
from fastapi.telemetry import TelemetryConfig
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from signoff.api.web import (
    decision,
    grants,
    history,
    problems,
    protection,
    report,
    sign_in,
    status,
    waiting,
)
from signoff.api.web.pages import HOME, go_to, prepare
from signoff.api.web.streams import Streams
from signoff.settings import Settings


def _lenient(app: ASGIApp) -> ASGIApp:
    """It answers HEAD, and ignores a last slash, whose redirect would trust `Host` and lose TLS."""

    async def handle(scope: Scope, receive: Receive, send: Send) -> None:
        scope = {**scope, "path": scope["path"].rstrip("/")}
        if scope["method"] != "HEAD" or scope["path"].startswith(f"{HOME}/oidc/"):
            await app(scope, receive, send)
            return

        async def send_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                await send(message)
                await send({"type": "http.response.body"})
                rest.cancel()  # A stream would go on for ever.

        with CancelScope() as rest:
            await app({**scope, "method": "GET"}, receive, send_headers)

    return handle


def install(app: FastAPI, settings: Settings, telemetry: TelemetryConfig) -> None:
    """`app.state` has the `store`, the `desk`, the `turns` and the list of what is `waiting`."""
    prepare()
    inbox = FastAPI(openapi_url=None, telemetry=telemetry, redirect_slashes=False)
    inbox.state = app.state
    inbox.state.settings = settings
    inbox.add_middleware(protection.checking_posts)
    problems.install(inbox)
    inbox.mount(f"{HOME}/static", StaticFiles(packages=[("signoff.api.web", "static")]))
    for pages in (sign_in, waiting, decision, history, report, grants, status):
        inbox.include_router(pages.router)
    if settings.oidc_issuer:
        from signoff.api.web import provider, sign_on  # Authlib is slow to import.

        inbox.state.provider = provider.Provider(settings)
        inbox.include_router(sign_on.router)
    protected = inbox.state.streams = Streams(protection.with_headers(_lenient(inbox)))

    def beside(api: ASGIApp) -> ASGIApp:
        async def handle(scope: Scope, receive: Receive, send: Send) -> None:
            ours = scope["type"] == "http" and f"{scope['path']}/".startswith(f"{HOME}/")
            await (protected if ours else api)(scope, receive, send)

        return handle

    app.add_middleware(beside)

    @app.api_route("/", methods=["GET", "HEAD"], include_in_schema=False)
    async def front_door() -> Response:
        return go_to(HOME)
