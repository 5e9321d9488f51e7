"""Judges again a decision that is waiting, or approved and unclaimed. It never loosens one.

A waiting decision is denied, or asks for more. An approval is final, so it is revoked instead: it
stays approved, and can no longer be claimed.
"""

from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any

from signoff.machine.edges import Edge, Transition, move, note
from signoff.machine.events import Reason
from signoff.machine.grants import outgrown
from signoff.machine.steps import grounds
from signoff.policies.checks import Proposal
from signoff.policies.expressions import paths_in
from signoff.policies.governance import apply_rule, evaluate
from signoff.policies.known import Known
from signoff.policies.lookups import changed, kept, masked_again
from signoff.policies.people import progress
from signoff.policies.policy import Policy
from signoff.policies.scope import Scope
from signoff.policies.tightening import is_out_of_reach, override_stands, standing_votes, tightened
from signoff.schemas.decision import Decision, Status
from signoff.schemas.defaults import as_run
from signoff.schemas.evaluation import Cause, Evaluation, LookedUp, RuleResult, Terms

_OUT_OF_REACH = (
    "The policy has changed, and too few of those who were asked can still approve this. "
    "Deny it, so that the agent can ask again."
)


def is_live(decision: Decision, now: datetime) -> bool:
    """Whether something can still come of it that a recheck might have to stop."""
    if decision.status is Status.WAITING:
        return True
    spent = decision.claim or decision.stale or decision.revoked
    ended = decision.ended_at if decision.approved and not spent else None
    return ended is not None and now < ended + decision.terms.claim_within


def recheck(
    decision: Decision, policy: Policy, now: datetime, known: Known, *, new_policy: bool
) -> Transition:
    """With a `refusal`, and no change, if a source that is down keeps it from telling.

    Limits were charged and samples drawn the first time, and a pause stops a claim by itself.
    """
    before, action = decision.evaluation, decision.action
    if before is None or action is None or not is_live(decision, now):
        return Transition(decision)
    judged_at = decision.ended_at
    if before.requirements and decision.expires_at:
        judged_at = decision.expires_at - before.requirements.timeout
    found = evaluate(
        policy,
        Proposal(decision.request, action, decision.reasoning, decision.rationale, judged_at),
        now,
        round=decision.round,
        known=replace(known, key=b""),
        at_least=before.tier if before.requirements else 1,
        settled=_settled(decision, policy, now, known) if decision.approved else None,
    )
    fresh = kept(policy, decision, known)
    event: dict[str, Any] = {"fingerprint": policy.fingerprint, "details": grounds(fresh, found)}
    revoke = partial(revoked, decision, now, event=event)
    if found.denied and decision.approved:
        return revoke(found.reason)
    if found.denied:
        # Those who were asked can then still see it, and are told what became of it.
        found = found.model_copy(update={"requirements": before.requirements})
        judged: dict[str, Any] = {
            "evaluation": found,
            "tier": found.tier,
            "fingerprint": policy.fingerprint,
        }
        judged |= {"lookups": fresh, **_masking(decision, policy)}
        why = Reason(found.reason)
        return move(decision, now, Edge.DENY, why, shown=True, event=event, **judged)
    if decision.approved:
        for name, then in decision.lookups.items():
            if then.critical and name not in policy.lookups:
                return revoke(f"its critical lookup {name!r} is no longer in the policy")
        if stale := tuple(changed(decision, fresh, known)):
            why = Reason(f"critical values have changed since it was judged: {', '.join(stale)}")
            return note(decision, now, "revoked", why, event=event, stale=stale)
    if down := _newly_down(decision, fresh, matters=bool(_troubles(found) - _troubles(before))):
        problem = fresh[down].problem
        # No source is needed to tell who has left. And what never had this lookup may be in a
        # format that a client of the first release would claim in the meantime.
        unseen = None if down in decision.lookups or not new_policy else problem
        if decision.approved and (lacking := _lacking(decision, policy, before) or unseen):
            return revoke(lacking)
        if decision.approved or not new_policy:  # Or else it is tightened, with a warning.
            return Transition(decision, refusal=problem)
    if decision.approved and (lacking := _lacking(decision, policy, found)):
        return revoke(lacking)

    # What people were shown stays, so that a claim is compared with that.
    shown = masked_again(policy, decision)
    lookups = fresh | {name: one for name, one in shown.items() if not one.problem}
    for name in lookups.keys() & fresh.keys():
        if more := fresh[name].critical.keys() - lookups[name].critical.keys():
            critical = dict.fromkeys(more, "") | lookups[name].critical
            lookups[name] = lookups[name].model_copy(update={"critical": critical})
    after = decision.model_copy(update={"lookups": lookups, "terms": _terms(decision, policy)})
    if decision.status is Status.WAITING:
        after = _asking_more(after, policy, found)
    if after == decision:
        return Transition(decision)
    dropped = [vote.by for vote in decision.votes if vote.by not in [v.by for v in after.votes]]
    why = Reason("judged again, under a new policy" if new_policy else "judged again")
    if dropped:
        event["details"] = {**grounds(fresh, found), "dropped": dropped}
    return note(after, now, "rechecked", why, shown=not after.ended, event=event)


def _settled(
    decision: Decision, policy: Policy, now: datetime, known: Known
) -> dict[str, RuleResult | None]:
    """The results of the tier rules that read `earlier`, for an approval.

    Whatever came later in the run was judged knowing of it, and so must not count against it.
    """
    assert decision.evaluation is not None
    assert decision.action is not None
    rules = [
        rule
        for rule in policy._rules
        if not rule.deny and any(path[0] == "earlier" for path in paths_in(rule.when))
    ]
    if decision.fingerprint == policy.fingerprint:
        then = {result.name: result for result in decision.evaluation.rules}
        return {rule.name: then.get(rule.name) for rule in rules}
    older = [entry for entry in known.earlier if entry["created_at"] < decision.created_at]
    action = as_run(decision.request.space, decision.action)
    scope = Scope(decision.request, now, replace(known, earlier=older)).about(action)
    return {rule.name: apply_rule(policy, rule, scope) for rule in scope.possible(rules)}


def _newly_down(decision: Decision, fresh: dict[str, LookedUp], *, matters: bool) -> str | None:
    for name, one in fresh.items():
        then = decision.lookups.get(name)
        if one.problem and not (then and then.problem) and (matters or one.critical):
            return name
    return None


def revoked(
    decision: Decision, now: datetime, why: str, event: dict[str, Any] | None = None
) -> Transition:
    return note(decision, now, "revoked", Reason(why), event=event, revoked=why)


def _troubles(found: Evaluation) -> set[tuple[str, str]]:
    broken = {("rule", rule.name) for rule in found.rules if rule.outcome == "broken"}
    return broken | {("check", check.name) for check in found.checks if not check.passed}


def _masking(decision: Decision, policy: Policy) -> dict[str, tuple[str, ...]]:
    return {
        "masked": tuple(dict.fromkeys(decision.masked + policy.mask)),
        "unmasked": tuple(name for name in decision.unmasked if name in policy.unmask),
    }


def _terms(decision: Decision, policy: Policy) -> Terms:
    old = decision.terms
    return old.model_copy(
        update={
            "claim_within": min(old.claim_within, policy.claim_within),
            "critical_facts": tuple(dict.fromkeys(old.critical_facts + policy.critical_facts)),
        }
    )


def _asking_more(decision: Decision, policy: Policy, found: Evaluation) -> Decision:
    before, old = decision.evaluation, decision.requirements
    if before is None or old is None or found.requirements is None:
        raise AssertionError("a waiting decision is judged at the tier at which it asks")
    new = tightened(decision, old, found.requirements, policy)
    named = {rule.name for rule in before.rules}
    causes = tuple(code for code in found.causes if code != Cause.EARLIER)
    merged: dict[str, Any] = {
        "requirements": new,
        "rules": before.rules + tuple(rule for rule in found.rules if rule.name not in named),
    }
    if _troubles(found) - _troubles(before):
        merged["warnings"] = tuple(dict.fromkeys(before.warnings + found.warnings))
        merged["checks"] = found.checks
    if is_out_of_reach(new) and not is_out_of_reach(old):
        merged["warnings"] = (_OUT_OF_REACH, *merged.get("warnings", before.warnings))
    if found.tier > before.tier:
        merged |= {"tier": found.tier, "reason": found.reason, "causes": causes}
    after = decision.model_copy(
        update={
            "evaluation": before.model_copy(update=merged),
            "tier": found.tier,
            "votes": tuple(standing_votes(decision, old, new)),
            **_masking(decision, policy),
        }
    )
    if after == decision:
        return decision
    reason = f"tier {found.tier}: {found.reason}" if found.tier > before.tier else decision.reason
    return after.model_copy(update={"fingerprint": policy.fingerprint, "reason": reason})


def _lacking(decision: Decision, policy: Policy, found: Evaluation) -> str | None:
    """Why the way in which it was approved would no longer do."""
    old = decision.requirements
    if found.requirements is None:
        return None
    if old is None:
        return f"it now needs a person ({found.reason})"
    new = tightened(decision, old, found.requirements, policy)
    if decision.grant and (why := outgrown(decision, found, new)):
        return why
    if not decision.decided_by:
        return None if new.on_timeout == "approve" else "a time-out no longer approves it"
    if any(len(voters) < need.quorum for need, voters in progress(decision)):
        stands = override_stands(decision, old, new)
        return None if stands else f"{decision.decided_by[0]} may no longer override it"
    votes = list(standing_votes(decision, old, new))
    for index, need in enumerate(new.needs):
        if (count := sum(index in vote.meets for vote in votes)) < need.quorum:
            return f"it now has {count} of {need.quorum} approvals from {need.role.name}"
    return None
