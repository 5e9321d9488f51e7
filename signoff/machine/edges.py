"""A decision's life: every legal change of status, and the only two ways to change a decision.

`steps` takes a request as far as it goes without a person, with `selection` for the model's part.
Then `answers` and `clock` end the wait, and `execution` covers the claim and its outcome.
`recheck` judges again what is waiting or unclaimed, if what it was judged by has moved.
`grants` approves what is like something that a person approved.
`permission` says who may answer, and `events` writes what the audit trail keeps of each change.
"""

import secrets
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from enum import Enum
from typing import Any

from signoff.machine.events import Reason, audit_event
from signoff.schemas.decision import SYSTEM, Decision, Event, Status
from signoff.schemas.request import Request

_OPEN = {status for status in Status if not status.final}


class Edge(Enum):
    """The statuses that it leaves, the one that it reaches, and the kind of its audit event.

    None leaves an ending, which is what makes an ending final.
    """

    TAKE_ACTION = {Status.PROPOSING}, Status.REVIEWING, "proposed"
    ASK_MODEL = {Status.PROPOSING}, Status.SELECTING, "proposed"
    RETRY = {Status.SELECTING}, Status.SELECTING, "retrying"
    REPAIR = {Status.SELECTING}, Status.SELECTING, "repairing"
    SELECT = {Status.SELECTING}, Status.REVIEWING, "selected"
    ABSTAIN = {Status.PROPOSING, Status.SELECTING}, Status.ABSTAINED, "abstained"

    ALLOW = {Status.REVIEWING}, Status.APPROVED, "approved"
    FORBID = {Status.REVIEWING}, Status.DENIED, "denied"
    ASK_PERSON = {Status.REVIEWING}, Status.WAITING, "asked"

    APPROVE = {Status.WAITING}, Status.APPROVED, "approved"
    OVERRIDE = {Status.WAITING}, Status.APPROVED, "override"
    DENY = {Status.WAITING}, Status.DENIED, "denied"
    EDIT = {Status.WAITING}, Status.REVIEWING, "modified"
    SEND_BACK = {Status.WAITING}, Status.SELECTING, "modified"
    APPROVE_ON_TIMEOUT = {Status.WAITING}, Status.APPROVED, "timeout"
    EXPIRE = {Status.WAITING}, Status.EXPIRED, "expired"

    USE_GRANT = {Status.REVIEWING, Status.WAITING}, Status.APPROVED, "approved"

    FAIL = _OPEN, Status.FAILED, "failed"
    CANCEL = _OPEN, Status.CANCELLED, "cancelled"

    def __init__(self, leaves: set[Status], reaches: Status, kind: str) -> None:
        self.leaves, self.reaches, self.kind = leaves, reaches, kind


@dataclass(frozen=True)
class Transition:
    """A decision as it is now, with the audit events that say how it got there."""

    decision: Decision
    events: tuple[Event, ...] = ()
    refusal: str | None = None
    """Set when an answer was not taken: what to tell whoever gave it."""

    def then(self, later: "Transition") -> "Transition":
        return Transition(later.decision, self.events + later.events, later.refusal)


def move(
    decision: Decision, now: datetime, edge: Edge, why: Reason | str, **more: Any
) -> Transition:
    """Take an edge. `why` becomes the decision's reason, and `more` is as for `note`."""
    if decision.status not in edge.leaves:
        raise AssertionError(f"{decision.id} is {decision.status}, so it cannot {edge.name}")
    moved: dict[str, Any] = {"status": edge.reaches}
    if edge.reaches.final:
        moved |= {"ended_at": now, "selection": None}
    done = note(decision.model_copy(update=moved), now, edge.kind, why, **more)
    reason = done.events[0].reason
    return Transition(done.decision.model_copy(update={"reason": reason}), done.events)


def note(
    decision: Decision,
    now: datetime,
    kind: str,
    why: Reason | str,
    *,
    by: str = SYSTEM,
    shown: bool = False,
    event: dict[str, Any] | None = None,
    **updates: Any,
) -> Transition:
    """Apply `updates`, which leave the status as it is, and audit them as `kind`.

    `shown` puts the action and how it was governed into the event, and `event` any other fields.
    """
    if "status" in updates:
        raise AssertionError("a status changes only along an edge")
    changed = decision.model_copy(update=updates) if updates else decision
    return Transition(changed, (audit_event(changed, now, kind, why, by, shown, event or {}),))


def refuse(decision: Decision, now: datetime, why: Reason | str, **more: Any) -> Transition:
    """Audit that an answer, a claim or an outcome was not taken. `more` is as for `note`."""
    return replace(note(decision, now, "refused", why, **more), refusal=str(why))


def begin(request: Request, now: datetime) -> Decision:
    return Decision(
        id=_new_id(now),
        status=Status.PROPOSING,
        reason="waiting for a worker",
        created_at=now,
        request=request,
    )


def second_opinion(basis: Decision, **updates: Any) -> Decision:
    """Another decision, which starts by reviewing what `basis` proposed. That keeps its ending."""
    fresh = {"id": _new_id(basis.created_at), "status": Status.REVIEWING, "ended_at": None}
    return basis.model_copy(update={**updates, **fresh})


def unasked(decision: Decision) -> Decision:
    """A waiting decision as it was just before it was parked. It is never saved like that."""
    before = {"status": Status.REVIEWING, "expires_at": None, "delivery": None}
    return decision.model_copy(update=before)


def id_prefix(moment: datetime) -> str:
    """Ids sort by age, so this marks a moment's place among them."""
    age = moment - datetime(1970, 1, 1, tzinfo=UTC)
    return f"d{max(0, age // timedelta(microseconds=1)):013x}"


def _new_id(now: datetime) -> str:
    return id_prefix(now) + secrets.token_hex(3)
