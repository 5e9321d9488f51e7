"""What time does to a waiting decision: reminders, escalation and the deadline."""

from datetime import datetime
from functools import partial
from typing import Any

from signoff.machine.edges import Edge, Transition, move, note
from signoff.machine.events import Reason
from signoff.schemas.base import format_duration
from signoff.schemas.decision import Decision, Delivery, Status
from signoff.schemas.evaluation import Requirements

NEVER_SHOWN = "never_shown"
"""The error of a delivery whose turn did not come before the deadline."""
_MAX_REMINDERS = 20


def _alarms(decision: Decision) -> dict[str, datetime]:
    requirements, deadline = decision.requirements, decision.expires_at
    if decision.status is not Status.WAITING or not requirements or not deadline:
        return {}
    asked = deadline - requirements.timeout
    alarms = {"deadline": deadline}
    if requirements.escalate_after and not decision.escalated:
        alarms["escalation"] = asked + requirements.escalate_after
    if requirements.remind_every and decision.reminders < _MAX_REMINDERS:
        alarms["reminder"] = asked + requirements.remind_every * (decision.reminders + 1)
    return alarms


def next_tick(decision: Decision) -> datetime | None:
    return min(_alarms(decision).values(), default=None)


def require_answer(
    decision: Decision, now: datetime, kind: str, why: str, **audit: Any
) -> Transition:
    """From now on, silence does not approve it."""
    found, requirements = decision.evaluation, decision.requirements
    waiting = decision.status is Status.WAITING
    if not (waiting and requirements and requirements.on_timeout == "approve"):
        return Transition(decision)
    assert found is not None
    stricter = requirements.model_copy(update={"on_timeout": "expire"})
    found = found.model_copy(update={"requirements": stricter})
    why += ", so a time-out will not approve it"
    return note(decision, now, kind, Reason(why), evaluation=found, **audit)


def objection(decision: Decision, now: datetime, why: str, **audit: Any) -> Transition:
    """From now on, neither silence nor a grant approves it."""
    requirements, waiting = decision.requirements, decision.status is Status.WAITING
    if decision.objected or not (waiting and requirements and requirements.grants):
        return require_answer(decision, now, "objected", why, **audit)
    lapses = require_answer(decision, now, "objected", why, objected=True, **audit)
    if lapses.events:
        return lapses
    why += ", so no grant will approve it"
    return note(decision, now, "objected", Reason(why), objected=True, **audit)


def card_arrived(decision: Decision, now: datetime) -> Transition:
    """After an outage a card may land just before its deadline, or after it, and go unread."""
    requirements, deadline = decision.requirements, decision.expires_at
    if requirements and deadline and deadline - now < requirements.timeout / 2:
        why = "the card arrived with under half its time left"
        return require_answer(decision, now, "late", why)
    return Transition(decision)


def escalate(decision: Decision, now: datetime) -> Transition:
    """Let the role in `escalate_to` answer too, if that is due."""
    due, requirements = _alarms(decision).get("escalation"), decision.requirements
    if due is None or now < due or not (requirements and requirements.escalate_to):
        return Transition(decision)
    why = f"still unanswered, so the role {requirements.escalate_to.name} may answer too"
    return note(decision, now, "escalated", Reason(why), escalated=True)


def tick(decision: Decision, now: datetime, *, held: bool = False) -> Transition:
    """Do the most pressing thing that is due. If `held`, a time-out does not approve."""
    due = [name for name, at in _alarms(decision).items() if at <= now]
    requirements = decision.requirements
    if not due or not requirements or not decision.expires_at:
        return Transition(decision)
    if "deadline" in due:
        return _time_out(decision, now, requirements, held=held)
    if "escalation" in due and requirements.escalate_to:
        return escalate(decision, now)
    assert requirements.remind_every is not None
    # After an outage, one reminder stands for all that were missed.
    count = (now - decision.expires_at + requirements.timeout) // requirements.remind_every
    return note(decision, now, "reminded", Reason("still unanswered"), reminders=count)


def _time_out(
    decision: Decision, now: datetime, requirements: Requirements, *, held: bool
) -> Transition:
    delivery, end = decision.delivery or Delivery(state="off"), partial(move, shown=True)
    why = f"timed out after {format_duration(requirements.timeout)}"
    unseen = delivery.state in ("pending", "retrying", "failed")
    if decision.votes:
        why += " with too few approvals"
    else:
        why += " and was never shown" if unseen else " with no answer"
    if requirements.on_timeout == "approve" and delivery.state == "delivered" and not held:
        why += ", and the policy approves on timeout"
        return end(decision, now, Edge.APPROVE_ON_TIMEOUT, Reason(why))
    if not unseen:
        return end(decision, now, Edge.EXPIRE, Reason(why))
    reason = Reason(f"{why}; the Slack card could not be delivered", delivery.error)
    if delivery.state == "pending":
        reason = Reason(f"{why}; the Slack card was still waiting to be posted")
    failed = Delivery(state="failed", error=delivery.error or NEVER_SHOWN)
    event = {"details": {"undelivered": failed.error}}
    return end(decision, now, Edge.EXPIRE, reason, delivery=failed, event=event)
