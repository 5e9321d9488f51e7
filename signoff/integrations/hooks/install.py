"""Puts the hook into an agent's settings, and takes it out again."""

import math
import shlex
import sys
from pathlib import Path
from typing import Any

from signoff.integrations.hooks.agents import CURSOR, Agent, Json
from signoff.integrations.hooks.process import AFTER, MARGIN
from signoff.integrations.hooks.settings_files import is_ours

# Only exit code 2, with words on stderr, blocks in every agent. This gives it to a hook that could
# not start, or was killed.
_OR_BLOCK = " || { echo 'The call did not run: the Signoff hook failed.' >&2; exit 2; }"


def with_hook(hooks: Json, agent: Agent, policy: str, timeout: float, data_dir: Path) -> Json:
    """An earlier install is replaced where it stands."""
    # -P, or a module in the agent's working folder could stand in for one of ours.
    words = [sys.executable, "-P", "-m", "signoff", "hook", agent.name, "--policy", policy]
    words += ["--timeout", f"{timeout:g}s", "--data-dir", str(data_dir)]
    command = shlex.join([*words, *(["--skip-mcp"] if agent is CURSOR else [])])
    before = agent.entry(command + _OR_BLOCK, math.ceil(timeout) + MARGIN, before=True)
    after = agent.entry(f"{command} || true", AFTER + MARGIN, before=False)
    changed = dict(hooks)
    for event in (*agent.before, *agent.after):
        entries = hooks.get(event, [])
        place = next((n for n, one in enumerate(entries) if _others([one]) != [one]), len(entries))
        ours = before if event in agent.before else after
        changed[event] = [*entries[:place], ours, *_others(entries[place:])]
    return changed


def without_hook(hooks: Json) -> Json:
    kept = {event: _others(v) if isinstance(v, list) else v for event, v in hooks.items()}
    return {event: entries for event, entries in kept.items() if entries or not hooks[event]}


def _others(entries: list[Any]) -> list[Any]:
    kept = []
    for entry in entries:
        inner = entry.get("hooks") if isinstance(entry, dict) else None
        if isinstance(inner, list) and any(map(is_ours, inner)):
            kept += [{**entry, "hooks": rest}] if (rest := _others(inner)) else []
        elif not is_ours(entry):
            kept.append(entry)
    return kept
