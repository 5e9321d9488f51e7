"""A file of requests, each with what is expected of it."""

from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, PlainValidator, ValidationError, field_validator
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


def parse_moment(text: object) -> datetime:
    """Without a zone it is UTC, as a snapshot's `observed_at` is."""
    try:
        moment = datetime.fromisoformat(str(text))
    except ValueError:
        raise ValueError("must be a time such as 2026-01-31T09:00:00Z") from None
    if not 1970 <= moment.year < 9000:
        raise ValueError("must be in the years 1970 to 8999")
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


Moment = Annotated[datetime, PlainValidator(parse_moment)]


class Expected(Input):
    outcome: Literal["approve", "ask", "deny", "abstain", "fail"]
    tier: Tier | None = None
    rules: tuple[Name, ...] | None = None
    """All that match. One that cannot be evaluated has not matched, though it asks too."""
    broken: tuple[Name, ...] | None = None
    roles: tuple[Name, ...] | None = None

    @field_validator("*", mode="before")
    @classmethod
    def _not_blank(cls, value: object) -> object:
        if value is None:  # Taken as left out, it would pass whatever was found.
            raise ValueError("has no value; give it one, such as [] for none, or remove it")
        return value


class Case(Input):
    name: Name
    request: dict[str, Any]
    expect: Expected
    now: Moment | None = None

    @classmethod
    def _respell(cls, data: dict[str, Any]) -> dict[str, Any]:
        short = isinstance(data.get("expect"), str)
        return {**data, "expect": {"outcome": data["expect"]}} if short else data


class Cases(Input):
    """`policy` and `now` are for the cases that give none."""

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
    ready: dict[str, tuple[Case, Policy, Request]] = {}
    for index, case in enumerate(file.cases):
        if case.name in ready:
            problem = f"two cases are named {case.name!r}; rename one"
            raise _refusal(path, [(("cases", index, "name"), problem)])
        try:
            request = admit(({"policy": file.policy} if file.policy else {}) | case.request)
            ready[case.name] = case, policy_for(request, policies), request
        except InvalidRequest as error:
            raise _refusal(path, [(("cases", index, "request"), str(error))]) from None
    return [
        _judge(case, try_request(policy, request, case.now or file.now or now))
        for case, policy, request in ready.values()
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
    found = {
        "outcome": dry_run.outcome,
        "tier": dry_run.tier,
        "rules": sorted(rule.name for rule in dry_run.rules if rule.outcome == "matched"),
        "broken": sorted(rule.name for rule in dry_run.rules if rule.outcome == "broken"),
        "roles": sorted(need.role.name for need in needs),
    }
    expected = {
        key: sorted(set(value)) if isinstance(value, tuple) else value
        for key, value in case.expect
        if value is not None
    }
    reasons = [dry_run.reason, *(c.detail for c in dry_run.checks if not c.passed)]
    if dry_run.outcome == "select":
        reasons = ["the model would choose, and a test calls none; give the request an action"]
    return Result(
        name=case.name,
        passed=all(found[key] == value for key, value in expected.items()),
        expected=expected,
        found=found,
        reason="; ".join(reasons),
    )
