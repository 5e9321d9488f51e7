"""How any step changes a decision: the new state and its audit event are made together."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from signoff.policies.masking import Mask
from signoff.schemas.decision import SYSTEM, Decision, Event, Status

_LONGEST_REASON = 8000
# Details that code reads back: Signoff's own codes, and an action that is already masked.
_EXACT = ("action", "causes", "repeats", "round", "success", "tried")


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
    # A reason is Signoff's own words and, after a colon, whatever it quotes.
    ours, colon, quoted = why.partition(": ")
    why = mask.notice(ours) + colon + mask.text(quoted)
    why = why[:_LONGEST_REASON]  # Only now: half of a secret would not be found.
    if "status" in updates:
        changed = changed.model_copy(update={"reason": why})
    fields = dict(event or {})
    if "details" in fields:
        details = fields["details"].items()
        fields["details"] = {k: v if k in _EXACT else mask.data(v) for k, v in details}
    if shown and changed.action:
        fields |= {"action": mask.action(changed.action), "tier": changed.tier}
        fields["fingerprint"] = changed.fingerprint
        fields["rules"] = (
            [r.name for r in changed.evaluation.rules] if changed.evaluation is not None else ()
        )
        if changed.unmasked:
            fields["details"] = {**fields.get("details", {}), "unmasked": list(changed.unmasked)}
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
