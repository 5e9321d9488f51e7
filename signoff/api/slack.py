"""Slack's clicks and events as signed HTTP requests."""

import time

from anyio import CapacityLimiter, to_thread
from fastapi import APIRouter, HTTPException, Request, Response
from slack_bolt import App, BoltRequest
from slack_sdk.signature import SignatureVerifier

from signoff.api.bodies import read_body
from signoff.channels.slack.listeners import AT_ONCE


def events_route(bolt: App | None, signing_secret: str | None) -> APIRouter:
    router = APIRouter(include_in_schema=False)
    threads = CapacityLimiter(AT_ONCE)  # Its own, so that no crowd of agents delays a click.
    verifier = SignatureVerifier(signing_secret) if signing_secret else None

    def dispatch(body: bytes, headers: dict[str, str], arrived: float) -> Response:
        if bolt is None or verifier is None:
            raise HTTPException(
                401, "set SLACK_BOT_TOKEN and SLACK_SIGNING_SECRET to accept clicks"
            )
        try:
            signed = verifier.is_valid_request(body, headers)
        except (ValueError, TypeError, OverflowError):
            signed = False
        if not signed:
            raise HTTPException(401, "the signature is wrong, or older than five minutes")
        context = {"arrived": arrived}
        try:
            parsed = BoltRequest(body=body.decode(), headers=dict(headers), context=context)
        except (ValueError, AttributeError, TypeError, KeyError):
            raise HTTPException(400, "that is not a Slack payload") from None
        reply = bolt.dispatch(parsed)
        return Response(reply.body, reply.status, reply.first_headers())

    @router.post("/slack/events")
    async def events(request: Request) -> Response:
        arrived = time.monotonic()
        body, headers = await read_body(request), dict(request.headers)
        return await to_thread.run_sync(dispatch, body, headers, arrived, limiter=threads)

    return router
