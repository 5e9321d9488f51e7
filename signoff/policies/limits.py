"""What all workers share: pauses, remembered denials and cumulative limits, as plain data."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Context, Decimal

from signoff.policies.expressions import Broken, Scope
from signoff.policies.policy import Policy
from signoff.policies.predicates import amount_of
from signoff.schemas.base import Model, format_duration
from signoff.schemas.config import Limit
from signoff.schemas.decision import Decision
from signoff.schemas.values import lookup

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


@dataclass(frozen=True)
class Shared:
    pause: str | None = None
    """Which pause applies, in words."""
    denial: Denial | None = None
    charges: tuple[Charge, ...] = ()
    used: Mapping[str, Decimal] = field(default_factory=dict)
    """How much of each charged limit is taken, by its name."""

    def holds(self) -> Iterator[tuple[str, str]]:
        """Each reason why it must not be approved without a person: its code, and in words."""
        if self.pause:
            yield "pause", self.pause
        for charge in self.charges:
            limit = charge.limit
            if charge.problem:
                why = f"the limit {limit.name!r} cannot be applied: {charge.problem}"
                yield f"unmeasured:{limit.name}", why
            elif EXACT.add(self.used[limit.name], charge.amount) > limit.max:
                size = f"{limit.max} in {format_duration(limit.window)}"
                yield f"limit:{limit.name}", f"it would exceed the limit {limit.name!r} of {size}"


def charges(policy: Policy, decision: Decision) -> tuple[Charge, ...]:
    """One for each limit that applies to the decision's action."""
    if not policy.limits or decision.action is None:
        return ()
    action = decision.action
    if option := decision.request.space.option(action.name):  # It will run as the option's persona.
        action = action.model_copy(update={"persona": option.persona})
    found, scope = [], Scope(decision.request).about(action)
    for limit in policy.limits:
        try:
            if limit.when is not None and not scope.holds(limit.when):
                continue
        except Broken as error:
            found.append(Charge(limit, problem=str(error)))
            continue
        amount = amount_of(lookup(action.arguments, limit.sum)) if limit.sum else Decimal(1)
        if amount is None or amount < 0:  # A negative one would make room for others.
            found.append(Charge(limit, problem=f"{limit.sum} is missing, negative or not a number"))
        else:
            found.append(Charge(limit, amount))
    return tuple(found)


def takes_room(decision: Decision) -> bool:
    """Limits count what is, or may yet be, approved without a person."""
    requirements = decision.requirements
    return decision.approved or (
        not decision.ended and requirements is not None and requirements.on_timeout == "approve"
    )
