"""Values without JSON's punctuation, on cards and pages alike.

Text without quotes is exactly what it seems. Whatever could be misread is quoted, as in JSON.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import regex

from signoff.channels import words
from signoff.channels.words.characters import visible
from signoff.schemas.view import Entry, Mark, Place

INDENT = "    "
_DEEPEST = 6  # Below that, a phone has no room left, so the rest is JSON.
_LONG_LIST = 10
_LONGEST_BARE = 120
_MASKED = "[masked]"
_ANOTHER = regex.compile(
    r"""
      ^$ | ^\s | \s$ | \s\s                          # Nothing, or blanks that would not show.
    | ^(?: null | true | false | [-+\u2212]? [\d.,_ ]+ (?:e[-+]?\d+)? )$      # Another type.
    | ^[\[{("\u201c\u201d] | \(\s*default            # A list, a quoted text, or one of our notes.
    """,
    regex.VERBOSE | regex.IGNORECASE,
)
# Our marks, and a colon or what looks like one: where a line wraps, or has several arguments on
# it, what follows could pass for another argument.
_RUNS_ON = regex.compile(
    r"[\u2022\u25e6\u2502\u2506\u26a0\ufe13\ufe55\uff1a]|[:\u02d0\u02f8\u0589\u05c3\u2236\ua789]\s"
)

_Row = tuple[str, Mark]


def outlined(entry: Entry) -> Entry:
    """A label and a value to a line, with its parts indented."""
    rows = list(_rows(f"{entry.label}:", entry.value, (), entry.defaults))
    marks = tuple(mark for text, mark in rows for _ in text.split("\n"))
    text = "\n".join(text for text, _ in rows)
    return replace(entry, text=text, marks=marks if any(marks) else ())


def _rows(lead: str, value: Any, place: Place, defaults: frozenset[Place]) -> Iterator[_Row]:
    default = " (default)" if place in defaults else ""
    if isinstance(value, str) and "\n" in value:
        note, lines = words.in_lines(value, default=bool(default))
        yield f"{lead} {note}", ""
        yield from lines
    elif not (value and isinstance(value, dict | list)):
        yield f"{lead} {spelled(value)}{default}", ""
    elif len(place) == _DEEPEST:
        yield f"{lead} {words.literal(value)}{default}", ""
    elif isinstance(value, list) and len(value) > _LONG_LIST and all(map(is_flat, value)):
        items = ", ".join(spelled(item, in_a_row=True) for item in value)
        yield f"{lead} ({len(value)} items) {items}{default}", ""
    else:
        yield lead + default, ""
        for key, item in words.inside(value):
            # Each part has a mark, so that it is no argument even where its indent is lost.
            if isinstance(key, str):
                name = f"◦ {words.label(key)}:"
            else:
                name = "•" if is_flat(item) else f"• item {key + 1}:"
            yield from _rows(INDENT * (len(place) + 1) + name, item, (*place, key), defaults)


def is_flat(value: Any) -> bool:
    return "\n" not in value if isinstance(value, str) else not isinstance(value, dict | list)


def spelled(value: Any, *, in_a_row: bool = False) -> str:
    """On one line. It is for what is flat or empty."""
    if isinstance(value, dict | list):
        return "(an empty list)" if isinstance(value, list) else "(an empty object)"
    if isinstance(value, str) and (value == _MASKED or _reads_as_itself(value, in_a_row)):
        return value
    return words.literal(value)


def _reads_as_itself(text: str, in_a_row: bool) -> bool:
    if len(text) > _LONGEST_BARE or (in_a_row and "," in text):
        return False
    return visible(text) == text and not (passes_for_another(text) or _RUNS_ON.search(text))


def passes_for_another(text: str) -> bool:
    """Whether it needs quotes even in a place of its own."""
    return bool(_ANOTHER.search(text))
