"""Guards the tools of an agent of the OpenAI Agents SDK.

The SDK's own approvals can neither edit a call nor stop a second resume, so each tool is wrapped.
That takes some of its private names, which is why the extra allows one minor version.
"""

import json
import uuid
from collections.abc import Callable
from copy import copy
from typing import Any, TypeVar, cast

from signoff.client.functions.tool import finished
from signoff.client.guard import Guard
from signoff.errors import ConfigError, InvalidRequest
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
from signoff.schemas.values import dumps, parse

with needs("openai-agents"):
    from agents import Agent, FunctionTool, RunContextWrapper, Tool, ToolOutputText
    from agents.function_schema import function_schema
    from agents.items import ItemHelpers
    from agents.run_internal.tool_execution import _execute_tool_input_guardrails
    from agents.tool import _DEFAULT_FAILURE_HANDLED_ATTR, _invoke_function_tool_with_metadata
    from agents.tool_context import ToolContext
    from agents.util._approvals import (
        evaluate_function_tool_approval,
        evaluate_needs_approval_setting,
    )

__all__ = ["guard_agent"]

A = TypeVar("A", bound=Agent[Any])


def guard_agent(agent: A, guard: Guard, *, only: Names | None = None, skip: Names = ()) -> A:
    """A copy of the agent that guards every tool, MCP's included, or `only` some, or `skip`s some.

    A run raises ConfigError if the agent has a tool that cannot be guarded, or hands off to an
    agent that is not, unless that tool's or agent's name is skipped.
    """
    gate = Gate(guard, only, skip)

    # A subclass, so that its clones are guarded too, and so are tools that are added later.
    class Guarded(type(agent), _Guarded):  # type: ignore[misc]
        async def get_all_tools(self, run_context: RunContextWrapper[Any]) -> list[Tool]:
            _require_guarded(self.handoffs, gate)
            _run_id(run_context)  # On a resume, an agent tool may be the first to need it.
            return [_wrap(tool, gate) for tool in await super().get_all_tools(run_context)]

        async def get_system_prompt(self, run_context: RunContextWrapper[Any]) -> Any:
            # A run has no id. This field is saved with its state, and is unused unless the agent
            # is a tool. It is set before the model is called, so never while resuming a call.
            if run_context.tool_input is None:
                run_context.tool_input = {
                    "signoff_run": uuid.uuid4().hex,
                    "signoff_outermost": _run_id(run_context),
                }
            return await super().get_system_prompt(run_context)

    guarded = agent.clone(tools=[*agent.tools], handoffs=[*agent.handoffs])
    guarded.__class__ = Guarded
    return cast(A, guarded)


class _Guarded:
    """Marks what `guard_agent` returns."""


def _run_id(context: RunContextWrapper[Any]) -> object:
    """It is kept on the usage, the one object that a run shares with the agents that it calls."""
    saved = context.tool_input if isinstance(context.tool_input, dict) else {}
    shared = vars(context.usage)
    if "signoff_run" in saved:
        shared["_signoff_run"] = saved.get("signoff_outermost", saved["signoff_run"])
    return shared.setdefault("_signoff_run", uuid.uuid4().hex)


def _require_guarded(handoffs: list[Any], gate: Gate) -> None:
    for handoff in handoffs:
        if isinstance(handoff, Agent):
            name, target = handoff.name, handoff
        else:
            name, target = handoff.agent_name, handoff._agent_ref and handoff._agent_ref()
        if not isinstance(target, _Guarded) and not gate.skips(name):
            raise ConfigError(
                f"a handoff leads to {name!r}, which is not guarded; use guard_agent on it too, "
                "or name it in skip="
            )


def _wrap(tool: Tool, gate: Gate) -> Tool:
    if not gate.covers(tool.name, getattr(tool, "qualified_name", tool.name)):
        return tool
    if not isinstance(tool, FunctionTool):
        raise ConfigError(
            f"{tool.name!r} is not a function tool, so it cannot be guarded; name it in skip="
        )

    async def invoke(context: ToolContext[Any], text: str) -> Any:
        try:
            given, read = _arguments(text), _parser(tool)
            identity = (context.tool_input, context.tool_call_id)
            schema = tool.params_json_schema
            # The SDK shows a tool neither the session nor the conversation's id.
            run = (context.run_config and context.run_config.group_id) or _run_id(context)
            call = Call(identity, tool.qualified_name, read(given), tool.description, schema, run)
            async with await gate.decide_async(call) as permit:
                with permit.checking():
                    context.tool_arguments = dumps(permit.input(given, read))
                    if permit.note:
                        await _check_edit(tool, context, permit)
                output = finished(await _run(tool, context, permit))
        except Refused as refusal:
            output, ours = str(refusal), True
        else:
            output, ours = _noted(permit.note, output), bool(permit.note or permit.failure)
        # Otherwise the SDK would hold this text to the tool's output schema.
        setattr(context, _DEFAULT_FAILURE_HANDLED_ATTR, ours)
        return output

    async def needs_approval(context: RunContextWrapper[Any], given: Json, call_id: str) -> bool:
        """Asked of the original, as the SDK also wants approval if its parser alters a value."""
        found = await evaluate_function_tool_approval(tool, context, json.dumps(given), call_id)
        return bool(found.outcome != "invoke")

    wrapped = copy(tool)
    if callable(tool.needs_approval):
        wrapped.needs_approval = needs_approval
    wrapped.on_invoke_tool = invoke
    wrapped.timeout_seconds = None  # It applies to the tool itself, not to the wait for a person.
    return wrapped


async def _check_edit(tool: FunctionTool, context: ToolContext[Any], permit: Permit) -> None:
    """The SDK made its own checks before the tool was invoked, so on the model's arguments."""
    text, call_id, edited = context.tool_arguments, context.tool_call_id, copy(context)
    if context.tool_call:
        edited.tool_call = context.tool_call.model_copy(update={"arguments": text})
    rejection = await _execute_tool_input_guardrails(
        func_tool=tool, tool_context=edited, agent=context.agent, tool_input_guardrail_results=[]
    )
    if rejection is not None:
        raise forbidden(permit, rejection)
    if (
        callable(tool.needs_approval)
        and not context.is_tool_approved(tool.qualified_name, call_id)
        and await evaluate_needs_approval_setting(
            tool.needs_approval, context, json.loads(dumps(permit.arguments)), call_id
        )
    ):
        raise forbidden(permit, "such a call needs the agent's own approval; make it yourself")


def _arguments(text: str) -> Json:
    try:
        given = parse(text or "{}")
    except InvalidRequest as error:
        raise Refused.because(error) from None
    if not isinstance(given, dict):
        raise Refused.because("the arguments must be a JSON object")
    return given


def _parser(tool: FunctionTool) -> Callable[[Json], Json]:
    model = None
    if function := getattr(tool, "__wrapped__", None):
        model = function_schema(
            function, name_override=tool.name, use_docstring_info=False, strict_json_schema=False
        ).params_pydantic_model
    read = parser(model, tool.params_json_schema)
    # The SDK reads numbers with `json`, which rounds a long fraction.
    return lambda given: read(json.loads(dumps(given)))


async def _run(tool: FunctionTool, context: ToolContext[Any], permit: Permit) -> Any:
    """The SDK turns a tool's error into text, which must not be recorded as a success."""

    def noticing(describe: Any) -> Any:
        def describe_failure(context: Any, error: Exception) -> Any:
            permit.failure = type(error).__name__
            return describe(context, error)

        return describe and describe_failure

    watched = copy(tool)
    watched._failure_error_function = noticing(tool._failure_error_function)
    watched.timeout_error_function = noticing(tool.timeout_error_function)
    done = await _invoke_function_tool_with_metadata(
        function_tool=watched, context=context, arguments=context.tool_arguments
    )
    if done.is_sdk_generated_error:
        permit.failure = "the tool returned an error"
    return done.output


def _noted(note: str, output: Any) -> Any:
    if not note:
        return output
    if isinstance(ItemHelpers._convert_tool_output(output), str):
        return f"{note}\n{output}"
    return [ToolOutputText(text=note), *(output if isinstance(output, list | tuple) else [output])]
