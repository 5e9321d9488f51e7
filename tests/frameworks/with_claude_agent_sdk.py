"""The Claude Agent SDK and its real program, whose model is `messages_api`."""

import asyncio
import json
import os
import shutil
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from claude_agent_sdk import (
    ClaudeAgentOptions,
    HookMatcher,
    PermissionResultAllow,
    PermissionResultDeny,
    ResultError,
    create_sdk_mcp_server,
    query,
    tool,
)

from signoff.integrations.claude_agent_sdk import guard_options
from tests.frameworks.messages_api import prompt


def run(options, prompt):
    async def last():
        return [message async for message in query(prompt=prompt, options=options)][-1]

    return asyncio.run(last())


def call(name, arguments, guard, **options):
    """Have the model call a built-in tool, and return what it was told."""
    guarded = guard_options(ClaudeAgentOptions(tools=[name], **options), guard)
    with suppress(ResultError):  # That is how an interrupted turn ends.
        return run(guarded, prompt(name, arguments)).result


def answering(event, **output):
    async def hook(*_):
        return {"hookSpecificOutput": {"hookEventName": event, **output}}

    return {event: [HookMatcher(hooks=[hook])]}


def _callback(answer):
    async def can_use_tool(name, given, _):
        return answer(given)

    return {"can_use_tool": can_use_tool}


_DENY = {"hookEventName": "PermissionRequest", "decision": {"behavior": "deny"}}
_DENYING = {"type": "command", "command": f"echo '{json.dumps({'hookSpecificOutput': _DENY})}'"}
FORBIDDING = {
    "nothing allowed": {},
    "another tool allowed": {"allowed_tools": ["Read"]},
    "callback": _callback(lambda _: PermissionResultDeny()),
    "callback that interrupts": _callback(lambda _: PermissionResultDeny(interrupt=True)),
    "callback that rewrites": _callback(
        lambda given: PermissionResultAllow(
            updated_input={**given, "command": "touch note.txt other.txt"}
        )
    ),
    "dontAsk": {"permission_mode": "dontAsk"},
    "plan": {"permission_mode": "plan"},
    "disallowed": {"allowed_tools": ["Bash"], "disallowed_tools": ["Bash(touch:*)"]},
    "own hook": {
        "allowed_tools": ["Bash"],
        "hooks": answering("PreToolUse", permissionDecision="deny"),
    },
    "prompt hook": {"hooks": answering("PermissionRequest", decision={"behavior": "deny"})},
    "prompt hook that interrupts": {
        "hooks": answering("PermissionRequest", decision={"behavior": "deny", "interrupt": True})
    },
    "prompt hook in settings": {
        "settings": json.dumps({"hooks": {"PermissionRequest": [{"hooks": [_DENYING]}]}})
    },
}


class Driver:
    def __init__(self, shop, guard, **choice):
        self.shop, self.guard, self.choice = shop, guard, choice

    def _unguarded(self):
        @tool("refund", "Refund an order.", {"order": str, "amount": float})
        async def refund(arguments):
            return {"content": [{"type": "text", "text": self.shop.refund(**arguments)}]}

        # Allow-listed, so that only the guard can be what stops it.
        return ClaudeAgentOptions(
            tools=[],
            mcp_servers={"shop": create_sdk_mcp_server("shop", tools=[refund])},
            allowed_tools=["mcp__shop__refund"],
        )

    def build(self, **options):
        return guard_options(replace(self._unguarded(), **options), self.guard, **self.choice)

    def run(self, order, amount, options=None):
        return run(options or self.build(), f"Refund {amount} on order {order}.").result

    def pause(self, order, amount):
        async def defer(*_):
            output = {"hookEventName": "PreToolUse", "permissionDecision": "defer"}
            return {"hookSpecificOutput": output}

        options = replace(self._unguarded(), hooks={"PreToolUse": [HookMatcher(hooks=[defer])]})
        paused = run(options, f"Refund {amount} on order {order}.")
        assert paused.deferred_tool_use

        def resume(**options):
            # From a copy of the saved session, as on another machine.
            folder = tempfile.mkdtemp(dir=Path.home())
            shutil.copytree(Path(os.environ["CLAUDE_CONFIG_DIR"], "projects"), f"{folder}/projects")
            options |= {"resume": paused.session_id, "env": {"CLAUDE_CONFIG_DIR": folder}}
            return run(self.build(**options), "Go on.").result

        return resume
