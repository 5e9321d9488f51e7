r"""The patterns of `matches`.

The library's engine, RE2, takes linear time. But its `\w`, `\d`, `\s` and `\b` know only ASCII, so
that `\bcafé\b` would never match, and it lacks some syntax that policies hold, such as `(?x)`.
Only where that matters does `regex` answer instead, with a time limit.
"""

import re
from functools import cache, lru_cache
from typing import TYPE_CHECKING

import regex

from signoff.policies.cel import engine
from signoff.policies.cel.engine import Broken, Refusal

if TYPE_CHECKING:
    from cel_expr_python.cel import Expression

_SECONDS = 0.25
_LONGEST = 1000
_MOST_REPEATS = 100_000
_TOKEN = re.compile(r"\\[xuU]\{[0-9A-Fa-f]{1,6}\}|\\.|\[:\^?[a-z]{4,6}:\]|\[\^?\]?|.", re.DOTALL)
_UNICODE = re.compile(r"\\[wWdDsSbB]")
_BACKTRACKS = re.compile(r"\(\?(?:<?[=!]|[>(R&\d]|P[=>])|\\[1-9gk]")
_MULTILINE = re.compile(r"\(\?[a-zA-Z]{0,6}m")
_RESPELLED = {r"\z": r"\Z", r"\<": r"\m", r"\>": r"\M"}


def _tokens(pattern: str) -> list[tuple[str, bool]]:
    """Each piece of the pattern, and whether it is inside a class."""
    found, depth = [], 0
    for token in _TOKEN.findall(pattern):
        if token.startswith("[") and not token.startswith("[:"):
            # Only a set operation opens a class within a class.
            depth += not depth or [piece for piece, _ in found[-2:]] in [[c, c] for c in "&-~"]
        elif token == "]" and depth:
            depth -= 1
        found.append((token, depth > 0))
    return found


def has_stray_backspace(pattern: str) -> bool:
    r"""Outside a class, it is nearly always a `\b` that lost its backslash."""
    return "\b" in pattern and ("\b", False) in _tokens(pattern)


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
    classes = "".join(token if inside else " " for token, inside in tokens)
    words = (r"\<", False) in tokens or (r"\>", False) in tokens
    return words or bool(re.search(r"&&|~~|[^\[ ]--[^ ]", classes)) or not _compiles(pattern)


@lru_cache(maxsize=256)
def _fallback(pattern: str) -> regex.Pattern[str] | None:
    # A pattern may come from an agent, and `regex` unrolls repeats before any time limit applies.
    repeats = 1
    for count in re.findall(r"\{\s*(\d+)", pattern[:_LONGEST]):
        repeats *= max(1, int(count))
    if repeats > _MOST_REPEATS and not _compiles(pattern):
        return None
    # In `regex`, $ would also match before a last line feed.
    respelled = _RESPELLED if _MULTILINE.search(pattern) else {**_RESPELLED, "$": r"\Z"}
    tokens = _tokens(pattern)
    bare = "".join("_" if inside or t in (r"\\", r"\(") else t for t, inside in tokens)
    if _BACKTRACKS.search(bare) or (len(pattern) > _LONGEST and not _compiles(pattern)):
        return None
    pieces = []
    for token, inside in tokens:
        if token.endswith("}") and len(token) > 2:
            token = f"\\U{token[3:-1]:0>8}"
        elif inside and token.startswith("[:") and token.endswith(":]") and "^" not in token:
            token = f"[{token}&&\\x00-\\x7f]"
        pieces.append(token if inside else respelled.get(token, token))
    try:
        return regex.compile("".join(pieces), regex.V1)
    except (regex.error, ValueError, OverflowError, RecursionError):
        return None


def is_valid(pattern: str) -> bool:
    return _compiles(pattern) or _fallback(pattern) is not None


def is_plain(pattern: str) -> bool:
    """Whether RE2 alone is right, whatever the text."""
    return not (_UNICODE.search(pattern) or "\b" in pattern or _extends_re2(pattern))


@engine.function("_matches(string,string)")
def _matches(text: str, pattern: str) -> bool:
    if _search(text, pattern):
        return True
    if has_stray_backspace(pattern):
        meant = "".join(r"\b" if piece == ("\b", False) else piece[0] for piece in _tokens(pattern))
        if _search(text, meant):
            raise Refusal(r'its pattern holds a backspace; for a word boundary write r"\b"')
    return False


def _search(text: str, pattern: str) -> bool:
    beyond_ascii = not text.isascii() or "\v" in text  # RE2's \s lacks the vertical tab too.
    if _extends_re2(pattern) or (beyond_ascii and _UNICODE.search(pattern)):
        if fallback := _fallback(pattern):
            try:
                return fallback.search(text, timeout=_SECONDS) is not None
            except TimeoutError:
                raise Refusal("its pattern took too long") from None
        if not _compiles(pattern):
            raise Refusal("its pattern is not valid")
    return _re2(text, pattern)
