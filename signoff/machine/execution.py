"""After the approval: one claim for one execution, and then its outcome."""

import hashlib
from dataclasses import replace
from datetime import datetime

from signoff.machine.edges import Transition, note
from signoff.policies.masking import Mask
from signoff.schemas.actions import Action
from signoff.schemas.bodies import ClaimBody, OutcomeBody
from signoff.schemas.decision import Claim, Decision, Outcome
from signoff.schemas.defaults import as_run
from signoff.schemas.values import lookup, same


def claim(decision: Decision, now: datetime, *, body: ClaimBody, pause: str | None) -> Transition:
    # Only a digest is kept: others can read the decision, and must not be able to repeat its key.
    key = hashlib.sha256(body.key.encode()).hexdigest()[:32] if body.key else None
    if why := _unclaimable(decision, now, body, key) or pause:
        event = {"details": {"tried": "claim"}}
        if decision.fingerprint:  # Before that, nobody knows what the policy masks.
            event["details"] |= {"action": _masked(decision, body).to_json()[:2000]}
        stale = decision.stale or _changed_facts(decision, body)
        refused = note(decision, now, "refused", why, by=decision.agent, event=event, stale=stale)
        return replace(refused, refusal=why)
    if decision.claim:
        return Transition(decision)
    made = Claim(at=now, key=key)
    return note(decision, now, "claimed", "claimed, to be run", by=decision.agent, claim=made)


def _masked(decision: Decision, body: ClaimBody) -> Action:
    """A claim may bring secrets that the decision has never seen, in its action or its facts."""
    facts = body.action.model_copy(update={"arguments": body.snapshot and body.snapshot.facts})
    known = (decision.action, *(edit.before for edit in decision.changes), body.action, facts)
    return Mask(decision.masked, decision.request, *known, unmask=decision.unmasked).action(
        body.action
    )


def _unclaimable(decision: Decision, now: datetime, body: ClaimBody, key: str | None) -> str | None:
    approved = decision.action
    if not decision.approved or approved is None or decision.ended_at is None:
        return f"the decision is {decision.status}, not approved"
    if decision.claim and (key is None or key != decision.claim.key or decision.outcome):
        return "the approval has already been claimed, and is good for one execution only"
    asked = body.action.model_copy(update={"persona": body.action.persona or approved.persona})
    space = decision.request.space
    if not as_run(space, asked).same_as(as_run(space, approved)):
        edited = "; it was modified, so claim the decision's action" if decision.changes else ""
        return f"that is not the action that was approved{edited}"
    if now >= decision.ended_at + decision.terms.claim_within:
        return "the approval is too old to be claimed; ask again"
    if moved := decision.stale or _changed_facts(decision, body):
        return f"critical facts have changed since it was approved: {', '.join(moved)}"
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
        why = (
            f"its outcome is already recorded: it {decision.execution}"
            if decision.outcome
            else "the decision has not been claimed, so it can have no outcome"
        )
        refused = note(
            decision, now, "refused", why, by=by, event={"details": {"tried": "outcome"}}
        )
        return Transition(decision, refused.events, refusal=why)
    detail = Mask.of(decision).text(body.detail)[:2000]
    outcome = Outcome(success=body.success, detail=detail, by=by, at=now)
    why = ("it succeeded" if body.success else "it failed") + (f": {detail}" if detail else "")
    return note(
        decision,
        now,
        "outcome",
        why,
        by=by,
        event={"details": {"success": body.success}},
        outcome=outcome,
    )
