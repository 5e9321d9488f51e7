"""The coding agents: where each keeps its hooks, and the replies that it understands."""

from typing import Any

Json = dict[str, Any]


class Agent:
    name: str
    title: str
    file: str
    """Its settings, under the project's folder or the home folder."""
    before: tuple[str, ...] = ("PreToolUse",)
    after: tuple[str, ...]
    patience = 600
    """The seconds that it gives a hook, unless its settings say otherwise."""

    def deny(self, reason: str) -> Json:
        return _specific(self.before[0], permissionDecision="deny", permissionDecisionReason=reason)

    def no_opinion(self) -> Json | None:
        return None

    def edit(self, tool_input: Json, note: str) -> Json:
        """Replaces the input, and leaves the agent's own rules to judge the new one."""
        raise NotImplementedError

    def tell(self, event: str, note: str) -> Json:
        """Words for the model, after a tool."""
        return _specific(event, additionalContext=note)

    def entry(self, command: str, seconds: int, *, before: bool) -> Json:
        """One hook, as its settings hold it."""
        hook = {"type": "command", "command": command, "timeout": seconds}
        return {"matcher": ".*", "hooks": [{**hook, "onFailure": "block"} if before else hook]}


class ClaudeCode(Agent):
    name, title, file = "claude-code", "Claude Code", ".claude/settings.json"
    after = ("PostToolUse", "PostToolUseFailure", "PostToolBatch")

    def edit(self, tool_input: Json, note: str) -> Json:
        # No "allow", which would skip its own prompt.
        return _specific("PreToolUse", updatedInput=tool_input, additionalContext=note)


class Codex(Agent):
    name, title, file = "codex", "Codex", ".codex/hooks.json"
    after = ("PostToolUse",)

    def edit(self, tool_input: Json, note: str) -> Json:
        # It takes a new input only with "allow", which skips none of its own rules or prompts.
        changed = {"updatedInput": tool_input, "additionalContext": note}
        return _specific("PreToolUse", permissionDecision="allow", **changed)


class Gemini(Agent):
    name, title, file = "gemini", "Gemini CLI", ".gemini/settings.json"
    before, after = ("BeforeTool",), ("AfterTool",)
    patience = 60

    def deny(self, reason: str) -> Json:
        return {"decision": "deny", "reason": reason}

    def edit(self, tool_input: Json, note: str) -> Json:
        return {**_specific("BeforeTool", tool_input=tool_input), "systemMessage": note}

    def entry(self, command: str, seconds: int, *, before: bool) -> Json:
        return super().entry(command, seconds * 1000, before=False)  # It has no such switch.


class Cursor(Agent):
    name, title, file = "cursor", "Cursor", ".cursor/hooks.json"
    before = ("preToolUse", "beforeMCPExecution")
    after = ("postToolUse", "postToolUseFailure", "afterMCPExecution")
    patience = 60

    def deny(self, reason: str) -> Json:
        return {"permission": "deny", "user_message": reason, "agent_message": reason}

    def no_opinion(self) -> Json:
        return {"permission": "allow"}  # Under `failClosed`, silence is a failure.

    def edit(self, tool_input: Json, note: str) -> Json:
        return {"permission": "allow", "updated_input": tool_input, "agent_message": note}

    def tell(self, event: str, note: str) -> Json:
        return {"additional_context": note}

    def entry(self, command: str, seconds: int, *, before: bool) -> Json:
        hook = {"command": command, "timeout": seconds}
        return {**hook, "failClosed": True} if before else hook


def _specific(event: str, **fields: Any) -> Json:
    return {"hookSpecificOutput": {"hookEventName": event, **fields}}


CLAUDE_CODE, CODEX, GEMINI, CURSOR = ClaudeCode(), Codex(), Gemini(), Cursor()
AGENTS = {agent.name: agent for agent in (CLAUDE_CODE, CODEX, GEMINI, CURSOR)}
