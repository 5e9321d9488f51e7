"""Masked values laid out for a page: text as text, a change as a diff, and records as a table.

Nothing is cut. Text goes without quotes, unless it could then pass for something else.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from difflib import unified_diff
from typing import Any, Literal

from signoff.channels import entries, lookups, words
from signoff.channels.words import diffs, plain
from signoff.channels.words.characters import visible
from signoff.policies.masking import MASKED, Mask
from signoff.schemas.actions import BOUND
from signoff.schemas.decision import Decision
from signoff.schemas.view import Mark

_MOST_PARTS = 100_000  # A browser takes many seconds over more elements than these.
_MOST_LINES = 30_000
_MOST_COLUMNS = 16
_MOST_COMPARED = 300  # Matching lines up takes more than linear time.
_LONG = 400
_NO_TEXT, _NO_ITEMS, _NO_FIELDS, _ABSENT = "empty text", "empty list", "no fields", "not given"
_SPELLED = "hidden or look-alike characters are spelled out"


@dataclass(frozen=True, slots=True)
class Part:
    """A value. Those of the first three kinds have `text`, and the others have `parts` or `lines`.

    A `literal` is a number, true, false, null or quoted text. A `blank` is our word for what is
    not there to read. Each part of a `table` is a `list` of cells, one for each of the `columns`.
    """

    kind: Literal["text", "literal", "blank", "lines", "diff", "fields", "list", "table"]
    text: str = ""
    name: str = ""
    """Among fields."""
    notes: tuple[str, ...] = ()
    """Signoff's own remarks, such as that it is a default."""
    parts: tuple["Part", ...] = ()
    columns: tuple[str, ...] = ()
    lines: tuple[tuple[Mark, str], ...] = ()

    @property
    def large(self) -> bool:
        return bool(self.parts or self.lines) or len(self.text) > _LONG

    def noting(self, *notes: str) -> "Part":
        return replace(self, notes=(*self.notes, *notes))


@dataclass(frozen=True)
class Outline:
    arguments: list[Part]
    """As they will run. The large ones come last, so that they push no other out of sight."""
    looked_up: list[Part]
    facts: list[Part]
    """The agent's word."""


def outline_of(decision: Decision) -> Outline:
    if not decision.fingerprint:  # Until a worker has applied the policy, anything may be secret.
        return Outline([], [], [])
    mask, request = Mask.of(decision), decision.request
    arguments: list[Part] = []
    if action := decision.action:
        given, run = entries.given_and_run(action, mask, request.space)
        bound = entries.bound(action, mask, request.snapshot)
        arguments = _named(run, given) + [one.noting("bound") for one in _named(bound, bound)]
    looked_up = []
    for name, found in lookups.shown(decision, mask).items():
        one = _named({name: found.value}, {name: found.value})[0]
        if found.problem:
            one = Part("blank", f"no value: {words.prose(found.problem)}", one.name)
        elif found.critical:
            one = one.noting(f"critical: {', '.join(map(words.label, found.critical))}")
        looked_up.append(one)
    facts = mask.data({k: v for k, v in request.snapshot.facts.items() if k != BOUND})
    return Outline(sorted(arguments, key=lambda one: one.large), looked_up, _named(facts, facts))


def _named(values: dict[str, Any], given: dict[str, Any]) -> list[Part]:
    if _count(values) <= _MOST_PARTS:
        return _fields(values, given)
    most, note = _MOST_PARTS // len(values), "too many parts to lay out, so it is written as JSON"
    return [
        _fields({name: value}, given)[0]
        if _count(value) <= max(most, 1)
        else Part("literal", words.literal(value), words.label(name), (note,))
        for name, value in values.items()
    ]


def _count(value: Any) -> int:
    """Roughly, the elements that it would take."""
    if isinstance(value, str):
        lines = value.count("\n") + 1
        return lines if lines <= _MOST_LINES else 1
    return 1 + sum(_count(item) for _, item in words.inside(value))


def _fields(values: dict[str, Any], given: Any) -> list[Part]:
    found = [replace(_member(values, name, given), name=words.label(name)) for name in values]
    return [*found, *_replacements(values)]


def _member(values: dict[str, Any], name: str, given: Any) -> Part:
    if name not in values:
        return Part("blank", _ABSENT)
    value = values[name]
    if entries.is_default(name, value, given):
        return _part(value, value).noting("default")
    return _part(value, given.get(name) if isinstance(given, dict) else value)


def _part(value: Any, given: Any) -> Part:
    """`given` is the same value before defaults were filled in."""
    if isinstance(value, str):
        return _text(value)
    if not isinstance(value, dict | list | tuple):
        return Part("literal", words.literal(value))
    if not value:
        return Part("blank", _NO_FIELDS if isinstance(value, dict) else _NO_ITEMS)
    if isinstance(value, dict):
        return Part("fields", parts=tuple(_fields(value, given)))
    counterparts = dict(words.inside(given))
    pairs = [(item, counterparts.get(at, item)) for at, item in enumerate(value)]
    if not (names := _columns(value)):
        return Part("list", parts=tuple(_part(*pair) for pair in pairs))
    rows = tuple(
        Part("list", parts=tuple(_member(record, name, was) for name in names))
        for record, was in pairs
    )
    notes = (f"{len(rows):,} records",)
    return Part("table", notes=notes, parts=rows, columns=tuple(map(words.label, names)))


def _columns(items: list[Any] | tuple[Any, ...]) -> list[str]:
    """Empty unless they are records, and enough alike."""
    if len(items) < 2 or not all(isinstance(item, dict) for item in items):
        return []
    names = list(dict.fromkeys(name for item in items for name in item))
    cells = [cell for item in items for cell in item.values()]
    tall = any(isinstance(cell, str) and "\n" in cell for cell in cells)
    alike = len(names) <= _MOST_COLUMNS and 2 * len(cells) >= len(names) * len(items)
    return names if alike and not tall else []


def _text(text: str) -> Part:
    if text in ("", MASKED):
        return Part("blank", text or _NO_TEXT)
    if "\n" in text:
        return _lines(text)
    shown = visible(text)
    notes = (_SPELLED,) if shown != text else ()
    if plain.passes_for_another(text) or text.lower() in (_NO_TEXT, _NO_ITEMS, _NO_FIELDS, _ABSENT):
        return Part("literal", words.literal(text), notes=notes)
    return Part("text", shown, notes=notes)


def _lines(text: str) -> Part:
    lines, ending = words.lines_of(text)
    notes = [ending.removeprefix(", ")] if ending else []
    if "\n".join(lines) != (text.replace("\r\n", "\n") if ending else text):
        notes.append(_SPELLED)
    if diffs.is_diff(text):
        if lines[-1]:
            notes.append("no line feed after the last line")
        else:
            lines.pop()
        return _diff(lines).noting(*notes)
    counted = (f"{len(lines):,} lines", *notes)
    return Part("lines", notes=counted, lines=_marked(lines, [""] * len(lines)))


def _diff(lines: list[str]) -> Part:
    marks = diffs.marks(lines)
    return Part("diff", notes=(diffs.counts(marks),), lines=_marked(lines, marks))


def _marked(lines: list[str], marks: list[Mark]) -> tuple[tuple[Mark, str], ...]:
    if len(lines) > _MOST_LINES:
        return (("", "\n".join(lines)),)
    return tuple(zip(marks, lines, strict=True))


def _replacements(values: dict[str, Any]) -> Iterator[Part]:
    """A pair such as `old_text` and `new_text` is a change too. It is shown besides the two."""
    for name, old in values.items():
        other = "new" + name.removeprefix("old")
        if not name.startswith("old") or not isinstance(new := values.get(other), str):
            continue
        if not (isinstance(old, str) and "\n" in old + new) or MASKED in old + new:
            continue  # Two masked values would look unchanged, whatever they are.
        (was, _), (now, _) = words.lines_of(old), words.lines_of(new)
        if was != now and max(len(was), len(now)) <= _MOST_COMPARED:
            found = _diff(list(unified_diff(was, now, lineterm="")))
            source = f"worked out by Signoff from {words.label(name)} and {words.label(other)}"
            yield replace(found, name=words.DIFF, lines=found.lines[2:]).noting(source)
