"""How any step changes a decision: the new state and its audit event are made together."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from signoff.policies.masking import Mask
from signoff.schemas.decision import SYSTEM, Decision, Event, Status

_LONGEST_REASON = 8000


@dataclass(frozen=True)
class Transition:
    decision: Decision
    events: tuple[Event, ...] = ()
    refusal: str | None = None
    """Set when an answer was not taken: what to tell whoever gave it."""

    def then(self, later: "Transition") -> "Transition":
        return Transition(later.decision, self.events + later.events, later.refusal)


def change(
    decision: Decision,
    now: datetime,
    kind: str,
    why: str,
    *,
    by: str = SYSTEM,
    shown: bool = False,
    event: dict[str, Any] | None = None,
    **updates: Any,
) -> Transition:
    """Apply `updates`, and audit them as `kind`. With a new status, `why` is the new reason.

    `shown` puts the action and how it was governed into the event, and `event` any other fields.
    """
    if "status" in updates:
        if decision.ended:
            raise AssertionError(f"{decision.id} has ended, and an ending is final")
        if updates["status"].final:
            updates |= {"ended_at": now, "selection": None}
    changed = decision.model_copy(update=updates)
    mask = Mask.of(changed)
    why = mask.text(why)[:_LONGEST_REASON]  # In this order: half of a secret would not be found.
    if "status" in updates:
        changed = changed.model_copy(update={"reason": why})
    fields = dict(event or {})
    if "details" in fields:
        fields["details"] = mask.data(fields["details"])
    if shown and changed.action:
        fields |= {"action": mask.action(changed.action), "tier": changed.tier}
        fields["fingerprint"] = changed.fingerprint
        fields["rules"] = [r.name for r in changed.evaluation.rules] if changed.evaluation else ()
    entry = Event(
        kind=kind,
        at=now,
        actor=by,
        status=changed.status,
        round=changed.round,
        reason=why,
        **fields,
    )
    return Transition(changed, (entry,))


def end(decision: Decision, now: datetime, status: Status, why: str, **more: Any) -> Transition:
    return change(decision, now, status.value, why, status=status, **more)
