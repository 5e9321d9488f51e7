"""Where people's answers are taken, whichever channel brought them."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime
from functools import partial

from signoff.channels.slack.addresses import Addresses
from signoff.channels.slack.api import Slack
from signoff.channels.slack.user_groups import UserGroups
from signoff.logs import log
from signoff.machine.answers import Act, unwarned
from signoff.machine.edges import Transition
from signoff.machine.permission import barred_names, may_answer
from signoff.policies.directory import Standing
from signoff.policies.names import may_be_group
from signoff.policies.people import Person, addresses_in, groups_in, identity, progress, roles_in
from signoff.schemas.decision import Decision, Status
from signoff.schemas.evaluation import Requirements, Role
from signoff.store import answering, directory, keys
from signoff.store.decisions import Store


class Desk:
    def __init__(self, store: Store, slack: Slack | None) -> None:
        self.store = store
        self.asks_slack = slack is not None
        self._groups = UserGroups(store, slack)
        self._addresses = Addresses(store, slack)

    def answer(
        self,
        decision_id: str,
        *acts: Act,
        name: str,
        via: str,
        round: int | None = None,
        vouched: frozenset[str] = frozenset(),
        along: answering.Along | None = None,
    ) -> Transition:
        """Apply some of `machine.answers` in turn, until one has a `refusal`.

        Each is tried without Slack first, and again if a user group or the owner of an address
        could change what it does.
        """
        known = Person(name.strip(), via, vouched=vouched)
        wanted: set[str] = set()
        seen: Decision | None = None

        def step(act: Act, decision: Decision, now: datetime) -> Transition:
            nonlocal round, wanted, seen
            seen = decision if seen is None else seen
            # Losing a race to a modification must not carry this answer into the new round.
            round = decision.round if round is None else round
            person = replace(known, round=round)
            requirements = decision.requirements
            if requirements is None or decision.ended or round != decision.round:
                wanted = set()
                return act(decision, person, now)
            if wanted := _namesakes(person, requirements):
                return Transition(decision)
            done = act(decision, person, now)
            approves = done.decision.approved or len(done.decision.votes) > len(decision.votes)
            if approves and (warned := unwarned(decision, person, now, seen=seen)).refusal:
                wanted = set()
                return warned
            wanted = _in_doubt(person, _at_stake(decision, done, requirements), requirements)
            if approves:
                wanted |= person.to_tell_from(barred_names(decision), requirements)
            if _bars_them(decision, done, requirements) and person.may_be_in_slack(requirements):
                # The record keeps their address, since a terminal may have no token to ask with.
                wanted |= addresses_in(roles_in(requirements), requirements)
            wanted -= person.owners.keys()
            if wanted and done.refusal:  # A press of Deny must stop a time-out from approving now.
                kept = tuple(event for event in done.events if event.kind != "refused")
                return Transition(done.decision, kept)
            return Transition(decision) if wanted else done

        for act in acts:
            done = answering.answer(self.store, decision_id, partial(step, act), along)
            while wanted:
                known = self._told(known, wanted)
                done = answering.answer(self.store, decision_id, partial(step, act), along)
            if done.refusal:
                break
        log.info(
            "refused" if done.refusal else "answered",
            decision=decision_id,
            round=round,
            via=via,
            status=done.decision.status.value,
        )
        return done

    def waiting_for(self, name: str, vouched: frozenset[str] = frozenset()) -> Iterator[Decision]:
        """The decisions that this person can answer, newest first."""
        now, person = self.store.now(), Person(name, "", vouched=vouched)
        for decision in self.store.newest(keys.status(Status.WAITING)):
            if (requirements := decision.requirements) is None:
                continue
            person = self._told(person, _namesakes(person, requirements))
            if not may_answer(decision, person, now):
                person = self._told(person, _in_doubt(person, roles_in(requirements), requirements))
            if may_answer(decision, person, now):
                yield decision

    def person(
        self, requirements: Requirements, name: str, vouched: frozenset[str] = frozenset()
    ) -> Person:
        """With all looked up that could give them one of these roles. It is for showing."""
        person = Person(name, "", vouched=vouched)
        person = self._told(person, _namesakes(person, requirements))
        return self._told(person, _in_doubt(person, roles_in(requirements), requirements))

    def involves(
        self, decision: Decision, name: str, vouched: frozenset[str] = frozenset()
    ) -> bool:
        """Whether this person holds any of the roles that it names, or named before it ended."""
        requirements = decision.requirements
        if requirements is None:
            return False
        roles, person = roles_in(requirements), Person(name, "", vouched=vouched)
        person = self._told(person, _namesakes(person, requirements))
        if not any(person.holds(role, requirements) for role in roles):
            person = self._told(person, _in_doubt(person, roles, requirements))
        return any(person.holds(role, requirements) for role in roles)

    def name_for(self, subject: str, email: str | None) -> str:
        """The name under which someone from the identity provider answers. `email` is verified."""
        return directory.read(self.store).name_for(subject, email)

    def standing(self, name: str, vouched: frozenset[str] = frozenset()) -> Standing:
        """By the directory that workers have published."""
        published, person = directory.read(self.store), Person(name, "", vouched=vouched)
        everyone = published.everyone
        # Every page asks this, so it waits for Slack only if Slack could know them.
        if person.may_be_in_slack(everyone) or _namesakes(person, everyone):
            person = self.person(everyone, name, vouched)
        return published.standing(person)

    def _told(self, person: Person, wanted: set[str]) -> Person:
        """With what Slack says of these user groups and addresses."""
        if not wanted:
            return person
        groups = self._groups.members(filter(may_be_group, wanted))
        owners = self._addresses.owners(wanted - groups.keys())
        return replace(
            person, groups={**person.groups, **groups}, owners={**person.owners, **owners}
        )


def _namesakes(person: Person, requirements: Requirements) -> set[str]:
    """What may be a group and bears this very name, since nobody answers as a group."""
    me = identity(person.name, requirements)
    unasked = groups_in(roles_in(requirements)) - person.groups.keys()
    return {member for member in unasked if identity(member, requirements) == me}


def _in_doubt(person: Person, roles: Iterable[Role], requirements: Requirements) -> set[str]:
    """The groups and addresses, not yet looked up, through which they might hold more roles."""
    others = [role for role in roles if not person.holds(role, requirements)]
    addresses = addresses_in(others, requirements) - person.owners.keys()
    groups = groups_in(others) - person.groups.keys()
    return groups | addresses if addresses and person.may_be_in_slack(requirements) else groups


def _bars_them(before: Decision, done: Transition, requirements: Requirements) -> bool:
    """Whether this answer keeps its giver from a later approval."""
    after = done.decision
    edited = after.round > before.round and not requirements.editor_may_approve
    return not after.ended and (edited or len(after.votes) > len(before.votes))


def _at_stake(before: Decision, done: Transition, requirements: Requirements) -> list[Role]:
    """The roles that would make more of this answer, were its giver to hold them."""
    if done.refusal:
        return roles_in(requirements)
    after = done.decision
    if after.status is not Status.WAITING or after.votes == before.votes:
        return []
    counted = after.votes[-1].meets
    lacking = {
        index: need.role
        for index, (need, voters) in enumerate(progress(after))
        if len(voters) < need.quorum and index not in counted
    }
    stand_in = requirements.escalate_to if after.escalated and 0 in lacking else None
    return [*lacking.values(), *filter(None, [stand_in])]
