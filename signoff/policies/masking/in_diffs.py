"""Finds in a diff what would be found in the file itself, before the change or after it."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate

from signoff.policies.masking import shapes
from signoff.policies.masking.shapes import Span

_LINE = re.compile(r"(?P<sign>[-+ ]?)(?P<rest>[^\n]*+\n?)")
_WORD = re.compile(r"\S++")
# A hunk may end before the key does.
_KEY = re.compile(r"PRIVATE KEY-----\r?\n((?>[ \t]*+[A-Za-z\d+/=]{4,}+\r?\n)++)")


def find(text: str, search: Callable[[str], Iterable[Span]]) -> Iterator[Span]:
    """The signs get in the way of `search`, so it is given each side without them."""
    if "\n@@" not in text and not text.startswith("@@"):
        return
    lines = [*_LINE.finditer(text)]
    for other in "+-":
        side = [line for line in lines if line["sign"] != other]
        starts = [0, *accumulate(len(line["rest"]) for line in side)]
        file = "".join(line["rest"] for line in side)
        for start, stop in _by_line(file, [*search(file), *_keys(file)]):
            index = bisect_right(starts, start) - 1
            shift = side[index].start("rest") - starts[index]
            yield start + shift, stop + shift


def _keys(file: str) -> Iterator[Span]:
    for key in _KEY.finditer(file):
        lines = key[1].split()
        if all(map(shapes.may_be_credential, lines[:-1] or lines)):
            yield key.span(1)


def _by_line(file: str, spans: list[Span]) -> Iterator[Span]:
    """So that every line stays, with its sign."""
    for start, stop in spans:
        if "\n" in file[start:stop]:
            yield from (word.span() for word in _WORD.finditer(file, start, stop))
        else:
            yield start, stop
