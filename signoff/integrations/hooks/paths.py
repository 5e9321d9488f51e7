"""From a path as a model wrote it to the files that it can mean, absolute and resolved."""

import os
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from urllib.parse import unquote

from signoff.errors import InvalidRequest
from signoff.integrations.hooks.agents import CODEX, GEMINI, Agent

_WILD = re.compile(r"[*?\[{(\\]")
_BRACES = re.compile(r"\{([^{}]*)\}")
_MOST_GLOBS = 256
_MOST_FOLDERS = 2000


def meanings(text: str, base: Path, agent: Agent) -> list[Path]:
    """The likeliest first. Where programs differ on what a path means, rules get every reading."""
    if not text.strip() or "\0" in text:
        raise InvalidRequest("a path is empty, or holds a NUL character")
    spellings = [os.path.expanduser(text.strip())]  # noqa: PTH111 - Path's raises for ~nobody.
    # Codex takes `~` for a folder's name, and so does whatever finds one of that name.
    if agent is CODEX or text != text.strip() or ".." in text or os.path.lexists(base / text):
        spellings.insert(0 if agent is CODEX else 1, text)
    if text.startswith("file://"):
        spellings.insert(0, "/" + unquote(text.removeprefix("file://")).partition("/")[2])
    if agent is GEMINI:  # It decodes %2e, and drops the @ of a mention.
        if text.startswith("@") and not os.path.lexists(base / text):
            spellings.insert(0, text[1:].lstrip("/\\"))
        spellings = [*map(unquote, spellings), *spellings]
    # Some take `link/..` out before they follow the link, and the system does so after.
    joined = (way for one in spellings for way in (os.path.normpath(base / one), base / one))
    return list(dict.fromkeys(Path(os.path.realpath(path)) for path in joined))


def folder(text: str, base: Path, agent: Agent) -> Path:
    """Where a command runs. An approver is shown one place, so there must be no other."""
    first, *others = meanings(text, base, agent)
    if others:
        raise InvalidRequest("its folder can be read in two ways; give a plain, absolute path")
    return first


def reach(glob: str, base: Path, agent: Agent) -> list[Path]:
    """The files and folders under which all of a glob's matches lie."""
    globs = list(islice(_without_braces(glob), _MOST_GLOBS + 1))
    if len(globs) > _MOST_GLOBS:
        return [Path("/")]
    found = []
    for one in globs:
        parts = one.split("/")
        fixed = next((n for n, part in enumerate(parts) if _WILD.search(part)), len(parts))
        start = "/".join(parts[:fixed]) or ("/" if one.startswith("/") else ".")
        # `**` may match no folder at all, so each `..` after it may climb.
        climbs = sum(re.sub(r"[\\\[\]]", "", part) == ".." for part in parts[fixed:])
        found += meanings(start + "/.." * climbs, base, agent)
    return found


def _without_braces(glob: str) -> Iterator[str]:
    if not (group := _BRACES.search(glob)):
        yield glob
        return
    for choice in group[1].split(","):
        yield from _without_braces(glob[: group.start()] + choice + glob[group.end() :])


def ending_in(text: str, base: Path) -> list[Path]:
    """What Gemini CLI may edit when the file that it was given is not there."""
    found, folders, ending = [], deque([base]), text.lstrip("@").replace("\\", "/")
    for _ in range(_MOST_FOLDERS):
        with suppress(OSError, IndexError), os.scandir(folders.popleft()) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    folders += [] if entry.name == "node_modules" else [Path(entry.path)]
                elif entry.name == Path(ending).name and entry.path.endswith(ending):
                    found.append(Path(os.path.realpath(entry.path)))
    return sorted(found)
