"""After the approval: one claim for one execution, and then its outcome."""

import hashlib
from datetime import datetime

from signoff.machine.edges import Transition, note, refuse
from signoff.machine.events import Reason
from signoff.policies.masking import Mask
from signoff.schemas.actions import Action
from signoff.schemas.bodies import ClaimBody, OutcomeBody
from signoff.schemas.decision import Claim, Decision, Outcome
from signoff.schemas.defaults import as_run
from signoff.schemas.values import lookup, same


def claim(decision: Decision, now: datetime, *, body: ClaimBody, pause: str | None) -> Transition:
    """`pause` is whatever stands in the way for now, in words."""
    # Only a digest is kept: others can read the decision, and must not be able to repeat its key.
    key = hashlib.sha256(body.key.encode()).hexdigest()[:32] if body.key else None
    stale = decision.stale or _changed_facts(decision, body)
    if why := _unclaimable(decision, now, body, key, stale) or pause:
        details = {"tried": "claim"}
        if decision.fingerprint:  # Before that, nobody knows what the policy masks.
            details["action"] = _masked(decision, body).to_json()[:2000]
        event = {"details": details}
        return refuse(decision, now, why, by=decision.agent, event=event, stale=stale)
    if decision.claim:
        return Transition(decision)
    why, made = Reason("claimed, to be run"), Claim(at=now, key=key)
    return note(decision, now, "claimed", why, by=decision.agent, claim=made)


def _masked(decision: Decision, body: ClaimBody) -> Action:
    """A claim may bring secrets that the decision has never seen, in its action or its facts."""
    facts = body.action.model_copy(update={"arguments": body.snapshot and body.snapshot.facts})
    known = (decision.action, *(edit.before for edit in decision.changes), body.action, facts)
    mask = Mask(decision.masked, decision.request, *known, unmask=decision.unmasked)
    return mask.action(body.action)


def _unclaimable(
    decision: Decision, now: datetime, body: ClaimBody, key: str | None, stale: tuple[str, ...]
) -> Reason | None:
    approved, space = decision.action, decision.request.space
    if not decision.approved or approved is None or decision.ended_at is None:
        return Reason(f"the decision is {decision.status}, not approved")
    if decision.claim and (key is None or key != decision.claim.key or decision.outcome):
        return Reason("the approval has already been claimed, and is good for one execution only")
    asked = body.action.model_copy(update={"persona": body.action.persona or approved.persona})
    if not as_run(space, asked).same_as(as_run(space, approved)):
        edited = "; it was modified, so claim the decision's action" if decision.changes else ""
        return Reason(f"that is not the action that was approved{edited}")
    if now >= decision.ended_at + decision.terms.claim_within:
        return Reason("the approval is too old to be claimed; ask again")
    if decision.revoked:
        return Reason(f"the approval was revoked, so ask again: {decision.revoked}")
    if stale:
        return Reason("critical facts have changed since it was approved", ", ".join(stale))
    return None


def _changed_facts(decision: Decision, body: ClaimBody) -> tuple[str, ...]:
    """Once it is claimed, the action itself may be what changes them."""
    if body.snapshot is None or not decision.approved or decision.claim:
        return ()
    then, fresh = decision.request.snapshot.facts, body.snapshot.facts
    critical = decision.terms.critical_facts
    return tuple(path for path in critical if not same(lookup(then, path), lookup(fresh, path)))


def report(
    decision: Decision, now: datetime, *, body: OutcomeBody, by: str | None = None
) -> Transition:
    """Record how the execution went. Saying the same again changes nothing."""
    by = by or decision.agent
    if decision.outcome and decision.outcome.success == body.success:
        return Transition(decision)
    if decision.claim is None or decision.outcome:
        why = Reason("the decision has not been claimed, so it can have no outcome")
        if decision.outcome:
            why = Reason(f"its outcome is already recorded: it {decision.execution}")
        return refuse(decision, now, why, by=by, event={"details": {"tried": "outcome"}})
    detail = Mask.of(decision).text(body.detail)[:2000]
    outcome = Outcome(success=body.success, detail=detail, by=by, at=now)
    why = Reason("it succeeded" if body.success else "it failed", detail)
    event = {"details": {"success": body.success}}
    return note(decision, now, "outcome", why, by=by, event=event, outcome=outcome)
