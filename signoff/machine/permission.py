"""Whether this person may answer this round now and, if not, what they are told."""

from datetime import datetime
from typing import NamedTuple

from signoff.policies.people import Person, addresses_in, barred_editors, names_behind, roles_in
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
        why = f"You are not permitted to answer this request: it needs the role {roles}."
        return why + _unread_addresses(person, requirements) if person.owners else why
    if barred := _barred(decision, person, doing):
        return barred
    if doing == "modify" and not requirements.can_modify:
        why = "a tier 4 request" if decision.tier == 4 else "the last round"
        return f"This is {why}, so it cannot be modified. Approve it or deny it."
    return None


def barred_names(decision: Decision) -> list[str]:
    """Whoever is one of these may not approve it."""
    return [name for bar in _bars(decision, "approve") for name in bar.names]


class _Bar(NamedTuple):
    names: list[str]
    because: str
    so: str


def _bars(decision: Decision, doing: str) -> list[_Bar]:
    if doing not in ("approve", "override"):
        return []
    requirements, another = requirements_of(decision), ", so someone else must approve it."
    editors = barred_editors(decision, requirements)
    voters = names_behind(decision.votes if doing == "approve" else (), requirements)
    bars = (
        _Bar(principals(decision.request), "this request was made on your behalf", another),
        _Bar(editors, "you modified this request", another),
        _Bar(voters, "you have already approved this", ". It is waiting for someone else."),
    )
    return [bar for bar in bars if bar.names]


def _barred(decision: Decision, person: Person, doing: str) -> str | None:
    """An address that was not looked up counts for nothing here. The desk sees that each is."""
    requirements, bars = requirements_of(decision), _bars(decision, doing)
    for bar in bars:
        if person.is_among(bar.names, requirements):
            return bar.because.capitalize() + bar.so
    for bar in bars if person.owners else ():
        for address in sorted(person.to_tell_from(bar.names, requirements)):
            if (owner := person.owners.get(address)) and owner.in_doubt:
                return (
                    f"Slack could not say who owns an e-mail address, since {owner.problem}. "
                    f"Without that, Signoff cannot tell whether {bar.because}. Try again shortly."
                )
    return None


def _unread_addresses(person: Person, requirements: Requirements) -> str:
    """What to add for someone who may own an address that a role lists."""
    for address in sorted(addresses_in(roles_in(requirements), requirements)):
        if (owner := person.owners.get(address)) and owner.problem:
            fix = "Try again shortly." if owner.in_doubt else "`signoff doctor` says what to add."
            return (
                " It lists e-mail addresses, and Slack could not say who owns them, "
                f"since {owner.problem}. {fix}"
            )
    return ""
