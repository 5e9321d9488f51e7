"""A schema's patterns, which are written for JavaScript or for Python, and run by `regex`.

`re` cannot be interrupted, and lacks the \\p{L} and (?<name>) that JavaScript writes.
"""

import re
from functools import lru_cache
from typing import TYPE_CHECKING

from signoff.schemas.time_limit import time_left

if TYPE_CHECKING:
    import regex

_ESCAPE = r"\\(?:[upPN]\{[^{}\\]*+\}|u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|c[A-Za-z]|k<[\w$]++>|[\s\S])"
_INSIDE = r"(?:\\[\s\S]|\[:\^?[a-z]++:\]|[^\]\\])*+"
# To JavaScript, [] and [^] are whole. To Python they open a set, if a stray ] is there to end it.
_SET = rf"\[\^?+(?:\](?=(?:\\[\s\S]|[^\[\]\\])*+\]))?+{_INSIDE}\]?"
_TOKEN = re.compile(rf"{_ESCAPE}|{_SET}|\(\?<[\w$]++>|\{{(?![0-9]*+,?+[0-9]*+\}})|\$")
_PIECE = re.compile(rf"{_ESCAPE}|{_SET}|\{{(?P<times>[0-9]++)|[\s\S]")
_MAX_REPEATS = 100_000
_WHOLE = {
    "[^]": r"[\s\S]",
    "[]": "(?!)",
    "$": r"\Z",  # Python's $ also matches before a last line break; a schema's does not.
    "{": r"\{",  # `regex` would read {e} as leave to match with errors.
}
_MEANINGLESS = frozenset("ceijkloquxyCFHIJOTVY")
_LITERAL = re.compile(r"/(\^.*)/([dgimsuy]*)", re.DOTALL)
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


def _group(name: str) -> str:
    return name.replace("$", "_dollar_")


def _respelled(match: re.Match[str]) -> str:
    token = match[0]
    if token in _WHOLE:
        return _WHOLE[token]
    if token.startswith("["):
        return re.sub(_ESCAPE, _respelled, token)
    if token.startswith("("):
        return _group(token)
    if token.startswith(r"\u{"):
        return rf"\U{token[3:-1].lstrip('0'):0>8}"
    if token.startswith(r"\k<"):
        return f"(?P={_group(token[3:-1])})"
    if token.startswith(r"\c") and token[2:]:
        return rf"\x{ord(token[2]) % 32:02x}"
    return token[1] if token[1:] in _MEANINGLESS else token


@lru_cache(maxsize=1024)
def _compiled(pattern: str) -> "regex.Pattern[str]":
    import regex  # Slow to import, and most schemas have no pattern.

    flags = 0
    if literal := _LITERAL.fullmatch(pattern):  # Taken as it stands, /^a/i could match nothing.
        pattern = literal[1]
        flags = sum(getattr(regex, flag.upper()) for flag in set(literal[2]) & set("ims"))
    pattern = _TOKEN.sub(_respelled, pattern)
    _require_small(pattern)
    return regex.compile(pattern, flags)


def _require_small(pattern: str) -> None:
    """`regex` writes out every repeat that is required, and cannot be stopped while it does."""
    groups, last = [0], 0
    for piece in _PIECE.finditer(pattern):
        if piece[0] == "(":
            groups.append(0)
            continue
        if piece["times"]:
            last *= max(int(piece["times"]) - 1, 0)
        else:
            last = groups.pop() if piece[0] == ")" and groups[1:] else 1
        groups[-1] += last
        if groups[-1] > len(pattern) + _MAX_REPEATS:
            raise ValueError("the pattern repeats too much")


def is_valid(pattern: object) -> bool:
    try:
        return isinstance(pattern, str) and bool(_compiled(pattern))
    except Exception:  # Not only regex.error: its parser lets others through.
        return False


def matches(pattern: str, text: str) -> bool:
    """Raises TimeoutError after a second, or at the `time_limit` if that comes first."""
    seconds, search = min(1, time_left()), _compiled(pattern).search
    if search(text, timeout=seconds):
        return True
    # JavaScript sees an emoji as two halves, and a pattern may name them.
    halved = not text.isascii() and _SURROGATE.search(pattern)
    return bool(halved and search("".join(map(_halves, text)), timeout=seconds))


def _halves(character: str) -> str:
    high, low = divmod(ord(character) - 0x10000, 0x400)
    return character if high < 0 else chr(0xD800 + high) + chr(0xDC00 + low)
