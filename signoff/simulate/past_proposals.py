"""Recovers from a stored decision what was proposed, when, and what governance made of it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime

from pydantic import Field

from signoff.machine.edges import second_opinion
from signoff.policies.limits import Denial
from signoff.policies.policy import Policy
from signoff.schemas.actions import Action
from signoff.schemas.base import Model
from signoff.schemas.decision import Decision, Event, Status
from signoff.schemas.evaluation import Cause
from signoff.simulate.dry_run import Outcome
from signoff.store.decisions import Unreadable

_STANDING: dict[str, str] = {
    Cause.PAUSE: "it was paused at the time",
    Cause.DENIED_BEFORE: "a person had lately denied the same action",
}


class Verdict(Model):
    outcome: Outcome
    tier: int | None = None
    roles: dict[str, int] = Field(default_factory=dict)
    """The quorum of each role that is asked."""

    @classmethod
    def of(cls, decision: Decision) -> "Verdict":
        """What governance said in the latest round, whatever people said afterwards."""
        found = decision.evaluation
        if found is None:
            return cls(outcome="deny" if decision.repeats else "fail")
        if found.requirements:
            roles = {need.role.name: need.quorum for need in found.requirements.needs}
            return cls(outcome="ask", tier=found.tier, roles=roles)
        return cls(outcome="deny") if found.denied else cls(outcome="approve", tier=found.tier)


@dataclass(frozen=True)
class PastProposal:
    """One proposal. `decision` is wound back to just before its approve step, which ran `at`."""

    decision: Decision
    round: int
    at: datetime
    verdict: Verdict
    causes: tuple[str, ...] = ()
    standing: str | None = None
    """A reason to ask that no configuration can take away, such as a pause."""
    denial: Denial | None = None


def first_proposal(
    decision: Decision, policy: Policy | None, events: Callable[[str], Iterable[Event]]
) -> PastProposal | None:
    """None if no action ever reached the rules. `events` is called only for an edited decision."""
    if decision.changes:
        return _before_edits(decision, policy, events(decision.id))
    if not (decision.action and (decision.evaluation is not None or decision.repeats)):
        return None
    return _latest(decision, decision.action)


def denied_edit(decision: Decision) -> PastProposal | None:
    """The edited action that a person denied, to be tried as if an agent had proposed it."""
    action, found = decision.action, decision.evaluation
    if not (action and found is not None and decision.changes and people_denied(decision)):
        return None
    # Proposed afresh, it would have been approved under the old configuration too.
    return None if found.causes == (Cause.EARLIER,) else _latest(decision, action)


def people_denied(decision: Decision) -> bool:
    return decision.status is Status.DENIED and bool(decision.decided_by or decision.repeats)


def _latest(decision: Decision, action: Action) -> PastProposal:
    at = decision.ended_at or decision.created_at
    if decision.requirements and decision.expires_at:
        at = decision.expires_at - decision.requirements.timeout
    causes = decision.evaluation.causes if decision.evaluation is not None else ()
    denial = Denial(decision=decision.repeats, reason=decision.reason) if decision.repeats else None
    rewound, standing = _rewound(decision, action=action), _first(_STANDING, causes)
    return PastProposal(rewound, decision.round, at, Verdict.of(decision), causes, standing, denial)


def _before_edits(
    decision: Decision, policy: Policy | None, events: Iterable[Event]
) -> PastProposal:
    """The record keeps only the last round's evaluation, so the audit trail fills in."""
    asked = next((event for event in events if event.kind == "asked"), None)
    if asked is None:
        raise Unreadable(f"the audit trail of decision {decision.id} lacks its first round")
    codes = asked.details.get("causes", [])
    if not isinstance(codes, list | tuple):
        raise Unreadable(f"the audit trail of decision {decision.id} is damaged")
    causes = tuple(map(str, codes))
    lasting, request = dict(_STANDING), decision.request
    reasoning, rationale = decision.reasoning, decision.rationale
    if request.action:
        reasoning, rationale = request.reasoning, request.rationale
    elif policy and any(change.feedback for change in decision.changes):
        # The model's next reply replaced the case for its first, of which only the effects remain.
        rationale = rationale and rationale.model_copy(update={"risk": None})
        lasting[Cause.CLAIMED] = "the model claimed a risk"
        if policy.checks.min_confidence is not None:
            lasting[Cause.CHECK.of("confidence")] = "the confidence check failed"
        if policy.checks.quality:
            lasting[Cause.CHECK.of("quality")] = "the quality check failed"
    last = Verdict.of(decision)
    # A later round of the same tier asks all of the first round's roles, and may add some.
    roles = last.roles if last.tier == asked.tier else {}
    verdict = Verdict(outcome="ask", tier=asked.tier, roles=roles)
    first = decision.changes[0].before
    rewound = _rewound(decision, action=first, reasoning=reasoning, rationale=rationale)
    return PastProposal(rewound, 1, asked.at, verdict, causes, _first(lasting, causes))


def _rewound(decision: Decision, **proposal: object) -> Decision:
    return second_opinion(decision, round=1, evaluation=None, repeats=None, **proposal)


def _first(reasons: dict[str, str], causes: tuple[str, ...]) -> str | None:
    return next((reasons[code] for code in causes if code in reasons), None)
