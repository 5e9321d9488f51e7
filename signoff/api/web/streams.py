"""An event stream never ends by itself, so a server that is stopping would wait for each."""

from anyio import CancelScope
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send


class Streams:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._open: set[CancelScope] = set()
        self._ended = False

    def end(self) -> None:
        """Their pages connect again, to whichever server is next."""
        self._ended = True
        for stream in self._open:
            stream.cancel()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        stream = CancelScope()

        async def send_and_note(message: Message) -> None:
            await send(message)
            if message["type"] != "http.response.start":
                if not message.get("more_body"):
                    self._open.discard(stream)
            elif "event-stream" in Headers(raw=message["headers"]).get("content-type", ""):
                self._open.add(stream)
                if self._ended:
                    stream.cancel()

        try:
            with stream:
                await self._app(scope, receive, send_and_note)
            if stream.cancel_called and stream in self._open:
                await send({"type": "http.response.body"})
        finally:
            self._open.discard(stream)
