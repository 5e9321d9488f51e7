"""The steps that need no person. Both drivers run these same functions."""

from collections.abc import Mapping
from datetime import datetime
from functools import partial
from typing import Any

from signoff.errors import InvalidRequest
from signoff.machine.edges import Edge, Transition, begin, move, note
from signoff.machine.events import Reason
from signoff.policies.checks import Proposal
from signoff.policies.governance import blocked_options, evaluate
from signoff.policies.known import NOTHING, Known
from signoff.policies.limits import ALONE, SharedState
from signoff.policies.lookups import kept
from signoff.policies.policy import Policy
from signoff.schemas.actions import Action, Option
from signoff.schemas.decision import Decision, Delivery, Event, Selection
from signoff.schemas.evaluation import Evaluation, LookedUp
from signoff.schemas.request import Request, read


def submit(request: Request, now: datetime) -> Transition:
    decision = begin(request, now)
    # Only the policy knows what to mask, so this event holds none of the request's content.
    event = Event(
        kind="submitted",
        at=now,
        actor=request.agent,
        status=decision.status,
        round=1,
        reason=f"asked under policy {request.policy!r}",
        details={"on_behalf_of": request.on_behalf_of} if request.on_behalf_of else {},
    )
    return Transition(decision, (event,))


def propose(decision: Decision, policy: Policy, now: datetime) -> Transition:
    """Rule out what can never be allowed, and pick an action if that needs no model."""
    request = decision.request
    blocked = blocked_options(policy, request, now)
    decision = _under(policy, decision).model_copy(update={"blocked": blocked})
    take = partial(move, decision, now)
    if request.action:
        return take(
            Edge.TAKE_ACTION,
            Reason("the agent brought its own action"),
            action=request.action,
            reasoning=request.reasoning,
            rationale=request.rationale,
        )
    space = decision.space
    if not space.options:
        whys = "; ".join(f"{b.name} is blocked: {b.reason}" for b in space.blocked[:10])
        return take(Edge.ABSTAIN, Reason("no action is available.", whys, joint=" "))
    if policy._uses_model:
        count = f"{len(space.options)} of {len(space.options) + len(space.blocked)}"
        why = f"the model will choose; options open: {count}"
        return take(Edge.ASK_MODEL, Reason(why), selection=Selection())
    if not callable(choose := policy._chooser):
        why = f"policy {policy.name!r} has no chooser; give it one, or send an action"
        return take(Edge.FAIL, Reason(why))
    try:
        # Copies, so that a user's chooser cannot alter what its pick is checked against.
        pick = choose(space.detached(), request.snapshot.model_copy(deep=True))
    except (Exception, SystemExit) as error:
        return take(Edge.FAIL, Reason(f"the chooser raised {type(error).__name__}", error))
    if pick is None:
        why = "the chooser picked nothing"
        if not space.actions:
            why += "; every option has a required argument with neither an enum nor a default"
        return take(Edge.ABSTAIN, Reason(why))
    try:
        action = read(Action, pick.fill() if isinstance(pick, Option) else pick)
    except InvalidRequest as error:
        return take(Edge.FAIL, Reason("the chooser gave no valid action", error))
    return take(Edge.TAKE_ACTION, Reason(f"the chooser picked {action.name!r}"), action=action)


def approve(
    decision: Decision,
    policy: Policy,
    now: datetime,
    shared: SharedState = ALONE,
    known: Known = NOTHING,
) -> Transition:
    """Check the action and set its tier, then settle the decision or park it for a person."""
    assert decision.action is not None
    proposed, decision = decision.action, _under(policy, decision)
    if policy.lookups or decision.lookups:
        decision = decision.model_copy(update={"lookups": kept(policy, decision, known)})
    take = partial(move, decision, now, shown=True)
    try:
        action = decision.request._check(proposed)
    except InvalidRequest as error:
        return take(Edge.FAIL, Reason("the action is not allowed", error))
    if (denial := shared.denial) and decision.round == 1 and policy.remember_denials:
        why = Reason.of_answer(denial.reason)
        event = {"details": {"repeats": denial.decision}}
        return take(Edge.FORBID, why, event=event, instead=denial.instead, repeats=denial.decision)
    proposal = Proposal(decision.request, action, decision.reasoning, decision.rationale)
    found = evaluate(
        policy,
        proposal,
        now,
        round=decision.round,
        earlier=decision.evaluation,
        shared=shared,
        known=known,
    )
    judged = {"action": action, "evaluation": found, "tier": found.tier, "terms": policy._terms}
    take, details = partial(take, **judged), grounds(decision.lookups, found)
    if found.denied:
        return take(Edge.FORBID, Reason(found.reason), event={"details": details})
    why = Reason(f"tier {found.tier}", found.reason)
    if found.requirements is None:
        notice = Delivery() if found.notice_channel else None
        return take(Edge.ALLOW, why, delivery=notice, event={"details": details})
    warned = {"warnings": found.warnings} if found.warnings else {}
    return take(
        Edge.ASK_PERSON,
        why,
        event={"details": {"causes": found.causes, **warned, **details}},
        expires_at=now + found.requirements.timeout,
        delivery=Delivery() if found.requirements.channel else None,
    )


def grounds(lookups: Mapping[str, LookedUp], found: Evaluation) -> dict[str, Any]:
    """For the audit trail, since the record holds only the latest round's."""
    details: dict[str, Any] = {}
    if lookups:
        details["lookups"] = {
            name: {"problem": one.problem} if one.problem else {"value": one.value}
            for name, one in lookups.items()
        }
    if found.shadows:
        details["shadows"] = [
            {"name": one.name, "outcome": one.outcome, "would": one.would} for one in found.shadows
        ]
    return details


def _under(policy: Policy, decision: Decision) -> Decision:
    """A name that an earlier step masked stays masked, though the policy has changed since."""
    masked = tuple(dict.fromkeys(decision.masked + policy.mask))
    return decision.model_copy(
        update={"masked": masked, "unmasked": policy.unmask, "fingerprint": policy.fingerprint}
    )


def cancel(decision: Decision, now: datetime, by: str | None = None) -> Transition:
    """A decision that has already ended keeps its ending."""
    if decision.ended:
        return Transition(decision)
    by = by or decision.agent
    return move(decision, now, Edge.CANCEL, Reason(f"cancelled by {by}"), by=by)


def lift(decision: Decision, now: datetime, by: str, reason: str) -> Transition:
    """It stays denied, but its denial is not repeated any more."""
    why = Reason(f"{by} lifted the denial, so the agent may ask again", reason)
    return note(decision, now, "lifted", why, by=by, event={"via": "terminal"})
