"""Which rules had a part in a decision, which of them asked a person, and what came of it."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Literal, NamedTuple

from signoff.schemas.decision import Decision, Event, Status
from signoff.schemas.values import decode
from signoff.store.decisions import Unreadable

RuleName = str | None
"""None is the default tier, which no rule's name can be mistaken for."""

Answer = Literal[
    "approved", "edited", "denied", "expired", "approved_on_timeout", "cancelled", "open"
]

# Governance's own words for what set a tier. An event keeps no other trace of it.
_DEFAULT = "no rule matched, so the default applies"
_BROKEN = " could not be evaluated"


class Round(NamedTuple):
    rules: set[RuleName]
    """Those that matched or could not be evaluated."""
    broken: set[str]
    asked_by: set[RuleName] | None = None
    """Those that set the tier. None if nobody was asked; empty if, say, a limit asked."""
    seconds: float | None = None
    """How long people took to settle it or edit it, if they did."""


def rounds(decision: Decision, events: Sequence[bytes]) -> list[Round]:
    """The record holds only the last evaluation, so events are parsed if there were others."""
    found = list(_edited(decision, events)) if decision.changes else []
    if evaluation := decision.evaluation:
        rules: set[RuleName] = {rule.name for rule in evaluation.rules}
        broken = {rule.name for rule in evaluation.rules if rule.outcome == "broken"}
        if rules == broken:
            rules.add(None)
        asked_by: set[RuleName] | None = None
        seconds = None
        if decision.expires_at and evaluation.requirements:
            asked_by = {rule.name for rule in evaluation.rules if rule.tier == evaluation.tier}
            if None in rules and _DEFAULT in evaluation.reason:
                asked_by.add(None)
            if decision.decided_by and decision.ended_at:
                asked_at = decision.expires_at - evaluation.requirements.timeout
                seconds = (decision.ended_at - asked_at).total_seconds()
        found.append(Round(rules, broken, asked_by, seconds))
    return found


def _edited(decision: Decision, lines: Sequence[bytes]) -> Iterator[Round]:
    try:
        events = (Event.model_validate(e) for e in map(decode, lines) if e["kind"] == "asked")
        asked = {event.round: event for event in events}
        for change in decision.changes:
            yield _from_event(asked[change.round], change.at)
    except (ValueError, KeyError, TypeError):
        raise Unreadable(f"the audit trail of decision {decision.id} is damaged") from None


def _from_event(asked: Event, answered_at: datetime) -> Round:
    causes = f"; {asked.reason.partition(': ')[2]}; "
    broken = {name for name in asked.rules if f"; rule {name!r}{_BROKEN}; " in causes}
    asked_by: set[RuleName] = {name for name in asked.rules if f"; rule {name!r}; " in causes}
    rules: set[RuleName] = set(asked.rules)
    if rules == broken:
        rules.add(None)
        if _DEFAULT in causes:
            asked_by.add(None)
    return Round(rules, broken, asked_by | broken, (answered_at - asked.at).total_seconds())


def answer(decision: Decision) -> Answer:
    """What people did with the action as it was proposed, given that they were asked."""
    if decision.changes:
        return "edited"
    match decision.status:
        case Status.APPROVED:
            return "approved" if decision.decided_by else "approved_on_timeout"
        case Status.DENIED:
            return "denied"
        case Status.EXPIRED:
            return "expired"
    return "cancelled" if decision.ended else "open"
