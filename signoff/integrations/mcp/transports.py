"""The two ways to reach the server, both the `mcp` package's, and the headers that HTTP needs."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from functools import cache
from typing import Any

import httpx2
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared import inbound
from mcp.shared.message import ClientMessageMetadata, SessionMessage
from mcp_types import (
    CONNECTION_CLOSED,
    INTERNAL_ERROR,
    INVALID_REQUEST,
    JSONRPCError,
    JSONRPCMessage,
    JSONRPCRequest,
)
from pydantic import BaseModel

from signoff.errors import ConfigError
from signoff.integrations.mcp.messages import CALL, Json, error, is_answer, kind, member, version
from signoff.schemas.values import dumps, encode

Transport = AbstractAsyncContextManager[Any]

_ASKED = "signoff.request_id"
_NO_ACCESS = (401, 403)


@asynccontextmanager
async def child(command: Sequence[str], environment: Mapping[str, str]) -> AsyncIterator[Any]:
    kept = {k: v for k, v in environment.items() if not k.upper().startswith("SIGNOFF_")}
    server = StdioServerParameters(command=command[0], args=list(command[1:]), env=kept)
    async with AsyncExitStack() as running:
        try:
            streams = await running.enter_async_context(stdio_client(server))
        except OSError as problem:
            raise ConfigError(f"cannot start {command[0]!r}: {problem.strerror}") from None
        yield streams


@asynccontextmanager
async def remote(url: str, headers: Mapping[str, str]) -> AsyncIterator[Any]:
    timeout = httpx2.Timeout(30, read=None)  # How long a tool may take is for the client to say.
    limits = httpx2.Limits(max_connections=None)
    async with (
        _Http(headers=headers, timeout=timeout, limits=limits) as http,
        streamable_http_client(
            url, http_client=http, max_sse_event_size=None, keep_open_on_network_error=True
        ) as streams,
    ):
        yield streams


def outgoing(message: Json, agreed: object, schema: Json | None) -> SessionMessage:
    """`agreed` is the version that `initialize` settled, and `schema` that of a called tool."""
    method, params = message.get("method"), member(message, "params")
    headers: dict[str, object] = {}
    if method != "initialize":
        headers[inbound.MCP_PROTOCOL_VERSION_HEADER] = version(message) or agreed
    if method and version(message):
        named = "taskId" if method.startswith("tasks/") else ""
        headers[inbound.MCP_METHOD_HEADER] = method
        headers[inbound.MCP_NAME_HEADER] = params.get(
            inbound.NAME_BEARING_METHODS.get(method, named)
        )
    sent = {k: inbound.encode_header_value(v) for k, v in headers.items() if isinstance(v, str)}
    if method == CALL and version(message) and not inbound.find_invalid_x_mcp_header(schema):
        sent |= inbound.mcp_param_headers(inbound.x_mcp_header_map(schema), params["arguments"])
    exact = _exact(kind(message)).model_validate(message)
    return SessionMessage(exact, ClientMessageMetadata(headers=sent))


class _AsWritten(BaseModel):
    """Pydantic would write 19.90 as 19.9, and a number too precise for a float as text."""

    def model_dump(self, **_: Any) -> Json:
        return {name: value for name, value in self if name in self.model_fields_set}

    def model_dump_json(self, **_: Any) -> str:
        return dumps(self.model_dump())


@cache
def _exact(model: type[JSONRPCMessage]) -> Any:
    return model if model is JSONRPCError else type(model.__name__, (_AsWritten, model), {})


class _Http(httpx2.AsyncClient):
    def build_request(self, *where: Any, json: Any = None, **rest: Any) -> httpx2.Request:
        if json is not None:
            rest["content"] = encode(json)
            if kind(json) is JSONRPCRequest:
                rest["extensions"] = {**(rest.get("extensions") or {}), _ASKED: json["id"]}
        return super().build_request(*where, **rest)

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        """Names the failures that the package words alike. With -32000, a tool may have run."""
        try:
            response = await super().send(request, **options)
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as problem:
            why = f"The MCP server cannot be reached ({type(problem).__name__})"
            return httpx2.Response(503, json=error(None, INTERNAL_ERROR, why), request=request)
        if _ASKED not in request.extensions or await _understood(response, request):
            return response
        with suppress(ValueError):
            JSONRPCError.model_validate_json(await response.aread())
            return response
        status = response.status_code
        if status in _NO_ACCESS:
            why = f"The MCP server refused access (HTTP {status}); see `signoff mcp --header-env`"
            return httpx2.Response(status, json=error(None, INVALID_REQUEST, why), request=request)
        why = f"The MCP server gave no answer, only HTTP {status}"
        return httpx2.Response(502, json=error(None, CONNECTION_CLOSED, why), request=request)


async def _understood(response: httpx2.Response, request: httpx2.Request) -> bool:
    """If not, the package would wait for ever, hide the cause, or say that the tool has failed."""
    if not response.is_success:
        return response.status_code < 500 and response.status_code not in _NO_ACCESS
    media = response.headers.get("content-type", "").lower()
    if response.status_code != 202 and media.startswith("application/json"):
        return is_answer(await response.aread(), request.extensions[_ASKED])
    return response.status_code != 202 and media.startswith("text/event-stream")
