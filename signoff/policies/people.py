"""Who someone is, and which of a decision's roles they hold."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from signoff.policies.names import (
    claimed_in,
    is_address,
    is_as_spelled,
    is_group,
    is_slack_id,
    may_be_group,
    may_be_slack_id,
    provider_group,
    spelling,
    subject_in,
)
from signoff.schemas.decision import Change, Decision, Vote
from signoff.schemas.evaluation import Need, Requirements, Role


class Owner(NamedTuple):
    """What Slack said of an e-mail address."""

    id: str = ""
    active: bool = False
    """Neither deactivated nor a bot."""
    problem: str = ""
    """Why Slack did not say."""
    in_doubt: bool = False
    """It should have. To an app that was never allowed to ask, an address is only a name."""


@dataclass(frozen=True)
class Person:
    """Someone who answers."""

    name: str
    via: str
    round: int | None = None
    """The round that they were shown. None stands for the current one."""
    groups: Mapping[str, Set[str] | None] = field(default_factory=dict)
    """The members of each Slack user group, or None where Slack could not say."""
    vouched: frozenset[str] = frozenset()
    """What the channel has proof of, spelled as a role's members: other names, and groups.

    It may also hold names that they only claim: see `names.claim_to`.
    """
    owners: Mapping[str, Owner] = field(default_factory=dict)
    """Of the addresses that have been looked up."""

    @classmethod
    def behind(cls, act: Vote | Change) -> Self:
        return cls(act.by, "", vouched=frozenset(act.vouched))

    def holds(self, role: Role | None, requirements: Requirements) -> bool:
        if role is None:
            return False
        mine = {identity(name, requirements) for name in self.names(requirements)}
        return any(self._is(member, mine, requirements) for member in role.members)

    def _is(self, member: str, mine: set[str], requirements: Requirements) -> bool:
        if group := provider_group(member):
            return group in map(provider_group, self.vouched)
        if (found := self.groups.get(member)) is not None:
            return any(identity(name, requirements) in mine for name in found)
        return not is_group(member) and identity(member, requirements) in mine

    def names(self, requirements: Requirements) -> list[str]:
        """Their own, those that are vouched for, and the addresses that they own in Slack."""
        names = [self.name, *sorted(filter(_is_further_name, self.vouched))]
        if self.owners:
            mine = {identity(name, requirements) for name in names}
            active = ((address, one.id) for address, one in self.owners.items() if one.active)
            names += [address for address, id in active if identity(id, requirements) in mine]
        return names

    def possible_names(self, requirements: Requirements) -> list[str]:
        """With those that they only claim, so it is for keeping people out."""
        return [*self.names(requirements), *sorted(filter(None, map(claimed_in, self.vouched)))]

    def proven(self, requirements: Requirements) -> tuple[str, ...]:
        """For their vote to keep: their further names, and those of their groups that it names."""
        named = provider_groups_in(roles_in(requirements))
        groups = named.intersection(map(provider_group, self.vouched))
        names = set(map(spelling, self.names(requirements))) - {spelling(self.name)}
        return tuple(sorted(names.union(groups, filter(claimed_in, self.vouched))))

    def is_among(self, names: Iterable[str], requirements: Requirements) -> bool:
        """Whether any of these may be them. That can bar them, and never lets them in."""
        mine = self.possible_names(requirements)
        selves = {identity(name, requirements) for name in (*mine, *_subjects(mine))}
        links = [
            {identity(address, requirements), identity(owner.id, requirements)}
            for address, owner in self.owners.items()
            if owner.id
        ]
        while more := [link for link in links if link & selves and link - selves]:
            selves = selves.union(*more)
        return any(identity(name, requirements) in selves for name in names)

    def may_be_in_slack(self, requirements: Requirements) -> bool:
        return self.via == "slack" or _may_be_in_slack(self.names(requirements), requirements)

    def to_tell_from(self, names: list[str], requirements: Requirements) -> set[str]:
        """The addresses whose owners could show them to be among these."""
        theirs = unjoined_addresses(names, requirements)
        mine = unjoined_addresses(self.possible_names(requirements), requirements)
        found = theirs if theirs and self.may_be_in_slack(requirements) else set()
        return found | mine if mine and _may_be_in_slack(names, requirements) else found

    def meets(self, decision: Decision, requirements: Requirements) -> tuple[int, ...]:
        """The needs that their approval counts towards. Escalation widens the first."""
        stands_in = decision.escalated and self.holds(requirements.escalate_to, requirements)
        return tuple(
            index
            for index, need in enumerate(requirements.needs)
            if self.holds(need.role, requirements) or (index == 0 and stands_in)
        )


def _is_further_name(vouched: str) -> bool:
    """A provider's users may choose their own text, so it must not be spelled into another's."""
    return not (provider_group(vouched) or claimed_in(vouched)) and is_as_spelled(vouched)


def _subjects(names: Iterable[str]) -> Iterable[str]:
    """An agent may well say for whom it acts by the bare subject."""
    return filter(None, map(subject_in, names))


def _may_be_in_slack(names: list[str], requirements: Requirements) -> bool:
    return any(map(may_be_slack_id, (*names, *every_name(names, requirements))))


def names_behind(acts: Iterable[Vote | Change], requirements: Requirements) -> list[str]:
    """Every name that may be that of one of these voters or editors."""
    return [name for act in acts for name in Person.behind(act).possible_names(requirements)]


def barred_editors(decision: Decision, requirements: Requirements) -> list[str]:
    return [] if requirements.editor_may_approve else names_behind(decision.changes, requirements)


def identity(name: str, requirements: Requirements) -> str:
    """One spelling for each person, whichever of their names is used and in whatever case."""
    folded = spelling(name)
    return spelling(requirements.people.get(folded, folded))


def every_name(names: Iterable[str], requirements: Requirements) -> set[str]:
    """Spelled, and with their aliases."""
    meant = {identity(name, requirements) for name in names}
    return meant | {alias for alias, who in requirements.people.items() if spelling(who) in meant}


def unjoined_addresses(names: Iterable[str], requirements: Requirements) -> set[str]:
    """The addresses of these people, but for those whose Slack id `people` gives."""
    every = every_name((name for name in names if not provider_group(name)), requirements)
    if not (addresses := set(filter(is_address, every))):
        return addresses
    joined = {identity(name, requirements) for name in every - addresses if is_slack_id(name)}
    return {address for address in addresses if identity(address, requirements) not in joined}


def groups_in(roles: Iterable[Role]) -> set[str]:
    """The members that Slack may know as user groups."""
    return {member for role in roles for member in role.members if may_be_group(member)}


def provider_groups_in(roles: Iterable[Role]) -> set[str]:
    return {group for role in roles for member in role.members if (group := provider_group(member))}


def addresses_in(roles: Iterable[Role], requirements: Requirements) -> set[str]:
    """Those through which a member of Slack may hold one of these roles."""
    return unjoined_addresses((member for role in roles for member in role.members), requirements)


def admits_anyone(roles: list[Role]) -> bool:
    """Whether they name a group of either kind, in which any name may be."""
    return bool(groups_in(roles) or provider_groups_in(roles))


def admits_unnamed(requirements: Requirements) -> bool:
    """Whether someone may answer under a name that is neither a member's nor an alias."""
    roles = roles_in(requirements)
    return admits_anyone(roles) or bool(addresses_in(roles, requirements))


def roles_in(requirements: Requirements) -> list[Role]:
    others = (requirements.override, requirements.escalate_to)
    return [*(need.role for need in requirements.needs), *filter(None, others)]


def progress(decision: Decision) -> list[tuple[Need, list[str]]]:
    """Each need, and who has approved towards it in this round."""
    needs = decision.requirements.needs if decision.requirements else ()
    return [
        (need, [vote.by for vote in decision.votes if index in vote.meets])
        for index, need in enumerate(needs)
    ]
