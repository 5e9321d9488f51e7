"""Guards the tools of a Pydantic AI agent."""

import inspect
from dataclasses import dataclass, replace
from typing import Any

from pydantic import ValidationError

from signoff.client.guard import Guard
from signoff.integrations._gate import Call, Gate, Json, Names, Permit, Refused, altered, needs
from signoff.policies.tools import as_json
from signoff.schemas.values import dumps

with needs("pydantic-ai"):
    from pydantic_ai import RunContext
    from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
    from pydantic_ai.exceptions import ApprovalRequired, ModelRetry, ToolFailed
    from pydantic_ai.messages import ModelResponse, ToolReturn
    from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset

__all__ = ["SignoffCapability"]


class SignoffCapability(AbstractCapability[Any]):
    """For an agent's `capabilities`. Guards every tool, or `only` some, or `skip`s some."""

    def __init__(self, guard: Guard, *, only: Names | None = None, skip: Names = ()) -> None:
        self._gate = Gate(guard, only, skip)

    @classmethod
    def get_serialization_name(cls) -> None:
        """A guard holds a connection, so an agent spec cannot describe it."""

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        # Not `wrap_tool_execute`: other capabilities' hooks can edit the arguments after that.
        return _Guarded(toolset, self._gate)


@dataclass
class _Guarded(WrapperToolset[Any]):
    gate: Gate

    async def call_tool(
        self, name: str, tool_args: Json, ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        if not self.gate.covers(name):
            return await super().call_tool(name, tool_args, ctx, tool)
        about = tool.tool_def
        shown, schema = _shown(tool, tool_args), about.parameters_json_schema
        call = Call(_identity(ctx), name, shown, about.description or "", schema)
        note = ""
        try:
            async with await self.gate.decide_async(call) as permit:
                if permit.note:
                    tool_args = await _edited(permit, tool_args, ctx, tool)
                note = permit.note
                result = await super().call_tool(name, tool_args, ctx, tool)
        except Refused as refusal:
            raise ToolFailed(str(refusal)) from None
        except (ModelRetry, ToolFailed) as error:
            error.message = f"{note}\n{error.message}" if note else error.message
            raise
        if note and isinstance(result, ToolReturn):
            return replace(result, return_value=_noted(note, result.return_value))
        return _noted(note, result) if note else result


def _identity(ctx: RunContext[Any]) -> tuple[object, ...]:
    """Each resume is a new run, so the run that counts is the one whose response made the call.

    A tool that raises ApprovalRequired uses up its claim, so its approved retry is a new call.
    """
    runs = [
        message.run_id or ctx.conversation_id
        for message in ctx.messages
        if isinstance(message, ModelResponse)
        and any(call.tool_call_id == ctx.tool_call_id for call in message.tool_calls)
    ]
    run, turn = (runs[-1], runs.count(runs[-1])) if runs else (ctx.run_id, ctx.run_step)
    return run, turn, ctx.tool_call_id, ctx.tool_call_approved


def _whole(tool: Any) -> str | None:
    """The name of a tool's only parameter, where that is a model whose fields are the schema."""
    while hasattr(tool, "source_tool"):
        tool = tool.source_tool
    schema = getattr(getattr(tool, "call_func", None), "__self__", None)
    return getattr(schema, "single_arg_name", None)


def _shown(tool: ToolsetTool[Any], values: Json) -> Json:
    return dict(as_json(values[name] if (name := _whole(tool)) else values))


async def _edited(
    permit: Permit, given: Json, ctx: RunContext[Any], tool: ToolsetTool[Any]
) -> Json:
    """An edit passes the same validators as a call from the model."""
    try:
        values: Json = tool.args_validator.validate_json(
            dumps(permit.arguments), context=ctx.validation_context
        )
    except ValidationError as error:
        raise Refused.because(error) from None
    if not _whole(tool):  # An object can hold more than its JSON shows, as a SecretStr does.
        kept = permit.restore(given)
        values |= {name: value for name, value in given.items() if kept.get(name, ...) is value}
    if not permit.matches(_shown(tool, values)):
        raise altered()
    try:
        if tool.args_validator_func:
            checked = tool.args_validator_func(ctx, **values)
            if inspect.isawaitable(checked):
                await checked
    except (ModelRetry, ToolFailed, ApprovalRequired) as error:
        raise altered() from error
    return values


def _noted(note: str, result: Any) -> Any:
    if isinstance(result, str):
        return f"{note}\n{result}"
    return [note, *result] if isinstance(result, list) else [note, result]
