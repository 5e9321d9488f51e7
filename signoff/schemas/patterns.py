"""A schema's patterns, which are written for JavaScript or for Python.

RE2 runs them, in time that is linear in the text, while other threads go on. It has no look-around
and no back-references, counts only to 1,000, and its \\w and \\d know only ASCII. What needs more
goes to `regex`, which backtracks and so has a time-out. Both are slow to import, and most schemas
have no pattern.
"""

import re
from contextlib import suppress
from threading import Lock
from typing import Any, NamedTuple

from cachetools import LRUCache, cached

from signoff.schemas.repeats import ESCAPE, SET, written_out
from signoff.schemas.time_limit import require_time

MAX_LENGTH = 20_000
MAX_REPEATS = 100_000
MAX_BACKTRACKING_SECONDS = 0.1
_MAX_LINEAR_STEPS = 50_000_000
"""RE2 cannot be stopped. At worst it takes a step for each instruction and byte, of some 10 ns."""
_MAX_UNWATCHED_STEPS = 200_000_000
"""Of about 1 ns each."""
_LINEAR_BYTES = 200_000

_TOKEN = re.compile(rf"{ESCAPE}|{SET}|\(\?<[\w$]++>|\{{(?![0-9]*+,?+[0-9]*+\}})|\$")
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
        return re.sub(ESCAPE, _respelled, token)
    if token.startswith("("):
        return _group(token)
    if token.startswith(r"\u{"):
        return rf"\U{token[3:-1].lstrip('0'):0>8}"
    if token.startswith(r"\k<"):
        return f"(?P={_group(token[3:-1])})"
    if token.startswith(r"\c") and token[2:]:
        return rf"\x{ord(token[2]) % 32:02x}"
    return token[1] if token[1:] in _MEANINGLESS else token


_SAME_IN_BOTH = re.compile(r"\\([AbBdDsSwWfnrtv]|x[0-9a-fA-F]{2}|[^0-9a-zA-Z])")
_READ_OTHERWISE = re.compile(r"\{,|\{0[0-9]|,0[0-9]+\}|\[:|\(\?(?![:<P]|[ims]+\))|.\(\?[ims]", re.S)
_BY_SCRIPT = re.compile(r"\\[bBdDsSwW]|\(\?[ms]*i")
_PLAIN = re.compile(r"[\x00-\n\f-\x7f]*+")
"""Text on which the engines agree about digits, letters, cases and spaces."""


class _Pattern(NamedTuple):
    spelled: str
    """As `regex` reads it."""
    linear: Any
    """Compiled by RE2, or None."""
    by_script: bool
    has_halves: bool


def _for_re2(match: re.Match[str]) -> str:
    escape = match[0]
    if escape == r"\Z":
        return r"\z"
    if escape[1] in "uU" and escape[2:]:
        return rf"\x{{{escape[2:]}}}"
    if not _SAME_IN_BOTH.fullmatch(escape):
        raise ValueError
    return escape


def _linear(spelled: str) -> Any:
    import re2

    if _READ_OTHERWISE.search(spelled) or _SURROGATE.search(spelled):
        return None
    options = re2.Options()
    options.max_mem, options.never_capture, options.log_errors = _LINEAR_BYTES, True, False
    try:
        return re2.compile(re.sub(rf"\\U[0-9a-fA-F]{{8}}|{ESCAPE}", _for_re2, spelled), options)
    except (ValueError, re2.error):
        return None


def _weight(pattern: _Pattern) -> int:
    return 8 * len(pattern.spelled) + (_LINEAR_BYTES if pattern.linear else 1_000)


@cached(LRUCache(32_000_000, _weight), key=str, lock=Lock())
def _read(pattern: str) -> _Pattern:
    flags = ""
    if literal := _LITERAL.fullmatch(pattern):  # Taken as it stands, /^a/i could match nothing.
        pattern, flags = literal[1], "".join(flag for flag in "ims" if flag in literal[2])
    spelled = (flags and f"(?{flags})") + _TOKEN.sub(_respelled, pattern)
    by_script, has_halves = _BY_SCRIPT.search(spelled), _SURROGATE.search(spelled)
    return _Pattern(spelled, _linear(spelled), bool(by_script), bool(has_halves))


_one_at_a_time = Lock()
"""Held while `regex` works, since one pattern may take 50 MB."""


@cached(LRUCache(8_000_000, lambda compiled: 2 * compiled.__sizeof__() + 1_000), key=str)
def _backtracking(spelled: str) -> Any:
    import regex

    if not written_out(spelled) <= 2 * len(spelled) + MAX_REPEATS:
        raise OverflowError(f"a pattern's repeats come to over {MAX_REPEATS:,} characters")
    try:
        return regex.compile(spelled)
    finally:
        regex.purge()  # Its own cache counts patterns, whatever their size.


def flaw(pattern: object) -> str | None:
    """What the pattern must be, if it cannot be used."""
    require_time()
    if not isinstance(pattern, str):
        return "a valid regex"
    if len(pattern) > MAX_LENGTH:
        return f"a valid regex of at most {MAX_LENGTH:,} characters"
    try:
        if not (read := _read(pattern)).linear:
            with _one_at_a_time:
                _backtracking(read.spelled)
    except OverflowError:
        return f"a valid regex whose repeats come to at most {MAX_REPEATS:,} characters"
    except Exception:  # Not only regex.error: its parser lets others through.
        return "a valid regex"
    return None


def matches(pattern: str, text: str) -> bool:
    """Raises TimeoutError if it backtracks for too long, or the `time_limit` has passed."""
    require_time()
    spelled, linear, by_script, has_halves = _read(pattern)
    if linear and (not by_script or _PLAIN.fullmatch(text)):
        encoded = text.encode()
        if linear.programsize * len(encoded) <= _MAX_LINEAR_STEPS:
            return linear.search(encoded) is not None
    if _backtracks_to(spelled, text):
        return True
    # JavaScript sees an emoji as two halves, and a pattern may name them.
    halved = has_halves and not text.isascii()
    return halved and _backtracks_to(spelled, "".join(map(_halves, text)))


def _backtracks_to(spelled: str, text: str) -> bool:
    # It reads no clock while it scans for one set or literal, or makes a literal's tables.
    unwatched = len(spelled) * len(text) + min(len(spelled), len(text)) ** 3 // 2
    if unwatched <= _MAX_UNWATCHED_STEPS:
        with _one_at_a_time, suppress(TimeoutError):
            search = _backtracking(spelled).search
            # The time-out counts the whole process's time, so other threads must not run.
            return bool(search(text, timeout=MAX_BACKTRACKING_SECONDS, concurrent=False))
    raise TimeoutError("a pattern takes too long")


def _halves(character: str) -> str:
    high, low = divmod(ord(character) - 0x10000, 0x400)
    return character if high < 0 else chr(0xD800 + high) + chr(0xDC00 + low)
