"""Recovers from a stored decision what was proposed, when, and what governance made of it."""

from collections.abc import Sequence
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
from signoff.schemas.record import Record
from signoff.simulate.dry_run import Outcome
from signoff.simulate.judgments import Judgment, judgments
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
        if found.denied:  # By a recheck, it still lists whom it had asked.
            return cls(outcome="deny")
        if found.requirements:
            roles = {need.role.name: need.quorum for need in found.requirements.needs}
            return cls(outcome="ask", tier=found.tier, roles=roles)
        return cls(outcome="approve", tier=found.tier)


@dataclass(frozen=True)
class PastProposal:
    """One proposal. `decision` is wound back to just before its approve step."""

    decision: Decision
    round: int
    judgments: tuple[Judgment, ...]
    """That step, and then any rechecks."""
    verdict: Verdict
    """As it stood after the last of them."""
    standing: str | None = None
    """A reason to ask that no configuration can take away, such as a pause."""
    denial: Denial | None = None

    @property
    def at(self) -> datetime:
        return self.judgments[0].at


def record_tells_all(record: Record) -> bool:
    """Whether it was not edited, and no recheck can have changed what governance said."""
    decision = record.decision
    if decision.changes:
        return False
    if decision.approved and decision.requirements is None:
        return True
    # Submitted, proposed and judged: with no event to spare, none is a recheck's.
    known = 3 + sum(map(bool, (decision.decided_by, decision.claim, decision.outcome)))
    return record.chain.length <= known


def first_proposal(
    decision: Decision, policy: Policy | None, events: Sequence[Event]
) -> PastProposal | None:
    """None if no action ever reached the rules. Only the trail has lookups, edits and rechecks."""
    if decision.changes:
        return _before_edits(decision, policy, events)
    if not (decision.action and (decision.evaluation is not None or decision.repeats)):
        return None
    unchanged = policy and policy.fingerprint == decision.fingerprint
    if decision.evaluation is None and policy and unchanged and not policy.remember_denials:
        return None  # Its twin was denied while it was on its way.
    return _latest(decision, decision.action, events)


def denied_edit(decision: Decision, events: Sequence[Event]) -> PastProposal | None:
    """The edited action that a person denied, to be tried as if an agent had proposed it."""
    action, found = decision.action, decision.evaluation
    if not (action and found is not None and decision.changes and people_denied(decision)):
        return None
    # Proposed afresh, it would have been approved under the old configuration too.
    return None if found.causes == (Cause.EARLIER,) else _latest(decision, action, events)


def people_denied(decision: Decision) -> bool:
    return decision.status is Status.DENIED and bool(decision.decided_by or decision.repeats)


def _latest(decision: Decision, action: Action, events: Sequence[Event]) -> PastProposal:
    at = decision.ended_at or decision.created_at
    if decision.requirements and decision.expires_at:
        at = decision.expires_at - decision.requirements.timeout
    causes = decision.evaluation.causes if decision.evaluation is not None else ()
    on_record = Judgment(at, decision.fingerprint, causes=causes, lookups=decision.lookups)
    judged = judgments(decision, events, decision.round) or (on_record,)
    first = decision.repeats if decision.evaluation is None else None  # Or else it waited first.
    denial = Denial(decision=first, reason=decision.reason) if first else None
    rewound = _rewound(decision, action=action)
    standing = _first(_STANDING, judged[0].causes or causes)
    return PastProposal(rewound, decision.round, judged, Verdict.of(decision), standing, denial)


def _before_edits(
    decision: Decision, policy: Policy | None, events: Sequence[Event]
) -> PastProposal:
    """The record keeps only the last round's evaluation, so the audit trail fills in."""
    if not (judged := judgments(decision, events, 1)):
        raise Unreadable(f"the audit trail of decision {decision.id} lacks its first round")
    tier = judged[-1].tier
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
    roles = last.roles if last.tier == tier else {}
    verdict = Verdict(outcome="ask", tier=tier, roles=roles)
    first = decision.changes[0].before
    rewound = _rewound(decision, action=first, reasoning=reasoning, rationale=rationale)
    return PastProposal(rewound, 1, judged, verdict, _first(lasting, judged[0].causes))


def _rewound(decision: Decision, **proposal: object) -> Decision:
    """It keeps its id, by which its run tells it from the others."""
    again = second_opinion(decision, round=1, evaluation=None, repeats=None, votes=(), **proposal)
    return again.model_copy(update={"id": decision.id})


def _first(reasons: dict[str, str], causes: tuple[str, ...]) -> str | None:
    return next((reasons[code] for code in causes if code in reasons), None)
