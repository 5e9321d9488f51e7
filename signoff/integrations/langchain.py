"""Guards the tools of a LangChain agent or of a LangGraph `ToolNode`."""

import inspect
import uuid
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeAlias

from pydantic import BaseModel, create_model

from signoff.client.guard import Guard
from signoff.errors import ConfigError
from signoff.integrations._adapter import (
    Call,
    Gate,
    Json,
    Names,
    Permit,
    Refused,
    forbidden,
    needs,
    parser,
)
from signoff.integrations._rehearsal import rehearsal, stop_if_rehearsed

with needs("langchain"):
    from langchain.agents import create_agent
    from langchain.agents.middleware import AgentMiddleware
    from langchain_core.messages import AIMessage, ToolMessage
    from langchain_core.tools import BaseTool
    from langchain_core.utils.function_calling import convert_to_openai_tool
    from langgraph.prebuilt.tool_node import ToolCallRequest, ToolNode
    from langgraph.types import Command

__all__ = ["SignoffMiddleware", "SignoffToolNode"]

Result: TypeAlias = ToolMessage | Command[Any]


class SignoffMiddleware(AgentMiddleware[Any, Any, Any]):
    """For `create_agent`, last in its list. Guards every tool, or `only` some, or `skip`s some."""

    def __init__(self, guard: Guard, *, only: Names | None = None, skip: Names = ()) -> None:
        self._gate = Gate(guard, only, skip)

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Result]
    ) -> Result:
        if not (tool := self._guarded(request, handler)):
            return handler(request)
        try:
            call, parse = _prepare(request, tool)
            plan = _Plan(self._gate.decide(call), request, parse)
            if node := plan.node(handler):
                with plan.rehearsed(self._gate) as edited:
                    plan.answer = node._wrap_tool_call(edited, handler)
            with plan.permit as permit:
                return _finish(permit, request, handler(plan.cleared()))
        except Refused as refusal:
            return _refusal(request, refusal)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Result]]
    ) -> Result:
        if not (tool := self._guarded(request, handler)):
            return await handler(request)
        try:
            call, parse = _prepare(request, tool)
            plan = _Plan(await self._gate.decide_async(call), request, parse)
            if node := plan.node(handler):
                with plan.rehearsed(self._gate) as edited:
                    plan.answer = await node._awrap_tool_call(edited, handler)
            async with plan.permit as permit:
                return _finish(permit, request, await handler(plan.cleared()))
        except Refused as refusal:
            return _refusal(request, refusal)

    def _guarded(self, request: ToolCallRequest, handler: object) -> BaseTool | None:
        # The last middleware is handed the ToolNode's own function, and any other a link in
        # create_agent's chain.
        if handler.__module__ == create_agent.__module__:
            raise ConfigError(
                "put SignoffMiddleware last: middleware after it could edit or repeat a tool call "
                "once it is approved"
            )
        stop_if_rehearsed(self._gate, request.tool_call)
        return request.tool if request.tool and self._gate.covers(request.tool.name) else None


class SignoffToolNode(ToolNode):
    """A `ToolNode` whose tools are guarded, sync and async. Other keywords are ToolNode's."""

    def __init__(
        self,
        tools: Sequence[BaseTool | Callable[..., Any]],
        guard: Guard,
        *,
        only: Names | None = None,
        skip: Names = (),
        **options: Any,
    ) -> None:
        middleware = SignoffMiddleware(guard, only=only, skip=skip)
        super().__init__(
            tools,
            wrap_tool_call=middleware.wrap_tool_call,
            awrap_tool_call=middleware.awrap_tool_call,
            **options,
        )


@dataclass
class _Plan:
    """An edit goes through the middleware before Signoff's again. That happens before the claim,
    so that one of them can interrupt the graph without using up the approval."""

    permit: Permit
    request: ToolCallRequest
    parse: Callable[[Json], Json]
    answer: Result | None = None
    passed: bool = True

    def node(self, handler: Callable[..., Any]) -> Any:
        """The ToolNode, which holds the whole chain, if there is an edit to take through it."""
        decision = self.permit.decision
        if not (decision.approved and self.permit.note) or decision.claim:
            return None
        with suppress(Refused):  # `cleared` raises it again, once there is a claim to fail.
            self._approved()
            node = inspect.getclosurevars(handler).nonlocals.get("self")
            return node if isinstance(node, ToolNode) else None
        return None

    @contextmanager
    def rehearsed(self, gate: Gate) -> Iterator[ToolCallRequest]:
        with rehearsal(gate) as arrived:
            yield (edited := self._approved()).override(tool_call=deepcopy(edited.tool_call))
        wanted = edited.tool_call["name"], edited.tool_call["args"]
        self.passed = [(call["name"], call["args"]) for call in arrived] == [wanted]

    def cleared(self) -> ToolCallRequest:
        with self.permit.checking():
            if not self.passed:
                raise forbidden(self.permit, getattr(self.answer, "text", "middleware changed it"))
            return self._approved()

    def _approved(self) -> ToolCallRequest:
        call = self.request.tool_call
        arguments = self.permit.input(call["args"], self.parse)
        return self.request.override(tool_call={**call, "args": arguments})


def _prepare(request: ToolCallRequest, tool: BaseTool) -> tuple[Call, Callable[[Json], Json]]:
    schema = convert_to_openai_tool(tool)["function"].get("parameters", {})
    model = tool.args_schema
    if isinstance(model, type) and issubclass(model, BaseModel):
        parse = parser(_without_injected(model, frozenset(tool.args)), schema)
    else:
        parse = parser(None, schema)
    arguments = parse(request.tool_call["args"])
    call = Call(_identity(request), tool.name, arguments, tool.description, schema, _run(request))
    return call, parse


@lru_cache(maxsize=512)
def _without_injected(model: type[BaseModel], offered: frozenset[str]) -> type[BaseModel]:
    """LangChain's own `tool_call_schema` would drop the validators, which can change a value."""
    injected: Json = dict.fromkeys(model.model_fields.keys() - offered, (Any, None))
    return create_model(model.__name__, __base__=model, **injected) if injected else model


def _identity(request: ToolCallRequest) -> tuple[object, ...]:
    """The message that made the call keeps its id in a replay; the checkpoint does not."""
    call_id, run = request.tool_call["id"], request.runtime.execution_info
    thread = run.thread_id if run else None
    for message in reversed(_replies(request.state)):
        if call_id in [c["id"] for c in message.tool_calls]:
            if message.id:
                return thread, message.id, call_id
            break
    return thread, run.task_id if run else uuid.uuid4().hex, call_id


def _run(request: ToolCallRequest) -> object:
    """Without a thread, not the very first message: that may be one object that all runs share."""
    run = request.runtime.execution_info
    if run and run.thread_id not in (None, ""):
        return run.thread_id
    return next((message.id for message in _replies(request.state) if message.tool_calls), None)


def _replies(state: object) -> list[AIMessage]:
    fields = state if isinstance(state, Mapping) else getattr(state, "__dict__", {"": state})
    items = (item for field in fields.values() if isinstance(field, list) for item in field)
    return [item for item in items if isinstance(item, AIMessage)]


def _finish(permit: Permit, request: ToolCallRequest, result: Result) -> Result:
    call_id = request.tool_call["id"]
    for part in result if isinstance(result, list) else [result]:
        update = part.update if isinstance(part, Command) else [part]
        for field in update.values() if isinstance(update, dict) else [update]:
            for message in field if isinstance(field, list) else [field]:
                if isinstance(message, ToolMessage) and message.tool_call_id == call_id:
                    _annotate(permit, message)
    return result


def _annotate(permit: Permit, message: ToolMessage) -> None:
    if message.status == "error":
        permit.failure = "the tool returned an error"
    if permit.note and isinstance(message.content, str):
        message.content = f"{permit.note}\n{message.content}"
    elif permit.note:
        message.content = [{"type": "text", "text": permit.note}, *message.content]


def _refusal(request: ToolCallRequest, refusal: Refused) -> ToolMessage:
    call = request.tool_call
    return ToolMessage(str(refusal), name=call["name"], tool_call_id=call["id"], status="error")
