"""A file of requests, each with what is expected of it."""

from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, ValidationError, field_validator
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.nodes import ScalarNode

from signoff.errors import ConfigError, InvalidRequest
from signoff.policies.config import BadFile, Problem, point_at, problems_in, read_yaml
from signoff.policies.policy import Policy
from signoff.schemas.base import Input, Model, Name, Tier, dotted
from signoff.schemas.config import without_extensions
from signoff.schemas.request import Request, admit
from signoff.schemas.values import parse
from signoff.simulate.dry_run import DryRun, policy_for, try_request
from signoff.simulate.supplied import Moment, Supplied, taken_from


class Expected(Input):
    outcome: Literal["approve", "ask", "deny", "abstain", "fail"]
    tier: Tier | None = None
    rules: tuple[Name, ...] | None = None
    """All in force that match. One that cannot be evaluated has not matched, though it asks too."""
    shadows: tuple[Name, ...] | None = None
    broken: tuple[Name, ...] | None = None
    roles: tuple[Name, ...] | None = None

    @field_validator("*", mode="before")
    @classmethod
    def _not_blank(cls, value: object) -> object:
        if value is None:  # Taken as left out, it would pass whatever was found.
            raise ValueError("has no value; give it one, such as [] for none, or remove it")
        return value


class Case(Supplied):
    name: Name
    request: dict[str, Any]
    expect: Expected
    now: Moment | None = None

    @field_validator("lookups", "earlier", mode="before")
    @classmethod
    def _not_blank(cls, value: object) -> object:
        if value is None:  # Taken as left out, it would bring in those at the top of the file.
            raise ValueError("has no value; for none, write lookups: {} or earlier: []")
        return value

    @classmethod
    def _respell(cls, data: dict[str, Any]) -> dict[str, Any]:
        short = isinstance(data.get("expect"), str)
        return {**data, "expect": {"outcome": data["expect"]}} if short else data


class Cases(Supplied):
    """`policy`, `now`, `lookups` and `earlier` are for the cases that give none."""

    policy: Name | None = None
    now: Moment | None = None
    cases: list[Case] = Field(min_length=1)

    @classmethod
    def _respell(cls, data: dict[str, Any]) -> dict[str, Any]:
        return without_extensions(data)


class Result(Model):
    name: str
    passed: bool
    expected: dict[str, Any]
    found: dict[str, Any]
    reason: str


class _AsJson(SafeConstructor):
    """A request is JSON, which has no dates, and whose numbers Signoff never rounds."""

    def _fraction(self, node: ScalarNode) -> Any:
        try:
            return parse(node.value)
        except InvalidRequest:  # Such as .5 or 1_000.5.
            return self.construct_yaml_float(node)


_AsJson.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)
_AsJson.add_constructor("tag:yaml.org,2002:float", _AsJson._fraction)


def run_cases(path: Path, policies: Mapping[str, Policy], now: datetime) -> list[Result]:
    """Raises ConfigError, before running any, if one of them is malformed."""
    file = _read(path)
    ready: dict[str, tuple[Case, Policy, Request, Supplied]] = {}
    for index, case in enumerate(file.cases):
        if case.name in ready:
            problem = f"two cases are named {case.name!r}; rename one"
            raise _refusal(path, [(("cases", index, "name"), problem)])
        try:
            data, inside = taken_from(case.request)
            request = admit(({"policy": file.policy} if file.policy else {}) | data)
            policy = policy_for(request, policies)
        except InvalidRequest as error:
            raise _refusal(path, [(("cases", index, "request"), str(error))]) from None
        if twice := sorted(inside.model_fields_set & case.model_fields_set):
            problem = "it is in the request too; remove one of the two"
            raise _refusal(path, [(("cases", index, twice[0]), problem)])
        supplied = case.over(inside).over(file)
        try:
            supplied.check(policy)
        except InvalidRequest as error:
            raise _refusal(path, [(("cases", index), str(error))]) from None
        ready[case.name] = case, policy, request, supplied
    return [
        _judge(case, try_request(policy, request, case.now or file.now or now, supplied))
        for case, policy, request, supplied in ready.values()
    ]


def _is_json(path: Path) -> bool:
    return path.suffix.lower() == ".json"


def _read(path: Path) -> Cases:
    if not path.exists():
        raise ConfigError(f"{path}: no such file")
    try:
        # YAML is nearly a superset of JSON, but splits an escaped emoji in two.
        data = parse(path.read_text("utf-8-sig")) if _is_json(path) else read_yaml(path, _AsJson)
    except UnicodeError:
        raise ConfigError(f"{path}: this is not UTF-8 text; save the file as UTF-8") from None
    except InvalidRequest as error:
        raise ConfigError(f"{path}: {error}") from None
    if not (isinstance(data, dict) and data):
        raise ConfigError(f"{path} holds no case; it needs a list of them under the key `cases`")
    try:
        return Cases.model_validate(data)
    except ValidationError as error:
        raise _refusal(path, list(problems_in(error))) from None


def _refusal(path: Path, problems: list[Problem]) -> ConfigError:
    if _is_json(path):
        place, problem = problems[0]
        return ConfigError(f"{path}: {dotted(place)}: {problem}")
    return BadFile(*point_at(path, problems))


def _judge(case: Case, dry_run: DryRun) -> Result:
    needs = dry_run.requirements.needs if dry_run.requirements else ()
    matched = [rule for rule in dry_run.rules if rule.outcome == "matched"]
    found = {
        "outcome": dry_run.outcome,
        "tier": dry_run.tier,
        "rules": sorted(rule.name for rule in matched if not rule.shadow),
        "shadows": sorted(rule.name for rule in matched if rule.shadow),
        "broken": sorted(rule.name for rule in dry_run.rules if rule.outcome == "broken"),
        "roles": sorted(need.role.name for need in needs),
    }
    expected = {
        key: sorted(set(value)) if isinstance(value, tuple) else value
        for key, value in case.expect
        if value is not None
    }
    reasons = [dry_run.reason, *(c.detail for c in dry_run.checks if not c.passed)]
    reasons += [
        f"the shadow rule {rule.name!r} could not be evaluated: {rule.detail}"
        for rule in dry_run.rules
        if rule.shadow and rule.outcome == "broken"
    ]
    if dry_run.outcome == "select":
        reasons = ["the model would choose, and a test calls none; give the request an action"]
    return Result(
        name=case.name,
        passed=all(found[key] == value for key, value in expected.items()),
        expected=expected,
        found=found,
        reason="; ".join(reasons),
    )
