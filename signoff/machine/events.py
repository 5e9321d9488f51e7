"""The audit event of a change, with every secret in it masked."""

from datetime import datetime
from typing import Any, NamedTuple

from signoff.policies.masking import Mask
from signoff.schemas.decision import Decision, Event

_LONGEST_REASON = 8000
# Details that code reads back: Signoff's own codes, and what is already masked.
_EXACT = {"action", "cache", "causes", "dropped", "lookups", "repeats", "round", "shadows"}
_EXACT |= {"grant", "granted", "success", "tried"}


class Reason(NamedTuple):
    """A sentence for people, in two parts that are masked differently.

    Signoff's own words stay, whatever an agent calls a secret. What they quote is masked in full,
    and so is a plain string that is given in place of a Reason.
    """

    ours: str
    quoted: object = ""
    joint: str = ": "

    @classmethod
    def of_answer(cls, reason: str) -> "Reason":
        """The one sentence that is read back, since no field holds a denier's own words."""
        ours, _, quoted = reason.partition(": ")
        return cls(ours, quoted)

    def __str__(self) -> str:
        return self.joint.join(filter(None, (self.ours, str(self.quoted))))

    def masked(self, mask: Mask) -> "Reason":
        return Reason(mask.notice(self.ours), mask.text(str(self.quoted)), self.joint)


def audit_event(
    decision: Decision,
    now: datetime,
    kind: str,
    why: Reason | str,
    by: str,
    shown: bool,
    given: dict[str, Any],
) -> Event:
    mask, fields = Mask.of(decision), dict(given)
    reason = str(why.masked(mask)) if isinstance(why, Reason) else mask.text(why)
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
        reason=reason[:_LONGEST_REASON],  # Only now: half of a secret would not be found.
        details=details,
        **fields,
    )
