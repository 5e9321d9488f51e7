r"""The patterns of `matches`.

The library's engine, RE2, takes linear time. But its `\w`, `\d`, `\s` and `\b` know only ASCII, so
that `\bcafé\b` would never match, and it lacks some syntax that policies hold, such as `(?x)`.
Only where that matters does `regex` answer instead, with a time limit.
"""

import math
import re
from functools import cache, lru_cache
from typing import TYPE_CHECKING

import regex

from signoff.policies.cel import budget, engine
from signoff.policies.cel.engine import Broken, Refusal

if TYPE_CHECKING:
    from cel_expr_python.cel import Expression

_TOKEN = re.compile(r"\\[xuU]\{[0-9A-Fa-f]{1,6}\}|\\.|\[:\^?[a-z]{4,6}:\]|\[\^?\]?|.", re.DOTALL)
_UNICODE = re.compile(r"\\[wWdDsSbB]")
_BACKTRACKS = re.compile(r"\(\?(?:<?[=!]|[>(R&\d]|P[=>])|\\[1-9gk]")
_MULTILINE = re.compile(r"\(\?[a-zA-Z]{0,6}m")
_UNGREEDY = re.compile(r"(?<!\\)(\(\?[a-z]{0,5})U")  # It cannot change whether there is a match.
_SET_OPERATION = re.compile(r"[\w}](?:&&|~~|--)(?:\w|\\[pPwWdDsS])")  # Not the shell's [;&&|].
_REPEAT = re.compile(r"\{\s*(\d{0,9})\s*,?\s*(\d{0,9})\s*\}")
_MAX_GIVEN_LENGTH = 10_000
_MAX_GIVEN_WORK = 10**8  # At worst RE2 tries each piece at each character, in about 10 ns.
_RESPELLED = {r"\z": r"\Z", r"\<": r"\m", r"\>": r"\M"}


def _tokens(pattern: str, *, nesting: bool = True) -> list[tuple[str, int]]:
    """Each piece of the pattern, and how many classes it is inside."""
    found, depth = [], 0
    for token in _TOKEN.findall(pattern):
        if token.startswith("[") and not token.startswith("[:"):
            if depth and not nesting:
                token = f"\\{token}"
            else:
                depth += 1
        elif token == "]" and depth:
            depth -= 1
        found.append((token, depth))
    # If they do not pair up, a [ inside a class is a plain character, as RE2 has it.
    return _tokens(pattern, nesting=False) if depth and nesting else found


def has_stray_backspace(pattern: str) -> bool:
    r"""Outside a class, it is nearly always a `\b` that lost its backslash."""
    return "\b" in pattern and ("\b", 0) in _tokens(pattern)


@cache
def _matcher() -> "Expression":
    return engine.build(engine.parse("text.matches(pattern)"))


def _re2(text: str, pattern: str) -> bool:
    given = {"text": engine.whole(text), "pattern": engine.whole(pattern)}
    return engine.run(_matcher(), engine.environment().Activation(given)) is True


@lru_cache(maxsize=256)
def _compiles(pattern: str) -> bool:
    try:
        _re2("", pattern)
    except Broken:
        return False
    return True


@lru_cache(maxsize=256)
def _extends_re2(pattern: str) -> bool:
    r"""Whether RE2 would refuse it, or take its set operations or `\<…\>` for plain characters."""
    tokens = _tokens(pattern)
    classes = "".join(token if depth else " " for token, depth in tokens)
    return (
        any(depth > 1 or (token in (r"\<", r"\>") and not depth) for token, depth in tokens)
        or _SET_OPERATION.search(classes) is not None
        or not _compiles(pattern)
    )


@lru_cache(maxsize=256)
def _fallback(pattern: str) -> regex.Pattern[str] | None:
    tokens = _tokens(pattern)
    bare = "".join("_" if depth or t in (r"\\", r"\(") else t for t, depth in tokens)
    if _BACKTRACKS.search(bare) or not (_compiles(pattern) or _is_small(bare)):
        return None
    # In `regex`, $ would also match before a last line feed.
    outside = _RESPELLED if _MULTILINE.search(bare) else {**_RESPELLED, "$": r"\Z"}
    pieces = []
    for token, depth in tokens:
        if token.endswith("}") and len(token) > 2:
            token = f"\\U{token[3:-1]:0>8}"
        elif depth and token.startswith("[:") and "^" not in token:
            token = f"[{token}&&\\x00-\\x7f]"
        pieces.append(({"|": r"\|"} if depth else outside).get(token, token))
    try:
        return regex.compile("(?V1-f)" + _UNGREEDY.sub(r"\1V1", "".join(pieces)))
    except (regex.error, ValueError, OverflowError, RecursionError):
        return None


def _is_small(pattern: str) -> bool:
    """A pattern may come from an agent, and `regex` unrolls repeats before its time limit runs."""
    if len(pattern) > 1000:
        return False
    counts = (max(1, int(count)) for count in re.findall(r"\{\s*(\d+)", pattern))
    return len(pattern) * math.prod(counts) <= 100_000


def is_valid(pattern: str) -> bool:
    return _compiles(pattern) or _fallback(pattern) is not None


def is_plain(pattern: str) -> bool:
    """Whether RE2 alone is right, whatever the text."""
    return not (_UNICODE.search(pattern) or "\b" in pattern or _extends_re2(pattern))


@lru_cache(maxsize=256)
def _unrolled(pattern: str) -> int:
    """How many pieces it has, with each counted repeat written out."""
    bare = "".join("_" if len(t) > 1 else t for t, depth in _tokens(pattern) if not depth)
    groups, last = [0], 0
    for piece in re.finditer(f"{_REPEAT.pattern}|.", bare, re.DOTALL):
        if piece[0] == "(":
            groups.append(0)
            continue
        if len(piece[0]) > 1:
            last *= max(int(piece[1] or 0), int(piece[2] or 0), 1)
        else:
            last = groups.pop() if piece[0] == ")" and len(groups) > 1 else 1
        groups[-1] += last
    return sum(groups)


@engine.function("_matches_given(string,string)")
def _matches_given(text: str, pattern: str) -> bool:
    """The pattern may come from the request, and a search by RE2 cannot be stopped."""
    if len(pattern) > _MAX_GIVEN_LENGTH:
        raise Refusal(f"its pattern is longer than {_MAX_GIVEN_LENGTH:,} characters")
    budget.spend()
    if _unrolled(pattern) * len(text) > _MAX_GIVEN_WORK:
        raise Refusal("its pattern is too large for so long a text")
    return _matches(text, pattern)


@engine.function("_matches(string,string)")
def _matches(text: str, pattern: str) -> bool:
    budget.spend()
    if _search(text, pattern):
        return True
    if has_stray_backspace(pattern):
        meant = "".join(r"\b" if piece == ("\b", 0) else piece[0] for piece in _tokens(pattern))
        if _search(text, meant):
            raise Refusal(r'its pattern holds a backspace; for a word boundary write r"\b"')
    return False


def _search(text: str, pattern: str) -> bool:
    beyond_ascii = not text.isascii() or "\v" in text  # RE2's \s lacks the vertical tab too.
    if _extends_re2(pattern) or (beyond_ascii and _UNICODE.search(pattern)):
        if fallback := _fallback(pattern):
            try:
                seconds = min(0.01 + 2e-6 * len(text), budget.MAX_SECONDS)
                # Its clock counts every thread's time, so a short search keeps the GIL.
                found = fallback.search(text, timeout=seconds, concurrent=seconds > 0.1)
                return found is not None
            except TimeoutError:
                raise Refusal("its pattern took too long") from None
        if not _compiles(pattern):
            raise Refusal("its pattern is not valid")
    return _re2(text, pattern)
