"""Runs one request through the real steps, with no Redis, no model and nobody to ask."""

from collections.abc import Mapping
from datetime import datetime
from decimal import Decimal
from typing import Any, Literal

from signoff.errors import InvalidRequest
from signoff.machine import steps
from signoff.policies.expressions import paths_in
from signoff.policies.governance import apply_rule
from signoff.policies.limits import SharedState, charges
from signoff.policies.masking import MASKED, Mask
from signoff.policies.policy import Policy
from signoff.policies.scope import Scope
from signoff.schemas.actions import Action, BlockedAction
from signoff.schemas.base import Model, dotted, format_duration, suggest
from signoff.schemas.decision import Decision, Status
from signoff.schemas.defaults import as_run
from signoff.schemas.evaluation import CheckResult, Requirements, RuleResult
from signoff.schemas.request import Request

Outcome = Literal["approve", "ask", "deny", "abstain", "fail", "select"]
"""`select` means that the model would choose next."""

OUTCOMES: dict[Status, Outcome] = {
    Status.APPROVED: "approve",
    Status.WAITING: "ask",
    Status.DENIED: "deny",
    Status.ABSTAINED: "abstain",
    Status.FAILED: "fail",
    Status.SELECTING: "select",
}
_ABSENT = object()


class TriedRule(RuleResult):
    when: str
    values: dict[str, Any]
    """What the expression spells out, by path."""
    absent: tuple[str, ...]


class TriedLimit(Model):
    name: str
    adds: Decimal | str
    max: Decimal
    window: str
    problem: str


class DryRun(Model):
    """What would become of a request. It holds no masked value."""

    policy: str
    outcome: Outcome
    reason: str
    tier: int | None
    action: Action | None
    options: tuple[str, ...]
    """Those that are open, if the request brought no action."""
    blocked: tuple[BlockedAction, ...]
    rules: tuple[TriedRule, ...]
    checks: tuple[CheckResult, ...]
    limits: tuple[TriedLimit, ...]
    requirements: Requirements | None
    notice_channel: str | None


def policy_for(request: Request, policies: Mapping[str, Policy]) -> Policy:
    if request.policy not in policies:
        known = suggest(request.policy, policies)
        raise InvalidRequest(f"no policy {request.policy!r} in the configuration; {known}")
    return policies[request.policy]


def try_request(policy: Policy, request: Request, now: datetime) -> DryRun:
    """Limits are taken as unused, and nothing as paused or as denied before."""
    decision = steps.propose(steps.submit(request, now).decision, policy, now).decision
    charged = charges(policy, decision)
    if decision.status is Status.REVIEWING:
        unused = SharedState(charges=charged, used={c.limit.name: Decimal(0) for c in charged})
        decision = steps.approve(decision, policy, now, unused).decision
    mask, found = Mask.of(decision), decision.evaluation
    return DryRun(
        policy=policy.name,
        outcome=OUTCOMES[decision.status],
        reason=decision.reason,
        tier=decision.tier,
        action=decision.action and mask.action(as_run(request.space, decision.action)),
        options=() if request.action else tuple(o.name for o in decision.space.options),
        blocked=tuple(
            BlockedAction(name=blocked.name, reason=mask.text(blocked.reason))
            for blocked in decision.space.blocked
        ),
        rules=_rules(policy, decision, mask),
        checks=found.checks if found is not None else (),
        limits=tuple(
            TriedLimit(
                name=charge.limit.name,
                adds=MASKED if _secret(charge.limit.sum, mask) else charge.amount,
                max=charge.limit.max,
                window=format_duration(charge.limit.window),
                problem=charge.problem,
            )
            for charge in charged
            if found is not None
        ),
        requirements=decision.requirements,
        notice_channel=found.notice_channel if found is not None else None,
    )


def _secret(argument: str | None, mask: Mask) -> bool:
    return argument is not None and any(map(mask.hides, argument.split(".")))


def _rules(policy: Policy, decision: Decision, mask: Mask) -> tuple[TriedRule, ...]:
    request, action = decision.request, decision.action
    if not (action and decision.evaluation is not None):
        return ()
    action = as_run(request.space, action)
    scope = Scope(request).about(action)
    visible = {
        "action": {**dict(action), "arguments": mask.action(action).arguments},
        "facts": mask.data(request.snapshot.facts),
        "entity_states": mask.data(request.snapshot.entity_states),
        "agent": request.agent,
    }
    tried = []
    for rule in policy.rules:
        read = {mask.text(dotted(path)): _follow(visible, path) for path in paths_in(rule.when)}
        tried.append(
            TriedRule(
                **dict(
                    apply_rule(policy, rule, scope)
                    or RuleResult(name=rule.name, outcome="unmatched")
                ),
                when=mask.text(rule.when),
                values={path: value for path, value in read.items() if value is not _ABSENT},
                absent=tuple(path for path, value in read.items() if value is _ABSENT),
            )
        )
    return tuple(tried)


def _follow(value: Any, path: tuple[str | int, ...]) -> Any:
    for step in path:
        if value == MASKED:
            break
        if isinstance(value, str):
            return _ABSENT
        try:
            value = value[step]
        except (LookupError, TypeError):
            return _ABSENT
    return value
