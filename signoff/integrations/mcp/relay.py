"""Passes each message to the other end, and holds a `tools/call` until it is approved."""

import asyncio
import time
from collections.abc import Coroutine
from contextlib import suppress
from functools import partial
from typing import Any

from mcp_types import CONNECTION_CLOSED, INVALID_PARAMS, INVALID_REQUEST, METHOD_NOT_FOUND

from signoff.integrations._adapter import NOT_RUN, Gate, Permit, Refused
from signoff.integrations.mcp.decisions import Decisions, overtime
from signoff.integrations.mcp.executions import Executions, approved
from signoff.integrations.mcp.messages import (
    CALL,
    Id,
    Json,
    Malformed,
    error,
    is_id,
    member,
    not_run,
)
from signoff.integrations.mcp.stdio import Stdio
from signoff.integrations.mcp.tools import Tools
from signoff.integrations.mcp.upstream import Upstream
from signoff.logs import log


class Relay:
    def __init__(self, client: Stdio, server: Upstream, gate: Gate, hold: float) -> None:
        self._client, self._server, self._hold = client, server, hold
        self._tools = Tools(server)
        self._decisions = Decisions(gate, self._spawn)
        self._executions = Executions(server, self._spawn)
        self._held: dict[Id, asyncio.Task[None]] = {}
        self._owed: dict[Id, str] = {}
        """The method of each request that the client awaits an answer to."""
        self._work: set[asyncio.Task[Any]] = set()
        self._closing: str | None = None

    def from_client(self, message: Json | Malformed) -> None:
        if isinstance(message, Malformed):
            log.warning("malformed message refused", code=message.reply["error"]["code"])
            (self._server if message.answering else self._client).send(message.reply)
        elif "method" not in message:
            self._server.send(message)
        elif "id" in message:
            self._request(message)
        elif _is_call(message):
            log.warning("a tools/call without an id was dropped")
        elif message["method"] == "notifications/cancelled":
            self._cancel(message)
        else:
            self._server.send(message)

    def from_server(self, message: Json) -> None:
        method = message.get("method", "")
        if method == "notifications/tools/list_changed":
            self._tools.changed()
        elif method.startswith("notifications/tasks"):
            self._executions.overhear(message, message)
        self._client.send(message)

    def stop_holding(self, why: str) -> None:
        """Refuse the calls that have not begun, and withdraw their decisions."""
        self._closing = why
        while self._held:
            request_id, task = self._held.popitem()
            task.cancel()
            self._reply(error(request_id, CONNECTION_CLOSED, f"The call did not run: {why}"))
        self._decisions.withdraw_all()

    async def answered(self) -> None:
        """Until the client has every answer that can be expected."""
        while set(self._owed.values()) - {"subscriptions/listen"}:
            await asyncio.sleep(0.02)

    async def settled(self) -> None:
        """Until withdrawals and outcomes have reached Signoff."""
        while self._work:
            await asyncio.wait(self._work)

    def _request(self, request: Json) -> None:
        request_id, method = request["id"], request["method"]
        if request_id in self._owed or request_id in self._server.open:
            why = "The gateway refused this request: its id is in use by another"
            self._client.send(error(request_id, INVALID_REQUEST, why))
            return
        self._owed[request_id] = method
        if self._closing:
            self._reply(error(request_id, CONNECTION_CLOSED, f"Nothing ran: {self._closing}"))
        elif _is_call(request):
            self._call(request)
        else:
            self._pass(request)

    def _pass(self, request: Json) -> None:
        listed = self._tools.overhear(request) if request["method"] == "tools/list" else None

        def answered(reply: Json) -> None:
            if listed:
                listed(reply)
            elif request["method"].startswith("tasks/"):
                self._executions.overhear(request, reply)
            self._reply(reply)

        self._server.request(request, answered)

    def _call(self, request: Json) -> None:
        params = member(request, "params")
        if params.get("arguments") is None:
            params["arguments"] = {}
        if request["method"] != CALL:
            self._reply(error(request["id"], METHOD_NOT_FOUND, f"The method is spelt {CALL}"))
        elif not (isinstance(params.get("name"), str) and isinstance(params["arguments"], dict)):
            why = "The call did not run: it needs a name as text, and arguments as an object"
            self._reply(error(request["id"], INVALID_PARAMS, why))
        else:
            self._held[request["id"]] = self._spawn(self._govern(request))

    async def _govern(self, request: Json) -> None:
        params, until = request["params"], time.monotonic() + self._hold

        async def find() -> Json:
            with suppress(TimeoutError):
                async with overtime(until):
                    return await self._tools.find(params["name"], request)
            raise Refused.because("the server did not list its tools in time; make the call again")

        try:
            resumed = self._executions.resume(params)
            permit = resumed or await self._decisions.permit(
                params["name"], params["arguments"], find, until
            )
            if self._held.get(request["id"]) is not asyncio.current_task():
                await permit.end_async(NOT_RUN)  # A library swallowed the cancellation.
                return
            # Nothing is awaited from here on, so a cancel finds the call either held or sent.
            sent = {**request, "params": approved(permit, params, resumed=bool(resumed))}
            self._server.request(sent, partial(self._ran, permit), permit.call.schema)
            log.debug("call sent", decision=permit.decision.id)
        except Refused as why:
            self._reply(not_run(request, why))
        except Exception:
            log.exception("tool call not run")
            self._reply(not_run(request, Refused.because("the gateway failed; see its log")))
        self._held.pop(request["id"], None)

    def _ran(self, permit: Permit, reply: Json) -> None:
        async def finish() -> None:
            try:
                await self._executions.answered(permit, reply)
            finally:
                self._reply(reply)

        # An error after a cancel says only that the server stopped, and not how far it got.
        if reply["id"] in self._owed or "result" in reply:
            self._spawn(finish())

    def _cancel(self, message: Json) -> None:
        request_id: Any = member(message, "params").get("requestId")
        if is_id(request_id):
            method = self._owed.pop(request_id, CALL)
            if task := self._held.pop(request_id, None):
                task.cancel()
                return  # The server has never heard of it.
            if method != CALL:  # A call's result is still its outcome.
                self._server.open.pop(request_id, None)
        self._server.send(message)

    def _reply(self, reply: Json) -> None:
        if self._owed.pop(reply["id"], None) is not None:
            self._client.send(reply)

    def _spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = asyncio.create_task(work)
        self._work.add(task)
        task.add_done_callback(self._work.discard)
        return task


def _is_call(message: Json) -> bool:
    """Also as a lenient server might read it."""
    return bool(message["method"].strip().casefold() == CALL)
