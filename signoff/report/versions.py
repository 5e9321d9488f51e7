"""What each policy said when it decided, and what it says now."""

from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path

from ruamel.yaml.error import YAMLError

from signoff.errors import ConfigError
from signoff.policies.config import read_spec
from signoff.policies.expressions import Broken, compile_expression
from signoff.policies.scope import Scope
from signoff.policies.texts import spec_in
from signoff.schemas.actions import Action
from signoff.schemas.config import PolicySpec, Rule
from signoff.schemas.request import Request
from signoff.store import versions
from signoff.store.connection import Connection


class Versions:
    """The kept texts, with a configuration file to stand in where none was kept."""

    def __init__(self, redis: Connection | None = None, file: Path | None = None) -> None:
        self._redis, self._file = redis, file
        self.in_force = versions.in_force(redis) if redis else {}
        self.kept = lru_cache(maxsize=256)(self._kept)
        self.alike = lru_cache(maxsize=4096)(self._alike)

    def then(self, policy: str, fingerprint: str | None) -> PolicySpec | None:
        return self.kept(fingerprint) or self._in_file.get(policy)

    def now(self, policy: str) -> PolicySpec | None:
        return self.then(policy, self.in_force.get(policy))

    def _kept(self, fingerprint: str | None) -> PolicySpec | None:
        if self._redis and fingerprint and (text := versions.text_of(self._redis, fingerprint)):
            with suppress(ValueError, YAMLError):  # A later release may have written it.
                return _compiled(spec_in(text)[1])
        return None

    @cached_property
    def _in_file(self) -> dict[str, PolicySpec]:
        if self._file:
            with suppress(ConfigError, OSError, ValueError):
                return {name: _compiled(p) for name, p in read_spec(self._file).policies.items()}
        return {}

    def _alike(self, policy: str, fingerprint: str | None, action: str, shadow: str | None) -> bool:
        """Whether that version asked about this action as today's does, but for new denials."""
        then, now = self.then(policy, fingerprint), self.now(policy)
        if then is None or now is None or then is now:
            return True
        old, new = (_effects(spec, action, shadow) for spec in (then, now))
        terms = {(spec.default_tier, spec.approval.quorum) for spec in (then, now)}
        return len(terms) == 1 and old <= new and all(denies for denies, *_ in new - old)


def rule_in(spec: PolicySpec | None, name: str | None) -> Rule | None:
    return next((rule for rule in spec.rules if rule.name == name), None) if spec else None


def by_name_alone(rule: Rule, action: str) -> bool | None:
    """Whether the rule matches such an action, or None if that takes more than its name."""
    program = compile_expression(rule.when)
    if program.names is not None and action not in program.names:
        return False
    if set(program.paths) <= {("action", "name")}:
        bare = Action.model_construct(name=action)
        with suppress(Broken):
            return Scope(Request(policy="any", options=())).about(bare).holds(rule.when)
    return None


def _effects(spec: PolicySpec, action: str, shadow: str | None) -> set[tuple[object, ...]]:
    return {
        (bool(one.deny), one.name, one.when, one.floor, one.risk, one.role, one.quorum, one.shadow)
        for one in spec.rules
        if (not one.shadow or one.name == shadow) and by_name_alone(one, action) is not False
    }


def _compiled(spec: PolicySpec) -> PolicySpec:
    for rule in spec.rules:
        compile_expression(rule.when)
    return spec
