"""How a modification reads: the difference between two actions, as each would run."""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import Any

from signoff.channels.words import MAX_PATH, inside, lines_of, literal, path, quoted, title
from signoff.schemas.actions import Action
from signoff.schemas.values import same

_CONTEXT = 30
_MOST_MATCHED = 200  # Matching lines up takes more than linear time.
_ABSENT: Any = object()


def differences(before: Action, after: Action, changed: set[str]) -> list[str]:
    """Between masked actions. `changed` names the arguments whose real values differ."""
    old, new = before.arguments, after.arguments
    found: list[str] = []
    for name in {**old, **new}:
        place = path("", name)
        shown = list(_changed(place, old.get(name, _ABSENT), new.get(name, _ABSENT)))
        if not shown and name in changed:
            shown = [f"{place}: a masked value changed"]
        found += shown
    swapped = [f"action: {title(before)} → {title(after)}"] if before.name != after.name else []
    return swapped + sorted(found, key=len)  # So that a long one cannot push the others off a card.


def _changed(place: str, old: Any, new: Any) -> Iterator[str]:
    objects = isinstance(old, dict) and isinstance(new, dict)
    lists = isinstance(old, list) and isinstance(new, list) and len(old) == len(new)
    if (objects or lists) and len(place) <= MAX_PATH:
        was, now = dict(inside(old)), dict(inside(new))
        for key in {**was, **now}:
            yield from _changed(path(place, key), was.get(key, _ABSENT), now.get(key, _ABSENT))
    elif same(old, new):
        return
    elif isinstance(old, str) and isinstance(new, str) and "\n" in old + new:
        yield "\n".join(_changed_lines(place, old, new))
    else:
        one, other = ("(none)" if side is _ABSENT else literal(side) for side in (old, new))
        yield f"{place}: {_unlike(one, other)} → {_unlike(other, one)}"


def _changed_lines(place: str, old: str, new: str) -> Iterator[str]:
    (was, old_ending), (now, new_ending) = lines_of(old), lines_of(new)
    if old_ending != new_ending and len(was) > 1 and len(now) > 1:
        yield f"{place}: its line endings, {'CRLF → LF' if old_ending else 'LF → CRLF'}"
    elif was == now:  # One spells out, as text, what the other holds.
        yield f"{place}: a character that does not show changed"
    start, end = _shared_ends(was, now)
    was, now = was[start : len(was) - end], now[start : len(now) - end]
    hunks: Sequence[tuple[str, int, int, int, int]] = [("replace", 0, len(was), 0, len(now))]
    if max(len(was), len(now)) <= _MOST_MATCHED:
        hunks = SequenceMatcher(None, was, now, autojunk=False).get_opcodes()
    for kind, old_from, old_to, new_from, new_to in hunks:
        if kind != "equal":
            gone, come = was[old_from:old_to], now[new_from:new_to]
            if len(gone) == len(come) == 1:
                gone, come = [_unlike(gone[0], come[0])], [_unlike(come[0], gone[0])]
            yield f"{place}, line {start + new_from + 1}:"
            yield from (quoted(f"- {line}") for line in gone)
            yield from (quoted(f"+ {line}") for line in come)


def _unlike(text: str, other: str) -> str:
    """A long text without the start and end that it shares with the other, but for some context."""
    if len(text) <= 4 * _CONTEXT:
        return text
    start, end = _shared_ends(text, other)
    start, stop = max(0, start - _CONTEXT), len(text) - end + _CONTEXT
    return ("…" if start else "") + text[start:stop] + ("…" if stop < len(text) else "")


def _shared_ends(one: Sequence[str], other: Sequence[str]) -> tuple[int, int]:
    start = _shared(one, other)
    return start, _shared(one[start:][::-1], other[start:][::-1])


def _shared(one: Sequence[str], other: Sequence[str]) -> int:
    differing = (i for i, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))
