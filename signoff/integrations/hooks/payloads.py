"""What an agent sends its hook, read strictly."""

import json
import math
import os
from pathlib import Path
from typing import Any, TypeVar

from signoff.errors import InvalidRequest
from signoff.integrations.hooks.agents import CURSOR, Agent, Json

T = TypeVar("T")

LARGEST = 32_000_000
"""Bytes. After a tool, the payload also holds all that the tool returned."""
_KINDS: dict[type, str] = {str: "text", dict: "an object", list: "a list"}


def parse(data: bytes | str, what: str = "the hook's payload") -> Json:
    if len(data) > LARGEST:
        raise InvalidRequest(f"{what} is too large: the limit is {LARGEST:,} bytes")
    if not data.strip():
        raise InvalidRequest(f"{what} is empty")
    try:  # From bytes, `json` itself finds the encoding and drops a byte-order mark.
        found = json.loads(
            data, object_pairs_hook=_unique, parse_float=_finite, parse_constant=_finite
        )
    except RecursionError:
        raise InvalidRequest(f"{what} is nested too deeply") from None
    except ValueError as error:
        raise InvalidRequest(f"{what} is malformed JSON: {error}") from None
    if not isinstance(found, dict):
        raise InvalidRequest(f"{what} must be a JSON object")
    return found


def _unique(pairs: list[tuple[str, Any]]) -> Json:
    if len(members := dict(pairs)) < len(pairs):
        raise ValueError("a key appears twice in one object")
    return members


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError("a number is not finite")
    return number


def optional(data: Json, name: str, kind: type[T]) -> T:
    """Empty, if it is missing or null."""
    return kind() if data.get(name) is None else required(data, name, kind)


def required(data: Json, name: str, kind: type[T]) -> T:
    if not isinstance(value := data.get(name), kind):
        problem = "is missing" if value is None else f"must be {_KINDS[kind]}"
        raise InvalidRequest(f"in the hook's payload, {name} {problem}")
    return value


class Payload:
    """Each part is checked when it is first needed."""

    def __init__(self, agent: Agent, data: Json) -> None:
        self.data = data
        self.agent = CURSOR if "cursor_version" in data else agent  # It runs Claude's hooks too.

    @property
    def event(self) -> str:
        """In the agent's own spelling."""
        given = required(self.data, "hook_event_name", str)
        known = (*self.agent.before, *self.agent.after)
        for event in known:
            if event.lower() == given.lower():
                return event
        raise InvalidRequest(
            f"the hook for {self.agent.title} has no event {given[:80]!r}; "
            f"known: {', '.join(known)}"
        )

    @property
    def conversation(self) -> str:
        return optional(self.data, "conversation_id", str) or optional(self.data, "session_id", str)

    @property
    def call_id(self) -> str:
        return optional(self.data, "tool_use_id", str)

    @property
    def tool(self) -> str:
        if not (name := required(self.data, "tool_name", str)).strip():
            raise InvalidRequest("in the hook's payload, tool_name is empty")
        return name

    @property
    def tool_input(self) -> Json:
        if self.agent is CURSOR and isinstance(text := self.data.get("tool_input"), str):
            return parse(text, "tool_input")
        return required(self.data, "tool_input", dict)

    @property
    def mcp_name(self) -> str | None:
        """`mcp__SERVER__TOOL`, if it is an MCP server's tool."""
        if context := optional(self.data, "mcp_context", dict):
            server, tool = (required(context, name, str) for name in ("server_name", "tool_name"))
        elif self.tool.startswith("MCP:") or self.event.endswith("MCPExecution"):
            server = optional(self.data, "mcp_server_name", str) or "unknown"
            tool = self.tool.removeprefix("MCP:")
        else:
            return self.tool if self.tool.startswith("mcp__") else None
        return f"mcp__{server}__{tool}"

    @property
    def cwd(self) -> Path:
        roots = optional(self.data, "workspace_roots", list)
        given = optional(self.data, "cwd", str) or (roots[0] if roots else ".")
        if not isinstance(given, str) or "\0" in given:
            raise InvalidRequest("in the hook's payload, the working folder is not a path")
        return Path(os.path.realpath(given))
