"""Self-verification. Each check yields what is wrong, naming things but never their values."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any

import regex

from signoff.awaiting import awaited
from signoff.policies.choosers import load_object
from signoff.policies.expressions import Broken
from signoff.policies.scope import Scope
from signoff.schemas.actions import Action
from signoff.schemas.base import dotted, format_duration
from signoff.schemas.config import Check, Checks
from signoff.schemas.evaluation import CheckResult, RuleResult
from signoff.schemas.request import Rationale, Request
from signoff.schemas.values import lookup, same

_CLOCK_SKEW = timedelta(minutes=1)
_BLANK = regex.compile(r"[\s\p{Cc}\p{Default_Ignorable_Code_Point}\N{BRAILLE PATTERN BLANK}]*+")
_PLACEHOLDER = re.compile(
    r"todo|tbd|tba|fixme|n/a|null|undefined|placeholder|changeme|x{3,}|\.{3}|…|\?+"
    r"|lorem ipsum.*|<[\w -]+>|\{\{[^}]*\}\}|\$?\{[\w -]+\}|\[(insert|your|enter) [^\]]*\]",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Proposal:
    """An action and the case that was made for it."""

    request: Request
    action: Action
    reasoning: str = ""
    rationale: Rationale | None = None
    first_judged: datetime | None = None
    """In a recheck. The snapshot's age is taken as of then, or waiting alone would fail it."""


def verify(
    checks: Checks, proposal: Proposal, rules: tuple[RuleResult, ...], scope: Scope, now: datetime
) -> tuple[CheckResult, ...]:
    """Run every check that applies. Failures come first."""
    wanted = [
        ("compliance", _compliance(rules)),
        ("consistency", _consistency(checks, proposal, now)),
    ]
    if checks.required_facts or checks.required_arguments:
        wanted.append(("completeness", _completeness(checks, proposal)))
    if checks.quality:
        wanted.append(("quality", _quality(proposal)))
    if checks.min_confidence is not None:
        wanted.append(("confidence", _confidence(checks.min_confidence, proposal)))
    wanted += [(check.name, _custom(check, proposal, scope)) for check in checks.custom]
    return tuple(sorted((_run(*check) for check in wanted), key=lambda result: result.passed))


def _run(name: str, check: Iterator[str]) -> CheckResult:
    """A check is a generator, so it does its work here, where a crash is caught."""
    try:
        problems = list(check)
    except Broken as error:
        problems = [f"it could not be evaluated: {error}"]
    except (Exception, SystemExit) as error:
        problems = [f"it crashed with {type(error).__name__}"]
    if not problems:
        return _passed(name)
    more = f"; and {len(problems) - 5} more" if len(problems) > 5 else ""
    return CheckResult(name=name, passed=False, detail="; ".join(problems[:5]) + more)


@lru_cache(maxsize=1024)
def _passed(name: str) -> CheckResult:
    return CheckResult(name=name, passed=True)


def _compliance(rules: tuple[RuleResult, ...]) -> Iterator[str]:
    for rule in rules:
        if rule.outcome == "broken":
            yield f"rule {rule.name!r} could not be evaluated: {rule.detail}"
        elif rule.outcome == "matched" and rule.tier is None:
            yield f"rule {rule.name!r} denies it"


def _completeness(checks: Checks, proposal: Proposal) -> Iterator[str]:
    for path in checks.required_facts:
        if _is_blank(lookup(proposal.request.snapshot.facts, path)):
            yield f"the fact {path} is missing"
    for path in checks.required_arguments.get(proposal.action.name, ()):
        if _is_blank(lookup(proposal.action.arguments, path)):
            yield f"the argument {path} is missing"


def _is_blank(value: Any) -> bool:
    """Null, or text in which a person would see nothing."""
    return value is None or (isinstance(value, str) and _BLANK.fullmatch(value) is not None)


def _consistency(checks: Checks, proposal: Proposal, now: datetime) -> Iterator[str]:
    snapshot = proposal.request.snapshot
    yield from _bindings(proposal)
    for argument, fact in checks.match_facts.items():
        given = lookup(proposal.action.arguments, argument)
        if given is not None and not same(given, lookup(snapshot.facts, fact)):
            yield f"the argument {argument} differs from the fact {fact}"
    if checks.max_snapshot_age:
        try:
            observed = datetime.fromisoformat(snapshot.observed_at or "")
        except ValueError:
            yield "the snapshot has no ISO 8601 time in observed_at"
            return
        age = (proposal.first_judged or now) - (
            observed if observed.tzinfo else observed.replace(tzinfo=UTC)
        )
        if age > checks.max_snapshot_age:
            yield f"the snapshot is older than {format_duration(checks.max_snapshot_age)}"
        elif age < -_CLOCK_SKEW:
            yield "the snapshot is dated in the future"


def _bindings(proposal: Proposal) -> Iterator[str]:
    """A flow's instances must be in the snapshot, in the state that the flow was offered for."""
    space = proposal.request.action_space
    option = space.option(proposal.action.name) if space else None
    if not (option and option.flow):
        return
    expected: dict[str, list[str]] = {}
    for entity in lookup(option.evidence, "affected_entities") or ():
        expected.setdefault(entity["entity_id"], []).append(entity["current_state"])
    for name, instance in proposal.action.arguments.items():
        state = proposal.request.snapshot.entity_states.get(name)
        if isinstance(state, dict) and (state := state.get(instance)) is None:
            yield f"the snapshot has no such instance of {name}"
        elif state is not None and state not in expected.get(name, [state]):
            yield f"{name} is {state} in the snapshot, but the flow expects {expected[name][0]}"


def _quality(proposal: Proposal) -> Iterator[str]:
    if _is_blank(proposal.reasoning):
        yield "no reasoning was given"
    for path in _placeholders(proposal.action.arguments, ()):
        yield f"the argument {dotted(path)} is blank or a placeholder"


def _placeholders(value: Any, path: tuple[str | int, ...]) -> Iterator[tuple[str | int, ...]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _placeholders(item, (*path, key))
    elif isinstance(value, str) and (_is_blank(value) or _PLACEHOLDER.fullmatch(value.strip())):
        yield path


def _confidence(threshold: float, proposal: Proposal) -> Iterator[str]:
    confidence = proposal.rationale.confidence if proposal.rationale else None
    if confidence is None:
        yield "no confidence was given"
    elif confidence < threshold:
        yield f"the confidence, {confidence:g}, is below {threshold:g}"


def _custom(check: Check, proposal: Proposal, scope: Scope) -> Iterator[str]:
    if check.require is not None:
        result = scope.holds(check.require)
    else:
        # Copies, so that a check cannot alter what is being approved.
        given = (proposal.action, proposal.request.snapshot)
        result = awaited(load_object(check.call)(*(part.model_copy(deep=True) for part in given)))
    if result is not True:
        # Whole, since masking would not recognise half of a secret.
        said = result if isinstance(result, str) else ""
        yield said or check.message or "it is not satisfied"
