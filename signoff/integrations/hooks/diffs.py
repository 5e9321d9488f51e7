"""A change to a file as a unified diff. What the file holds now is quoted only where it is safe."""

import json
import os
import re
import stat
from collections.abc import Iterable, Sequence
from contextlib import suppress
from difflib import unified_diff
from pathlib import Path

_LARGEST = 256_000
_SECRET = re.compile(
    r"(^|/)(\.env[^/]*|\.ssh|\.aws|\.gnupg|\.signoff|\.netrc|\.npmrc|\.pypirc|\.pgpass"
    r"|id_(rsa|dsa|ecdsa|ed25519)|\.?(git-)?(credentials|secrets?)(\.[^/]*)?"
    r"|[^/]*\.(env|pem|key|p12|pfx|token|tfvars|tfstate))(/|$)",
    re.IGNORECASE,
)

Edit = tuple[str, str, bool]
"""The old text, the new, and whether every occurrence is replaced."""


class File:
    """`text` is what it holds, unless it is missing or there is a reason why that is `withheld`.

    A diff is stored and shown to others before any rule has seen its path, so asking to write a
    file must not be a way to read it.
    """

    def __init__(self, path: Path, cwd: Path) -> None:
        self.path, self.exists, self.text = path, os.path.lexists(path), ""
        try:
            self.withheld = self._read(cwd) if self.exists else ""
        except OSError:
            self.withheld = "it cannot be read"

    def _read(self, cwd: Path) -> str:
        status = self.path.stat()
        if not stat.S_ISREG(status.st_mode):
            return "it is not a regular file"
        if not self.path.is_relative_to(cwd):
            return "it is outside the working folder"
        if not status.st_mode & 0o044 or _SECRET.search(str(self.path)):
            return "it may hold secrets"
        # Without blocking, in case it has just become a FIFO.
        with os.fdopen(os.open(self.path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            data = file.read(_LARGEST + 1)
        if len(data) > _LARGEST:
            return f"it has {status.st_size:,} bytes"
        with suppress(UnicodeDecodeError):
            if b"\0" not in data:
                self.text = data.decode()
                return ""
        return "it is binary"

    def written(self, content: str) -> str:
        top = header(self.path if self.exists else None, self.path)
        return top + (self._unseen(content) if self.withheld else hunks(self.text, content))

    def deleted(self) -> str:
        return header(self.path, None) + (
            self._unseen("") if self.withheld else hunks(self.text, "")
        )

    def edited(self, edits: Sequence[Edit]) -> str:
        text = self.text
        for old, new, everywhere in edits:
            if self.withheld or old not in text or (text and not old):
                # Agents also match loosely, so all that is sure is what they were asked for.
                return header(self.path, self.path) + "".join(map(_excerpt, edits))
            text = text.replace(old, new, -1 if everywhere else 1)
        return self.written(text)

    def _unseen(self, content: str) -> str:
        return excerpt("", content, f"all that it holds now is lost; not shown, as {self.withheld}")


def header(old: Path | None, new: Path | None) -> str:
    names = (str(path or "/dev/null") for path in (old, new))
    return "--- {}\n+++ {}\n".format(*(n if n.isprintable() else json.dumps(n) for n in names))


def hunks(old: str, new: str) -> str:
    return _joined(list(unified_diff(_lines(old), _lines(new)))[2:])


def excerpt(old: str, new: str, remark: str) -> str:
    """A hunk whose place in the file is not known. `remark` follows its line numbers."""
    before, after = _lines(old), _lines(new)
    counts = (f"{min(1, len(lines))},{len(lines)}" for lines in (before, after))
    lines = [*(f"-{line}" for line in before), *(f"+{line}" for line in after)]
    ended = "".join(line.removesuffix("\n") + "\n" for line in lines)
    return "@@ -{} +{} @@ {}\n{}".format(*counts, " ".join(remark.split()), ended)


def _excerpt(edit: Edit) -> str:
    old, new, everywhere = edit
    return excerpt(old, new, "every place that matches" if everywhere else "the place that matches")


def _lines(text: str) -> list[str]:
    """Not `splitlines`, which would take a form feed or a lone CR for the end of a line."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def _joined(lines: Iterable[str]) -> str:
    unended = "\n\\ No newline at end of file\n"
    return "".join(line if line.endswith("\n") else line + unended for line in lines)
