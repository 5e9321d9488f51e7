"""`signoff serve`."""

import resource
import socket
import sys
from contextlib import suppress
from importlib.metadata import version
from typing import cast

import uvicorn
from fastapi import FastAPI
from fastapi.telemetry import TelemetryConfig
from starlette.types import ASGIApp, Receive, Scope, Send

from signoff import tracing
from signoff.api import agents, approvers, errors, grants, history, monitoring
from signoff.api.bodies import describe_inputs
from signoff.api.slack import events_route
from signoff.api.socket_mode import SocketMode
from signoff.api.turns import ServerStore, Turns
from signoff.api.web import app as web
from signoff.channels.desk import Desk
from signoff.channels.slack import user_groups
from signoff.channels.slack.api import Slack
from signoff.channels.slack.listeners import build_app
from signoff.channels.waiting import Waiting
from signoff.client import local
from signoff.logs import log
from signoff.settings import Settings, reveal
from signoff.store import health, logins
from signoff.store.status import Tally

# FastAPI's own spans hold the query, and its logs the text of errors.
_NO_TELEMETRY = TelemetryConfig(tracing=False, logs=False, metrics=False, auto_configure=False)


def _under_the_callers_span(app: ASGIApp) -> ASGIApp:
    async def handle(scope: Scope, receive: Receive, send: Send) -> None:
        given = [value for name, value in scope.get("headers", ()) if name == b"traceparent"]
        with tracing.called(given[0].decode("latin-1") if len(given) == 1 else ""):
            await app(scope, receive, send)

    return handle


class _Server(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        cast(FastAPI, self.config.app).state.streams.end()
        await super().shutdown(sockets)
        tracing.flush()  # It is about to raise its signal again, which skips `atexit`.


def create_app(settings: Settings) -> FastAPI:
    store = ServerStore(settings.find_redis(), **settings.for_store)
    tally = Tally(store)
    # Slack allows three seconds for a click.
    slack = Slack.configured(settings, timeout=2, count=tally.add)
    desk = Desk(store, Slack.configured(settings, timeout=user_groups.TIMEOUT, count=tally.add))
    waiting = Waiting(desk)
    bolt = build_app(desk, slack, waiting, settings.public_url) if slack else None
    lifespan = None
    if bolt and (app_token := reveal(settings.slack_app_token)):
        opener = Slack(app_token, settings.slack_api_url, timeout=5, count=tally.add)
        lifespan = SocketMode(bolt, opener, store).running
    elif bolt and not settings.slack_signing_secret:
        log.warning("no click can arrive: set SLACK_APP_TOKEN or SLACK_SIGNING_SECRET")

    app = FastAPI(
        title="Signoff",
        version=version("signoff"),
        redoc_url=None,
        lifespan=lifespan,
        telemetry=_NO_TELEMETRY,
    )
    app.add_middleware(_under_the_callers_span)
    app.state.store, app.state.desk, app.state.turns = store, desk, Turns()
    app.state.waiting = waiting
    errors.install(app)
    describe_inputs(app)
    app.include_router(agents.routes(settings.max_open, settings.max_stored))
    app.include_router(approvers.router)
    app.include_router(grants.router)
    app.include_router(history.router)
    app.include_router(events_route(bolt, reveal(settings.slack_signing_secret)))
    app.include_router(monitoring.routes(store, tally))
    web.install(app, settings, _NO_TELEMETRY)
    return app


def serve(settings: Settings, host: str, listener: socket.socket) -> None:
    # Each long poll is a socket, and the usual soft limit is 1,024.
    with suppress(ValueError, OSError):
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    # A quick request changes threads dozens of times, and waits this long behind a busy one.
    sys.setswitchinterval(0.001)
    app = create_app(settings)
    health.refuse_unsupported(app.state.store)
    port = listener.getsockname()[1]
    logins.note_server(app.state.store, settings.public_url or local.url_of(host, port))
    tracing.start()
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        timeout_graceful_shutdown=5,
        timeout_keep_alive=75,
    )
    log.info("serving", host=host, port=port)
    _Server(config).run([listener])
