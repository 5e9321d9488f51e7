"""What it means for text to match. It is decided here, wherever a decision lies.

Each space-separated part of a search must stand in the text as it was typed, in any letter case,
and must not start or end inside a word. A word is a run of letters and digits. Every other
character is a sign that means only itself.
"""

import re
import unicodedata
from collections.abc import Iterable

from signoff.policies.masking import MASKED
from signoff.policies.masking.marking import leaves
from signoff.schemas.values import dumps

# Thai, Lao, Burmese, Khmer, kana and Han have no spaces, so each character counts as a word.
_UNSPACED = (
    r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff"
)
_LETTER = rf"[^\W_{_UNSPACED}]"
_SIGN = rf"(?>_|[^\w\s{_UNSPACED}])"
_WORD = rf"(?:(?<!{_LETTER}){_LETTER}++|[{_UNSPACED}])"
_IS_LETTER = re.compile(_LETTER).match
_PIECES = re.compile(rf"{_LETTER}++|\S").findall
_LINKS = re.compile(rf"(?=({_WORD}{_SIGN}*+{_WORD}))").findall
_INVISIBLE = re.compile(r"[\xad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufe00-\ufe0f\ufeff]")
# No folded search holds a capital, so none finds the mask, nor the rest of a word that it cuts.
_HOLE = "M"


def _fold(text: str) -> str:
    if text.isascii():
        return text.lower()
    plain = unicodedata.normalize("NFKC", _INVISIBLE.sub("", text))
    return unicodedata.normalize("NFKC", plain.casefold())


def text_of(goal: str, arguments: object) -> str:
    """The goal, and every name and value at any depth, folded."""
    found = (leaf if isinstance(leaf, str) else dumps(leaf) for leaf in leaves(arguments))
    return _HOLE.join(map(_fold, "\n".join((goal, *found)).split(MASKED)))


def parts_of(search: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(_fold(search).split()))


def matches(parts: Iterable[str], text: str) -> bool:
    return all(part in text and re.search(_pattern(part), text) for part in parts)


def _pattern(part: str) -> str:
    # Looking behind comes second, since a pattern that starts with plain text is much faster.
    start = rf"(?<!{_LETTER}.{{{len(part)}}})" if _IS_LETTER(part[0]) else ""
    return re.escape(part) + start + (f"(?!{_LETTER})" if _IS_LETTER(part[-1]) else "")


def terms_in(text: str) -> set[str]:
    """For an index: words, signs, and each two words that no space parts, as in `a-1017`."""
    return {*_PIECES(text), *_LINKS(text)}


def terms_for(part: str) -> list[str]:
    """Some of the terms in every text that it matches. They are the rarest that it has."""
    pieces = _PIECES(part)
    if not (links := _LINKS(part)):
        return pieces
    return links + [edge for edge in (pieces[0], pieces[-1]) if not _IS_LETTER(edge)]
