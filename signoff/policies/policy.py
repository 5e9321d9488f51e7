"""A policy, checked in full and ready to use."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from functools import cached_property
from typing import Self

from pydantic import Field, model_validator

from signoff.errors import ConfigError
from signoff.policies.choosers import Choose, load_object, resolve_chooser
from signoff.policies.expressions import compile_expression
from signoff.policies.people import spelling
from signoff.schemas.base import Misplaced, Name, suggest
from signoff.schemas.config import Groups, PolicySpec
from signoff.schemas.evaluation import Role, Terms
from signoff.schemas.llm import LlmClient

NOBODY = Role(name="(no role)")


@contextmanager
def _at(*path: str | int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise Misplaced(path, str(error)) from None


class Policy(PolicySpec):
    """Takes the keys of a policy in `signoff.yaml`, and the `roles` and `people` it refers to."""

    name: Name = "policy"
    roles: Groups = Field(default_factory=dict)
    people: Groups = Field(default_factory=dict)

    @model_validator(mode="after")
    def _everything_resolves(self) -> Self:
        with _at("chooser"):
            _ = self._chooser
        with _at("people"):
            _ = self._aliases
        for index, rule in enumerate(self.rules):
            with _at("rules", index, "name"):
                if any(rule.name == earlier.name for earlier in self.rules[:index]):
                    raise ValueError(f"two rules are named {rule.name!r}; rename one")
            with _at("rules", index, "when"):
                compile_expression(rule.when)
            with _at("rules", index, "role"):
                self._role(rule.role)
        for index, check in enumerate(self.checks.custom):
            with _at("checks", "custom", index):
                if check.require is not None:
                    compile_expression(check.require)
                elif not callable(load_object(check.call)):
                    raise ValueError("call must name a function")
        for index, limit in enumerate(self.limits):
            with _at("limits", index):
                if any(limit.name == earlier.name for earlier in self.limits[:index]):
                    raise ValueError(f"two limits are named {limit.name!r}; rename one")
            with _at("limits", index, "when"):
                compile_expression(limit.when or "true")
        for section in ("approval", "escalation"):
            for key in ("role", "override_role", "escalate_to"):
                with _at(section, key):
                    self._role(getattr(getattr(self, section), key, None))
        if self.escalation:
            with _at("escalation"):
                if self.escalation.override_role or self.escalation.on_timeout == "approve":
                    raise ValueError("tier 4 allows neither override_role nor on_timeout: approve")
        return self

    @cached_property
    def _chooser(self) -> Choose | LlmClient | None:
        return None if self.chooser in (None, "llm") else resolve_chooser(self.chooser)

    @cached_property
    def _client(self) -> LlmClient | None:
        """A model of the user's own, which takes Claude's place."""
        return self._chooser if isinstance(self._chooser, LlmClient) else None

    @property
    def _uses_model(self) -> bool:
        return self.chooser == "llm" or self._client is not None

    @cached_property
    def _aliases(self) -> dict[str, str]:
        aliases: dict[str, str] = {}
        for person, names in self.people.items():
            for name in (person, *names):
                if (owner := aliases.setdefault(spelling(name), person)) != person:
                    raise ValueError(f"{name!r} is both {owner} and {person}; keep it under one")
        return aliases

    @cached_property
    def _terms(self) -> Terms:
        return Terms(**{name: getattr(self, name) for name in Terms.model_fields})

    def _role(self, name: str | None) -> Role:
        if name is None:
            return NOBODY
        if name not in self.roles:
            raise ValueError(f"no role {name!r} under roles; {suggest(name, self.roles)}")
        return Role(name=name, members=self.roles[name])

    @cached_property
    def fingerprint(self) -> str:
        """Changes whenever the policy, or who is in a role, does. Python code counts by name."""
        content = json.dumps(self.model_dump(exclude_defaults=True), sort_keys=True, default=_name)
        return hashlib.sha256(content.encode()).hexdigest()[:16]


def _name(code: object) -> str:
    if isinstance(code, Decimal):
        return str(code)
    return getattr(code, "__qualname__", type(code).__qualname__)


def require_whole_policy(given: object) -> None:
    if not isinstance(given, Policy):
        raise ConfigError(
            f"policy must be a Policy, such as load_policies()[name], not a {type(given).__name__}"
        )
