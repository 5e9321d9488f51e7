"""What a person's answer does. An answer that is not taken is audited, and says why."""

from collections.abc import Callable
from datetime import datetime
from typing import Any

from signoff.errors import InvalidAction
from signoff.machine.clock import objection, tick
from signoff.machine.edges import Edge, Transition, move, note, refuse
from signoff.machine.events import Reason
from signoff.machine.permission import not_permitted, requirements_of, untimely
from signoff.machine.routine import not_together, on_its_own
from signoff.policies.limits import Denial
from signoff.policies.masking import Mask
from signoff.policies.people import Person, identity, progress
from signoff.schemas.actions import Action
from signoff.schemas.decision import Change, Decision, Event, Selection, Status, Vote
from signoff.schemas.defaults import as_run
from signoff.schemas.formats import require_formats
from signoff.schemas.parameters import properties

Act = Callable[[Decision, Person, datetime], Transition]
"""Any of the answers here, with its own arguments bound."""

MAX_TEXT = 3000
"""The longest reason or feedback, which is also the most that a Slack input holds."""


def approve(
    decision: Decision, person: Person, now: datetime, *, reason: str = "", together: int = 0
) -> Transition:
    """`together` is how many decisions the same answer was given for, if it was given in bulk."""
    if refused := _refusal(decision, person, now, "approve", reason):
        return refused
    if together and (alone := not_together(decision, person, now)):
        return _refuse(decision, person, now, "approve", alone)
    asked = requirements_of(decision)
    meets, vouched = person.meets(decision, asked), person.proven(asked)
    vote = Vote(by=person.name, at=now, meets=meets, vouched=vouched)
    decision = decision.model_copy(update={"votes": (*decision.votes, vote)})
    said = _from(person, reason=reason, together=together)
    if lacking := [(n, voters) for n, voters in progress(decision) if len(voters) < n.quorum]:
        counts = ", ".join(f"{len(v)} of {n.quorum} from {n.role.name}" for n, v in lacking)
        why = f"approved by {person.name}; so far {counts}"
        return note(decision, now, "voted", Reason(why), shown=True, **said)
    voters = tuple(vote.by for vote in decision.votes)
    why = f"approved by {', '.join(voters)}"
    if decision.changes:
        why += f", as modified by {', '.join(decision.modified_by)}"
    return move(decision, now, Edge.APPROVE, Reason(why), shown=True, decided_by=voters, **said)


def override(decision: Decision, person: Person, now: datetime, *, reason: str) -> Transition:
    """Settle tier 3 alone, whatever the quorum."""
    if refused := _refusal(decision, person, now, "override", reason):
        return refused
    if not reason.strip():
        return _refuse(decision, person, now, "override", "An override needs a reason.")
    why = Reason(f"approved by {person.name} as an override", reason.strip())
    alone = _from(person) | {"decided_by": (person.name,)}
    return move(decision, now, Edge.OVERRIDE, why, shown=True, **alone)


def deny(
    decision: Decision,
    person: Person,
    now: datetime,
    *,
    reason: str = "",
    instead: str = "",
    together: int = 0,
) -> Transition:
    """One denial ends it, however many have approved."""
    if refused := _refusal(decision, person, now, "deny", reason, instead):
        return refused
    why, instead = Reason(f"denied by {person.name}", reason.strip()), instead.strip()
    alone = _from(person, instead=instead, together=together) | {"decided_by": (person.name,)}
    return move(decision, now, Edge.DENY, why, shown=True, instead=instead, **alone)


def deny_twin(decision: Decision, now: datetime, first: Denial | None) -> Transition:
    """It ends as a remembered denial's repeat does: in the denier's words, but not as their act."""
    edge = Edge.DENY if decision.status is Status.WAITING else Edge.FORBID
    if first is None:
        return move(decision, now, edge, Reason("a person denied this same request"), shown=True)
    return move(
        decision,
        now,
        edge,
        Reason.of_answer(first.reason),
        shown=True,
        event={"details": {"repeats": first.decision}},
        instead=first.instead,
        repeats=first.decision,
    )


def modify(decision: Decision, person: Person, now: datetime, *, action: Action) -> Transition:
    """Start a round with an edit or a substitute, written from the masked view.

    Raises InvalidAction if the new action is not in the space, or is no change at all.
    """
    if refused := _refusal(decision, person, now, "modify"):
        return refused
    mask, space, before = Mask.of(decision), decision.request.space, decision.action
    assert before is not None
    try:
        # Not `decision.space`: an action that a rule forbids is denied by that rule, audibly.
        action = space.check(_spelled_out(mask.restore(action, decision), decision))
        if option := space.option(action.name):
            require_formats(option.parameters, action.arguments, before.arguments)
    except InvalidAction as error:
        raise InvalidAction(mask.text(str(error)), field=error.field) from None
    if as_run(space, action).same_as(as_run(space, before)):
        raise InvalidAction("nothing was changed")
    decision, why = _next_round(decision, person, now), Reason(f"modified by {person.name}")
    event = {"via": person.via, "action": mask.action(action)}
    return move(decision, now, Edge.EDIT, why, by=person.name, event=event, action=action)


def send_back(decision: Decision, person: Person, now: datetime, *, feedback: str) -> Transition:
    """Modify in words: the model proposes again or, without one, the agent is left to."""
    if refused := _refusal(decision, person, now, "modify", feedback):
        return refused
    if not (feedback := feedback.strip()):
        raise InvalidAction("nothing was changed")
    if not requirements_of(decision).can_replan:
        reason = f"change this: {feedback}" if len(feedback) < 1000 else "it needs changes"
        return deny(decision, person, now, reason=reason, instead=feedback)
    decision = _next_round(decision, person, now, feedback)
    why = Reason(f"sent back to the model by {person.name}", feedback)
    return move(decision, now, Edge.SEND_BACK, why, selection=Selection(), **_from(person))


def begin(decision: Decision, person: Person, now: datetime, *, doing: str) -> Transition:
    """Someone pressed a button that only opens a dialog."""
    return _refusal(decision, person, now, doing) or _object(decision, person, now, doing)


def unseen(
    decision: Decision, person: Person, now: datetime, *, doing: str, how: str
) -> Transition:
    """For an approval that names no round, and so may be of an action that has changed since.

    `how` says how to name one, with {} for its number.
    """
    if refused := _refusal(decision, person, now, doing):
        return refused
    requirements = requirements_of(decision)
    me = identity(person.name, requirements)
    others = [c for c in decision.changes if c.feedback or identity(c.by, requirements) != me]
    if not others:
        return Transition(decision)
    editor = "the model" if others[-1].feedback else others[-1].by
    why = (
        f"This request has been modified by {editor}, and is now in round {decision.round}. "
        f"Read it again, and then answer with {how.format(decision.round)}."
    )
    return _refuse(decision, person, now, doing, why)


def unwarned(decision: Decision, person: Person, now: datetime, *, seen: Decision) -> Transition:
    """For an approval of `seen`, to which its own recheck may have added a warning."""
    then, warnings = (getattr(one.evaluation, "warnings", ()) for one in (seen, decision))
    if new := [warning for warning in warnings if warning not in then]:
        why = f"There is a new warning. Read it, and then answer again. {new[0]}"
        return _refuse(decision, person, now, "approve", why)
    return Transition(decision)


def paused(decision: Decision, approval: Event, pause: str) -> Transition:
    """Refuse an approval in bulk or with a grant, since a pause began while the decision waited."""
    person = Person(approval.actor, approval.via or "", approval.round)
    return _refuse(decision, person, approval.at, "approve", on_its_own(pause.rstrip(".")))


def _from(person: Person, **said: str | int) -> dict[str, Any]:
    """The arguments that tell the audit trail who answered, through what, and what they added."""
    details = {name: text for name, text in said.items() if text}
    return {"by": person.name, "event": {"via": person.via, "details": details}}


def _spelled_out(action: Action, decision: Decision) -> Action:
    """Write in the default of what an edit leaves out, so that the agent is handed that value."""
    option, before = decision.request.space.option(action.name), decision.action
    if option is None or before is None:
        return action
    defaults = {
        name: schema["default"]
        for name, schema in properties(option.parameters).items()
        if schema.get("default") is not None
        and name not in action.arguments
        and (action.name != before.name or name in before.arguments)
    }
    return action.model_copy(update={"arguments": {**action.arguments, **defaults}})


def _next_round(decision: Decision, person: Person, now: datetime, feedback: str = "") -> Decision:
    assert decision.action is not None
    who: dict[str, Any] = {"by": person.name, "vouched": person.proven(requirements_of(decision))}
    made = Change(round=decision.round, at=now, before=decision.action, feedback=feedback, **who)
    fresh = {"votes": (), "reminders": 0, "escalated": False, "delivery": None, "expires_at": None}
    return decision.model_copy(
        update={**fresh, "round": decision.round + 1, "changes": (*decision.changes, made)}
    )


def _object(decision: Decision, person: Person, now: datetime, doing: str) -> Transition:
    """Once anyone has reached for Deny or Modify, silence no longer means yes."""
    if doing not in ("deny", "modify"):
        return Transition(decision)
    why = f"{person.name} pressed {doing.title()}"
    return objection(decision, now, why, **_from(person))


def _refusal(
    decision: Decision, person: Person, now: datetime, doing: str, *texts: str
) -> Transition | None:
    """The refusal, if this person may not do this now."""
    so_far = _object(decision, person, now, doing)
    why = untimely(so_far.decision, person, now) or not_permitted(decision, person, doing)
    if not why and any(len(text) > MAX_TEXT for text in texts):
        why = f"That text is too long: the limit is {MAX_TEXT:,} characters."
    if not why:
        return None
    requirements = so_far.decision.requirements
    if requirements and requirements.on_timeout == "expire":
        # With every worker stopped, this click may be the first to notice the deadline.
        so_far = so_far.then(tick(so_far.decision, now))
    return so_far.then(_refuse(so_far.decision, person, now, doing, why))


def _refuse(decision: Decision, person: Person, now: datetime, doing: str, why: str) -> Transition:
    event = {"via": person.via, "details": {"tried": doing, "round": person.round}}
    return refuse(decision, now, Reason(why), by=person.name, event=event)
