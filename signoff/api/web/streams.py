"""Event streams, which keep open pages current. `follow` in inbox.js is their other end.

Each page has events of its own. After `trouble` a stream goes on, and after `ended` it does not.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from anyio import CancelScope
from fastapi.responses import StreamingResponse
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from signoff.api.web.visitors import Visitor
from signoff.channels.waiting import Waiting
from signoff.errors import SignoffError
from signoff.schemas.values import encode

_REST = 0.25


class Beat(NamedTuple):
    sent: bytes = b":\n\n"
    """A whole event, so that pages can share one. By default it only shows that we are here."""
    again_in: float | None = 3.0
    """Seconds, unless a decision changes first: none does when a login ends. None ends it."""


Look = Callable[[Visitor, bool], Beat]
"""Runs on a thread, and is told whether a decision may have changed. It knows what it has sent."""


def event(name: str, data: object = None) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (name.encode(), encode(data))


_TROUBLE, _ENDED = Beat(event("trouble")), Beat(event("ended"), None)


def stream(
    visitor: Visitor, waiting: Waiting, begin: Callable[[], Look], decision_id: str | None = None
) -> StreamingResponse:
    """It begins anew after trouble, so that the page hears that the trouble is over."""

    def beat(look: Look, changed: bool) -> Beat:
        try:
            return look(present, changed) if (present := visitor.again()) else _ENDED
        except SignoffError:
            return _TROUBLE

    async def events() -> AsyncIterator[bytes]:
        changed, look = asyncio.Event(), begin()
        wake = partial(asyncio.get_running_loop().call_soon_threadsafe, changed.set)
        with waiting.watch(wake, decision_id):
            while True:
                work = partial(beat, look, changed.is_set())
                changed.clear()
                found = await visitor.line.run(work)
                yield found.sent
                if found.again_in is None:
                    return
                look = begin() if found is _TROUBLE else look
                await asyncio.sleep(_REST)
                with suppress(TimeoutError):
                    await asyncio.wait_for(changed.wait(), found.again_in)

    unbuffered = {"X-Accel-Buffering": "no"}
    return StreamingResponse(events(), media_type="text/event-stream", headers=unbuffered)


class Streams:
    """A stream never ends by itself, so a server that is stopping would wait for each."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._open: set[CancelScope] = set()
        self._ended = False

    def end(self) -> None:
        """Their pages connect again, to whichever server is next."""
        self._ended = True
        for one in self._open:
            one.cancel()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        one = CancelScope()

        async def send_and_note(message: Message) -> None:
            await send(message)
            if message["type"] != "http.response.start":
                if not message.get("more_body"):
                    self._open.discard(one)
            elif "event-stream" in Headers(raw=message["headers"]).get("content-type", ""):
                self._open.add(one)
                if self._ended:
                    one.cancel()

        try:
            with one:
                await self._app(scope, receive, send_and_note)
            if one.cancel_called and one in self._open:
                await send({"type": "http.response.body"})
        finally:
            self._open.discard(one)
