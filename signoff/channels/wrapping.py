"""Wraps arguments for a terminal, which would start the rest of a long line at its left edge."""

from collections.abc import Iterable, Iterator
from itertools import zip_longest

import regex
from rich.cells import cell_len, chop_cells
from rich.text import Text

from signoff.channels.words import CONTINUED, GUTTER
from signoff.schemas.view import Entry

_NARROWEST = 8
_STYLES = {"file": "bold", "hunk": "cyan", "added": "green", "removed": "red"}


def coloured(entries: Iterable[Entry | str], width: int) -> Iterator[Text]:
    """The wrapped lines, with those of a diff in its usual colours."""
    for entry in entries:
        text, marks = (entry, ()) if isinstance(entry, str) else (entry.text, entry.marks)
        for line, mark in zip_longest(text.split("\n"), marks, fillvalue=""):
            yield from (Text(piece, _STYLES.get(mark, "")) for piece in wrap([line], width))


def wrap(entries: Iterable[str], width: int) -> Iterator[str]:
    """The rest of a line is marked or indented, so that it cannot pass for another argument."""
    for line in (line for entry in entries for line in entry.split("\n")):
        quoted = line.startswith((GUTTER, CONTINUED))
        if quoted:
            line = line[: len(GUTTER)] + line[len(GUTTER) :].expandtabs(4)
        if cell_len(line) <= width:
            yield line
            continue
        first, *rest = _pieces(line, max(width, _NARROWEST) - len(CONTINUED))
        yield first
        yield from ((CONTINUED if quoted else " " * len(CONTINUED)) + piece for piece in rest)


def _pieces(line: str, width: int) -> Iterator[str]:
    """Broken after a space where there is one, and with every character kept."""
    piece, used = "", 0
    for word in regex.findall(r"[^ ]++ ?| ", line):
        for part in chop_cells(word, width) if cell_len(word) > width else [word]:
            if piece and used + cell_len(part) > width:
                yield piece
                piece, used = "", 0
            piece, used = piece + part, used + cell_len(part)
    yield piece
