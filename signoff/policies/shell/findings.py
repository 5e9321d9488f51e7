"""What has been found out about a command line so far."""

import posixpath
import re
from dataclasses import dataclass, field
from time import thread_time
from typing import Any, Literal

from signoff.policies.shell.words import Computed, Home, NotUnderstood, Pattern

MAX_SECONDS = 0.25
"""Of the thread's processor time, so that a busy machine changes no answer."""
MAX_PATH_TEXT = 100_000
"""Characters in all of its paths together, which a `cd` makes longer than they are written."""

Folders = tuple[str, ...]
"""Each folder that a command may run in, since a `cd` may fail. Empty text is where the line
starts, and no folder at all means that it is not known."""
Use = Literal["reads", "writes"]

_STREAMS = ("/dev/null", "/dev/stdout", "/dev/stderr", "/dev/fd/63")


def locate(path: str, folders: Folders) -> Folders:
    if isinstance(path, Home) or path.startswith("/"):
        return (_tidy(path),)
    found = [_tidy(posixpath.join(folder or ".", path)) for folder in folders]
    if found and path.startswith("~"):  # Bash expands it in `of=~/x`, as do some programs.
        found.append(_tidy(path))
    return tuple(found)


def _tidy(path: str) -> str:
    if path.startswith("~"):
        home, _, rest = path.partition("/")
        rest = posixpath.normpath(rest.lstrip("/"))
        return home if rest == "." else f"{home}/{rest}"
    path = posixpath.normpath(re.sub("^/+", "/", path))
    return f"./{path}" if path.startswith("~") else path


@dataclass
class Findings:
    deadline: float = field(default_factory=lambda: thread_time() + MAX_SECONDS)
    commands: list[tuple[str, list[str]]] = field(default_factory=list)
    paths: dict[Use, dict[str, None]] = field(default_factory=lambda: {"reads": {}, "writes": {}})
    unknown: dict[Use, str] = field(default_factory=dict)
    """Why one of the two lists is incomplete."""
    read_only: bool = True
    path_text: int = 0

    def lose(self, why: str, *uses: Use) -> None:
        for use in uses:
            self.unknown.setdefault(use, why)
        self.read_only &= "writes" not in uses

    def add(self, use: Use, path: str, folders: Folders) -> None:
        places = locate(path, folders)
        if any(re.match("/dev/(tcp|udp)/|/inet[46]?/", place) for place in (path, *places)):
            raise NotUnderstood("it opens a network connection")
        if isinstance(path, Pattern) or not places:
            self.lose("a glob or another command decides which files it uses", use)
            return
        for place in places:
            if place in _STREAMS:
                continue
            if use == "writes" and re.match("/dev/(stdin|fd/)|/proc/", place):
                self.lose("it writes to a file by way of a process", use)
            self.paths[use][place] = None
            self.read_only &= use == "reads"
        self.path_text += sum(map(len, places))
        if self.path_text > MAX_PATH_TEXT:
            raise NotUnderstood("it names too many files")

    def as_data(self) -> dict[str, Any]:
        commands = [
            {"name": name}
            if any(isinstance(word, Computed) for word in args)
            else {"name": name, "args": list(map(str, args))}
            for name, args in self.commands
        ]
        known = {use: list(paths) for use, paths in self.paths.items() if use not in self.unknown}
        why = {"why": next(iter(self.unknown.values()))} if self.unknown else {}
        return {"read_only": self.read_only and bool(commands), "commands": commands} | known | why
