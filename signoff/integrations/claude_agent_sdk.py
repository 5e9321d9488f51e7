"""Guards the tools of the Claude Agent SDK, built-in ones included, through its hooks."""

import asyncio
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from signoff.client.functions.tool import as_json
from signoff.client.guard import Guard
from signoff.integrations._adapter import (
    NOT_RUN,
    Call,
    Gate,
    Json,
    Names,
    Permit,
    Refused,
    forbidden,
    needs,
)
from signoff.integrations._claude_settings import has_hook
from signoff.schemas.values import dumps, same

with needs("claude-agent-sdk"):
    from claude_agent_sdk import ClaudeAgentOptions, HookMatcher, PermissionResultDeny

__all__ = ["guard_options"]

# The policy's deadline ends the wait, not the hook's. This is near the most that a JavaScript
# timer can hold, 2**31 ms.
_HOOK_SECONDS = 2_000_000
_QUESTION = "AskUserQuestion"  # It does nothing but ask, and its answer comes from `can_use_tool`.
_REWRITTEN = "a hook may not rewrite a guarded tool's input"

Identity = tuple[object, ...]


def guard_options(
    options: ClaudeAgentOptions, guard: Guard, *, only: Names | None = None, skip: Names = ()
) -> ClaudeAgentOptions:
    """A copy of the options that guards every tool, or `only` some, or `skip`s some.

    Tools go by the SDK's names, such as `Bash` and `mcp__shop__refund`.
    """
    ours = _Hooks(options, Gate(guard, only, skip))
    hooks = dict(options.hooks or {})
    for name, watch in (("PreToolUse", ours.own_hook), ("PermissionRequest", ours.own_prompt)):
        if name in hooks:
            hooks[name] = [
                replace(m, hooks=[partial(watch, h) for h in m.hooks]) for m in hooks[name]
            ]
    for name, matcher in {
        # Without "block", a hook that raises or times out lets an allow-listed tool run.
        "PreToolUse": HookMatcher(hooks=[ours.before], timeout=_HOOK_SECONDS, on_failure="block"),
        "PostToolUse": HookMatcher(hooks=[ours.after]),
        "PostToolUseFailure": HookMatcher(hooks=[ours.after]),
        "PostToolBatch": HookMatcher(hooks=[ours.after_all]),
    }.items():
        hooks[name] = [*hooks.get(name, ()), matcher]
    return replace(options, hooks=hooks, can_use_tool=options.can_use_tool and ours.can_use_tool)


@dataclass
class _Hooks:
    options: ClaudeAgentOptions
    gate: Gate
    running: dict[Identity, Permit] = field(default_factory=dict)
    own: dict[Identity, dict[Any, "asyncio.Future[Any]"]] = field(default_factory=dict)
    """The agent's own hooks that match each call, and what each answers."""

    def covers(self, name: str) -> bool:
        return name != _QUESTION and self.gate.covers(name)

    async def before(self, event: Any, *rest: object) -> Any:
        if not self.covers(name := event["tool_name"]):
            return {}
        identity, arguments = _identity(self.options, event), as_json(event["tool_input"])
        call = Call(
            identity, name, arguments, *await _described(self.options, name), run=identity[0]
        )
        try:
            permit = await self.gate.decide_async(call)
            own = self.own.get(identity, {})
            deferred = any(a.done() and _verdict(a.result()) == "defer" for a in own.values())
            if deferred and permit.decision.approved:
                # The approval is kept for the resumed call.
                return _output(event, permissionDecision="defer")
            await permit.__aenter__()
            try:
                answer = await self._answer(permit, own, event, rest)
            except BaseException:
                await permit.end_async(NOT_RUN)
                raise
        except Refused as refusal:
            return _denial(event, refusal)
        finally:
            self.own.pop(identity, None)
        self.running[identity] = permit
        return _output(event, **answer, updatedInput=_wire(permit.arguments))

    async def _answer(self, permit: Permit, own: dict[Any, Any], event: Json, rest: Any) -> Json:
        """Never "allow", which would skip the agent's own permission checks."""
        answers = [await asyncio.shield(one) for one in list(own.values())]
        said = set(map(_verdict, answers))
        if said & {"deny", "defer"}:
            raise Refused.because(_reason(answers))
        if permit.note:
            if has_hook(self.options, "PreToolUse", event["tool_name"]):
                raise forbidden(permit, "a hook in its settings must see them; make that call")
            edited = {**event, "tool_input": _wire(permit.arguments)}
            answers = [await hook(edited, *rest) for hook in own]
            verdicts = set(map(_verdict, answers))
            if verdicts & {"deny", "defer"}:
                raise forbidden(permit, _reason(answers))
            if "ask" in verdicts or "allow" in said - verdicts:  # That was for another input.
                return {"permissionDecision": "ask"}
        return {}

    async def after(self, event: Any, *_: object) -> Any:
        if not (permit := self.running.pop(_identity(self.options, event), None)):
            return {}
        if not same(event["tool_input"], _wire(permit.arguments)):
            await permit.end_async("it ran with arguments other than those approved")
            return {}
        if not event.get("is_interrupt"):
            await permit.end_async("the tool returned an error" if "error" in event else None)
        return _output(event, additionalContext=permit.note) if permit.note else {}

    async def after_all(self, event: Any, *_: object) -> Any:
        """A call that the program blocked gets no hook of its own, but is listed here."""
        for call in event["tool_calls"]:
            self.own.pop(identity := _identity(self.options, {**event, **call}), None)
            if permit := self.running.pop(identity, None):
                await permit.end_async(NOT_RUN)
        return {}

    async def own_hook(self, hook: Any, event: Any, *rest: object) -> Any:
        """Hooks run side by side and the slowest one's input wins, even over what was approved."""
        if not self.covers(event["tool_name"]):
            return await hook(event, *rest)
        said, answer = asyncio.get_running_loop().create_future(), None
        self.own.setdefault(_identity(self.options, event), {})[hook] = said
        try:
            answer = await hook(event, *rest)
            if _specific(answer).get("updatedInput") is not None:
                answer = _denial(event, Refused.because(_REWRITTEN))
        finally:
            said.set_result(answer)
        return answer

    async def own_prompt(self, hook: Any, event: Any, *rest: object) -> Any:
        answer = await hook(event, *rest)
        decision = _specific(answer).get("decision") or {}
        name, asked = event["tool_name"], event["tool_input"]
        if self.covers(name) and not same(decision.get("updatedInput", asked), asked):
            refusal = str(Refused.because(_REWRITTEN))
            return _output(event, decision={"behavior": "deny", "message": refusal})
        if decision.get("interrupt") and not self.options.can_use_tool:
            # This event has no call id.
            place = _identity(self.options, {**event, "tool_use_id": ""})[:2]
            await self._interrupted(
                lambda c: c.identity[:2] == place and c.name == name and same(c.arguments, asked)
            )
        return answer

    async def can_use_tool(self, name: str, asked: Json, context: Any) -> Any:
        if not self.covers(name):
            return await self.options.can_use_tool(name, asked, context)
        before = _wire(as_json(asked))  # The callback may change it in place.
        call = (context.agent_id, context.tool_use_id)
        try:
            answer = await self.options.can_use_tool(name, asked, context)
        except asyncio.CancelledError:
            if not self._has_prompt_hook(name):  # Or that may have allowed the call first.
                await self._interrupted(lambda one: one.identity[1:] == call)
            raise
        rewrite = getattr(answer, "updated_input", None)
        if answer.behavior == "allow" and not same(asked if rewrite is None else rewrite, before):
            why = Refused.because("can_use_tool may not rewrite a guarded tool's input")
            return PermissionResultDeny(message=str(why))
        if getattr(answer, "interrupt", False):
            await self._interrupted(lambda one: one.identity[1:] == call)
        return answer

    async def _interrupted(self, matches: Callable[[Call], bool]) -> None:
        """The turn ends at a permission prompt, and no hook will follow."""
        found = [identity for identity, permit in self.running.items() if matches(permit.call)]
        if len(found) == 1:
            await self.running.pop(found[0]).end_async(NOT_RUN)

    def _has_prompt_hook(self, tool: str) -> bool:
        event = "PermissionRequest"
        return bool((self.options.hooks or {}).get(event)) or has_hook(self.options, event, tool)


def _specific(answer: Json | None) -> Json:
    return dict((answer or {}).get("hookSpecificOutput") or {})


def _verdict(answer: Json | None) -> str:
    answer, specific = answer or {}, _specific(answer)
    if answer.get("decision") == "block" or specific.get("updatedInput") is not None:
        return "deny"
    older = "allow" if answer.get("decision") == "approve" else ""
    return str(specific.get("permissionDecision") or older)


def _reason(answers: list[Any]) -> str:
    denials = [answer for answer in answers if _verdict(answer) == "deny"]
    reasons = [_specific(d).get("permissionDecisionReason") or d.get("reason") for d in denials]
    return next(filter(None, reasons), "a hook stopped it").removeprefix(str(Refused.because("")))


def _identity(options: ClaudeAgentOptions, event: Json) -> Identity:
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
