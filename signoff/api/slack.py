"""The two ways in for Slack: signed HTTP requests, and Socket Mode."""

import threading

from anyio import CapacityLimiter, to_thread
from fastapi import APIRouter, HTTPException, Request, Response
from slack_bolt import App, BoltRequest
from slack_bolt.adapter.socket_mode import SocketModeHandler
from slack_sdk.signature import SignatureVerifier

from signoff.api.bodies import read_body
from signoff.logs import log

_RECONNECT_AFTER = 3.0


def events_route(bolt: App | None, signing_secret: str | None) -> APIRouter:
    router = APIRouter(include_in_schema=False)
    threads = CapacityLimiter(32)  # Of its own, so that no crowd of agents delays a click.
    verifier = SignatureVerifier(signing_secret) if signing_secret else None

    @router.post("/slack/events")
    async def events(request: Request) -> Response:
        if bolt is None or verifier is None:
            raise HTTPException(
                401, "set SLACK_BOT_TOKEN and SLACK_SIGNING_SECRET to accept clicks"
            )
        body, headers = await read_body(request), dict(request.headers)
        try:
            signed = verifier.is_valid_request(body, headers)
        except (ValueError, TypeError, OverflowError):
            signed = False
        if not signed:
            raise HTTPException(401, "the signature is wrong, or older than five minutes")
        try:
            parsed = BoltRequest(body=body.decode(), headers=dict(headers))
        except (ValueError, AttributeError, TypeError, KeyError):
            raise HTTPException(400, "that is not a Slack payload") from None
        reply = await to_thread.run_sync(bolt.dispatch, parsed, limiter=threads)
        return Response(reply.body, reply.status, reply.first_headers())

    return router


def start_socket_mode(bolt: App, app_token: str) -> None:
    """Connect in the background, so that an outage at Slack cannot stop the server starting."""
    handler = SocketModeHandler(bolt, app_token, concurrency=32)

    def connect() -> None:
        pause = threading.Event()
        while True:
            try:
                handler.connect()  # type: ignore[no-untyped-call]
            except Exception as error:
                answer = getattr(error, "response", None)
                cause = answer.get("error") if answer is not None else type(error).__name__
                log.warning(
                    "socket mode cannot connect; check SLACK_APP_TOKEN", error=str(cause)[:80]
                )
                pause.wait(_RECONNECT_AFTER)
            else:  # From here on, the SDK reconnects by itself.
                log.info("socket mode connected")
                return

    threading.Thread(target=connect, name="socket-mode", daemon=True).start()
