"""The Claude Agent SDK and its real program, whose model is `messages_api`."""

import asyncio
import os
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

from claude_agent_sdk import ClaudeAgentOptions, HookMatcher, create_sdk_mcp_server, query, tool

from signoff.integrations.claude_agent_sdk import guard_options


def run(options, prompt):
    async def last():
        return [message async for message in query(prompt=prompt, options=options)][-1]

    return asyncio.run(last())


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
