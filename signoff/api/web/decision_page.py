"""Draws one decision for one visitor."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from fastapi import Response

from signoff.api.web.modify_form import Form
from signoff.api.web.pages import HOME, page
from signoff.api.web.visitors import Visitor
from signoff.channels import granting, words
from signoff.channels.earlier import earlier_than
from signoff.channels.outline import outline_of
from signoff.channels.shown import warnings_of
from signoff.channels.timeline import timeline_of
from signoff.channels.view import view_of
from signoff.errors import NotFound, Unavailable
from signoff.machine.answers import MAX_TEXT
from signoff.machine.permission import not_permitted, untimely
from signoff.machine.routine import not_together
from signoff.policies.people import identity, progress
from signoff.schemas.base import format_duration
from signoff.schemas.decision import Decision, Status

_ANSWERS = ("approve", "override", "deny", "modify")


@dataclass(frozen=True)
class Panel:
    """The form that is open, or the explanation."""

    kind: str = ""
    typed: Mapping[str, str] = field(default_factory=dict)
    form: Form | None = None
    problem: str = ""
    at: str | None = None
    """The field that the problem is about."""


@dataclass(frozen=True)
class Say:
    """What one person may answer now."""

    answers: tuple[str, ...] = ()
    why_not: str = ""
    """Why they cannot approve what is waiting."""
    offer: granting.Offer | None = None


def address(decision_id: str) -> str:
    return f"{HOME}/decisions/{decision_id}"


def visible_to(visitor: Visitor, decision_id: str) -> Decision:
    """Nothing tells a decision that is not theirs from one that does not exist."""
    with suppress(NotFound):
        if visitor.sees(decision := visitor.store.get(decision_id)):
            return decision
    raise NotFound("there is no such decision, or it names none of your roles")


def say_of(visitor: Visitor, decision: Decision) -> Say:
    if decision.status is not Status.WAITING or decision.requirements is None:
        return Say()
    person = visitor.desk.person(decision.requirements, visitor.name, visitor.vouched)
    now = visitor.store.now()
    if late := untimely(decision, person, now):
        return Say(why_not=late)
    refusals = {doing: not_permitted(decision, person, doing) for doing in _ANSWERS}
    return Say(
        answers=tuple(doing for doing, refusal in refusals.items() if not refusal),
        why_not=words.prose(refusals["approve"] or ""),
        offer=None if not_together(decision, person, now) else granting.offer(decision),
    )


def unread(decision: Decision, shown: Mapping[str, str]) -> str:
    """What has changed since the page with these fields was drawn.

    A form opens part of the way down the next page, past where that is shown.
    """
    if "round" not in shown or decision.ended:
        return ""
    if shown["round"] != str(decision.round):
        return "It has been modified since you read it."
    if warnings_of(decision).keys() - shown.get("warnings", "").split():
        return "There is a new warning. Read it first."
    return ""


def has_answered(visitor: Visitor, decision: Decision) -> str:
    """`approve` or `deny`, if that is their answer to this round."""
    if (requirements := decision.requirements) is None:
        return ""
    me = identity(visitor.name, requirements)
    if any(identity(name, requirements) == me for name in decision.decided_by):
        return "approve" if decision.approved else "deny"
    voted = any(identity(vote.by, requirements) == me for vote in decision.votes)
    return "approve" if voted and not decision.ended else ""


def votes_of(decision: Decision) -> dict[str, Any]:
    """For decision_votes.html, which the stream draws too."""
    requirements = decision.requirements
    waiting = decision.status is Status.WAITING and requirements
    return {
        "needs": progress(decision) if waiting or decision.ended else [],
        "stand_in": requirements.escalate_to if requirements and decision.escalated else None,
        "on_timeout": requirements.on_timeout if requirements and waiting else None,
    }


def draw(
    visitor: Visitor,
    decision: Decision,
    panel: Panel | None = None,
    *,
    refusal: str = "",
    following: str | None = None,
    status: int = 200,
) -> Response:
    """`following` is the id of the next one that waits, or empty if none does."""
    panel, say = panel or Panel(), say_of(visitor, decision)
    allowed = {*say.answers, "explain", *(["grant"] if say.offer else [])}
    opened = panel.kind if panel.kind in allowed - {"approve"} else ""
    view = view_of(decision, explained=opened == "explain")
    try:
        earlier = earlier_than(decision, visitor.store, visitor.sees)
    except Unavailable:  # The archive may be down while this one can still be answered.
        earlier = None
    requirements = decision.requirements
    return page(
        "decision.html",
        visitor,
        status=status,
        here=address(decision.id),
        view=view,
        # Between two rounds, the ruling is still that of the earlier action.
        ruling=view.ruling if view.question or decision.ended else None,
        outline=outline_of(decision),
        earlier=earlier,
        timeline=timeline_of(decision, visitor.store.events(decision.id)),
        asked_at=decision.created_at,
        ended_at=decision.ended_at,
        warnings=" ".join(warnings_of(decision)),
        say=say,
        lengths=[format_duration(one) for one in say.offer.durations] if say.offer else [],
        opened=opened,
        panel=panel,
        form=(panel.form or Form.of(decision)) if opened == "modify" else None,
        actions=[option.name for option in decision.space.options] if opened == "modify" else [],
        replans=bool(requirements and requirements.can_replan),
        longest=MAX_TEXT,
        refusal=words.prose(refusal),
        following=following,
        **votes_of(decision),
    )
