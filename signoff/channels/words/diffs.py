"""Tells a unified diff from other text, and what each of its lines is. It changes none of them."""

import re

from signoff.schemas.view import Mark

_START = re.compile(r"(?:diff .*\n(?:[a-z].*\n){0,8})?--- .*\n\+\+\+ ")
_HUNK = re.compile(r"@@ -\d+(?:,(\d{1,9}))? \+\d+(?:,(\d{1,9}))? @@")
_CHANGES: dict[str, Mark] = {"+": "added", "-": "removed"}


def is_diff(text: str) -> bool:
    return bool(_START.match(text))


def counts(marks: list[Mark]) -> str:
    return f"{marks.count('added'):,} added, {marks.count('removed'):,} removed"


def marks(lines: list[str]) -> list[Mark]:
    """Hunks are counted off, so that a changed line such as `++ b` is not taken for a file's."""
    found: list[Mark] = []
    old = new = 0
    named = False
    for line, following in zip(lines, [*lines[1:], ""], strict=True):
        if named or (max(old, new) <= 0 and (line[:4], following[:4]) == ("--- ", "+++ ")):
            named = not named
            found.append("file")
        elif line.startswith("@@"):
            hunk = _HUNK.match(line)
            old, new = map(int, hunk.groups("1")) if hunk else (0, 0)
            found.append("hunk")
        else:
            old -= line[:1] in ("-", " ", "")
            new -= line[:1] in ("+", " ", "")
            found.append(_CHANGES.get(line[:1], ""))
    return found
