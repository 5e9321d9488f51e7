"""What a person's answer does. An answer that is not taken is audited, and says why."""

from collections.abc import Callable
from datetime import datetime

from signoff.errors import InvalidAction
from signoff.machine.clock import require_answer, tick
from signoff.machine.transitions import Transition, change, end
from signoff.policies.masking import Mask
from signoff.policies.people import Person, identity, progress
from signoff.policies.requirements import principals
from signoff.schemas.actions import Action
from signoff.schemas.decision import Change, Decision, Selection, Status, Vote
from signoff.schemas.defaults import as_run
from signoff.schemas.evaluation import Requirements
from signoff.schemas.formats import require_formats
from signoff.schemas.parameters import properties

Act = Callable[[Decision, Person, datetime], Transition]
"""Any of the answers here, with its own arguments bound."""

MAX_TEXT = 3000
"""The longest reason or feedback, which is also the most that a Slack input holds."""


def approve(decision: Decision, person: Person, now: datetime, *, reason: str = "") -> Transition:
    if refused := _gate(decision, person, now, "approve", reason):
        return refused
    requirements = _requirements(decision)
    vote = Vote(by=person.name, at=now, meets=person.meets(decision, requirements))
    decision = decision.model_copy(update={"votes": (*decision.votes, vote)})
    event = {"via": person.via, "details": {"reason": reason} if reason else {}}
    if lacking := [(n, voters) for n, voters in progress(decision) if len(voters) < n.quorum]:
        counts = ", ".join(
            f"{len(v)} of {need.quorum} from {need.role.name}" for need, v in lacking
        )
        why = f"approved by {person.name}; so far {counts}"
        return change(decision, now, "voted", why, by=person.name, shown=True, event=event)
    voters = tuple(vote.by for vote in decision.votes)
    why = f"approved by {', '.join(voters)}"
    if decision.changes:
        why += f", as modified by {', '.join(decision.modified_by)}"
    return end(
        decision,
        now,
        Status.APPROVED,
        why,
        by=person.name,
        shown=True,
        event=event,
        decided_by=voters,
    )


def override(decision: Decision, person: Person, now: datetime, *, reason: str) -> Transition:
    """Settle tier 3 alone, whatever the quorum."""
    if refused := _gate(decision, person, now, "override", reason):
        return refused
    if not reason.strip():
        return _refuse(decision, person, now, "override", "An override needs a reason.")
    return change(
        decision,
        now,
        "override",
        f"approved by {person.name} as an override: {reason.strip()}",
        by=person.name,
        shown=True,
        event={"via": person.via},
        status=Status.APPROVED,
        decided_by=(person.name,),
    )


def deny(
    decision: Decision, person: Person, now: datetime, *, reason: str = "", instead: str = ""
) -> Transition:
    """One denial ends it, however many have approved."""
    if refused := _gate(decision, person, now, "deny", reason, instead):
        return refused
    reason, instead = reason.strip(), instead.strip()
    return end(
        decision,
        now,
        Status.DENIED,
        f"denied by {person.name}" + (f": {reason}" if reason else ""),
        by=person.name,
        shown=True,
        event={"via": person.via, "details": {"instead": instead} if instead else {}},
        decided_by=(person.name,),
        instead=instead,
    )


def modify(decision: Decision, person: Person, now: datetime, *, action: Action) -> Transition:
    """Start a round with an edit or a substitute, written from the masked view.

    Raises InvalidAction if the new action is not in the space, or is no change at all.
    """
    if refused := _gate(decision, person, now, "modify"):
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
    return change(
        _next_round(decision, person, now),
        now,
        "modified",
        f"modified by {person.name}",
        by=person.name,
        event={"via": person.via, "action": mask.action(action)},
        status=Status.REVIEWING,
        action=action,
    )


def send_back(decision: Decision, person: Person, now: datetime, *, feedback: str) -> Transition:
    """Modify in words: the model proposes again or, without one, the agent is left to."""
    if refused := _gate(decision, person, now, "modify", feedback):
        return refused
    if not (feedback := feedback.strip()):
        raise InvalidAction("nothing was changed")
    if not _requirements(decision).can_replan:
        reason = f"change this: {feedback}" if len(feedback) < 1000 else "it needs changes"
        return deny(decision, person, now, reason=reason, instead=feedback)
    return change(
        _next_round(decision, person, now, feedback),
        now,
        "modified",
        f"sent back to the model by {person.name}: {feedback}",
        by=person.name,
        event={"via": person.via},
        status=Status.SELECTING,
        selection=Selection(),
    )


def begin(decision: Decision, person: Person, now: datetime, *, doing: str) -> Transition:
    """Someone pressed a button that only opens a dialog."""
    return _gate(decision, person, now, doing) or _object(decision, person, now, doing)


def unseen(
    decision: Decision, person: Person, now: datetime, *, doing: str, how: str
) -> Transition:
    """For an approval that names no round, and so may be of an action that has changed since.

    `how` says how to name one, with {} for its number.
    """
    if refused := _gate(decision, person, now, doing):
        return refused
    requirements = _requirements(decision)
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


def may_answer(decision: Decision, person: Person, now: datetime) -> bool:
    """Whether it is waiting for this person."""
    return not _untimely(decision, person, now) and any(
        _not_permitted(decision, person, doing) is None for doing in ("approve", "override")
    )


def _requirements(decision: Decision) -> Requirements:
    assert decision.requirements is not None
    return decision.requirements


def _spelled_out(action: Action, decision: Decision) -> Action:
    """An argument that an edit leaves out would run as its default, so that must be governed."""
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
    made = Change(
        round=decision.round, by=person.name, at=now, before=decision.action, feedback=feedback
    )
    fresh = {"votes": (), "reminders": 0, "escalated": False, "delivery": None, "expires_at": None}
    return decision.model_copy(
        update={**fresh, "round": decision.round + 1, "changes": (*decision.changes, made)}
    )


def _object(decision: Decision, person: Person, now: datetime, doing: str) -> Transition:
    """Once anyone has reached for Deny or Modify, silence no longer means yes."""
    if doing not in ("deny", "modify"):
        return Transition(decision)
    why = f"{person.name} pressed {doing.title()}"
    return require_answer(decision, now, "objected", why, by=person.name, event={"via": person.via})


def _gate(
    decision: Decision, person: Person, now: datetime, doing: str, *texts: str
) -> Transition | None:
    """The refusal, if this person may not do this now."""
    so_far = _object(decision, person, now, doing)
    why = _untimely(so_far.decision, person, now) or _not_permitted(decision, person, doing)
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
    refused = change(decision, now, "refused", why, by=person.name, event=event)
    return Transition(decision, refused.events, refusal=why)


def _untimely(decision: Decision, person: Person, now: datetime) -> str | None:
    if decision.status is Status.EXPIRED:
        return "This request has expired, so it is too late to answer."
    if decision.ended:
        by = f" by {', '.join(decision.decided_by)}" if decision.decided_by else ""
        verb = "has already" if decision.status in ("failed", "abstained") else "was already"
        return f"This request {verb} {decision.status}{by}."
    if person.round not in (None, decision.round):
        return (
            f"That was round {person.round}, but the request has been modified and is now in "
            f"round {decision.round}. Answer the newest one."
        )
    if decision.status is not Status.WAITING or decision.expires_at is None:
        return f"This request is not waiting for an answer yet: it is {decision.status}."
    if now >= decision.expires_at:
        if _requirements(decision).on_timeout == "approve":
            return "The deadline has passed, so it is too late to answer."
        return "This request has expired, so it is too late to answer."
    return None


def _not_permitted(decision: Decision, person: Person, doing: str) -> str | None:
    requirements = _requirements(decision)
    me = identity(person.name, requirements)
    in_role = bool(person.meets(decision, requirements))
    overrides = person.holds(requirements.override, requirements)
    if doing == "override" and not overrides:
        if requirements.override is None:
            return "This request allows no override."
        return f"Only the role {requirements.override.name} can override, and you are not in it."
    if doing == "approve" and overrides and not in_role:
        return "You are not one of its approvers, but you can override it, giving a reason."
    if not (in_role or overrides):
        if unknown := sorted(group for group, found in person.groups.items() if found is None):
            return (
                f"Slack could not say who is in the user group {', '.join(unknown)}, so you are "
                "not permitted to answer for now. Try again shortly."
            )
        if not any(need.role.members for need in requirements.needs):
            return "Nobody is permitted to answer this request: its policy names no approver."
        roles = " or ".join(need.role.name for need in requirements.needs)
        return f"You are not permitted to answer this request: it needs the role {roles}."
    if doing in ("approve", "override"):
        if me in (identity(name, requirements) for name in principals(decision.request) if name):
            return "This request was made on your behalf, so someone else must approve it."
        editors = (identity(name, requirements) for name in decision.modified_by)
        if not requirements.editor_may_approve and me in editors:
            return "You modified this request, so someone else must approve it."
    if doing == "approve" and any(identity(v.by, requirements) == me for v in decision.votes):
        return "You have already approved this. It is waiting for someone else."
    if doing == "modify" and not requirements.can_modify:
        why = "a tier 4 request" if decision.tier == 4 else "the last round"
        return f"This is {why}, so it cannot be modified. Approve it or deny it."
    return None
