"""What a submitted Modify dialog does."""

from dataclasses import replace
from datetime import datetime
from typing import Any

from signoff.channels import words
from signoff.channels.editing import Draft
from signoff.channels.slack import blocks as b
from signoff.channels.slack import dialogs, fields
from signoff.errors import InvalidAction
from signoff.machine import answers
from signoff.machine.edges import Transition
from signoff.policies.people import Person
from signoff.schemas.decision import Decision


class KeepOpen(Exception):
    """Keeps a dialog open, to have something in it put right."""

    def __init__(self, **response: Any) -> None:
        self.response = response

    @classmethod
    def on_field(cls, block_id: str, problem: str) -> "KeepOpen":
        return cls(response_action="errors", errors={block_id: b.clip(words.prose(problem), 300)})


def modify(
    decision: Decision, person: Person, now: datetime, *, inputs: dict[str, str], chosen: str | None
) -> Transition:
    """`chosen` is the substitute whose arguments the dialog showed, if it was the second page."""
    allowed = answers.begin(decision, person, now, doing="modify")
    if allowed.refusal:  # First, since the fields of an older round mean something else.
        return allowed
    decision = allowed.decision
    original = shown = Draft.of(decision)
    if chosen and (option := decision.space.option(chosen)):
        shown = original.switched(option)
    draft = shown
    try:
        if chosen and fields.carried_over(original, shown, inputs):
            page = dialogs.modify(decision, shown, "the fields were mixed up; fill them in again")
            raise KeepOpen(response_action="update", view=page)
        draft = shown.filled(fields.changed(shown, inputs))
        if option := decision.space.option(chosen or dialogs.substitute(decision, inputs)):
            draft = draft.switched(option)
        if feedback := inputs.get("feedback", "").strip():
            if not draft.action.same_as(original.action):
                raise InvalidAction("Either edit the fields or describe the change, not both.")
            return allowed.then(answers.send_back(decision, person, now, feedback=feedback))
        return allowed.then(answers.modify(decision, person, now, action=draft.action))
    except InvalidAction as error:
        if draft.option.name != shown.option.name and not inputs.get("feedback"):
            page = dialogs.modify(decision, draft, str(error))
            raise KeepOpen(response_action="update", view=page) from None
        block = fields.block_of(shown, inputs, error.field)
        place = block or ("feedback" if "feedback" in inputs else None)
        if place is None and not inputs:
            return replace(allowed, refusal=str(error))
        raise KeepOpen.on_field(place or next(iter(inputs)), str(error)) from None
