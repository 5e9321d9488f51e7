"""Codex's patches: the files that one touches, and its diff."""

import re
import shlex
from pathlib import Path

from signoff.errors import InvalidRequest
from signoff.integrations.hooks.agents import CODEX
from signoff.integrations.hooks.diffs import File, header
from signoff.integrations.hooks.paths import meanings

_BEGIN, _END = "*** Begin Patch", "*** End Patch"
# Codex takes a second space for the start of the name, which makes `/x` a relative path.
_HEADER = re.compile(r"\*\*\* (Add File|Delete File|Update File|Move to): ?(.*)")
_FOLDER = r"""[\w./@+-]+|'[^']*'|"[^"$`\\]*\""""
_WRAPPED = r"""(?:/bin/)?(?:ba|z)?sh +-l?c +((?:'[^']*'|"[^"$`\\]*"|\\')+)"""
# No CR after the delimiter: a shell takes it for a part of it, and ends the text on another line.
_THROUGH_SHELL = (
    rf"(?:cd[ \t]+(?!-)(?P<folder>{_FOLDER})[ \t]*&&\s*)?apply_?patch(?:"
    r"""[ \t]*<<[ \t]*(?P<quote>['"]?)(?P<end>\w+)(?P=quote)[ \t]*\n(?P<body>.*)\n(?P=end)"""
    r"""|[ \t]+(?:'(?P<single>[^']*)'|"(?P<double>[^"$`\\]*)"))"""
)


def in_command(command: str) -> tuple[str, str] | None:
    """The patch that a shell command consists of, and the folder that it is applied in."""
    if _BEGIN not in command or not re.search("apply_?patch", command):
        return None
    if wrapped := re.fullmatch(_WRAPPED, command.strip()):
        command = shlex.split(wrapped[1])[0]
    if found := re.fullmatch(_THROUGH_SHELL, command.strip(), re.DOTALL):
        body = found["body"] or ""
        expands = not found["quote"] and re.search(r"[$`\\]", body)
        if not expands and found["end"] not in body.split("\n"):
            folder = (shlex.split(found["folder"] or ".") or ["."])[0]
            return body or found["single"] or found["double"] or "", folder
    if not any(_HEADER.match(line.strip()) for line in re.split(r"\n|\\n", command)):
        return None  # It only mentions patches, as a search does.
    raise InvalidRequest(
        "a patch cannot be judged along with other commands, or where the shell would change it; "
        "send it alone, with the apply_patch tool"
    )


def read(patch: str, base: Path, cwd: Path) -> tuple[list[Path], str]:
    """Every file that it adds, deletes, changes or moves one to, and the diff."""
    paths: list[Path] = []
    diff, sections = "", _sections(patch)
    for number, (verb, name, lines) in enumerate(sections):
        paths += (meant := meanings(name, base, CODEX))
        if verb == "Add File":
            diff += File(meant[0], cwd).written("".join(f"{line[1:]}\n" for line in lines))
        elif verb == "Delete File":
            diff += File(meant[0], cwd).deleted()
        elif verb == "Move to":
            if (target := File(meant[0], cwd)).exists:
                diff += target.deleted()
            source = meanings(sections[number - 1][1], base, CODEX)[0]
            diff += header(source, meant[0]) + _hunks(lines)
        elif lines:
            diff += header(meant[0], meant[0]) + _hunks(lines)
    return paths, diff or header(paths[0], paths[0])


def _sections(patch: str) -> list[tuple[str, str, list[str]]]:
    """Whatever Codex might read in another way is refused."""
    lines = [line.removesuffix("\r") for line in patch.strip().split("\n")]
    if len(lines) > 2 and lines[0].startswith("<<"):  # It allows a here-document's wrapping.
        lines = lines[1:-1]
    if lines[0].strip() != _BEGIN or lines[-1].strip() != _END:
        raise InvalidRequest(f"a patch must start with {_BEGIN!r} and end with {_END!r}")
    sections: list[tuple[str, str, list[str]]] = []
    for number, line in enumerate(lines[1:-1], 2):
        verb, _, body = sections[-1] if sections else ("", "", [])
        changing = verb in ("Update File", "Move to")
        if found := _HEADER.fullmatch(line.strip()):
            fits = found[1] != "Move to" or (verb == "Update File" and not body)
            fits &= not (changing and line[0].isspace())  # A header, or a line of the file?
            sections.append((found[1], found[2], []))
        elif changing:
            fits = line[:1] in " +-" or line.startswith(("@@", "*** End of File"))
            body.append(line)
        elif verb == "Add File" and line.startswith("+"):
            fits = True
            body.append(line)
        else:
            fits = not line.strip()
        if not fits:
            raise InvalidRequest(f"line {number} of the patch cannot be understood")
    if not sections:
        raise InvalidRequest("the patch names no file")
    return sections


def _hunks(lines: list[str]) -> str:
    """A patch finds its place by context, so its hunks are all numbered from 1."""
    groups: list[tuple[str, list[str]]] = [("", [])]
    for line in lines:
        if line.startswith("@@"):
            groups.append((line[2:], []))
        elif not line.startswith("***"):
            groups[-1][1].append(line or " ")
    text = ""
    for place, body in groups:
        if place or body:
            old, new = (sum(line[0] != other for line in body) for other in "+-")
            text += f"@@ -1,{old} +1,{new} @@{place}\n" + "".join(f"{line}\n" for line in body)
    return text
