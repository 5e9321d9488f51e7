"""What all workers share: pauses, remembered denials and cumulative limits, as plain data."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Context, Decimal

from signoff.policies.expressions import Broken
from signoff.policies.known import NOTHING, Known
from signoff.policies.policy import Policy
from signoff.policies.scope import Scope
from signoff.schemas.actions import Action
from signoff.schemas.base import Model, format_duration
from signoff.schemas.config import Limit
from signoff.schemas.decision import Decision
from signoff.schemas.defaults import as_run
from signoff.schemas.evaluation import Cause
from signoff.schemas.request import Request
from signoff.schemas.values import amount_of, lookup

EXACT = Context(prec=2000)
"""Wide enough that a sum of the numbers we accept is never rounded."""


class Denial(Model):
    """A person's denial, as it is remembered."""

    decision: str
    reason: str
    instead: str = ""


@dataclass(frozen=True)
class Charge:
    """What an action would add to a limit, or the `problem` with telling."""

    limit: Limit
    amount: Decimal = Decimal(0)
    problem: str = ""
    owner: str | None = None
    """Whose allowance it is. None if the whole policy shares one."""


@dataclass(frozen=True)
class SharedState:
    pause: str | None = None
    """Which pause applies, in words."""
    denial: Denial | None = None
    charges: tuple[Charge, ...] = ()
    used: Mapping[str, Decimal] = field(default_factory=dict)
    """How much of each charged limit is taken, by its name. None of it, if absent."""
    denied_before: str | None = None
    """In words: a person denied this action, though in other circumstances."""
    notes: tuple[str, ...] = ()
    """What a person must be told, if one is asked."""

    def holds(self) -> Iterator[tuple[str, str]]:
        """Each reason why it must not be approved without a person: its code, and in words."""
        if self.pause:
            yield Cause.PAUSE, self.pause
        if self.denied_before:
            yield Cause.DENIED_BEFORE, self.denied_before
        for charge in self.charges:
            limit = charge.limit
            if charge.problem:
                why = f"the limit {limit.name!r} cannot be applied: {charge.problem}"
                yield Cause.UNMEASURED.of(limit.name), why
            elif EXACT.add(self.used.get(limit.name, 0), charge.amount) > limit.max:
                size = f"{limit.max} in {format_duration(limit.window)}"
                why = f"it would exceed the limit {limit.name!r} of {size}"
                yield Cause.LIMIT.of(limit.name), why


ALONE = SharedState()


def charges(
    policy: Policy, decision: Decision, now: datetime | None = None, known: Known = NOTHING
) -> tuple[Charge, ...]:
    """One for each limit that applies to the decision's action."""
    action = decision.action
    return charges_for(policy, decision.request, action, now, known) if action else ()


def charges_for(
    policy: Policy, request: Request, action: Action, now: datetime | None, known: Known
) -> tuple[Charge, ...]:
    if not policy.limits:
        return ()
    space = request.space
    if option := space.option(action.name):  # It will run as the option's persona.
        action = as_run(space, action).model_copy(update={"persona": option.persona})
    found, scope = [], Scope(request, now, known).about(action)
    scope.expect(tuple(limit.when for limit in policy.limits if limit.when))
    for limit in policy.limits:
        try:
            if limit.when is not None and not scope.holds(limit.when):
                continue
            owner = request.agent if limit.per == "agent" else None
            if limit.per_expression:
                owner = scope.text(limit.per_expression)
        except Broken as error:
            found.append(Charge(limit, problem=str(error)))
            continue
        amount = amount_of(lookup(action.arguments, limit.sum)) if limit.sum else Decimal(1)
        if amount is None or amount < 0:  # A negative one would make room for others.
            found.append(Charge(limit, problem=f"{limit.sum} is missing, negative or not a number"))
        else:
            found.append(Charge(limit, amount, owner=owner))
    return tuple(found)


def takes_room(decision: Decision) -> bool:
    """Limits count what is, or may yet be, approved without a person."""
    requirements = decision.requirements
    return decision.approved or (
        not decision.ended and requirements is not None and requirements.on_timeout == "approve"
    )
