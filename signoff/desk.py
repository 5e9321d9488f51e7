"""Where people's answers are taken, whichever channel brought them."""

from collections.abc import Iterator
from datetime import datetime
from functools import cache, partial

from signoff.channels.slack.api import Slack, SlackError
from signoff.logs import log
from signoff.policies.answers import Act, may_answer
from signoff.policies.people import Person, groups_in, is_group, roles_in
from signoff.policies.transitions import Transition
from signoff.schemas.decision import Decision, Status
from signoff.schemas.record import Card, Record
from signoff.schemas.values import decode, encode
from signoff.store import keys
from signoff.store.decisions import Store, Write
from signoff.store.jobs import issue

_GROUP_SECONDS = 60  # Slack allows about 20 look-ups a minute.


class Desk:
    def __init__(self, store: Store, slack: Slack | None) -> None:
        self._store = store
        self._slack = slack

    def answer(
        self,
        decision_id: str,
        *acts: Act,
        name: str,
        via: str,
        round: int | None = None,
    ) -> Transition:
        """Apply some of `policies.answers` in turn, until one has a `refusal`."""
        groups: dict[str, set[str] | None] = {}

        def step(act: Act, decision: Decision, now: datetime) -> Transition:
            nonlocal round
            # Losing a race to a modification must not carry this answer into the new round.
            round = decision.round if round is None else round
            if unknown := groups_in(decision) - groups.keys():
                groups.update({group: self._members(group) for group in unknown})
                now = self._store.now()  # Slack may have taken a while.
            return act(decision, Person(name.strip(), via, round, groups), now)

        for act in acts:
            if (done := self._store.apply(decision_id, partial(step, act))).refusal:
                break
        log.info(
            "refused" if done.refusal else "answered",
            decision=decision_id,
            round=round,
            via=via,
            status=done.decision.status.value,
        )
        return done

    def waiting_for(self, name: str) -> Iterator[Decision]:
        """The decisions that this person can answer, newest first."""
        now, members = self._store.now(), cache(self._members)  # A failed look-up can be slow.
        for decision in self._store.newest(keys.status(Status.WAITING)):
            groups = {group: members(group) for group in groups_in(decision)}
            if may_answer(decision, Person(name, "", None, groups), now):
                yield decision

    def involves(self, decision: Decision, name: str) -> bool:
        """Whether this person holds any of the roles that it names, or named before it ended."""
        requirements = decision.requirements
        if requirements is None:
            return False
        roles = roles_in(requirements)
        named = {member for role in roles for member in role.members if is_group(member)}
        person = Person(name, "", None, {group: self._members(group) for group in named})
        return any(person.holds(role, requirements) for role in roles)

    def adopt(self, decision_id: str, card: Card, *, refused: bool) -> None:
        """Take on a card that was clicked. It may be a duplicate that we never knew had landed."""

        def change(record: Record, now: datetime) -> Write | None:
            place = (card.channel, card.ts)
            others = tuple(c for c in record.posting.cards if (c.channel, c.ts) != place)
            known = [c for c in record.posting.cards if (c.channel, c.ts) == place]
            decision = record.decision
            # Its buttons should be gone by now, so whatever we noted, Slack shows something else.
            stale = decision.ended or card.round < decision.round
            if known and not (known[0].dead or (stale and refused)):
                return None
            adopted = card.model_copy(update={"parts": known[0].parts}) if known else card
            posting = record.posting.model_copy(update={"cards": (*others, adopted)})
            notify = record.notify or issue(record, "notify", now)
            return Write(record.model_copy(update={"posting": posting, "notify": notify}))

        self._store.update(decision_id, change)

    def _members(self, group: str) -> set[str] | None:
        if cached := self._store.call("GET", keys.group(group)):
            return set(decode(cached))
        if self._slack is None:
            return None
        try:
            users = self._slack.call("usergroups.users.list", usergroup=group)["users"]
        except SlackError as error:
            log.warning("group lookup failed", group=group, error=error.code)
            return None
        self._store.call("SET", keys.group(group), encode(users), "EX", _GROUP_SECONDS)
        return set(users)
