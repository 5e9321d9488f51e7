"""The claims that wait for an outcome, kept on disk from before a tool until after it."""

import hashlib
import json
import os
import time
from contextlib import suppress
from pathlib import Path

from signoff.errors import ConfigError
from signoff.integrations.hooks.agents import Json
from signoff.integrations.hooks.payloads import Payload

_KEPT = 24 * 3600 * 10**9  # Nanoseconds.


def digest(*parts: object) -> str:
    """The same for 5 and 5.0, since an agent may write a number back in either way."""
    text = json.dumps(json.loads(json.dumps(parts), parse_int=float), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


class Claims:
    """Those of one conversation. A call is known by its id or, failing that, by its input."""

    def __init__(self, payload: Payload, policy: str) -> None:
        # Not in the working folder, which may have moved by the time that the tool has run.
        state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state"
        self._folder = Path(state, "signoff/claims")
        self._payload, self._scope = payload, (payload.agent.name, policy, payload.conversation)

    def by_id(self, call_id: str) -> str:
        return digest(self._scope, call_id)

    def by_input(self, tool_input: Json) -> str:
        return digest(self._scope, self._payload.tool.removeprefix("MCP:"), tool_input)

    def keep(self, call: str, claim: Json) -> None:
        name = f"{call}.{time.time_ns()}.{os.getpid()}"
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            (draft := self._folder / f"draft{name}").write_text(json.dumps(claim))
            draft.rename(self._folder / name)
        except OSError as error:
            raise ConfigError(
                f"cannot write in {self._folder} ({error.strerror}); set XDG_STATE_HOME"
            ) from None

    def take(self, call: str) -> Json | None:
        """Of identical calls the newest, since an older one may be one that the agent refused."""
        stale = time.time_ns() - _KEPT
        for path in sorted(self._folder.glob("*.*.*"), key=str, reverse=True):
            with suppress(OSError, ValueError):  # Another hook took it first.
                if path.name.startswith(call):
                    claim: Json = json.loads(path.read_text())
                    path.unlink()
                    return claim
                if int(path.name.split(".")[1]) < stale:
                    path.unlink()
        return None
