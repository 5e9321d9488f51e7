"""Guards the tools of a Pydantic AI agent."""

from dataclasses import dataclass, replace
from typing import Any

from pydantic import ValidationError

from signoff.client.functions.tool import finished
from signoff.client.guard import Guard
from signoff.integrations._adapter import (
    Call,
    Gate,
    Json,
    Names,
    Permit,
    Refused,
    altered,
    forbidden,
    needs,
    shown,
)
from signoff.integrations._rehearsal import rehearsal, stop_if_rehearsed
from signoff.schemas.values import dumps

with needs("pydantic-ai"):
    from pydantic_ai import RunContext
    from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
    from pydantic_ai.exceptions import ApprovalRequired, CallDeferred, ModelRetry, ToolFailed
    from pydantic_ai.messages import ModelResponse, ToolCallPart, ToolReturn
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
        stop_if_rehearsed(self.gate, tool_args)
        if not self.gate.covers(name):
            return await super().call_tool(name, tool_args, ctx, tool)
        about, note = tool.tool_def, ""
        try:
            arguments, schema = _shown(tool, tool_args), about.parameters_json_schema
            call = Call(
                _identity(ctx),
                name,
                arguments,
                about.description or "",
                schema,
                ctx.conversation_id,
            )
            async with await self.gate.decide_async(call) as permit:
                if permit.note:
                    with permit.checking():
                        tool_args = _edited(permit, tool_args, ctx, tool)
                        await self._rehearse(permit, tool_args, ctx, tool)
                note = permit.note
                result = finished(await super().call_tool(name, tool_args, ctx, tool))
        except Refused as refusal:
            raise ToolFailed(str(refusal)) from None
        except (ModelRetry, ToolFailed) as error:
            error.message = f"{note}\n{error.message}" if note else error.message
            raise
        if note and isinstance(result, ToolReturn):
            return replace(result, return_value=_noted(note, result.return_value))
        return _noted(note, result) if note else result

    async def _rehearse(
        self, permit: Permit, values: Json, ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> None:
        """An edit passes the same validators and capabilities' hooks as a call from the model."""
        call = ToolCallPart(ctx.tool_name, dumps(permit.arguments), ctx.tool_call_id)
        manager, raw = ctx.tool_manager, {"wrap_validation_errors": False}
        answer = "a hook changed it"
        try:
            with rehearsal(self.gate) as arrived:
                checked = await manager.validate_tool_call(
                    call, approved=ctx.tool_call_approved, metadata=ctx.tool_call_metadata, **raw
                )
                checked = replace(checked, validated_args=values)
                answer = await manager.execute_tool_call(checked, **raw)
        except ValidationError as error:
            raise Refused.because(error) from None
        except (ModelRetry, ToolFailed) as error:
            raise forbidden(permit, error.message) from None
        except (ApprovalRequired, CallDeferred):
            raise forbidden(permit, "such a call needs the agent's own approval") from None
        if not (arrived and permit.matches(_shown(tool, arrived[0]))):
            raise forbidden(permit, answer)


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
    return shown(values[name] if (name := _whole(tool)) else values)


def _edited(permit: Permit, given: Json, ctx: RunContext[Any], tool: ToolsetTool[Any]) -> Json:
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
    return values


def _noted(note: str, result: Any) -> Any:
    if isinstance(result, str):
        return f"{note}\n{result}"
    return [note, *result] if isinstance(result, list) else [note, result]
