"""Policies that put one policy's pick before a person, or before another policy."""

from collections.abc import Callable
from enum import StrEnum

from signoff.errors import ConfigError
from signoff.logs import log
from signoff.policies.inline import drive
from signoff.policies.library import (
    AgentPolicy,
    BuiltIn,
    Seconds,
    check_only,
    decide_with,
    duration,
    governs,
    require_policy,
)
from signoff.policies.policy import Policy
from signoff.policies.predicates import ApprovalPredicate
from signoff.schemas.actions import Action, AgentSnapshot
from signoff.schemas.approval import ApprovalChannel
from signoff.schemas.decision import Decision
from signoff.schemas.request import Request


class TimeoutBehavior(StrEnum):
    REJECT = "reject"
    """The decision expires."""
    APPROVE = "approve"


class _Supervisor(BuiltIn):
    _governs = True
    _proposer: AgentPolicy

    def _judge(self, request: Request) -> Decision:
        # As in the workers, an action that the agent brings leaves a mere chooser nothing to do.
        bare = request.action is not None and not governs(self._proposer)
        proposal = check_only(request) if bare else decide_with(self._proposer, request)
        if not proposal.approved or not self._wants_review(proposal):
            return proposal
        review = self._review(_carrying(proposal))
        if review.approved and review.changes and governs(self._proposer):
            # The proposer's own rules have not seen the substitute yet.
            again = decide_with(self._proposer, _carrying(review).model_copy(update={"key": None}))
            if again.changes or not again.approved:
                review = again.model_copy(update={"changes": review.changes + again.changes})
        return review.model_copy(
            update={
                "usage": proposal.usage + review.usage,
                "model": proposal.model or review.model,
                "changes": proposal.changes + review.changes,
            }
        )

    def _wants_review(self, proposal: Decision) -> bool:
        return True

    def _review(self, request: Request) -> Decision:
        raise NotImplementedError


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
        if not isinstance(approval_channel, ApprovalChannel):
            raise ConfigError("approval_channel must have a request_approval() method")
        lapses = TimeoutBehavior(timeout_behavior.lower()) is TimeoutBehavior.APPROVE
        approval = {"timeout": duration(timeout), "on_timeout": "approve" if lapses else "expire"}
        self._proposer = delegate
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
        self._asks = (
            requires_approval.requires_approval
            if isinstance(requires_approval, ApprovalPredicate)
            else requires_approval
        )

    def _wants_review(self, proposal: Decision) -> bool:
        """Only a clean False skips the approver."""
        assert proposal.action is not None
        try:
            action = proposal.action.model_copy(deep=True)
            return self._asks(action, proposal.request.snapshot) is not False
        except Exception as error:
            log.error("the predicate crashed, so it asks", error=type(error).__name__)
            return True

    def _review(self, request: Request) -> Decision:
        return decide_with(self._approver, request)
