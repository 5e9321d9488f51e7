"""A burst is similar requests that share one card. This is what Redis holds of it.

    signoff:burst:ID        string   a Burst; expires
    signoff:decision:ID     hash     `burst` names the one that it has joined

Both are beside the record, since a released client drops from that what it does not know.
"""

import secrets
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any, NamedTuple, Self

from pydantic import ConfigDict, Field

from signoff.channels import words
from signoff.errors import NotFound
from signoff.machine.routine import likeness, singled_out
from signoff.schemas.base import Model
from signoff.schemas.decision import Decision, Status
from signoff.schemas.record import FIRST_OUTLET, Record
from signoff.schemas.values import decode
from signoff.store import keys
from signoff.store.connection import Command, Guard
from signoff.store.decisions import Store, Unreadable, Write
from signoff.store.jobs import issue

ROUND = 1
"""The only one that a burst shows. What a person has modified gets a card of its own."""
MOST = 100
"""As many members as a menu holds."""
WAITING, ALONE, MODIFIED, GONE = "waiting", "alone", "modified", "gone"
"""What has become of a member, unless it is an ending."""
_FIELD = "burst"


class Member(Model):
    id: str
    shown: str = ""
    """Its `mark` when the card was last drawn."""
    alone: bool = False
    """It has left for a card of its own, and never comes back."""


class Size(Model):
    """What the members' arguments take up, kept so that one can join without reading the rest."""

    total: int = 0
    shared: dict[str, int] = Field(default_factory=dict)
    """By digest, the arguments that are the same for all."""


class Burst(Model):
    model_config = ConfigDict(extra="allow")

    id: str
    kind: str
    members: tuple[Member, ...]
    """Only ever added to, so that a position means one request for good."""
    size: Size
    formed_at: datetime
    kept_until: datetime
    place: tuple[str, str] | None = None
    """The card's channel and time stamp."""
    drawn: str = ""
    """A digest of the blocks that Slack holds."""
    asked: int = 0
    """How often it has needed drawing for a reason that no member's record shows."""
    served: int = 0
    caller: str = ""
    """The ticket of the job that is calling Slack, for as long as that job has its lease."""
    cards_lost: int = 0
    reminders: int = 0
    escalated: bool = False

    @classmethod
    def new(cls, kind: str, now: datetime, kept_for: timedelta) -> Self:
        id, until = secrets.token_hex(8), now + kept_for
        return cls(id=id, kind=kind, members=(), size=Size(), formed_at=now, kept_until=until)

    @property
    def over(self) -> bool:
        return all(one.shown and not one.shown.startswith(WAITING) for one in self.members)

    def member(self, decision_id: str) -> Member | None:
        return next((one for one in self.members if one.id == decision_id), None)

    def but(self, **updates: Any) -> Self:
        return self.model_copy(update=updates)

    def without(self, ids: Iterable[str]) -> Self:
        leaving = set(ids)
        members = (
            one.model_copy(update={"alone": True}) if one.id in leaving else one
            for one in self.members
        )
        return self.but(members=tuple(members), asked=self.asked + 1)

    def storing(self) -> Command:
        return ("SET", key(self.id), self.to_json(), "EXAT", int(self.kept_until.timestamp()) + 1)


class Row(NamedTuple):
    """A member as it stands."""

    position: int
    id: str
    fate: str
    decision: Decision | None = None
    """None once it has left the burst, or Redis."""

    @property
    def mark(self) -> str:
        """Changes whenever what the card says of it does."""
        if self.fate != WAITING or (one := self.decision) is None or one.evaluation is None:
            return self.fate
        seen = (one.evaluation.to_json(), one.masked, one.unmasked, str(one.expires_at))
        return f"{WAITING}:{keys.digest(*seen)[:8]}"


def key(burst_id: str) -> str:
    return f"signoff:burst:{burst_id}"


def kind_of(decision: Decision) -> str | None:
    """Equal for those that may share a card. None if it needs its own."""
    requirements = decision.requirements
    if decision.status is not Status.WAITING or decision.round != ROUND or singled_out(decision):
        return None
    if requirements is None or not requirements.channel or decision.action is None:
        return None
    needs = [need.to_json() for need in requirements.needs]
    option = decision.request.space.option(decision.action.name)
    # The card says once, for all of them, what the action is and does.
    action = [words.title(decision.action), option.description if option else ""]
    return keys.digest(likeness(decision), action, requirements.channel, needs)


def row_of(burst: Burst, decision: Decision) -> Row:
    position = [one.id for one in burst.members].index(decision.id)
    if burst.members[position].alone:
        return Row(position, decision.id, ALONE)
    if decision.round != ROUND:
        return Row(position, decision.id, MODIFIED)
    if decision.ended:
        ending = words.withdrawal(decision) or decision.status.value
        return Row(position, decision.id, ending, decision)
    if kind_of(decision) != burst.kind:
        return Row(position, decision.id, ALONE)
    return Row(position, decision.id, WAITING, decision)


def rows(store: Store, burst: Burst) -> list[Row]:
    ids = [one.id for one in burst.members]
    found = {one.id: one for one in store.readable(ids, archived=False)}

    def absent(position: int, member: Member) -> Row:
        known = member.shown and not member.shown.startswith(WAITING)
        return Row(position, member.id, member.shown if known else GONE)

    return [
        row_of(burst, found[member.id]) if member.id in found else absent(position, member)
        for position, member in enumerate(burst.members)
    ]


def joined(store: Store, decision_id: str) -> str:
    """The id of its burst, which may be gone by now. Empty if it never joined one."""
    return str((store.call("HGET", keys.decision(decision_id), _FIELD) or b"").decode())


def enrolling(burst: Burst, decision_id: str) -> tuple[list[Guard], Command]:
    record = keys.decision(decision_id)
    guards: list[Guard] = [("1", ("EXISTS", record)), ("", ("HGET", record, _FIELD))]
    return guards, ("HSET", record, _FIELD, burst.id)


def read(store: Store, burst_id: str) -> tuple[Burst | None, Guard]:
    """With a guard that holds until it changes."""
    raw = store.call("GET", key(burst_id)) if burst_id else None
    burst = Burst.model_validate(decode(raw)) if raw else None
    return burst, (raw.decode() if raw else "", ("GET", key(burst_id)))


def find(store: Store, burst_id: str) -> Burst | None:
    return read(store, burst_id)[0]


def change(store: Store, burst_id: str, edit: Callable[[Burst], Burst | None]) -> Burst | None:
    """Save what `edit` makes of the latest version, if anything. It may run many times."""
    while True:
        burst, unchanged = read(store, burst_id)
        if burst is None or (edited := edit(burst)) is None:
            return None
        if store.commit([unchanged], [edited.storing()]):
            return edited


def wake(store: Store, ids: Iterable[str]) -> None:
    """Have these members look again at what Slack is owed."""

    def woken(record: Record, now: datetime) -> Write:
        job = record.job(FIRST_OUTLET)
        # A job that is running may have read the burst already. Any write makes it read again.
        running = job is not None and job.state in ("sent", "leased")
        return Write(
            record if running else record.with_job(FIRST_OUTLET, issue(record, FIRST_OUTLET, now))
        )

    for decision_id in ids:
        with suppress(NotFound, Unreadable):
            if loaded := store.live(decision_id):
                store.update(decision_id, woken, loaded)
