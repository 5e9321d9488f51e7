"""Who must approve once the policy has changed: whatever either version demands, and never less."""

from collections.abc import Iterator

from signoff.policies.names import is_address, spelling
from signoff.policies.people import (
    Person,
    admits_anyone,
    admits_unnamed,
    barred_editors,
    every_name,
    groups_in,
    identity,
    names_behind,
    provider_groups_in,
    roles_in,
)
from signoff.policies.policy import NOBODY, Policy
from signoff.policies.requirements import aliases_of, narrowed, principals, still_in
from signoff.schemas.decision import Decision, Vote
from signoff.schemas.evaluation import Grants, Need, Requirements, Role


def tightened(
    decision: Decision, old: Requirements, new: Requirements, policy: Policy
) -> Requirements:
    """The channel and the deadline stay, and so does the place of each need, which votes name."""

    def if_kept(role: Role | None, now: Role | None) -> Role | None:
        return narrowed(policy, role, now.members) if role and now else None

    asked = {need.role.name: need for need in new.needs if need.role != NOBODY}
    successors = [member for need in new.needs for member in need.role.members]
    needs = [
        Need(
            role=still_in(policy, need.role, successors),
            quorum=max(need.quorum, asked.pop(need.role.name, need).quorum),
        )
        for need in old.needs
    ]
    escalate_to = if_kept(old.escalate_to, new.escalate_to)
    merged = old.model_copy(
        update={
            "needs": (*needs, *asked.values()),
            "on_timeout": old.on_timeout if new.on_timeout == "approve" else "expire",
            "can_modify": old.can_modify and new.can_modify,
            "editor_may_approve": old.editor_may_approve and new.editor_may_approve,
            "routine": old.routine and new.routine,
            "grants": _lesser(old.grants, new.grants),
            "override": if_kept(old.override, new.override),
            "escalate_to": escalate_to,
            "escalate_after": old.escalate_after if escalate_to else None,
        }
    )
    return merged.model_copy(update={"people": _people(decision, old, merged, policy)})


def _lesser(old: Grants | None, new: Grants | None) -> Grants | None:
    """None if the two disagree about which arguments make a request similar."""
    if old is None or new is None or old.same != new.same:
        return None
    return Grants(up_to=min(old.up_to, new.up_to), uses=min(old.uses, new.uses), same=old.same)


def _people(
    decision: Decision, old: Requirements, new: Requirements, policy: Policy
) -> dict[str, str]:
    """No new alias lets someone in, and no dropped one lets someone approve their own request."""
    barred = _barred_names(decision, new)
    names = [*barred, *(member for role in roles_in(new) for member in role.members)]
    people = dict(aliases_of(policy, new, barred))
    if not admits_anyone(roles_in(new)):  # Or else each name must stay known.
        voters = names_behind(decision.votes, old)
        known = {*old.people, *map(spelling, [*names, *voters])}
        # An address lets in whoever owns it, so those who may not approve need their new names.
        if admits_unnamed(whole := new.model_copy(update={"people": people})):
            known |= every_name([*barred, *voters], whole)
        people = {alias: person for alias, person in people.items() if alias in known}
    for name in barred:
        then = identity(name, old)
        for alias in (alias for alias in old.people if identity(alias, old) == then):
            people[alias] = people.get(spelling(name), name)
    return people


def is_out_of_reach(requirements: Requirements) -> bool:
    """Whether some role has fewer people than its quorum."""
    return any(
        not admits_anyone([need.role])
        and len({identity(name, requirements) for name in need.role.members}) < need.quorum
        for need in requirements.needs
    )


def standing_votes(decision: Decision, old: Requirements, new: Requirements) -> Iterator[Vote]:
    """The votes that still count, each for the needs that it now meets."""
    barred = _barred_names(decision, new)
    for vote in decision.votes:
        person = Person.behind(vote)
        meets = [i for i in vote.meets if _still_in(person, decision, i, old, new)]
        added = range(len(old.needs), len(new.needs))
        meets += [i for i in added if person.holds(new.needs[i].role, new)]
        if meets and not person.is_among(barred, new):
            barred += person.possible_names(new)  # Two names may have become one person.
            yield vote.model_copy(update={"meets": tuple(meets)})


def override_stands(decision: Decision, old: Requirements, new: Requirements) -> bool:
    [name] = decision.decided_by
    person = Person(name, "")
    barred = person.is_among(_barred_names(decision, new), new)
    return not barred and _still_in(person, decision, None, old, new)


def _barred_names(decision: Decision, requirements: Requirements) -> list[str]:
    return [*principals(decision.request), *barred_editors(decision, requirements)]


def _still_in(
    person: Person, decision: Decision, need: int | None, old: Requirements, new: Requirements
) -> bool:
    """For a need, or else for overriding. Only Slack knows who is in a group, so someone who was
    not named keeps their place for as long as every group does."""

    def role(requirements: Requirements) -> Role:
        roles = [requirements.override if need is None else requirements.needs[need].role]
        roles.append(requirements.escalate_to if need == 0 and decision.escalated else None)
        return Role(name="", members=tuple(m for one in roles if one for m in one.members))

    def ways_in(requirements: Requirements) -> set[str]:
        roles = [role(requirements)]
        if need is not None:
            return groups_in(roles)
        # An override leaves no vote, so nothing says what was vouched for.
        addresses = filter(is_address, every_name(roles[0].members, requirements))
        return groups_in(roles).union(provider_groups_in(roles), addresses)

    if person.holds(role(new), new):
        return True
    then = ways_in(old)
    return bool(then) and not person.holds(role(old), old) and then <= ways_in(new)
