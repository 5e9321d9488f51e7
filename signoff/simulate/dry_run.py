"""Runs one request through the real steps, with no Redis, model or source, and nobody to ask."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from decimal import Decimal
from typing import Any, Literal

from signoff.errors import InvalidRequest
from signoff.machine import steps
from signoff.policies.cel.variables import VARIABLES, Given
from signoff.policies.expressions import paths_in
from signoff.policies.governance import apply_rule
from signoff.policies.known import Known, Path
from signoff.policies.limits import Charge, SharedState, charges
from signoff.policies.masking import MASKED, Mask
from signoff.policies.policy import Policy
from signoff.policies.scope import Scope
from signoff.schemas.actions import Action, BlockedAction
from signoff.schemas.base import Model, dotted, format_duration, suggest
from signoff.schemas.decision import Decision, Status
from signoff.schemas.defaults import as_run
from signoff.schemas.evaluation import CheckResult, LookedUp, Requirements, RuleResult, ShadowResult
from signoff.schemas.request import Request
from signoff.schemas.values import dumps
from signoff.simulate.supplied import Supplied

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
    unknown: tuple[str, ...]
    """Neither there nor absent, such as a lookup that was not given."""
    shadow: bool
    would: Literal["approve", "ask", "deny"] | None
    """What would become of the action if this shadow rule were in force."""
    sample: float | None
    channel: str | None


class TriedLimit(Model):
    name: str
    adds: Decimal | str
    max: Decimal
    window: str
    problem: str
    per: str
    owner: str | None
    """Whose allowance it draws on. None if the whole policy shares one."""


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
    lookups: dict[str, LookedUp]
    rules: tuple[TriedRule, ...]
    shadows: tuple[ShadowResult, ...]
    checks: tuple[CheckResult, ...]
    limits: tuple[TriedLimit, ...]
    requirements: Requirements | None
    notice_channel: str | None


def policy_for(request: Request, policies: Mapping[str, Policy]) -> Policy:
    if request.policy not in policies:
        known = suggest(request.policy, policies)
        raise InvalidRequest(f"no policy {request.policy!r} in the configuration; {known}")
    return policies[request.policy]


def try_request(policy: Policy, request: Request, now: datetime, supplied: Supplied) -> DryRun:
    """Limits are taken as unused, and nothing as paused or as denied before."""
    supplied.check(policy)
    decision = steps.propose(steps.submit(request, now).decision, policy, now).decision
    known = supplied.known(policy, decision, now)
    charged = charges(policy, decision, now, known)
    if decision.status is Status.REVIEWING:
        decision = steps.approve(
            decision, policy, now, SharedState(charges=charged), known
        ).decision
    mask, found = _mask(decision, known), decision.evaluation
    action = decision.action and as_run(request.space, decision.action)
    rules: tuple[TriedRule, ...] = ()
    limits: tuple[TriedLimit, ...] = ()
    if action and found is not None:
        given = Given(request, action, now, known)
        visible = _visible(given, decision, mask)
        rules = tuple(_rules(policy, given, found.shadows, visible, mask))
        limits = tuple(_limit(charge, visible, mask) for charge in charged)
    return DryRun(
        policy=policy.name,
        outcome=OUTCOMES[decision.status],
        reason=decision.reason,
        tier=decision.tier,
        action=action and mask.action(action),
        options=() if request.action else tuple(o.name for o in decision.space.options),
        blocked=tuple(
            BlockedAction(name=blocked.name, reason=mask.text(blocked.reason))
            for blocked in decision.space.blocked
        ),
        lookups={
            name: LookedUp(value=one.value, problem=one.problem)
            for name, one in decision.lookups.items()
            if found is not None
        },
        rules=rules,
        shadows=found.shadows if found is not None else (),
        checks=found.checks if found is not None else (),
        limits=limits,
        requirements=decision.requirements,
        notice_channel=found.notice_channel if found is not None else None,
    )


def _holding(arguments: Mapping[str, Any]) -> Action:
    return Action.model_construct(name="", arguments=dict(arguments))


def _mask(decision: Decision, known: Known) -> Mask:
    """It also knows the secrets that were supplied, and so hides their copies."""
    if not (known.lookups or known.earlier):
        return Mask.of(decision)
    supplied = (known.lookups, *(entry["action"]["arguments"] for entry in known.earlier))
    actions = (decision.action, *map(_holding, supplied))
    return Mask(decision.masked, decision.request, *actions, unmask=decision.unmasked)


def _visible(given: Given, decision: Decision, mask: Mask) -> dict[str, Any]:
    """Every variable, masked. Actions and lookups are masked as an approver would see them."""

    def shown(done: dict[str, Any]) -> dict[str, Any]:
        return done | {"arguments": mask.action(_holding(done["arguments"])).arguments}

    values = {name: read(given) for name, read in VARIABLES.items()}
    apart = {
        "action": shown(values["action"]),
        "lookups": {name: one.value for name, one in decision.lookups.items() if not one.problem},
        "earlier": [
            entry
            | {"action": shown(entry["action"]), "created_at": entry["created_at"].isoformat()}
            for entry in values["earlier"]
        ],
        "now": given.now.isoformat(),
    }
    return {name: apart[name] if name in apart else mask.data(values[name]) for name in values}


def _limit(charge: Charge, visible: dict[str, Any], mask: Mask) -> TriedLimit:
    limit, owner = charge.limit, charge.owner
    # An owner may be only a piece of a secret, which the mask would not recognise.
    read = (_follow(visible, path) for path in paths_in(limit.per_expression or "agent"))
    if owner and any(value is not _ABSENT and MASKED in dumps(value) for value in read):
        owner = MASKED
    secret = limit.sum is not None and any(map(mask.hides, limit.sum.split(".")))
    return TriedLimit(
        name=limit.name,
        adds=MASKED if secret else charge.amount,
        max=limit.max,
        window=format_duration(limit.window),
        problem=charge.problem,
        per=mask.text(limit.per),
        owner=owner,
    )


def _rules(
    policy: Policy,
    given: Given,
    shadows: tuple[ShadowResult, ...],
    visible: dict[str, Any],
    mask: Mask,
) -> Iterator[TriedRule]:
    # As in a worker, shadow rules have a budget of their own.
    scopes = [Scope(given.request, given.now, given.known).about(given.subject) for _ in range(2)]
    would = {one.name: one.would for one in shadows}
    for rule in policy.rules:
        unmatched = RuleResult(name=rule.name, outcome="unmatched", description=rule.description)
        paths = {mask.text(dotted(path)): path for path in paths_in(rule.when)}
        read = {
            name: _follow(visible, path)
            for name, path in paths.items()
            if not any(path[: len(gap)] == gap for gap in given.known.unknown)
        }
        yield TriedRule(
            **dict(apply_rule(policy, rule, scopes[rule.shadow]) or unmatched),
            when=mask.text(rule.when),
            values={name: value for name, value in read.items() if value is not _ABSENT},
            absent=tuple(name for name, value in read.items() if value is _ABSENT),
            unknown=tuple(name for name in paths if name not in read),
            shadow=rule.shadow,
            would=would.get(rule.name),
            sample=rule.sample,
            channel=rule.channel,
        )


def _follow(value: Any, path: Path) -> Any:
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
