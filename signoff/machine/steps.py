"""The steps that need no person. Both drivers run these same functions.

proposing -> selecting -> reviewing -> waiting -> approved | denied | expired
 propose      select       approve     answers.py and clock.py take it from there
"""

import secrets
from datetime import UTC, datetime, timedelta
from functools import partial

from signoff.errors import InvalidRequest
from signoff.machine.edges import Transition, change, end
from signoff.policies.checks import Proposal
from signoff.policies.governance import blocked_options, evaluate
from signoff.policies.limits import ALONE, SharedState
from signoff.policies.policy import Policy
from signoff.schemas.actions import Action, Option
from signoff.schemas.decision import Decision, Delivery, Event, Selection, Status
from signoff.schemas.request import Request, read

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def id_prefix(moment: datetime) -> str:
    """Ids sort by age, so this marks a moment's place among them."""
    return f"d{max(0, (moment - _EPOCH) // timedelta(microseconds=1)):013x}"


def submit(request: Request, now: datetime) -> Transition:
    decision = Decision(
        id=id_prefix(now) + secrets.token_hex(3),
        status=Status.PROPOSING,
        reason="waiting for a worker",
        created_at=now,
        request=request,
    )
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
    proposed = partial(change, decision, now, "proposed")
    if request.action:
        return proposed(
            "the agent brought its own action",
            status=Status.REVIEWING,
            action=request.action,
            reasoning=request.reasoning,
            rationale=request.rationale,
        )
    space = decision.space
    if not space.options:
        blocked = "; ".join(f"{b.name} is blocked: {b.reason}" for b in space.blocked[:10])
        return end(decision, now, Status.ABSTAINED, f"no action is available. {blocked}".strip())
    if policy._uses_model:
        count = f"{len(space.options)} of {len(space.options) + len(space.blocked)}"
        why = f"the model will choose; options open: {count}"
        return proposed(why, status=Status.SELECTING, selection=Selection())
    if not callable(choose := policy._chooser):
        why = f"policy {policy.name!r} has no chooser; give it one, or send an action"
        return end(decision, now, Status.FAILED, why)
    try:
        # Copies, so that a user's chooser cannot alter what its pick is checked against.
        pick = choose(space.detached(), request.snapshot.model_copy(deep=True))
    except (Exception, SystemExit) as error:
        why = f"the chooser raised {type(error).__name__}: {error}"
        return end(decision, now, Status.FAILED, why)
    if pick is None:
        why = "the chooser picked nothing"
        if not space.actions:
            why += "; every option has a required argument with neither an enum nor a default"
        return end(decision, now, Status.ABSTAINED, why)
    try:
        action = read(Action, pick.fill() if isinstance(pick, Option) else pick)
    except InvalidRequest as error:
        return end(decision, now, Status.FAILED, f"the chooser gave no valid action: {error}")
    return proposed(f"the chooser picked {action.name!r}", status=Status.REVIEWING, action=action)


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
        return end(decision, now, Status.FAILED, f"the action is not allowed: {error}", shown=True)
    if (denial := shared.denial) and decision.round == 1 and policy.remember_denials:
        return end(
            decision,
            now,
            Status.DENIED,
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
        return end(decision, now, Status.DENIED, found.reason, shown=True)
    why = f"tier {found.tier}: {found.reason}"
    if found.requirements is None:
        notice = Delivery() if found.notice_channel else None
        return end(decision, now, Status.APPROVED, why, shown=True, delivery=notice)
    warned = {"warnings": found.warnings} if found.warnings else {}
    return change(
        decision,
        now,
        "asked",
        why,
        shown=True,
        event={"details": {"causes": found.causes, **warned}},
        status=Status.WAITING,
        expires_at=now + found.requirements.timeout,
        delivery=Delivery() if found.requirements.channel else None,
    )


def cancel(decision: Decision, now: datetime, by: str | None = None) -> Transition:
    """A decision that has already ended keeps its ending."""
    if decision.ended:
        return Transition(decision)
    by = by or decision.agent
    return end(decision, now, Status.CANCELLED, f"cancelled by {by}", by=by)


def lift(decision: Decision, now: datetime, by: str, reason: str) -> Transition:
    """It stays denied, but its denial is not repeated any more."""
    why = f"{by} lifted the denial, so the agent may ask again" + (f": {reason}" if reason else "")
    return change(decision, now, "lifted", why, by=by, event={"via": "terminal"})
