"""Giving, listing and revoking timed grants, whichever channel asks."""

import time
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from typing import Literal

from signoff.channels import words
from signoff.channels.desk import Desk
from signoff.machine import grants
from signoff.machine.edges import Transition
from signoff.machine.permission import requirements_of
from signoff.policies.masking import MASKED, Mask
from signoff.policies.people import Person, identity
from signoff.schemas.base import format_duration
from signoff.schemas.decision import SYSTEM, Decision, Status
from signoff.schemas.defaults import as_run
from signoff.schemas.evaluation import Requirements
from signoff.schemas.grants import Grant, Held
from signoff.schemas.values import lookup
from signoff.store import grants as stored
from signoff.store import keys, operations, rechecks, versions
from signoff.store.connection import Command, Guard
from signoff.store.decisions import Store

_USUAL = [timedelta(minutes=minutes) for minutes in (15, 30, 60, 240, 1440)]
_LONGEST_VALUE = 80
_BACKLOG_WITHIN = 2.5


@dataclass(frozen=True)
class Offer:
    up_to: timedelta
    uses: int
    durations: tuple[timedelta, ...]
    """A few to choose from, shortest first. The last is `up_to`."""
    covers: str
    """A masked sentence."""


@dataclass(frozen=True)
class Granted:
    done: Transition
    """With a `refusal`, neither the approval nor the grant was given."""
    grant: Grant | None
    message: str


def offer(decision: Decision) -> Offer | None:
    """What may be granted along with approving it, if anything."""
    if decision.status is not Status.WAITING or grants.ungrantable(decision):
        return None
    limits = grants.limits_of(decision)
    shorter = [usual for usual in _USUAL if usual < limits.up_to]
    return Offer(limits.up_to, limits.uses, (*shorter[-3:], limits.up_to), _covers(decision))


def _covers(decision: Decision) -> str:
    assert decision.action is not None
    limits, request = grants.limits_of(decision), decision.request
    shown = Mask.of(decision).action(as_run(request.space, decision.action))

    def equal(name: str) -> str:
        value = lookup(shown.arguments, name)
        text = words.literal(value)
        known = value is not None and MASKED not in text and len(text) <= _LONGEST_VALUE
        return f"{words.label(name)} {text}" if known else f"the same {words.label(name)}"

    which = "exactly the same arguments"
    if limits.same is not None:
        which = " and ".join(map(equal, limits.same)) or "any arguments"
    if grants.folder(decision):
        which += ", in the same working folder"
    return (
        f"Up to {limits.uses:,} more {words.title(shown)} request{'s' * (limits.uses > 1)} from "
        f"{words.prose(request.agent)}"
        + (f" for {words.prose(request.on_behalf_of)}" if request.on_behalf_of else "")
        + f", with {which}, that match the same rules."
        + (" Their other arguments may differ, and they may have more." if limits.same else "")
        + _despite_denials(decision.terms.remember_denials, limits.up_to)
    )


def _despite_denials(remembered: timedelta | None, up_to: timedelta) -> str:
    """An approver takes a denial to outrank a grant, so they are told where it does not."""
    if not remembered:
        return " That includes any that a person has denied, since this policy forgets denials."
    if remembered < up_to:
        return f" That includes any that a person denied over {format_duration(remembered)} before."
    return ""


def approve(
    desk: Desk,
    decision_id: str,
    *,
    lasting: timedelta,
    name: str,
    via: str,
    round: int | None,
    vouched: frozenset[str] = frozenset(),
    reason: str = "",
) -> Granted:
    """Approve a decision and, in the same write, what is similar to it for a while."""
    store, grant_id = desk.store, stored.new_id()
    held: Held | None = None

    def along(done: Transition, now: datetime) -> tuple[list[Guard], list[Command]]:
        nonlocal held
        if done.refusal or not done.decision.approved:
            return [], []
        held = _held(store, done.decision, grant_id, now, lasting, vouched)
        return stored.giving(store, held)

    give = partial(grants.give, id=grant_id, lasting=lasting, reason=reason)
    done = desk.answer(
        decision_id, give, name=name, via=via, round=round, vouched=vouched, along=along
    )
    if done.refusal or held is None:
        return Granted(done, None, done.refusal or "")
    operations.catch_up(store)
    used, finished = _backlog(store, held.grant)
    grant = held.grant.model_copy(update={"uses_left": held.grant.uses - used})
    message = f"Approved, with grant {grant.id} for {format_duration(lasting)}. {grant.covers}"
    if not finished:
        message += " Any that are already waiting will be approved shortly."
    elif used:
        message += f" It has already approved {used:,} of them."
    return Granted(done, grant, message)


def _held(
    store: Store,
    decision: Decision,
    grant_id: str,
    now: datetime,
    lasting: timedelta,
    vouched: frozenset[str],
) -> Held:
    assert decision.action is not None
    requirements, uses = requirements_of(decision), grants.limits_of(decision).uses
    return Held(
        grant=Grant(
            id=grant_id,
            by=decision.decided_by[-1],
            decision=decision.id,
            policy=decision.policy,
            agent=decision.agent,
            action=decision.action.name,
            role=requirements.needs[0].role.name,
            covers=_covers(decision),
            given_at=now,
            ends_at=now + lasting,
            uses=uses,
            uses_left=uses,
        ),
        subject=grants.subject(decision, versions.secret(store)),
        # The answer's own guards confirm that the decision was judged by this version.
        fingerprint=rechecks.standing(store, decision).in_force or "",
        requirements=requirements,
        vouched=tuple(sorted(vouched)),
    )


def _backlog(store: Store, grant: Grant) -> tuple[int, bool]:
    """Give a worker a moment for what was waiting, so that the person can be told of it."""
    deadline = time.monotonic() + _BACKLOG_WITHIN
    others = store.call("ZCARD", keys.open_for(grant.agent))
    while True:
        used, swept = stored.progress(store, grant.id)
        if (finished := swept or not others) or time.monotonic() > deadline:
            return used, finished
        time.sleep(0.02)


def membership(
    desk: Desk, requirements: Requirements, name: str, vouched: frozenset[str] = frozenset()
) -> tuple[Person, Literal["in", "left", "unknown"]]:
    """Whether someone is in the role that a grant speaks for, as far as Slack can say."""
    person = desk.person(_own_role(requirements), name, vouched)
    if person.holds(requirements.needs[0].role, requirements):
        return person, "in"
    silent = None in person.groups.values() or any(one.problem for one in person.owners.values())
    unasked = not desk.asks_slack and bool(person.groups or person.owners)
    return person, "unknown" if silent or unasked else "left"


def _own_role(requirements: Requirements) -> Requirements:
    return requirements.model_copy(update={"override": None, "escalate_to": None})


def giver(desk: Desk, held: Held) -> Person | None:
    """None unless they are known to be in its role. If they have left, it ends for good."""
    grant = held.grant
    person, found = membership(desk, held.requirements, grant.by, frozenset(held.vouched))
    if found == "left":
        stored.end(desk.store, held, SYSTEM, f"{grant.by} has left the role {grant.role}")
    return person if found == "in" else None


def in_force(desk: Desk) -> list[Held]:
    """Those that have uses left, the soonest to end first."""
    return [
        held
        for held in stored.live(desk.store)
        if giver(desk, held) or stored.find(desk.store, held.grant.id)
    ]


def concerns(desk: Desk, held: Held, name: str, vouched: frozenset[str] = frozenset()) -> bool:
    """Whether they gave it, or are in its role. Such people see it, and may revoke it."""
    requirements = held.requirements
    own = identity(name, requirements) == identity(held.grant.by, requirements)
    return own or membership(desk, requirements, name, vouched)[1] == "in"
