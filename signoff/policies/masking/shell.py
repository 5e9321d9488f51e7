"""Where a value ends in text that may be run.

The text is the agent's, and may be run by a shell whose reading of the quotes cannot be known here.
So a value ends wherever it could begin to do something, whatever the quotes seem to say.
"""

import re
from bisect import bisect_left
from functools import cached_property

from signoff.policies.masking import shapes

QUOTE = re.compile(r"\\*+[\"']")
_QUOTES = re.compile(r"\\.|(?<=[^\W\d])'(?=[^\W\d])|([\"'])", re.DOTALL)  # Not those in "don't".
_HOST = r"[\w-]{1,253}+(?:\.[A-Za-z\d]{2}|:)"
_WORD_UP_TO = {
    end: re.compile(
        rf"@?+(?>[^\s\"'`;|&<>(){{}}\[\],\\$@\x00-\x1f{end}]++|@(?!{_HOST})"
        r"|\$\$|\$(?![A-Za-z_({\[\"']))*+"
    )
    for end in ("", "/", "#")
}
_IN_QUOTES = re.compile(r"[^\s\"'`\\\x00-\x1f]*+")
LINE = re.compile(r"[^\n\r\"'\\]{0,200}+")
_RUNS = re.compile(r"[$<>]\(|\$[{\[]|\$IFS")
REFERENCE = re.compile(r"(?<!\$)\$\{?+([A-Za-z_]\w*+)")
# An operator, and after it what could be a program or a file.
_ACTS = re.compile(r"[;|&<>(][;|&<>(){]*+(?:[a-z_-]{2,}+\d?+(?![^\W_])|[\w-]*+[/.~*?$,])")
AT_HOST = re.compile(f"@{_HOST}")


class ShellText:
    def __init__(self, text: str) -> None:
        self.text = text

    def value_end(self, quote: re.Match[str] | None, start: int, end: str = "") -> int:
        return self._quoted_end(quote, start) if quote else self.word_end(start, end)

    def word_end(self, start: int, end: str = "") -> int:
        word = _WORD_UP_TO[end].match(self.text, start)
        stop = word.end() if word else start
        return stop - (stop > start and self.text[stop - 1] == ".")  # The end of a sentence.

    def _quoted_end(self, quote: re.Match[str], start: int) -> int:
        """All that is between the quotes if it could do nothing outside them, or else one word."""
        text = self.text
        for pattern in (_IN_QUOTES, LINE):
            inside = pattern.match(text, start)
            if not inside or not text.startswith(quote[0], inside.end()):
                continue
            if pattern is _IN_QUOTES and inert(inside[0], literal=quote[0] == "'"):
                return inside.end()
            if shapes.is_passphrase(inside[0]) and self.opens(quote):
                return inside.end()
        stop = self.word_end(start)
        sentence = text[stop : stop + 1] == " " and text[start:stop].isalpha()
        return start if sentence else stop

    def opens(self, quote: re.Match[str]) -> bool:
        """False for the second quote in `echo "token=" …`."""
        place = bisect_left(self._closing, quote.start())
        return self._closing[place : place + 1] != [quote.start()]

    @cached_property
    def _closing(self) -> list[int]:
        closing, opened = [], None
        for found in _QUOTES.finditer(self.text):
            if found[1] and opened is None:
                opened = found[1]
            elif found[1] and found[1] == opened:
                opened = None
                closing.append(found.start())
        return closing


def does_nothing(value: str, *, literal: bool) -> bool:
    """One inert word, or a few plain ones."""
    word = _IN_QUOTES.fullmatch(value) and inert(value, literal=literal)
    return not shapes.is_location(value) and bool(word or shapes.is_passphrase(value))


def inert(value: str, *, literal: bool = False) -> bool:
    """Whether a word would do nothing even where it is not quoted after all."""
    refers = REFERENCE.match(value) if literal else REFERENCE.search(value)
    return not (refers or _RUNS.search(value) or _ACTS.search(value) or AT_HOST.search(value))
