"""Who must approve, where, and for how long."""

import html
import re
from collections.abc import Sequence

from signoff.policies.names import spelling
from signoff.policies.people import admits_unnamed, every_name, roles_in
from signoff.policies.policy import Policy
from signoff.schemas.config import Rule
from signoff.schemas.evaluation import Grants, Need, Requirements, Role
from signoff.schemas.request import Request

_PIECES = re.compile(r"[<>()|,;:]")
_NAMED = re.compile(r"[\w.+-]*@[\w.@+-]*\w|(?i:\b[UW](?=[A-Z]*\d)[A-Z0-9]{4,}\b)|\b[UW][A-Z]{8,}\b")


def requirements_for(
    policy: Policy,
    request: Request,
    tier: int,
    rules: Sequence[Rule],
    *,
    may_lapse: bool,
    steered: bool = False,
    round: int,
    earlier: Requirements | None,
) -> Requirements:
    """`rules` are those that fired. Unless `may_lapse`, silence never approves.

    A later round asks for no less than the `earlier` one, so no edit can shed an approver.
    Nor can a proposer that has `steered` an action into tier 4, by what it claims or omits.
    """
    section = policy.escalation if tier == 4 and policy.escalation else policy.approval
    quorums = [section.quorum, *(rule.quorum or 1 for rule in rules if not rule.role)]
    added = [Need(role=policy._role(r.role), quorum=r.quorum or 1) for r in rules if r.role]
    first = added[0].role if added and not section.role else policy._role(section.role)
    if steered:
        quorums.append(policy.approval.quorum)
    if earlier:
        quorums.append(earlier.needs[0].quorum)
        # Only the tier 3 role is ever let go, and only when tier 4's takes its place.
        lower = policy._role(policy.approval.role).name
        replaced = section is policy.escalation and earlier.needs[0].role.name == lower
        successors = [
            member for role in (first, *(n.role for n in added)) for member in role.members
        ]
        added += [
            Need(role=still_in(policy, need.role, successors), quorum=need.quorum)
            for need in (earlier.needs[1:] if replaced else earlier.needs)
        ]
    anyway = any(rule.role == first.name and rule.floor < 4 for rule in rules)
    if (steered or earlier) and anyway and policy.approval.role:
        # Tier 4's role was needed anyway, so it cannot also stand in for tier 3's.
        added.append(Need(role=policy._role(policy.approval.role), quorum=policy.approval.quorum))
    needs = {first.name: Need(role=first, quorum=max(quorums))}
    for need in added:
        known = needs.setdefault(need.role.name, need)
        needs[need.role.name] = Need(role=known.role, quorum=max(known.quorum, need.quorum))

    override = policy._role(section.override_role) if section.override_role and tier == 3 else None
    escalate_to = policy._role(section.escalate_to) if section.escalate_to else None
    trusting = (section, policy.approval, earlier)
    found = Requirements(
        channel=channel_for(policy, tier, rules),
        timeout=section.timeout,
        on_timeout=section.on_timeout if may_lapse and tier == 3 and round == 1 else "expire",
        needs=tuple(needs.values()),
        can_modify=tier == 3 and round < policy.max_rounds,
        can_replan=policy._uses_model,
        editor_may_approve=all(one.editor_may_approve for one in trusting if one),
        override=override,
        remind_every=section.remind_every,
        escalate_after=section.escalate_after,
        escalate_to=escalate_to,
        routine=may_lapse and tier == 3,
        grants=Grants(**dict(policy.grants)) if policy.grants else None,
    )
    return found.model_copy(update={"people": aliases_of(policy, found, principals(request))})


def still_in(policy: Policy, role: Role, successors: Sequence[str]) -> Role:
    """An older version's role, less those who have left. If it is gone, `successors` are it."""
    return narrowed(policy, role, policy.roles.get(role.name, successors))


def narrowed(policy: Policy, role: Role, members: Sequence[str]) -> Role:
    def person(name: str) -> str:
        return spelling(policy._aliases.get(spelling(name), name))

    still = set(map(person, members))
    return Role(name=role.name, members=tuple(m for m in role.members if person(m) in still))


def channel_for(policy: Policy, tier: int, rules: Sequence[Rule]) -> str | None:
    """That of the highest rule that names one. Tier 4's own outranks those of lower rules."""
    named = [(rule.floor, rule.channel) for rule in rules if rule.channel]
    if tier == 4 and policy.escalation and policy.escalation.channel:
        named.append((4, policy.escalation.channel))
    return max(named, key=lambda one: one[0])[1] if named else policy.approval.channel


def principals(request: Request) -> list[str]:
    """Whomever `on_behalf_of` may mean: all of it, and each name, id or address within it."""
    text = html.unescape(request.on_behalf_of or "")
    return [name for name in (text, *_PIECES.split(text), *_NAMED.findall(text)) if name.strip()]


def aliases_of(policy: Policy, requirements: Requirements, barred: list[str]) -> dict[str, str]:
    """Only the people who may matter, since each waiting decision keeps its own copy."""
    if not (aliases := policy._aliases):
        return aliases
    whole = requirements.model_copy(update={"people": aliases})
    if admits_unnamed(whole):
        return aliases
    members = (member for role in roles_in(requirements) for member in role.members)
    kept = every_name([*barred, *members], whole)
    return {alias: person for alias, person in aliases.items() if alias in kept}
