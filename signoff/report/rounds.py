"""Which rules had a part in a decision, which of them asked a person, and what came of it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Literal, NamedTuple

from signoff.schemas.decision import Decision, Event, Status
from signoff.schemas.evaluation import Cause
from signoff.schemas.llm import CacheUse
from signoff.schemas.values import decode
from signoff.store.decisions import Unreadable

RuleName = str | None
"""None is the default tier, which no rule's name can be mistaken for."""

Answer = Literal[
    "approved", "edited", "denied", "expired", "approved_on_timeout", "cancelled", "open"
]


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
    if (evaluation := decision.evaluation) is not None:
        last = _round([rule.name for rule in evaluation.rules], evaluation.causes)
        if not (decision.expires_at and evaluation.requirements):
            last = last._replace(asked_by=None)
        elif decision.decided_by and decision.ended_at:
            asked_at = decision.expires_at - evaluation.requirements.timeout
            last = last._replace(seconds=(decision.ended_at - asked_at).total_seconds())
        found.append(last)
    return found


def cache_use(decision: Decision, events: Sequence[bytes]) -> CacheUse:
    with _reading_trail(decision):
        return CacheUse.of(Event.model_validate(decode(e)) for e in events if b'"cache":' in e)


@contextmanager
def _reading_trail(decision: Decision) -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError, TypeError):
        raise Unreadable(f"the audit trail of decision {decision.id} is damaged") from None


def _edited(decision: Decision, lines: Sequence[bytes]) -> Iterator[Round]:
    with _reading_trail(decision):
        events = (Event.model_validate(e) for e in map(decode, lines) if e["kind"] == "asked")
        asked = {event.round: event for event in events}
        for change in decision.changes:
            event = asked[change.round]
            seconds = (change.at - event.at).total_seconds()
            yield _round(event.rules, event.details.get("causes", ()), seconds)


def _round(fired: Sequence[str], causes: Sequence[str], seconds: float | None = None) -> Round:
    broken = {name for name in fired if Cause.BROKEN.of(name) in causes}
    rules: set[RuleName] = {*fired, *([None] if broken == set(fired) else [])}
    asked_by = {n for n in rules if (Cause.DEFAULT if n is None else Cause.RULE.of(n)) in causes}
    return Round(rules, broken, asked_by | broken, seconds)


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
