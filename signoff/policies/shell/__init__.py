"""What a shell command line runs, reads and writes, for `shell()` in rules."""

from typing import Any

__all__ = ["understand"]


def understand(text: str) -> dict[str, Any]:
    """`read_only` with `commands`, `reads` and `writes`, or with `why` they are not known."""
    words = text.split(" ")
    if not all(word.isascii() and word.replace("-", "").isalnum() for word in words):
        return {"read_only": False, "why": "it has more than plain words"}
    if words[0] not in ("ls", "pwd", "rm"):
        return {"read_only": False, "why": "its program is not known"}
    paths = [word for word in words[1:] if not word.startswith("-")]
    removes = words[0] == "rm"
    return {
        "read_only": not removes,
        "commands": [{"name": words[0], "args": words[1:]}],
        "reads": [] if removes else paths,
        "writes": paths if removes else [],
    }
