"""The Modify form: a field for each argument or part of one, and what sending it back does."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from itertools import islice

import msgspec

from signoff.channels import words
from signoff.channels.arguments import Argument
from signoff.channels.editing import Draft
from signoff.channels.words.characters import fits_a_text_box, visible
from signoff.errors import InvalidAction
from signoff.machine import answers
from signoff.machine.edges import Transition
from signoff.policies.people import Person
from signoff.schemas.decision import Decision
from signoff.schemas.values import encode

_MOST_FIELDS = 300
_MOST_PARTS = 40  # Of one argument. A larger one is edited whole.
_MOST_CHOICES = 500
_ROOM = 100_000  # Characters in all fields. Encoded, they still fit into a request.
_ONE_LINE = 80


@dataclass(frozen=True)
class Field:
    argument: Argument

    @cached_property
    def name(self) -> str:
        """The same in every action, so that what was typed carries over to another."""
        place = encode([self.argument.name, *self.argument.within])
        return f"field-{hashlib.sha256(place).hexdigest()[:20]}"

    @cached_property
    def choices(self) -> dict[str, str]:
        """What each entry of its menu stands for. Empty if it is typed."""
        spelled = [self.argument.spell(one) or '""' for one in self.argument.choices or ()]
        menu = {visible(one): one for one in spelled}
        whole = len(menu) == len(spelled) <= _MOST_CHOICES
        return menu if whole and self._given in ("", *spelled) else {}

    @property
    def _given(self) -> str:
        return '""' if self.argument.value == "" else self.argument.text

    @cached_property
    def text(self) -> str:
        """What it holds as the form opens."""
        text = self.argument.text
        if self.choices:
            return visible(self._given)
        if isinstance(self.argument.value, dict | list) and len(text) > _ONE_LINE:
            return msgspec.json.format(text)
        return _boxed(text)

    @property
    def rows(self) -> int:
        """Zero for a field of one line."""
        lines, long = self.text.count("\n") + 1, len(self.text) // _ONE_LINE
        nested = self.argument.kind in ("array", "object")
        return min(lines + long + 1, 18) if nested or lines > 1 or long else 0

    def meant(self, typed: str) -> str:
        if self.choices:
            return self.choices.get(typed, typed)
        value = self.argument.value
        crlf = isinstance(value, str) and 0 < value.count("\r\n") == value.count("\n")
        return typed.replace("\n", "\r\n") if crlf else typed


@dataclass(frozen=True)
class Group:
    """One argument."""

    place: str
    whole: Field | None
    parts: list[Field] = field(default_factory=list)


@dataclass(frozen=True)
class Form:
    draft: Draft
    groups: list[Group]
    kept: list[str]
    """What cannot be edited here, and why."""

    @classmethod
    def of(cls, decision: Decision, action: str | None = None) -> "Form":
        """For the decision's action, or for another one that is allowed."""
        draft = Draft.of(decision)
        if action and action != draft.option.name:
            if (option := decision.space.option(action)) is None:
                raise InvalidAction(f"there is no action {words.label(action[:80])} to choose")
            draft = draft.switched(option)
        groups, kept, room, places = [], [], _ROOM, _MOST_FIELDS

        def offer(argument: Argument) -> Field | None:
            nonlocal room, places
            if argument.masked:
                why = "masked"
            elif len(argument.text) > room or not places:
                why = "too large"
            elif not (one := Field(argument)).choices and not fits_a_text_box(argument.text):
                why = "holds hidden characters"
            elif len(one.text) > room:
                why = "too large"
            else:
                room, places = room - len(one.text), places - 1
                return one
            kept.append(f"{argument.place} ({why})")
            return None

        # What the action holds or needs comes before all that it could also be given.
        for one in sorted(draft.arguments, key=lambda one: one.value is None and not one.required):
            parts = [part for part in map(offer, _leaves(one) if places else ()) if part]
            if (whole := offer(one)) or parts:
                groups.append(Group(one.place, whole, parts))
        return cls(draft, groups, kept)

    @property
    def fields(self) -> Iterator[Field]:
        return (one for group in self.groups for one in (group.whole, *group.parts) if one)

    def changes(self, posted: Mapping[str, str]) -> dict[str, str]:
        """The text of each field that was touched. The others keep their very value."""
        sent = ((one, _boxed(posted[one.name])) for one in self.fields if one.name in posted)
        return {one.name: text for one, text in sent if text != one.text}

    def filled(self, changes: Mapping[str, str]) -> Draft:
        touched = (one for one in self.fields if one.name in changes)
        return self.draft.filled((one.argument, one.meant(changes[one.name])) for one in touched)

    def field_at(self, error: InvalidAction, changes: Mapping[str, str]) -> str | None:
        """The field to show an error at. Of an argument's fields, that is one that was touched."""
        about = [
            one for one in self.fields if error.field in (one.argument.name, one.argument.place)
        ]
        about.sort(key=lambda one: (one.name not in changes, one.argument.place not in str(error)))
        return about[0].name if about else None


def _leaves(argument: Argument) -> list[Argument]:
    found = [] if argument.masked else list(islice(argument.descendants(), _MOST_PARTS + 1))
    if len(found) > _MOST_PARTS:
        return []
    return [one for one in found if not (isinstance(one.value, dict | list) and one.value)]


def _boxed(text: str) -> str:
    """A browser sends every line break of a text area as CRLF."""
    return text.replace("\r\n", "\n")


def typed_in(decision: Decision, posted: Mapping[str, str]) -> tuple[Form, dict[str, str]]:
    """The form of the action that is chosen, and the changes made in the one that was shown."""
    form = Form.of(decision, posted.get("drawn"))
    changes = form.changes(posted)
    chosen = posted.get("action") or form.draft.option.name
    return (form if chosen == form.draft.option.name else Form.of(decision, chosen)), changes


def modify(
    decision: Decision, person: Person, now: datetime, *, posted: Mapping[str, str]
) -> Transition:
    allowed = answers.begin(decision, person, now, doing="modify")
    if allowed.refusal:  # First, since the fields of an older round mean something else.
        return allowed
    decision = allowed.decision
    form, changes = typed_in(decision, posted)
    action = form.filled(changes).action
    if not (feedback := _boxed(posted.get("feedback", "")).strip()):
        return allowed.then(answers.modify(decision, person, now, action=action))
    if not action.same_as(Draft.of(decision).action):
        raise InvalidAction("either edit the fields or say what to change, not both")
    return allowed.then(answers.send_back(decision, person, now, feedback=feedback))
