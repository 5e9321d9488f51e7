"""The server's end: what is sent to it, and who waits for each answer."""

import asyncio
import itertools
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import anyio
from mcp.shared.exceptions import SessionNotFoundError
from mcp.shared.message import SessionMessage
from mcp_types import CONNECTION_CLOSED

from signoff.integrations.mcp.messages import Id, Json, error, member, unreadable
from signoff.integrations.mcp.transports import outgoing


class Upstream:
    def __init__(self) -> None:
        self.open: dict[Id, Callable[[Json], None]] = {}
        """What takes the answer to each request that has none yet."""
        # A queue, so that a server that has stopped reading cannot hold up the client's cancels.
        self._outbox = asyncio.Queue[SessionMessage]()
        self._agreed: object = None
        secret = uuid.uuid4().hex  # The client never sees it, so it cannot use one of these ids.
        self._ids = (f"signoff-{secret}-{number}" for number in itertools.count())

    def send(self, message: Json, schema: Json | None = None) -> None:
        self._outbox.put_nowait(outgoing(message, self._agreed, schema))

    def request(
        self, message: Json, then: Callable[[Json], None], schema: Json | None = None
    ) -> None:
        def answered(reply: Json) -> None:
            if message["method"] == "initialize":
                self._agreed = member(reply, "result").get("protocolVersion", self._agreed)
            then(reply)

        self.send(message, schema)
        self.open[message["id"]] = answered

    async def ask(self, method: str, params: Json, like: Json) -> Json:
        """The answer to a request of the gateway's own, in the version of the request `like`."""
        given = member(like, "params", "_meta")
        about = ("protocolVersion", "clientInfo", "clientCapabilities")
        if meta := {k: given[k] for n in about if (k := f"io.modelcontextprotocol/{n}") in given}:
            params = {**params, "_meta": meta}
        reply = asyncio.Future[Json]()
        message = {"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": params}
        self.request(message, lambda answer: None if reply.done() else reply.set_result(answer))
        return await reply

    async def write(self, stream: Any) -> None:
        with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            while True:
                await stream.send(await self._outbox.get())

    async def read(self, stream: Any, receive: Callable[[Json], None]) -> None:
        """Until the server is gone. `receive` gets all but the answers that someone waits for."""
        with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            async for item in stream:
                if isinstance(item, Exception):  # The package has logged it.
                    if (reply := unreadable(item)) and (then := self.open.pop(reply["id"], None)):
                        then(reply)
                    continue
                message = item.message.model_dump(exclude_unset=True)
                if "method" in message or message["id"] is None:
                    receive(message)
                elif then := self.open.pop(message["id"], None):
                    then(message)
                if getattr(item.metadata, "error_type", None) is SessionNotFoundError:
                    return  # It has restarted, and only the client can initialize it again.

    def abandon(self) -> None:
        while self.open:
            request_id, then = self.open.popitem()
            then(error(request_id, CONNECTION_CLOSED, "The connection to the MCP server closed"))
