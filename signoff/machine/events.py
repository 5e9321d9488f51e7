"""The audit event of a change, with every secret in it masked."""

from datetime import datetime
from typing import Any

from signoff.policies.masking import Mask
from signoff.schemas.decision import Decision, Event

_LONGEST_REASON = 8000
# Details that code reads back: Signoff's own codes, and an action that is already masked.
_EXACT = ("action", "causes", "repeats", "round", "success", "tried")


def audit_event(
    decision: Decision,
    now: datetime,
    kind: str,
    why: str,
    by: str,
    shown: bool,
    given: dict[str, Any],
) -> Event:
    mask, fields = Mask.of(decision), dict(given)
    # A reason is Signoff's own words and, after a colon, whatever it quotes.
    ours, colon, quoted = why.partition(": ")
    why = mask.notice(ours) + colon + mask.text(quoted)
    details = fields.pop("details", {})
    details = {key: value if key in _EXACT else mask.data(value) for key, value in details.items()}
    if shown and decision.action:
        rules = () if decision.evaluation is None else decision.evaluation.rules
        fields |= {"action": mask.action(decision.action), "tier": decision.tier}
        fields |= {"fingerprint": decision.fingerprint, "rules": [rule.name for rule in rules]}
        if decision.unmasked:
            details["unmasked"] = list(decision.unmasked)
    return Event(
        kind=kind,
        at=now,
        actor=by,
        status=decision.status,
        round=decision.round,
        reason=why[:_LONGEST_REASON],  # Only now: half of a secret would not be found.
        details=details,
        **fields,
    )
