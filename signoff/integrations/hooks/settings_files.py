"""An agent's settings file. Only the text of the members that change is written anew."""

import json
import os
import re
import shlex
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from signoff.errors import ConfigError, InvalidRequest
from signoff.integrations.hooks.agents import CLAUDE_CODE, CODEX, CURSOR, GEMINI, Agent, Json
from signoff.integrations.hooks.payloads import Payload, parse

_BOM = "\N{BYTE ORDER MARK}"
_STRING_OR_COMMENT = re.compile(r'("(?:[^"\\]|\\.)*")|//[^\r\n]*|/\*.*?\*/', re.DOTALL)
_BETWEEN = re.compile(r"[\s,:]*")
_QUOTED = re.compile(r"'[^']*'|\"[^\"]*\"")
_FALLBACK = re.compile(r"\|\| *(true|exit \d|\{ echo [^;]*; exit \d; \})$")
_HOMES = {CLAUDE_CODE: "CLAUDE_CONFIG_DIR", CODEX: "CODEX_HOME"}


def user_file(agent: Agent) -> Path:
    if folder := os.environ.get(_HOMES.get(agent, "")):
        return Path(folder, Path(agent.file).name).absolute()
    home = os.environ.get("GEMINI_CLI_HOME") if agent is GEMINI else None
    return Path(home or Path.home(), agent.file).absolute()


class SettingsFile:
    def __init__(self, path: Path, agent: Agent) -> None:
        self.path = path
        self._target = Path(os.path.realpath(path))  # A link stays a link.
        if self._target.exists() and not self._target.is_file():
            raise self._refusal("it is not a regular file")
        try:
            self._saved = self._target.read_bytes().decode() if self._target.exists() else ""
        except UnicodeDecodeError:
            raise self._refusal("it is not UTF-8 text") from None
        marked = self._saved.startswith(_BOM)
        # The others cannot read a file that has one, and would run with no hook.
        self._mark = _BOM if marked and agent is CLAUDE_CODE else ""
        self.drops_mark = marked and not self._mark
        text = self._saved.removeprefix(_BOM)
        self._text = text if text.strip() else "{}\n"
        if agent not in (GEMINI, CURSOR) and self._bare != self._text:
            raise self._refusal(f"it has comments, which {agent.title} does not read in JSON")
        try:
            self.data = parse(self._bare, "it")
        except InvalidRequest as error:
            raise self._refusal(str(error)) from None
        self.hooks: Json = {} if self.data.get("hooks") is None else self.data["hooks"]
        events = (*agent.before, *agent.after)
        if not isinstance(self.hooks, dict) or not all(
            isinstance(self.hooks.get(event, []), list) for event in events
        ):
            raise self._refusal('its "hooks" must be an object with a list for each event')

    def set(self, name: str, value: Any) -> None:
        """None takes the member out."""
        text, bare, members = self._text, self._bare, list(self._members())
        newline = "\r\n" if "\r\n" in text else "\n"
        indent = found[1] if (found := re.search(r'\n([ \t]+)"', bare)) else "  "
        drawn = json.dumps(value, indent=indent, ensure_ascii=False)
        member = f'"{name}": {drawn}'.replace("\n", newline + indent)
        opening, names = bare.index("{") + 1, [key for key, _, _ in members]
        if name not in names:
            start = end = members[-1][2] if members else opening
            member = (
                f",{newline}{indent}{member}" if members else f"{newline}{indent}{member}{newline}"
            )
        else:
            _, start, end = members[place := names.index(name)]
            if value is None and place:
                start = members[place - 1][2]
            elif value is None:
                start, end = (start, members[1][1]) if members[1:] else (opening, bare.rindex("}"))
        if bare[start:end] != text[start:end]:
            raise self._refusal(f'the comments in or beside its "{name}" would be lost; move them')
        self._text = text[:start] + ("" if value is None else member) + text[end:]

    def save(self) -> bool:
        """Whether there was anything to write. An agent that reads it meanwhile sees it whole."""
        if (text := self._mark + self._text) == self._saved:
            return False
        self._target.parent.mkdir(parents=True, exist_ok=True)
        mode = self._target.stat().st_mode & 0o777 if self._target.exists() else 0o644
        if not mode & 0o200:
            raise self._refusal("it is read-only")
        with tempfile.TemporaryDirectory(dir=self._target.parent) as folder:
            with (draft := Path(folder, "draft")).open("wb") as file:
                file.write(text.encode(errors="backslashreplace"))
                file.flush()
                os.fsync(file.fileno())
            draft.chmod(mode)
            draft.replace(self._target)
        return True

    @property
    def _bare(self) -> str:
        """With spaces in place of comments, so that every position stays the same."""
        return _STRING_OR_COMMENT.sub(lambda m: m[1] or re.sub(r"[^\n]", " ", m[0]), self._text)

    def _members(self) -> Iterator[tuple[str, int, int]]:
        """Each one's name, and where it starts and ends."""
        bare, read = self._bare, json.JSONDecoder().raw_decode

        def skip(position: int) -> int:
            return gap.end() if (gap := _BETWEEN.match(bare, position)) else position

        end = bare.index("{") + 1
        while bare[start := skip(end)] != "}":
            name, end = read(bare, start)
            _, end = read(bare, skip(end))
            yield name, start, end

    def _refusal(self, why: str) -> ConfigError:
        return ConfigError(f"{self.path} was left as it is: {why}")


def is_ours(hook: Any) -> bool:
    """Whether its command runs `signoff hook`, and nothing that would be lost with it."""
    try:
        command = _FALLBACK.sub("", hook["command"].strip())
        words = shlex.split(command)
        at = words.index("hook")
    except (ValueError, LookupError, TypeError, AttributeError):
        return False
    if re.search(r"[;&|\n]", _QUOTED.sub("", command)):
        return False
    return at > 0 and Path(words[at - 1]).name == "signoff" and (at == 1 or words[at - 2] == "-m")


def has_other_hook(payload: Payload) -> bool:
    """Whether one may judge this tool too, be it Signoff's with another policy.

    Settings that cannot be understood count as yes.
    """
    try:
        hooks = list(_hooks(payload.agent, payload.event, payload.cwd, payload.tool))
        if payload.agent is CURSOR:  # It runs these too, whose matchers do not name its tools.
            hooks += _hooks(CLAUDE_CODE, "PreToolUse", payload.cwd)
            if payload.tool == "Shell":
                hooks += _hooks(CURSOR, "beforeShellExecution", payload.cwd)
    except (ConfigError, OSError, AttributeError, TypeError, re.error):
        return True
    return not all(map(is_ours, hooks)) or len({hook["command"] for hook in hooks}) > 1


def _hooks(agent: Agent, event: str, cwd: Path, tool: str = "") -> Iterator[Any]:
    """Those for that tool, or for any, in the user's settings and the project's."""
    folders = {Path(os.environ.get("CLAUDE_PROJECT_DIR") or ".").absolute(), cwd, *cwd.parents}
    names = [agent.file, *([".claude/settings.local.json"] if agent is CLAUDE_CODE else [])]
    for path in {user_file(agent), *(folder / name for folder in folders for name in names)}:
        for entry in SettingsFile(path, agent).hooks.get(event, ()):
            matcher = re.sub(" *, *", "|", entry.get("matcher") or "")
            if not tool or matcher == "*" or re.search(matcher, tool):
                yield from entry.get("hooks", [entry])
