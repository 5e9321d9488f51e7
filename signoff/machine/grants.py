"""When a timed grant may be given, what it covers, and what giving and using one do."""

import hmac
from datetime import datetime, timedelta
from typing import Any

from signoff.machine import answers
from signoff.machine.edges import Edge, Transition, move, refuse, unasked
from signoff.machine.events import Reason
from signoff.machine.permission import not_permitted, requirements_of
from signoff.machine.routine import likeness, singled_out
from signoff.policies.people import Person
from signoff.schemas.actions import BOUND
from signoff.schemas.base import format_duration
from signoff.schemas.decision import Decision, GrantUse, Status, Vote
from signoff.schemas.defaults import as_run
from signoff.schemas.evaluation import Evaluation, Grants, Requirements
from signoff.schemas.grants import Grant
from signoff.schemas.values import canonical, encode, lookup


def limits_of(decision: Decision) -> Grants:
    limits = requirements_of(decision).grants
    assert limits is not None
    return limits


def ungrantable(decision: Decision) -> str | None:
    """Why no grant can start from it, or cover it. It completes "because …"."""
    if decision.requirements and decision.requirements.grants is None:
        return f"the policy {decision.policy!r} allows no grants for it"
    if because := singled_out(decision):
        return because
    compared = _compared(decision)
    missing = [name for name in limits_of(decision).same or () if compared[name] is None]
    return f"it has no argument {missing[0]!r}, so no other would match" if missing else None


def _compared(decision: Decision) -> dict[str, Any]:
    assert decision.action is not None
    arguments = as_run(decision.request.space, decision.action).arguments
    same = limits_of(decision).same
    return arguments if same is None else {name: lookup(arguments, name) for name in same}


def folder(decision: Decision) -> Any:
    """The same path or command is another action elsewhere, so it counts if any argument does."""
    return None if limits_of(decision).same == () else decision.request.metadata.get("cwd")


def _bound(decision: Decision) -> Any:
    """What the tool has bound is shown among its arguments, so "every argument" includes it."""
    assert decision.action is not None
    tools = decision.request.snapshot.facts.get(BOUND)
    every = limits_of(decision).same is None
    return tools.get(decision.action.name) if every and isinstance(tools, dict) else None


def subject(decision: Decision, key: bytes) -> str:
    """Equal for all that one grant covers. It is keyed, since an argument may be a secret."""
    assert decision.action is not None
    values = [_compared(decision), _bound(decision), folder(decision)]
    about = [likeness(decision), decision.action.persona, canonical(values)]
    return hmac.digest(key, encode(about), "sha256").hex()[:32]


def give(
    decision: Decision, person: Person, now: datetime, *, id: str, lasting: timedelta, reason: str
) -> Transition:
    """Approve it as the first of its kind, or else not at all."""
    done = answers.approve(decision, person, now, reason=reason)
    if done.refusal:
        return done
    if because := ungrantable(decision) or _overreach(decision, person, lasting):
        why = Reason(f"No grant can be given, because {because}. Nothing was approved.")
        event = {"via": person.via, "details": {"tried": "grant", "round": person.round}}
        return refuse(decision, now, why, by=person.name, event=event)
    *earlier, last = done.events
    told = f"{last.reason}, with grant {id} for {format_duration(lasting)}"
    last = last.model_copy(update={"reason": told, "details": {**last.details, "granted": id}})
    return Transition(done.decision.model_copy(update={"reason": told}), (*earlier, last))


def _overreach(decision: Decision, person: Person, lasting: timedelta) -> str | None:
    requirements, most = requirements_of(decision), limits_of(decision).up_to
    if not timedelta(0) < lasting <= most:
        return f"the policy allows up to {format_duration(most)}, not {format_duration(lasting)}"
    if not person.holds(role := requirements.needs[0].role, requirements):
        return f"you only stand in for the role {role.name} on this request"
    return None


def may_cover(decision: Decision, now: datetime) -> bool:
    """Whether a grant could settle it. It is waiting, or is about to be parked."""
    if decision.status is not Status.WAITING or decision.expires_at is None:
        return False
    untouched = decision.round == 1 and not decision.objected
    return untouched and now < decision.expires_at and not ungrantable(decision)


def speaks_for(giver: Person, decision: Decision) -> bool:
    """Whether they could approve it themselves, and not as a stand-in."""
    requirements = requirements_of(decision)
    in_role = giver.holds(requirements.needs[0].role, requirements)
    return in_role and not not_permitted(decision, giver, "approve")


def outgrown(decision: Decision, found: Evaluation, new: Requirements) -> str | None:
    """Why the grant that approved it would not do so now. `new` is what a recheck demands."""
    assert decision.evaluation is not None
    again = decision.model_copy(
        update={"evaluation": found.model_copy(update={"requirements": new})}
    )
    known = {rule.name for rule in decision.evaluation.rules}
    added = (f"it matches the rule {rule.name!r}" for rule in found.rules if rule.name not in known)
    because = ungrantable(again) or next(added, None)
    return because and f"a grant can no longer approve it, because {because}"


def use(decision: Decision, grant: Grant, giver: Person, now: datetime) -> Transition:
    """Approve a waiting decision. The vote is the one that the giver cast in advance."""
    return _approved(decision, grant, giver, now, {})


def use_instead(parked: Transition, grant: Grant, giver: Person, now: datetime) -> Transition:
    """In place of the approve step's parking, so that nobody is asked and no card is owed."""
    return _approved(unasked(parked.decision), grant, giver, now, parked.events[-1].details)


def _approved(
    decision: Decision, grant: Grant, giver: Person, now: datetime, grounds: dict[str, Any]
) -> Transition:
    requirements = requirements_of(decision)
    vote = Vote(by=grant.by, at=now, meets=(0,), vouched=giver.proven(requirements))
    looked_up = not Person.behind(vote).holds(requirements.needs[0].role, requirements)
    why = Reason(
        f"approved under grant {grant.id} from {grant.by}",
        f"nobody read it, since a grant covers requests like {grant.decision}",
    )
    return move(
        decision,
        now,
        Edge.USE_GRANT,
        why,
        by=grant.by,
        shown=True,
        event={"via": "grant", "details": {**grounds, "grant": grant.id}},
        votes=(vote,),
        decided_by=(grant.by,),
        grant=GrantUse(id=grant.id, looked_up=looked_up),
    )
