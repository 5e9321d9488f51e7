"""How a tool went, from what the agent tells the hook after it. Never in the tool's own words."""

import json
import re
from contextlib import suppress
from typing import NamedTuple

from signoff.integrations.hooks.agents import CODEX, GEMINI, Json
from signoff.integrations.hooks.payloads import Payload


class Outcome(NamedTuple):
    failure: str | None = None
    caveat: str = ""
    """Why a success says only that the tool ran."""


_ERROR = Outcome("the tool returned an error")
_LEFT_RUNNING = Outcome(caveat="it was started, and left running in the background")
_NO_CODE = Outcome(caveat="it ran, but Codex gives no exit code, so it may have failed")
_BACKGROUND = ("run_in_background", "is_background")
_GEMINI_SAYS = r"(<untrusted_context>\n)?Command "


def outcome_of(payload: Payload, action: str) -> Outcome | None:
    """None if it was interrupted, since nobody knows how far it got."""
    data = payload.data
    response = data.get("tool_response")
    with suppress(KeyError, TypeError, ValueError):  # Cursor's is JSON in a string.
        response = data.get("tool_output") or data["result_json"]
        response = json.loads(response)
    fields: Json = response if isinstance(response, dict) else {}
    if data.get("is_interrupt") or (action == "shell" and fields.get("interrupted")):
        return None
    if payload.event.endswith("Failure") or fields.get("isError") or fields.get("is_error"):
        return _ERROR
    if payload.agent is GEMINI and fields.get("error"):
        return _ERROR
    if payload.agent is CODEX and action in ("shell", "write") and not fields:
        return _of_codex_text(str(response), action)
    return _of_command(payload, fields) if action == "shell" else Outcome()


def _of_codex_text(text: str, action: str) -> Outcome:
    """A command's is its own output, so a code of 0 there proves nothing."""
    found = re.match(r"(?:Exit code:|(?:.*\n){0,2}Process exited with code) (-?\d{1,10})\b", text)
    return _exited(int(found[1])) if found and (int(found[1]) or action == "write") else _NO_CODE


def _of_command(payload: Payload, fields: Json) -> Outcome | None:
    if isinstance(code := fields.get("exitCode", fields.get("exit_code")), int):
        return _exited(code)
    text = str(fields.get("llmContent", ""))  # Gemini adds these lines only if it failed.
    if re.match(_GEMINI_SAYS + "was .*cancelled", text):
        return None
    if codes := re.findall(r"^Exit Code: (-?\d{1,10})$", text, re.MULTILINE):
        return _exited(int(codes[-1]))
    if re.search(r"^Signal: \w+$", text, re.MULTILINE):
        return Outcome("a signal ended it")
    moved = fields.get("backgroundTaskId") or re.match(_GEMINI_SAYS + "(is running|moved)", text)
    if moved or any(map(payload.tool_input.get, _BACKGROUND)):
        return _LEFT_RUNNING
    return _NO_CODE if payload.agent is CODEX else Outcome()


def _exited(code: int) -> Outcome:
    return Outcome(f"it exited with code {code}" if code else None)
