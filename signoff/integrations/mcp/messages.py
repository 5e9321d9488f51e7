"""JSON-RPC messages as plain data: reading the client's, and making the gateway's own."""

import json
import re
from contextlib import suppress
from typing import Any

from mcp_types import (
    INVALID_REQUEST,
    PARSE_ERROR,
    PROTOCOL_VERSION_META_KEY,
    JSONRPCError,
    JSONRPCMessage,
    JSONRPCNotification,
    JSONRPCRequest,
    JSONRPCResponse,
)
from pydantic import ValidationError

from signoff.schemas.base import dotted, locate
from signoff.schemas.values import encode, parse, plain

Json = dict[str, Any]
Id = int | str

CALL = "tools/call"
MAX_BYTES = 4_000_000
EDGE = 500
"""How much is kept from each end of a line that is too long, to find its id."""

_ID = rb'"id"\s*:\s*(-?\d{1,20}|"[\w .:/-]*")\s*'
_SIMPLE = rb'"(?:jsonrpc|method)"\s*:\s*"[^"\\]*"\s*'
_ID_FIRST = re.compile(rb"\s*\{\s*(?:%s,\s*)*%s," % (_SIMPLE, _ID))
_ID_LAST = re.compile(rb",\s*%s(?:,\s*%s)*\}\s*$" % (_ID, _SIMPLE))
_AN_ANSWER = re.compile(rb'\s*\{\s*(?:(?:%s|%s),\s*)*"(?:result|error)"' % (_SIMPLE, _ID))


class Malformed(Exception):
    """`reply` is the error to send: to the server if the client was `answering` it."""

    def __init__(self, line: bytes, code: int, why: str) -> None:
        found, self.answering = _origin(line)
        self.reply = error(found, code, f"The gateway refused this message: {why}")


def read(line: bytes) -> Json:
    """The client's message, with numbers as written. What readers could differ on is refused."""
    try:
        message = plain(parse(line.decode()))
    except UnicodeError:
        raise Malformed(line, PARSE_ERROR, "its text is not valid UTF-8") from None
    except ValueError as problem:
        raise Malformed(line, PARSE_ERROR, str(problem)) from None
    if not isinstance(message, dict):
        raise Malformed(line, INVALID_REQUEST, "a line must hold one JSON object, and no batch")
    if message.get("id", ...) is None and str(message.get("method")).startswith("notifications/"):
        del message["id"]
    if message.get("id") is not None and not is_id(message["id"]):
        raise Malformed(line, INVALID_REQUEST, "id: must be a whole number or text")
    try:
        kind(message).model_validate(message)
    except ValidationError as problem:
        path, why = locate(problem.errors()[0])
        raise Malformed(line, INVALID_REQUEST, f"{dotted(path[:1])}: {why}") from None
    # A server may find a method in a key that the gateway does not know, such as "Method".
    return {key: value for key, value in message.items() if key in kind(message).model_fields}


def too_long(ends: bytes) -> Malformed:
    return Malformed(ends, INVALID_REQUEST, f"it is too large: the limit is {MAX_BYTES:,} bytes")


def unreadable(problem: Exception) -> Json | None:
    """An error in place of the server's answer that the package could not read, if it was one."""
    for fault in problem.errors() if isinstance(problem, ValidationError) else ():
        # Only these two quote the whole message. Every answer lacks the method of a request.
        if fault["type"] == "json_invalid":
            line, why = fault["input"], fault["msg"]
        elif fault["type"] == "missing" and fault["loc"][-1] == "method":
            line, why = json.dumps(fault["input"]), "it is not valid JSON-RPC"
        else:
            continue
        found, answering = _origin(line.encode())
        if answering:
            return error(found, PARSE_ERROR, f"The MCP server's answer cannot be read: {why}")
    return None


def kind(message: Json) -> type[JSONRPCMessage]:
    """By its keys. The package's own union takes a request with a bad id for a notification."""
    if "method" in message:
        return JSONRPCRequest if "id" in message else JSONRPCNotification
    if "error" in message:
        return JSONRPCError
    return JSONRPCResponse if "result" in message else JSONRPCRequest


def is_id(value: object) -> bool:
    return type(value) in (int, str)


def is_answer(line: bytes, request_id: Id) -> bool:
    return _origin(line) == (request_id, True)


def _origin(line: bytes) -> tuple[Id | None, bool]:
    """A refused message's id, if that can be told, and whether it is an answer."""
    with suppress(ValueError, RecursionError):
        loose = json.loads(line)
        if not (isinstance(loose, dict) and is_id(loose.get("id"))):
            return None, False
        encode(loose["id"])
        return loose["id"], kind(loose) in (JSONRPCResponse, JSONRPCError)
    if found := _ID_FIRST.match(line[:EDGE]) or _ID_LAST.search(line[-EDGE:]):
        with suppress(ValueError):
            return json.loads(found[1]), bool(_AN_ANSWER.match(line[:EDGE]))
    return None, False


def member(data: object, *path: str) -> Json:
    """The object at that path, or an empty one if anything else is there."""
    for key in path:
        data = data.get(key) if isinstance(data, dict) else None
    return data if isinstance(data, dict) else {}


def version(request: Json) -> object:
    """From 2026-07-28 on, each request names its version. None for an older one."""
    return member(request, "params", "_meta").get(PROTOCOL_VERSION_META_KEY)


def error(request_id: Id | None, code: int, message: str) -> Json:
    return {"jsonrpc": "2.0", "id": request_id, "error": {"code": code, "message": message}}


def not_run(request: Json, why: object) -> Json:
    """Without `isError`, a client would demand a result that fits the tool's `outputSchema`."""
    result = {"content": [{"type": "text", "text": str(why)}], "isError": True}
    if version(request):
        result["resultType"] = "complete"
    return {"jsonrpc": "2.0", "id": request["id"], "result": result}
