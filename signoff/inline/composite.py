"""Policies that put one policy's pick before a person, or before another policy."""

from collections.abc import Callable
from enum import StrEnum

from signoff.awaiting import awaited
from signoff.errors import ConfigError
from signoff.inline.cases import Case, approvals, now
from signoff.inline.driver import drive
from signoff.inline.policy_classes import (
    AgentPolicy,
    BuiltIn,
    check_only,
    decide_with,
    governs,
    privacy_of,
    require_instance,
    require_policy,
    wants_person,
)
from signoff.inline.predicates import ApprovalPredicate
from signoff.logs import log
from signoff.machine.edges import Edge, move, second_opinion
from signoff.machine.events import Reason
from signoff.policies.policy import Policy
from signoff.policies.privacy import Privacy
from signoff.schemas.actions import Action, AgentSnapshot
from signoff.schemas.approval import ApprovalChannel
from signoff.schemas.base import Seconds, duration
from signoff.schemas.decision import Decision, Status, Usage
from signoff.schemas.request import Request

_MAX_TURNS = 4


class TimeoutBehavior(StrEnum):
    REJECT = "reject"
    """The decision expires."""
    APPROVE = "approve"


class _Supervisor(BuiltIn):
    _governs = True
    _proposer: AgentPolicy

    def _judge(self, request: Request) -> Decision:
        status = Status.FAILED
        with approvals() as given:
            try:
                ending = self._negotiate(request, given)
                status = ending.status
            finally:
                if status is not Status.APPROVED:
                    _overrule(given, status)
        return ending

    def _negotiate(self, request: Request, given: list[Case]) -> Decision:
        """`given` grows by the approvals of the policies inside, as each turn is taken."""
        # As in the workers, an action that the agent brings leaves a mere chooser nothing to do.
        bare = request.action is not None and not governs(self._proposer)
        with self._privacy.applied():
            proposal = check_only(request) if bare else decide_with(self._proposer, request)
        wanted = proposal.approved and self._wants_review(proposal)
        if not (wanted or wants_person(self._proposer, proposal)):
            return proposal
        with (self._privacy | Privacy.reported(proposal)).applied():
            past = list(given)
            turns = [proposal, self._review(_carrying(proposal))]
            # Whichever side edits the action, the other has not seen that edit yet.
            while governs(self._proposer) and turns[-1].approved and turns[-1].changes:
                edit = _carrying(turns[-1]).model_copy(update={"key": None})
                _overrule(past, None)  # Or the edit would be judged as a second action of the run.
                past = list(given)
                if len(turns) > _MAX_TURNS:
                    why = Reason("the proposer's and the approver's edits never agreed")
                    turns[-1] = move(second_opinion(turns[-1]), now(), Edge.FAIL, why).decision
                elif len(turns) % 2:
                    turns.append(self._review(edit))
                else:
                    turns.append(decide_with(self._proposer, edit))
        # If the other side merely agreed to an edit, the editor's decision tells the story.
        ending = turns[-2] if len(turns) > 2 and turns[-1].approved else turns[-1]
        if ending.approved and (veto := next(filter(None, map(Case.objection, past)), None)):
            ending = move(second_opinion(ending, decided_by=()), now(), Edge.FAIL, veto).decision
        return ending.model_copy(
            update={
                "usage": sum((turn.usage for turn in turns), Usage()),
                "model": proposal.model or ending.model,
                "changes": tuple(change for turn in turns for change in turn.changes),
                "masked": tuple(dict.fromkeys(name for turn in turns for name in turn.masked)),
                "unmasked": tuple(dict.fromkeys(name for turn in turns for name in turn.unmasked)),
            }
        )

    def _wants_review(self, proposal: Decision) -> bool:
        return True

    def _review(self, request: Request) -> Decision:
        raise NotImplementedError


def _overrule(cases: list[Case], ending: Status | None) -> None:
    for case in cases:
        case.overrule(ending)


def _carrying(decision: Decision) -> Request:
    """The same request, now bringing the decision's action and the case made for it."""
    return decision.request.model_copy(
        update={
            "action": decision.action,
            "action_space": decision.space,
            "options": None,
            "reasoning": decision.reasoning,
            "rationale": decision.rationale,
        }
    )


class HumanInTheLoopPolicy(_Supervisor):
    """A person reviews whatever `delegate` proposes. If it proposes nothing, nobody is asked.

    `timeout` holds for each round, even if the channel blocks. An invalid substitute raises
    InvalidAction.
    """

    def __init__(
        self,
        delegate: AgentPolicy,
        approval_channel: ApprovalChannel,
        timeout: Seconds = 900,
        timeout_behavior: TimeoutBehavior | str = TimeoutBehavior.REJECT,
    ) -> None:
        require_policy("delegate", delegate)
        require_instance("approval_channel", approval_channel)
        if not isinstance(approval_channel, ApprovalChannel):
            raise ConfigError("approval_channel must have a request_approval() method")
        lapses = TimeoutBehavior(timeout_behavior.lower()) is TimeoutBehavior.APPROVE
        approval = {
            "timeout": duration("timeout", timeout),
            "on_timeout": "approve" if lapses else "expire",
        }
        self._proposer = delegate
        self._privacy = privacy_of(delegate)
        self._channel = approval_channel
        self._policy = Policy(default_tier=3, approval=approval)

    def _review(self, request: Request) -> Decision:
        return drive(request, self._policy, channel=self._channel)


class CompositePolicy(_Supervisor):
    """`proposer` picks. If `requires_approval` says so, `approver` must agree.

    An approver that asks people or applies rules reviews the pick with the alternatives on offer.
    Any other is offered the pick alone, and approves by choosing it.
    """

    def __init__(
        self,
        proposer: AgentPolicy,
        approver: AgentPolicy,
        requires_approval: ApprovalPredicate | Callable[[Action, AgentSnapshot], bool],
    ) -> None:
        require_policy("proposer", proposer)
        require_policy("approver", approver)
        self._proposer = proposer
        self._approver = approver
        self._privacy = privacy_of(proposer, approver)
        self._asks = (
            requires_approval.requires_approval
            if isinstance(requires_approval, ApprovalPredicate)
            else requires_approval
        )
        if not callable(self._asks):
            raise ConfigError("requires_approval must be a predicate, such as AlwaysAsk()")

    def _wants_review(self, proposal: Decision) -> bool:
        """Only a clean False skips the approver."""
        assert proposal.action is not None
        try:
            action = proposal.action.model_copy(deep=True)
            return awaited(self._asks(action, proposal.request.snapshot)) is not False
        except Exception as error:
            log.error("the predicate crashed, so it asks", error=type(error).__name__)
            return True

    def _review(self, request: Request) -> Decision:
        return decide_with(self._approver, request)
