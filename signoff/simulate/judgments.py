"""What the audit trail says of each time that rules judged a decision's action."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from signoff.schemas.base import Model
from signoff.schemas.decision import Decision, Event, Status
from signoff.schemas.evaluation import Cause, LookedUp
from signoff.store.decisions import Unreadable


@dataclass(frozen=True)
class Judgment:
    at: datetime
    fingerprint: str | None
    tier: int | None = None
    causes: tuple[str, ...] = ()
    lookups: Mapping[str, LookedUp] = field(default_factory=dict)
    """Masked, as they were stored."""
    fired: Mapping[str, str] | None = None
    """The outcome of each rule that matched or broke. None if no result is on record."""
    failed: frozenset[str] = frozenset()
    """The names of the checks that failed."""


class _Shadow(Model):
    name: str
    outcome: str


class _Details(Model):
    causes: tuple[str, ...] = ()
    lookups: dict[str, LookedUp] | None = None
    shadows: tuple[_Shadow, ...] = ()


def judgments(decision: Decision, events: Sequence[Event], round: int) -> tuple[Judgment, ...]:
    """The round's approve step, and then each recheck that tightened or denied it as it waited."""
    found: list[Judgment] = []
    for event in (event for event in events if event.round == round):
        if not found:
            judges = event.kind in ("asked", "approved", "denied")
        elif event.kind == "rechecked":
            judges = event.status is Status.WAITING
        else:
            judges = event.kind == "denied" and not (decision.decided_by or decision.repeats)
        if judges:
            found.append(_judgment(decision, event, recheck=bool(found)))
    return tuple(found)


def _judgment(decision: Decision, event: Event, *, recheck: bool) -> Judgment:
    try:
        details = _Details.model_validate(event.details)
    except ValueError:
        raise Unreadable(f"the audit trail of decision {decision.id} is damaged") from None
    found = decision.evaluation
    checks = found.checks if found is not None else ()
    broken, failed = _named(Cause.BROKEN, details.causes), _named(Cause.CHECK, details.causes)
    if found is not None and (recheck or event.kind != "asked"):  # Only `asked` lists its causes.
        broken = {rule.name for rule in found.rules if rule.outcome == "broken"}
        failed = {check.name for check in checks if not check.passed}
    fired = {name: "broken" if name in broken else "matched" for name in event.rules}
    fired |= {shadow.name: shadow.outcome for shadow in details.shadows}
    # A repeat, or a request that lacks `on_behalf_of`, is denied before any rule or check.
    early = event.kind == "denied" and not checks
    return Judgment(
        at=event.at,
        fingerprint=event.fingerprint,
        tier=event.tier,
        causes=details.causes,
        lookups=decision.lookups if early else details.lookups or {},
        fired=None if early else fired,
        failed=frozenset(failed),
    )


def _named(cause: Cause, codes: tuple[str, ...]) -> set[str]:
    return {code.removeprefix(cause.of("")) for code in codes if code.startswith(cause.of(""))}
