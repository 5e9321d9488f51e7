"""Who must approve once the policy has changed: whatever either version demands, and never less."""

from collections.abc import Iterator, Sequence

from signoff.policies.people import Person, groups_in, identity, roles_in, spelling
from signoff.policies.policy import NOBODY, Policy
from signoff.policies.requirements import aliases_of, principals
from signoff.schemas.decision import Decision, Vote
from signoff.schemas.evaluation import Need, Requirements, Role


def tightened(
    decision: Decision, old: Requirements, new: Requirements, policy: Policy
) -> Requirements:
    """The channel and the deadline stay, and so does the place of each need, which votes name."""

    def person(name: str) -> str:
        return spelling(policy._aliases.get(spelling(name), name))

    def narrowed(role: Role, now: Sequence[str]) -> Role:
        still = set(map(person, now))
        return Role(name=role.name, members=tuple(m for m in role.members if person(m) in still))

    def if_kept(role: Role | None, now: Role | None) -> Role | None:
        return narrowed(role, now.members) if role and now else None

    asked = {need.role.name: need for need in new.needs if need.role != NOBODY}
    successors = [member for need in new.needs for member in need.role.members]  # If it is gone.
    needs = [
        Need(
            role=narrowed(need.role, policy.roles.get(need.role.name, successors)),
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
            "override": if_kept(old.override, new.override),
            "escalate_to": escalate_to,
            "escalate_after": old.escalate_after if escalate_to else None,
        }
    )
    names = [*principals(decision.request), *(m for role in roles_in(merged) for m in role.members)]
    return merged.model_copy(update={"people": aliases_of(policy._aliases, names)})


def standing_votes(decision: Decision, old: Requirements, new: Requirements) -> Iterator[Vote]:
    """The votes that still count, each for the needs that it now meets."""
    barred = _barred(decision, new)
    for vote in decision.votes:
        meets = [i for i in vote.meets if _still_in(vote.by, decision, i, old, new)]
        added = range(len(old.needs), len(new.needs))
        meets += [i for i in added if Person(vote.by, "").holds(new.needs[i].role, new)]
        if meets and (me := identity(vote.by, new)) not in barred:
            barred.add(me)  # Two names may have become one person.
            yield vote.model_copy(update={"meets": tuple(meets)})


def override_stands(decision: Decision, old: Requirements, new: Requirements) -> bool:
    [name] = decision.decided_by
    return identity(name, new) not in _barred(decision, new) and _still_in(
        name, decision, None, old, new
    )


def _barred(decision: Decision, requirements: Requirements) -> set[str]:
    editors = () if requirements.editor_may_approve else decision.modified_by
    return {identity(name, requirements) for name in (*principals(decision.request), *editors)}


def _still_in(
    name: str, decision: Decision, need: int | None, old: Requirements, new: Requirements
) -> bool:
    """For a need, or else for overriding. Only Slack knows who is in a group, so someone who was
    not named keeps their place for as long as every group does."""

    def role(requirements: Requirements) -> Role:
        roles = [requirements.override if need is None else requirements.needs[need].role]
        roles.append(requirements.escalate_to if need == 0 and decision.escalated else None)
        return Role(name="", members=tuple(m for one in roles if one for m in one.members))

    person, then, now = Person(name, ""), role(old), role(new)
    if person.holds(now, new):
        return True
    groups = groups_in([then])
    return bool(groups) and not person.holds(then, old) and groups <= set(now.members)
