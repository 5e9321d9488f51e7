"""The steps that need no person. Both drivers run these same functions."""

from datetime import datetime
from functools import partial

from signoff.errors import InvalidRequest
from signoff.machine.edges import Edge, Transition, begin, move, note
from signoff.policies.checks import Proposal
from signoff.policies.governance import blocked_options, evaluate
from signoff.policies.limits import ALONE, SharedState
from signoff.policies.policy import Policy
from signoff.schemas.actions import Action, Option
from signoff.schemas.decision import Decision, Delivery, Event, Selection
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
    decision = decision.model_copy(
        update={
            "masked": policy.mask,
            "unmasked": policy.unmask,
            "fingerprint": policy.fingerprint,
            "blocked": blocked_options(policy, request),
        }
    )
    take = partial(move, decision, now)
    if request.action:
        return take(
            Edge.TAKE_ACTION,
            "the agent brought its own action",
            action=request.action,
            reasoning=request.reasoning,
            rationale=request.rationale,
        )
    space = decision.space
    if not space.options:
        blocked = "; ".join(f"{b.name} is blocked: {b.reason}" for b in space.blocked[:10])
        return take(Edge.ABSTAIN, f"no action is available. {blocked}".strip())
    if policy._uses_model:
        count = f"{len(space.options)} of {len(space.options) + len(space.blocked)}"
        why = f"the model will choose; options open: {count}"
        return take(Edge.ASK_MODEL, why, selection=Selection())
    if not callable(choose := policy._chooser):
        why = f"policy {policy.name!r} has no chooser; give it one, or send an action"
        return take(Edge.FAIL, why)
    try:
        # Copies, so that a user's chooser cannot alter what its pick is checked against.
        pick = choose(space.detached(), request.snapshot.model_copy(deep=True))
    except (Exception, SystemExit) as error:
        why = f"the chooser raised {type(error).__name__}: {error}"
        return take(Edge.FAIL, why)
    if pick is None:
        why = "the chooser picked nothing"
        if not space.actions:
            why += "; every option has a required argument with neither an enum nor a default"
        return take(Edge.ABSTAIN, why)
    try:
        action = read(Action, pick.fill() if isinstance(pick, Option) else pick)
    except InvalidRequest as error:
        return take(Edge.FAIL, f"the chooser gave no valid action: {error}")
    return take(Edge.TAKE_ACTION, f"the chooser picked {action.name!r}", action=action)


def approve(
    decision: Decision, policy: Policy, now: datetime, shared: SharedState = ALONE
) -> Transition:
    """Check the action and set its tier, then settle the decision or park it for a person."""
    proposed = decision.action
    assert proposed is not None
    masked = tuple(dict.fromkeys(decision.masked + policy.mask))
    decision = decision.model_copy(
        update={"masked": masked, "unmasked": policy.unmask, "fingerprint": policy.fingerprint}
    )
    try:
        action = decision.request.space.check(proposed)
    except InvalidRequest as error:
        return move(decision, now, Edge.FAIL, f"the action is not allowed: {error}", shown=True)
    if (denial := shared.denial) and decision.round == 1 and policy.remember_denials:
        return move(
            decision,
            now,
            Edge.FORBID,
            denial.reason,
            shown=True,
            event={"details": {"repeats": denial.decision}},
            instead=denial.instead,
            repeats=denial.decision,
        )
    proposal = Proposal(decision.request, action, decision.reasoning, decision.rationale)
    found = evaluate(
        policy, proposal, now, round=decision.round, earlier=decision.evaluation, shared=shared
    )
    decision = decision.model_copy(
        update={"action": action, "evaluation": found, "tier": found.tier, "terms": policy._terms}
    )
    if found.denied:
        return move(decision, now, Edge.FORBID, found.reason, shown=True)
    why = f"tier {found.tier}: {found.reason}"
    if found.requirements is None:
        notice = Delivery() if found.notice_channel else None
        return move(decision, now, Edge.ALLOW, why, shown=True, delivery=notice)
    warned = {"warnings": found.warnings} if found.warnings else {}
    return move(
        decision,
        now,
        Edge.ASK_PERSON,
        why,
        shown=True,
        event={"details": {"causes": found.causes, **warned}},
        expires_at=now + found.requirements.timeout,
        delivery=Delivery() if found.requirements.channel else None,
    )


def cancel(decision: Decision, now: datetime, by: str | None = None) -> Transition:
    """A decision that has already ended keeps its ending."""
    if decision.ended:
        return Transition(decision)
    by = by or decision.agent
    return move(decision, now, Edge.CANCEL, f"cancelled by {by}", by=by)


def lift(decision: Decision, now: datetime, by: str, reason: str) -> Transition:
    """It stays denied, but its denial is not repeated any more."""
    why = f"{by} lifted the denial, so the agent may ask again" + (f": {reason}" if reason else "")
    return note(decision, now, "lifted", why, by=by, event={"via": "terminal"})
