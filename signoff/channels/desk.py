"""Where people's answers are taken, whichever channel brought them."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import partial

from signoff.channels.slack.api import Slack
from signoff.channels.slack.user_groups import Members, UserGroups
from signoff.logs import log
from signoff.machine.answers import Act, unwarned
from signoff.machine.edges import Transition
from signoff.machine.permission import may_answer
from signoff.policies.people import Person, groups_in, identity, progress, roles_in
from signoff.schemas.decision import Decision, Status
from signoff.schemas.evaluation import Requirements, Role
from signoff.store import keys
from signoff.store.decisions import Store


class Desk:
    def __init__(self, store: Store, slack: Slack | None) -> None:
        self.store = store
        self._groups = UserGroups(store, slack)

    def answer(
        self,
        decision_id: str,
        *acts: Act,
        name: str,
        via: str,
        round: int | None = None,
        vouched: frozenset[str] = frozenset(),
    ) -> Transition:
        """Apply some of `machine.answers` in turn, until one has a `refusal`.

        Each is tried without Slack first, and again if a user group could change what it does.
        """
        groups: Members = {}
        wanted: set[str] = set()
        seen: Decision | None = None

        def step(act: Act, decision: Decision, now: datetime) -> Transition:
            nonlocal round, wanted, seen
            seen = decision if seen is None else seen
            # Losing a race to a modification must not carry this answer into the new round.
            round = decision.round if round is None else round
            person = Person(name.strip(), via, round, groups, vouched)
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
            if wanted and done.refusal:  # A press of Deny must stop a time-out from approving now.
                kept = tuple(event for event in done.events if event.kind != "refused")
                return Transition(done.decision, kept)
            return Transition(decision) if wanted else done

        for act in acts:
            done = self.store.answer(decision_id, partial(step, act))
            while wanted:
                groups.update(self._groups.members(wanted))
                done = self.store.answer(decision_id, partial(step, act))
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
        groups: Members = {}
        now, person = self.store.now(), Person(name, "", None, groups, vouched)
        for decision in self.store.newest(keys.status(Status.WAITING)):
            if (requirements := decision.requirements) is None:
                continue
            groups.update(self._groups.members(_namesakes(person, requirements)))
            if not may_answer(decision, person, now):
                wanted = _in_doubt(person, roles_in(requirements), requirements)
                groups.update(self._groups.members(wanted))
            if may_answer(decision, person, now):
                yield decision

    def person(
        self, requirements: Requirements, name: str, vouched: frozenset[str] = frozenset()
    ) -> Person:
        """With all looked up that could give them one of these roles. It is for showing."""
        groups: Members = {}
        person = Person(name, "", None, groups, vouched)
        groups.update(self._groups.members(_namesakes(person, requirements)))
        groups.update(self._groups.members(_in_doubt(person, roles_in(requirements), requirements)))
        return person

    def involves(
        self, decision: Decision, name: str, vouched: frozenset[str] = frozenset()
    ) -> bool:
        """Whether this person holds any of the roles that it names, or named before it ended."""
        requirements = decision.requirements
        if requirements is None:
            return False
        groups: Members = {}
        roles, person = roles_in(requirements), Person(name, "", None, groups, vouched)
        groups.update(self._groups.members(_namesakes(person, requirements)))
        if not any(person.holds(role, requirements) for role in roles):
            groups.update(self._groups.members(_in_doubt(person, roles, requirements)))
        return any(person.holds(role, requirements) for role in roles)


def _namesakes(person: Person, requirements: Requirements) -> set[str]:
    """What may be a group and bears this very name, since nobody answers as a group."""
    me = identity(person.name, requirements)
    unasked = groups_in(roles_in(requirements)) - person.groups.keys()
    return {member for member in unasked if identity(member, requirements) == me}


def _in_doubt(person: Person, roles: Iterable[Role], requirements: Requirements) -> set[str]:
    """The groups, not yet looked up, through which they might hold more of these roles."""
    others = (role for role in roles if not person.holds(role, requirements))
    return groups_in(others) - person.groups.keys()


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
