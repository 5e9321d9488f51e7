"""The hooks in Claude's settings files, which its program runs without telling the SDK."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any


def has_hook(options: Any, event: str, tool: str) -> bool:
    """Whether one may apply to this tool. Settings that cannot be understood count as yes."""
    try:
        return any(
            matcher in ("", "*") or re.search(matcher.replace(",", "|").replace(" ", ""), tool)
            for text in _settings(options, Path(options.cwd or "."))
            for entry in json.loads(text).get("hooks", {}).get(event, ())
            for matcher in [entry.get("matcher") or ""]
        )
    except (OSError, ValueError, AttributeError, TypeError, re.error):
        return True


def _settings(options: Any, cwd: Path) -> Iterator[str]:
    environment = {**os.environ, **options.env}
    home = Path(environment.get("HOME") or Path.home())
    files = {
        "user": Path(environment.get("CLAUDE_CONFIG_DIR") or home / ".claude", "settings.json"),
        "project": cwd / ".claude/settings.json",
        "local": cwd / ".claude/settings.local.json",
    }
    sources = files if options.setting_sources is None else options.setting_sources
    yield from (files[source].read_text() for source in sources if files[source].exists())
    if given := (options.settings or "").strip():
        yield given if given.startswith("{") else (cwd / given).read_text()
