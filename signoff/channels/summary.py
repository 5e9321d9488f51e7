"""Arguments as a list shows them: each a label and a plain value, or a few words in its place."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from signoff.channels import entries, words
from signoff.channels.words import diffs, plain
from signoff.policies.masking import Mask
from signoff.schemas.decision import Decision
from signoff.schemas.view import Entry

_LONGEST, _START = 160, 80
_MOST_ITEMS = 5
_ROOM = 400
"""In characters. An argument that would start beyond it is only counted."""


class Pair(NamedTuple):
    label: str
    text: str
    note: str = ""
    """Signoff's own words, which follow the value or stand in for it."""
    whole: bool = True
    """Whether someone who reads it knows the value."""

    def __str__(self) -> str:
        note = f" ({self.note})" if self.text and self.note else self.note
        return f"{self.label}: {self.text}{note}" if self.label else note


def in_full(entry: Entry) -> Pair:
    """As a card has it. The text of a list, an object or several lines begins with a line feed."""
    if plain.is_flat(entry.value) or not entry.value:
        return Pair(entry.label, plain.spelled(entry.value), _note(() in entry.defaults))
    lead, feed, rest = plain.outlined(entry).text.removeprefix(f"{entry.label}:").partition("\n")
    if not feed:
        return Pair(entry.label, lead.strip())
    lines = (line.removeprefix(words.GUTTER) for line in rest.split("\n"))
    if not isinstance(entry.value, str):
        lines = (line.removeprefix(plain.INDENT) for line in rest.split("\n"))
    return Pair(entry.label, "\n" + "\n".join(lines), lead.strip(" ()"))


def in_short(arguments: Sequence[Entry]) -> tuple[Pair, ...]:
    pairs = (_short(one.label, one.value, () in one.defaults) for one in arguments)
    return _fitted(pairs, len(arguments))


def line_of(decision: Decision, *, also_masked_as: Decision | None = None) -> tuple[Pair, ...]:
    """The same, for a list that has no room for a view of each decision."""
    if not (decision.fingerprint and decision.action):  # Until then, anything may be secret.
        return ()
    given, run = entries.given_and_run(decision.action, Mask.of(decision), decision.request.space)
    if also_masked_as is not None:
        shown = decision.action.model_copy(update={"arguments": run})
        run = Mask.of(also_masked_as).action(shown).arguments
    pairs = (
        _short(words.path("", name), value, entries.is_default(name, value, given))
        for name, value in run.items()
    )
    return _fitted(pairs, len(run))


def _fitted(pairs: Iterable[Pair], count: int) -> tuple[Pair, ...]:
    found, room = list[Pair](), _ROOM
    for pair in pairs:
        if room < 0:
            return (*found, Pair("", "", f"and {count - len(found):,} more", whole=False))
        found.append(pair)
        room -= len(pair.label) + len(pair.text) + len(pair.note)
    return tuple(found)


def _short(label: str, value: Any, default: bool) -> Pair:
    if len(label) > _START:
        return _short(label[: _START - 1] + "…", value, default)._replace(whole=False)
    if value and not plain.is_flat(value):
        items = _few(value)
        return Pair(label, items, _note(default) if items else _described(value), whole=False)
    if len(text := plain.spelled(_start(value))) > _LONGEST:
        return Pair(label, text[:_START] + "…", _note(default), whole=False)
    return Pair(label, text, _note(default))


def _start(value: Any) -> Any:
    """Enough of it to tell whether it is too long."""
    return value[: _LONGEST + 1] if isinstance(value, str) else value


def _few(value: Any) -> str:
    """The items of a short, flat list."""
    if isinstance(value, list) and len(value) <= _MOST_ITEMS and all(map(plain.is_flat, value)):
        text = ", ".join(plain.spelled(_start(item), in_a_row=True) for item in value)
        return text if len(text) <= _START else ""
    return ""


def _described(value: Any) -> str:
    if isinstance(value, dict):
        return _counted(len(value), "field")
    if not isinstance(value, str):
        return _counted(len(value), "record" if all(type(v) is dict for v in value) else "item")
    if diffs.is_diff(value):
        return diffs.counts(diffs.marks(value.split("\n")))
    return _counted(value.count("\n") + 1, "line")


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _note(default: bool) -> str:
    return "default" if default else ""
