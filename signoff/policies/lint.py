"""Finds what is wrong with a configuration, including what workers would start with."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from signoff.errors import InvalidRequest
from signoff.policies import config_webhooks, lint_people
from signoff.policies.cel.review import mistakes
from signoff.policies.config import (
    BadFile,
    Finding,
    Place,
    Problem,
    build_policies,
    point_at,
    read_spec,
)
from signoff.policies.expressions import compile_expression, sources_in
from signoff.policies.names import is_group, provider_group
from signoff.policies.people import identity
from signoff.policies.policy import NOBODY, Policy
from signoff.policies.requirements import requirements_for
from signoff.policies.texts import written_secrets
from signoff.policies.tool_check import against_parsers, against_tools
from signoff.schemas.actions import Option
from signoff.schemas.base import suggest
from signoff.schemas.config import NOT_A_SWITCH, Checks, ConfigSpec, PolicySpec, Rule
from signoff.schemas.evaluation import Requirements
from signoff.schemas.request import Request

_SWITCHES = {
    *("yes", "no", "y", "n", "true", "false", "t", "f", "on", "off", "1", "0"),
    *("enable", "enabled", "disable", "disabled", "none", "null", "nil", ""),
}
_SECRET = "this seems to hold a secret; write ${NAME}, and set NAME in the workers' environment"


def lint(path: Path, tools: Sequence[Option] = (), only: Collection[str] = ()) -> list[Finding]:
    """Every finding, by line. A file of the wrong shape is examined no further.

    With `tools`, the policies are held against them: all, or `only` those that are named.
    """
    try:
        spec = read_spec(path)
    except BadFile as error:
        return _by_line(list(error.args))
    for name in only:
        if name not in spec.policies:
            raise InvalidRequest(f"no policy {name!r} in {path}; {suggest(name, spec.policies)}")
    policies, errors = build_policies(path, spec)
    asked = {role for policy in spec.policies.values() for role in asked_in_slack(policy)}
    warnings = [*_unused_roles(spec), *lint_people.warnings(spec, asked)]
    errors += lint_people.errors(spec)
    errors += config_webhooks.mistakes(spec.webhooks, environment=True)
    # Only a warning, since a file is often checked where the secrets are not.
    warnings += [*config_webhooks.unset(spec.webhooks), *config_webhooks.doubts(spec.webhooks)]
    for name, written in spec.policies.items():
        wrong = [*_bad_expressions(written), *_bad_roles(written, spec), *_switches(written)]
        wrong += against_parsers(written)
        doubtful = [(place, _SECRET) for place, _ in written_secrets(written)]
        if policy := policies.get(name):
            wrong += _unreachable_quorums(policy)
            doubtful += _carried_quorums(policy)
            if name not in spec._lineage.bases.values():  # A base may leave the role to its heirs.
                doubtful += _nobody_to_ask(policy)
        if tools and (name in only or not only):
            for problem, is_sure in against_tools(written, tools):
                (wrong if is_sure else doubtful).append(problem)
        errors += [(("policies", name, *place), problem) for place, problem in wrong]
        warnings += [(("policies", name, *place), problem) for place, problem in doubtful]
    # This also drops repeats, such as the one that the loader has named already.
    errors, warnings = map(spec._lineage.as_written, (errors, warnings))
    found = point_at(path, errors + warnings)
    found[len(errors) :] = [replace(f, level="warning") for f in found[len(errors) :]]
    return _by_line(found)


def _by_line(findings: list[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: finding.line or 0)


def _bad_expressions(policy: PolicySpec) -> Iterator[Problem]:
    for place, source in sources_in(policy).items():
        try:
            compile_expression(source)
            yield from ((place, problem) for problem in mistakes(source))
        except ValueError as error:
            yield place, str(error)


def _switches(policy: PolicySpec) -> Iterator[Problem]:
    """`deny: no` denies. Workers start with it, since that is the safe way to misread it."""
    for index, rule in enumerate(policy.rules):
        if rule.deny and rule.deny.strip().casefold() in _SWITCHES:
            yield ("rules", index, "deny"), f"{rule.deny!r} is not a switch: deny {NOT_A_SWITCH}"


def _in_force(policy: PolicySpec) -> list[tuple[int, Rule]]:
    return [(index, rule) for index, rule in enumerate(policy.rules) if not rule.shadow]


def _asks_at(rule: Rule) -> int | None:
    """The tier at which the rule itself has a person asked, if it does."""
    return max(3, rule.floor) if rule.sample or (rule.floor >= 3 and not rule.deny) else None


def _roles_named(policy: PolicySpec, *, shadows: bool = True) -> dict[Place, str]:
    rules = enumerate(policy.rules) if shadows else _in_force(policy)
    named: dict[Place, str | None] = {("rules", index, "role"): rule.role for index, rule in rules}
    for section in ("approval", "escalation"):
        for key in ("role", "override_role", "escalate_to"):
            named[section, key] = getattr(getattr(policy, section), key, None)
    return {place: role for place, role in named.items() if role}


def _bad_roles(policy: PolicySpec, spec: ConfigSpec) -> Iterator[Problem]:
    asked = _roles_named(policy, shadows=False)
    for place, role in _roles_named(policy).items():
        if role not in spec.roles:
            yield place, f"no role {role!r} under roles; {suggest(role, spec.roles)}"
        elif place in asked and not spec.roles[role]:
            yield place, f"the role {role!r} is empty, so nobody can answer; give it a member"


def _unused_roles(spec: ConfigSpec) -> Iterator[Problem]:
    used = {role for policy in spec.policies.values() for role in _roles_named(policy).values()}
    for role in spec.roles:
        if role not in (*used, *spec.auditors, *spec.operators):
            yield ("roles", role), "no policy uses this role"


def asked_in_slack(policy: PolicySpec) -> Iterator[str]:
    """The roles whose cards are posted."""
    posted: set[Place] = set()
    for index, rule in _in_force(policy):
        if rule.channel and (tier := _asks_at(rule)):
            posted |= {("rules", index), (_section(policy, tier),)}
    for place, role in _roles_named(policy, shadows=False).items():
        escalated = policy.escalation and policy.escalation.channel and place[0] != "approval"
        if policy.approval.channel or escalated or place[:-1] in posted:
            yield role


def _section(policy: PolicySpec, tier: int) -> str:
    return "escalation" if tier == 4 and policy.escalation else "approval"


def _asked(
    policy: Policy, tier: int, *rules: Rule, earlier: Requirements | None = None
) -> Requirements:
    request = Request(policy=policy.name, options=())
    return requirements_for(policy, request, tier, rules, may_lapse=False, round=1, earlier=earlier)


def _shortfalls(requirements: Requirements) -> set[str]:
    """Nobody here knows the size of a group, and an empty role is a finding of its own."""
    found = set()
    for need in requirements.needs:
        members = need.role.members
        size = len({identity(member, requirements) for member in members})
        if 0 < size < need.quorum and not any(is_group(m) or provider_group(m) for m in members):
            people = "1 person" if size == 1 else f"{size} people"
            found.add(f"{need.quorum} approvals from {need.role.name!r}, which has {people}")
    return found


def _own_shortfalls(policy: Policy, tier: int, rule: Rule) -> set[str]:
    return _shortfalls(_asked(policy, tier, rule)) - _shortfalls(_asked(policy, tier))


def _unreachable_quorums(policy: Policy) -> Iterator[Problem]:
    found: dict[Place, set[str]] = {("approval", "quorum"): _shortfalls(_asked(policy, 3))}
    if policy.escalation:
        found["escalation", "quorum"] = _shortfalls(_asked(policy, 4))
    for index, rule in _in_force(policy):
        found["rules", index, "quorum"] = _own_shortfalls(policy, max(3, rule.floor), rule)
    for place, shortfalls in found.items():
        for shortfall in sorted(shortfalls):
            yield place, f"needs {shortfall}; lower the quorum or add members"


def _carried_quorums(policy: Policy) -> Iterator[Problem]:
    """Tier 3 quorums that are met in tier 3, but that tier 4's role cannot meet."""
    if policy.escalation:
        edited = _asked(policy, 4, earlier=_asked(policy, 3))
        known = _shortfalls(_asked(policy, 3)) | _shortfalls(_asked(policy, 4))
        for shortfall in sorted(_shortfalls(edited) - known):
            why = "an edit into tier 4 keeps this, as does an agent's claim"
            yield ("approval", "quorum"), f"{why}, and needs {shortfall}"
    for index, rule in _in_force(policy):
        if rule.floor < 4:
            carried = _own_shortfalls(policy, 4, rule) - _own_shortfalls(policy, 3, rule)
            for shortfall in sorted(carried):
                yield ("rules", index, "quorum"), f"in tier 4 this needs {shortfall}"


def _nobody_to_ask(policy: Policy) -> Iterator[Problem]:
    """A pause or a broken rule can make any policy ask, so only what is written counts."""
    causes = [(tier, [rule]) for rule in policy._rules if (tier := _asks_at(rule))]
    causes.append((policy.default_tier, []))
    critical = any(lookup.critical for lookup in policy.lookups.values())
    if critical or policy.limits or policy.checks != Checks():
        causes.append((3, []))
    if policy.escalation:
        causes.append((4, []))
    sections = {
        _section(policy, tier)
        for tier, rules in causes
        if tier >= 3 and _asked(policy, tier, *rules).needs[0].role == NOBODY
    }
    for section in sorted(sections):
        yield (section,), f"it can ask but names no role, so nobody can answer; set {section}.role"
