"""Whether this person may answer this round now and, if not, what they are told."""

from datetime import datetime

from signoff.policies.people import Person, identity
from signoff.policies.requirements import principals
from signoff.schemas.decision import Decision, Status
from signoff.schemas.evaluation import Requirements


def may_answer(decision: Decision, person: Person, now: datetime) -> bool:
    """Whether it is waiting for this person."""
    return not untimely(decision, person, now) and any(
        not_permitted(decision, person, doing) is None for doing in ("approve", "override")
    )


def requirements_of(decision: Decision) -> Requirements:
    assert decision.requirements is not None
    return decision.requirements


def untimely(decision: Decision, person: Person, now: datetime) -> str | None:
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
        if requirements_of(decision).on_timeout == "approve":
            return "The deadline has passed, so it is too late to answer."
        return "This request has expired, so it is too late to answer."
    return None


def not_permitted(decision: Decision, person: Person, doing: str) -> str | None:
    requirements = requirements_of(decision)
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
