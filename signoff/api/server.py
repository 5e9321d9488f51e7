"""`signoff serve`."""

import socket

import uvicorn
from fastapi import FastAPI

from signoff.api.slack import events_route, start_socket_mode
from signoff.channels.slack.api import Slack
from signoff.channels.slack.listeners import build_app
from signoff.desk import Desk
from signoff.errors import ConfigError
from signoff.logs import log
from signoff.settings import Settings, reveal
from signoff.store.decisions import Store


def create_app(settings: Settings) -> FastAPI:
    store = Store(settings.find_redis())
    slack = Slack.configured(settings, timeout=2)  # Slack allows three seconds for a click.
    bolt = build_app(Desk(store, slack), slack) if slack else None
    if bolt and (app_token := reveal(settings.slack_app_token)):
        start_socket_mode(bolt, app_token)
    elif bolt and not settings.slack_signing_secret:
        log.warning("no click can arrive: set SLACK_APP_TOKEN or SLACK_SIGNING_SECRET")

    app = FastAPI(title="Signoff")
    app.include_router(events_route(bolt, reveal(settings.slack_signing_secret)))

    @app.get("/healthz")
    async def alive() -> dict[str, bool]:
        return {"ok": True}

    return app


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise ConfigError(
            f"cannot listen on {host}:{port} ({error.strerror}); choose another with --port"
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve(settings: Settings, host: str, port: int) -> None:
    with listen(host, port) as listener:
        config = uvicorn.Config(
            create_app(settings), log_config=None, access_log=False, timeout_graceful_shutdown=5
        )
        log.info("serving", host=host, port=listener.getsockname()[1])
        uvicorn.Server(config).run([listener])
