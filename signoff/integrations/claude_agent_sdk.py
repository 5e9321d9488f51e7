"""Guards the tools of the Claude Agent SDK, built-in ones included, through its hooks."""

import json
from contextlib import suppress
from dataclasses import replace
from typing import Any

from signoff.client.guard import Guard
from signoff.integrations._gate import Call, Gate, Json, Names, Permit, Refused, needs
from signoff.policies.tools import as_json
from signoff.schemas.values import dumps, same

with needs("claude-agent-sdk"):
    from claude_agent_sdk import ClaudeAgentOptions, HookMatcher

__all__ = ["guard_options"]

# The policy's deadline ends the wait, not the hook's. This is near the most that a JavaScript
# timer can hold, 2**31 ms.
_HOOK_SECONDS = 2_000_000


def guard_options(
    options: ClaudeAgentOptions, guard: Guard, *, only: Names | None = None, skip: Names = ()
) -> ClaudeAgentOptions:
    """A copy of the options that guards every tool, or `only` some, or `skip`s some.

    Tools go by the SDK's names, such as `Bash` and `mcp__shop__refund`.
    """
    gate = Gate(guard, only, skip)
    running: dict[tuple[object, ...], Permit] = {}

    async def before(event: Any, *_: object) -> Any:
        name = event["tool_name"]
        if not gate.covers(name):
            return {}
        arguments = as_json(event["tool_input"])
        call = Call(_identity(options, event), name, arguments, *await _described(options, name))
        try:
            permit = await gate.decide_async(call)
            running[call.identity] = await permit.__aenter__()
        except Refused as refusal:
            return _denial(event, refusal)
        return _output(event, permissionDecision="allow", updatedInput=_wire(permit.arguments))

    async def after(event: Any, *_: object) -> Any:
        if not (permit := running.pop(_identity(options, event), None)):
            return {}
        if not same(event["tool_input"], _wire(permit.arguments)):
            await permit.end_async("it ran with arguments other than those approved")
            return {}
        if not event.get("is_interrupt"):
            await permit.end_async("the tool returned an error" if "error" in event else None)
        return _output(event, additionalContext=permit.note) if permit.note else {}

    hooks = dict(options.hooks or {})
    # Without "block", a hook that raises or times out lets an allow-listed tool run.
    asking = HookMatcher(hooks=[before], timeout=_HOOK_SECONDS, on_failure="block")
    others = [
        replace(matcher, hooks=[_without_rewrites(gate, hook) for hook in matcher.hooks])
        for matcher in hooks.get("PreToolUse", ())
    ]
    hooks["PreToolUse"] = [*others, asking]
    for ending in ("PostToolUse", "PostToolUseFailure"):
        hooks[ending] = [*hooks.get(ending, ()), HookMatcher(hooks=[after])]
    return replace(options, hooks=hooks)


def _without_rewrites(gate: Gate, hook: Any) -> Any:
    """Hooks run side by side and the slowest one's input wins, even over what was approved."""

    async def checked(event: Any, *rest: object) -> Any:
        answer = await hook(event, *rest)
        rewrite = (answer or {}).get("hookSpecificOutput", {}).get("updatedInput")
        if gate.covers(event["tool_name"]) and rewrite is not None:
            return _denial(event, Refused.because("a hook may not rewrite a guarded tool's input"))
        return answer

    return checked


def _identity(options: ClaudeAgentOptions, event: Json) -> tuple[object, ...]:
    """A fork has an id of its own, but resumes the calls that its parent deferred."""
    session = (options.fork_session and options.resume) or event["session_id"]
    return session, event.get("agent_id"), event["tool_use_id"]


async def _described(options: ClaudeAgentOptions, name: str) -> tuple[str, Json | None]:
    """A hook is not told a tool's description or schema, but an in-process server has them."""
    servers: Json = options.mcp_servers if isinstance(options.mcp_servers, dict) else {}
    for label, server in servers.items():
        if name.startswith(prefix := f"mcp__{label}__") and server.get("type") == "sdk":
            # A server made by hand may need a session to list its tools, and mcp 1 has no such
            # method. The schema is then inferred from the call.
            with suppress(AttributeError):
                listing = server["instance"].get_request_handler("tools/list")
                for tool in (await listing.handler(None, None)).tools:
                    if prefix + tool.name == name:
                        return tool.description or "", tool.input_schema
    return "", None


def _wire(arguments: Json) -> Any:
    """The SDK writes with `json`, which knows no Decimal."""
    return json.loads(dumps(arguments))


def _denial(event: Json, refusal: Refused) -> Json:
    return _output(event, permissionDecision="deny", permissionDecisionReason=str(refusal))


def _output(event: Json, **fields: Any) -> Json:
    return {"hookSpecificOutput": {"hookEventName": event["hook_event_name"], **fields}}
