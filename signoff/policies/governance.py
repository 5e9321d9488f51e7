"""Governance says when a person must be asked, and who. It never talks to anyone."""

import hmac
from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

from signoff.errors import InvalidRequest
from signoff.logs import log
from signoff.policies.checks import Proposal, verify
from signoff.policies.expressions import Broken, at, paths_in
from signoff.policies.known import NOTHING, Known, in_process
from signoff.policies.limits import ALONE, SharedState, charges_for
from signoff.policies.lookups import look_up
from signoff.policies.masking import Mask
from signoff.policies.names import spelling
from signoff.policies.policy import Policy, require_whole_policy
from signoff.policies.requirements import channel_for, requirements_for
from signoff.policies.scope import Scope
from signoff.schemas.actions import Action, BlockedAction
from signoff.schemas.config import Rule
from signoff.schemas.defaults import as_run
from signoff.schemas.evaluation import (
    Cause,
    CheckResult,
    Evaluation,
    Requirements,
    RuleResult,
    ShadowResult,
)
from signoff.schemas.request import Request, admit
from signoff.schemas.values import canonical, encode

_AGENTS_WORD = ("facts", "entity_states", "goal", "on_behalf_of", "run", "metadata", "earlier")
_UNCOUNTED = (
    "The limits were not applied to earlier actions, only to each one alone: "
    "counting them takes the workers."
)


def apply_rule(policy: Policy, rule: Rule, scope: Scope) -> RuleResult | None:
    """None if it does not match. A matched result without a tier is a denial."""
    try:
        if not scope.holds(rule.when):
            return None
    except Broken as error:
        tier, detail = max(3, rule.floor, policy.default_tier), str(error)
        outcome: Literal["broken", "matched"] = "broken"
    else:
        risk = ", ".join(f"{part} {level}" for part, level in rule.risk or ())
        outcome, tier, detail = "matched", rule.floor, rule.deny or risk
    return RuleResult(
        name=rule.name,
        outcome=outcome,
        tier=None if rule.deny and outcome == "matched" else tier,
        detail=detail,
        description=rule.description,
    )


def blocked_options(
    policy: Policy, request: Request, now: datetime | None = None
) -> tuple[BlockedAction, ...]:
    """The options that are unusable, or that a deny rule rules out whatever their arguments."""
    unusable = request.space._unusable()
    denials = [rule for rule in policy._rules if rule.deny]
    if not denials:
        return unusable
    scope, blocked = Scope(request, now), list(unusable)
    names = {one.name for one in unusable}
    for option in (one for one in request.space.options if one.name not in names):
        results = (apply_rule(policy, one, scope) for one in scope.about(option).possible(denials))
        if denial := next((one for one in results if one and one.outcome == "matched"), None):
            blocked.append(BlockedAction(name=option.name, reason=_denial(denial)))
    return tuple(blocked)


def _denial(result: RuleResult) -> str:
    return f"{result.detail} (rule {result.name!r})"


def evaluate(
    policy: Policy,
    proposal: Proposal,
    now: datetime,
    *,
    round: int = 1,
    earlier: Evaluation | None = None,
    shared: SharedState = ALONE,
    known: Known = NOTHING,
    at_least: int = 1,
    settled: Mapping[str, RuleResult | None] | None = None,
) -> Evaluation:
    """Govern an action that is known to be in its space.

    `earlier` is the evaluation that people were last shown. `at_least` keeps only its tier.
    `settled` has the results of rules that are not to be evaluated again.
    """
    request = proposal.request
    if policy.require_on_behalf_of and not any(
        map(str.isalnum, spelling(request.on_behalf_of or ""))
    ):
        why = "the request must say in on_behalf_of whom the agent works for"
        return Evaluation(tier=4, denied=True, reason=why)
    if request.options or request.action_space:
        proposal = replace(proposal, action=as_run(request.space, proposal.action))
    scope = Scope(request, now, known).about(proposal.action)
    rules = scope.possible(policy._rules)
    # Denials first, so that another rule's cost cannot turn one into a question.
    first = {rule.name: apply_rule(policy, rule, scope) for rule in rules if rule.deny}
    first |= settled or {}
    fired = [
        (rule, result)
        for rule in rules
        if (result := first[rule.name] if rule.name in first else apply_rule(policy, rule, scope))
    ]
    results = tuple(result for _, result in fired)
    checks = verify(policy.checks, proposal, results, scope, now)
    broken = any(result.outcome == "broken" for result in results)
    # A denial fails `compliance` too, but in the policy's words alone.
    if broken or any(not check.passed and check.name != "compliance" for check in checks):
        mask = Mask(policy.mask, proposal.request, proposal.action, unmask=policy.unmask)
        # Only a check's own function can quote a value; the rest is our wording or the policy's.
        quoting = {check.name for check in policy.checks.custom if check.call}
        said = (mask.text(c.detail) if c.name in quoting else mask.notice(c.detail) for c in checks)
        checks = tuple(
            c.model_copy(update={"detail": d}) for c, d in zip(checks, said, strict=True)
        )
    floors, troubles = [], []
    shadows = _shadow_results(policy, proposal, now, known) if policy._shadows else []
    for result in results:
        if result.tier is None:
            return Evaluation(
                tier=4,
                denied=True,
                reason=_denial(result),
                rules=results,
                checks=checks,
                shadows=tuple(ShadowResult(**dict(one), would="deny") for one in shadows),
            )
        if result.outcome == "broken":
            why = f"rule {result.name!r} could not be evaluated"
            troubles.append(_Floor(result.tier, Cause.BROKEN.of(result.name), why))
        else:
            floors.append(_Floor(result.tier, Cause.RULE.of(result.name), f"rule {result.name!r}"))

    failed = [check for check in checks if not check.passed]
    claimed = proposal.rationale.risk if proposal.rationale else None
    holds = dict(shared.holds())
    for name, lookup in policy.lookups.items():
        # Even if no rule reads it, the claim would have nothing to compare.
        if lookup.critical and (failure := known.failure(name)):
            holds[Cause.LOOKUP.of(name)] = failure
    troubles += [_Floor(3, Cause.CHECK.of(c.name), f"the {c.name} check failed") for c in failed]
    troubles += [_Floor(3, code, why) for code, why in holds.items()]
    if not floors:
        why = "no rule matched, so the default applies"
        floors.append(_Floor(policy.default_tier, Cause.DEFAULT, why))
    floors += troubles
    if claimed:
        floors.append(_Floor(claimed.tier, Cause.CLAIMED, "the risk that its proposer claims"))
    if (at_least := at_least if earlier is None else earlier.tier) > 1:
        floors.append(_Floor(at_least, Cause.EARLIER, "a person was already asked at this tier"))
    tier = max(floor.tier for floor in floors)
    applied = [rule for rule, _ in fired]
    if sampled := list(_samples(applied, proposal, known.key)) if tier < 3 else []:
        floors, tier = floors + sampled, 3

    warnings = (*(f"The {c.name} check failed: {c.detail}" for c in failed), *holds.values())
    requirements = None
    if tier >= 3:
        warnings += shared.notes
        risks = [claimed, *(rule.risk for rule, _ in fired)]
        sensitive = any(risk and risk.sensitivity != "none" for risk in risks)
        requirements = requirements_for(
            policy,
            proposal.request,
            tier,
            applied,
            may_lapse=not (warnings or sensitive or sampled),
            steered=tier == 4 and not _escalates_by_itself(policy, proposal.action, fired),
            round=round,
            earlier=earlier.requirements if earlier is not None else None,
        )
    return Evaluation(
        tier=tier,
        reason="; ".join(floor.why for floor in floors if floor.tier == tier),
        causes=tuple(floor.code for floor in floors if floor.tier == tier or floor in troubles),
        rules=results,
        checks=checks,
        warnings=warnings,
        requirements=requirements,
        notice_channel=channel_for(policy, tier, applied) if tier == 2 else None,
        shadows=tuple(_had_it_applied(one, floors) for one in shadows),
    )


def _samples(rules: list[Rule], proposal: Proposal, key: bytes) -> Iterator["_Floor"]:
    """The same action from the same agent always draws the same lot, which only the key tells."""
    lot = None
    for rule in rules:
        if not rule.sample:
            continue
        if lot is None:
            action = proposal.action
            subject = encode([proposal.request.agent, action.name, canonical(action.arguments)])
            lot = int.from_bytes(hmac.digest(key, subject, "sha256")[:6]) / 2**48
        if rule.sample == 1 or (key and lot < rule.sample):
            why = f"it is among the {rule.sample * 100:g}% of rule {rule.name!r} that are sampled"
            yield _Floor(3, Cause.SAMPLE.of(rule.name), why)


def _shadow_results(
    policy: Policy, proposal: Proposal, now: datetime, known: Known
) -> list[RuleResult]:
    """With a budget of their own, so that their cost cannot break a rule that is in force."""
    scope = Scope(proposal.request, now, known).about(proposal.action)
    results = (apply_rule(policy, rule, scope) for rule in scope.possible(policy._shadows))
    return [result for result in results if result]


def _had_it_applied(result: RuleResult, floors: list["_Floor"]) -> ShadowResult:
    if result.tier is None:
        return ShadowResult(**dict(result), would="deny")
    tier = max([result.tier, *(floor.tier for floor in floors if floor.code != Cause.DEFAULT)])
    return ShadowResult(**dict(result), would="ask" if tier >= 3 else "approve")


def _escalates_by_itself(
    policy: Policy, action: Action, fired: list[tuple[Rule, RuleResult]]
) -> bool:
    """Whether the action is tier 4 whatever its proposer claims or leaves out."""
    matched = [rule for rule, result in fired if result.outcome == "matched"]
    if any(rule.floor == 4 and not _steerable(rule, action) for rule in matched):
        return True
    could_lower = (rule for rule in policy._rules if rule.floor < 4 and _steerable(rule, action))
    return policy.default_tier == 4 and not fired and not any(could_lower)


def _steerable(rule: Rule, action: Action) -> bool:
    """Whether it reads the agent's word, or may have noticed an argument that was left out."""
    return any(
        path[0] in _AGENTS_WORD
        or path in (("action",), ("action", "arguments"))
        or (path[:2] == ("action", "arguments") and at(action.arguments, path[2:]) in ([], [None]))
        for path in paths_in(rule.when)
    )


class _Floor(NamedTuple):
    tier: int
    code: str
    why: str


class Governance:
    """A policy's governance on its own: no Redis, no model, and nobody is asked.

    Lookups are fetched. It keeps no history, so a rule that reads `earlier` asks.

    Each method takes a request that brings its action, and may leave `policy` out. An action
    outside its space raises InvalidAction.
    """

    def __init__(self, policy: Policy) -> None:
        require_whole_policy(policy)
        self._policy = policy
        if policy.limits:  # `classify` has no other way to say it.
            log.warning(_UNCOUNTED, policy=policy.name)

    def evaluate(self, request: Request | Mapping[str, Any]) -> Evaluation:
        if not isinstance(request, Request):
            request = {"policy": self._policy.name, **request}
        asked = admit(request)
        if asked.action is None:
            raise InvalidRequest("action: governance needs an action to judge", field="action")
        action = asked._check(asked.action)
        proposal = Proposal(asked, action, asked.reasoning, asked.rationale)
        now, known = datetime.now(UTC), in_process()
        if self._policy.lookups:
            known = look_up(self._policy, asked, action, now, known)
        charges = charges_for(self._policy, asked, action, now, known)
        unused = SharedState(charges=charges) if charges else ALONE
        found = evaluate(self._policy, proposal, now, shared=unused, known=known)
        if not charges:
            return found
        return found.model_copy(update={"warnings": (*found.warnings, _UNCOUNTED)})

    def verify(self, request: Request | Mapping[str, Any]) -> tuple[CheckResult, ...]:
        """Every check that applies, failures first."""
        return self.evaluate(request).checks

    def classify(self, request: Request | Mapping[str, Any]) -> int:
        """The tier. A denied action is tier 4; `evaluate` tells the two apart."""
        return self.evaluate(request).tier

    def requirements(self, request: Request | Mapping[str, Any]) -> Requirements | None:
        """Who must approve, or None if nobody is asked."""
        return self.evaluate(request).requirements
