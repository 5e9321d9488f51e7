"""What an agent reports of a tool that it ran. What it does not report stays unknown."""

import json
import re
from contextlib import suppress

from signoff.integrations.hooks.agents import CODEX, GEMINI, Json
from signoff.integrations.hooks.payloads import Payload

_ERROR = "the tool returned an error"
_BACKGROUND = ("run_in_background", "is_background")
_UNFINISHED = r"(<untrusted_context>\n)?Command (is running in|moved to|was .*cancelled)"


def outcome_of(payload: Payload, action: str) -> tuple[bool, str | None]:
    """Whether it is known and, if it failed, how. Never in the tool's own words."""
    data = payload.data
    if data.get("is_interrupt"):
        return False, None
    if payload.event.endswith("Failure"):
        return True, _ERROR
    response = data.get("tool_response")
    with suppress(KeyError, TypeError, ValueError):  # Cursor's is JSON in a string.
        response = data.get("tool_output") or data["result_json"]
        response = json.loads(response)
    fields: Json = response if isinstance(response, dict) else {}
    if fields.get("isError") or fields.get("is_error"):
        return True, _ERROR
    if payload.agent is GEMINI and fields.get("error"):
        return True, _ERROR
    if action == "shell":
        return _of_command(payload, fields)
    if payload.agent is CODEX and not fields:
        patched = payload.tool == "apply_patch" and re.match(
            r"Exit code: (\d+)|Success\.", str(response)
        )
        return _exited(int(patched[1] or 0)) if patched else (action == "read", None)
    return True, None


def _of_command(payload: Payload, fields: Json) -> tuple[bool, str | None]:
    unfinished = fields.get("interrupted") or fields.get("backgroundTaskId")
    if payload.agent is CODEX or unfinished or any(map(payload.tool_input.get, _BACKGROUND)):
        return False, None
    if payload.agent is GEMINI:  # It adds these lines to the output only if the command failed.
        text = str(fields.get("llmContent", ""))
        if not text or re.match(_UNFINISHED, text):
            return False, None
        if codes := re.findall(r"^Exit Code: (-?\d+)$", text, re.MULTILINE):
            return _exited(int(codes[-1]))
        return True, "a signal ended it" if re.search(r"^Signal: \w+$", text, re.M) else None
    code = fields.get("exitCode", fields.get("exit_code", 0))
    return _exited(code) if isinstance(code, int) else (False, None)


def _exited(code: int) -> tuple[bool, str | None]:
    return True, f"it exited with code {code}" if code else None
