"""A policy, checked in full and ready to use."""

import hashlib
import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from decimal import Decimal
from functools import cached_property
from typing import Self

from pydantic import Field, model_validator

from signoff.errors import ConfigError
from signoff.policies.addresses import check_header, check_url, holes_in
from signoff.policies.choosers import Choose, load_object, resolve_chooser
from signoff.policies.expressions import compile_expression, paths_in, sources_in
from signoff.policies.names import spelling
from signoff.policies.sources import parameters_of
from signoff.schemas.base import Misplaced, Name, suggest
from signoff.schemas.config import Groups, PolicySpec, Rule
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
                self._require_lookups(rule.when, self.lookups)
            with _at("rules", index, "role"):
                self._role(rule.role)
        for index, check in enumerate(self.checks.custom):
            with _at("checks", "custom", index):
                if check.require is not None:
                    self._require_lookups(check.require, self.lookups)
                elif not callable(load_object(check.call)):
                    raise ValueError("call must name a function")
        for index, limit in enumerate(self.limits):
            with _at("limits", index):
                if any(limit.name == earlier.name for earlier in self.limits[:index]):
                    raise ValueError(f"two limits are named {limit.name!r}; rename one")
            with _at("limits", index, "when"):
                self._require_lookups(limit.when or "true", self.lookups)
            with _at("limits", index, "per"):
                try:
                    self._require_lookups(limit.per_expression or "agent", self.lookups)
                except ValueError as error:
                    raise ValueError(f"must be policy, agent or an expression: {error}") from None
        self._check_lookups()
        for section in ("approval", "escalation"):
            for key in ("role", "override_role", "escalate_to"):
                with _at(section, key):
                    self._role(getattr(getattr(self, section), key, None))
        if self.escalation:
            with _at("escalation"):
                if self.escalation.override_role or self.escalation.on_timeout == "approve":
                    raise ValueError("tier 4 allows neither override_role nor on_timeout: approve")
        return self

    def _check_lookups(self) -> None:
        before: list[str] = []
        for name, lookup in self.lookups.items():
            with _at("lookups", name, "when"):
                self._require_lookups(lookup.when or "true", before)
            with _at("lookups", name, "call" if lookup.get is None else "get"):
                if lookup.get is None:
                    parameters_of(lookup)
                else:
                    check_url(lookup.get)
                for hole in holes_in(lookup.get or ""):
                    self._require_lookups(hole, before)
            for header, value in lookup.headers.items():
                with _at("lookups", name, "headers", header):
                    check_header(header, value)
            before.append(name)

    def _require_lookups(self, source: str, ready: Collection[str]) -> None:
        """Under has(), a misspelt lookup would switch its rule off without a word."""
        for root, name, *_ in (path for path in paths_in(source) if len(path) > 1):
            if root == "lookups" and name not in ready:
                if name in self.lookups:
                    raise ValueError(f"it reads the lookup {name!r}, so move that one above it")
                raise ValueError(f"no lookup {name!r}; {suggest(str(name), self.lookups)}")

    @cached_property
    def _rules(self) -> tuple[Rule, ...]:
        """Those in force."""
        return tuple(rule for rule in self.rules if not rule.shadow)

    @cached_property
    def _shadows(self) -> tuple[Rule, ...]:
        return tuple(rule for rule in self.rules if rule.shadow)

    @cached_property
    def _readers_of_earlier(self) -> dict[bool, list[frozenset[str] | None]]:
        """With the shadow rules and without, the action names for which each one reads it."""
        return {
            shadows: [
                program.names
                for program in map(compile_expression, sources_in(self, shadows=shadows).values())
                if any(path[0] == "earlier" for path in program.paths)
            ]
            for shadows in (True, False)
        }

    def _reads_earlier(self, action: str, *, shadows: bool = True) -> bool:
        readers = self._readers_of_earlier[shadows]
        return bool(readers) and any(names is None or action in names for names in readers)

    @cached_property
    def _readers_of_executions(self) -> list[frozenset[str] | None]:
        sources = sources_in(self, shadows=False).values()
        return [compile_expression(one).names for one in sources if "execution" in one]

    def _reads_executions(self, action: str) -> bool:
        return any(names is None or action in names for names in self._readers_of_executions)

    @cached_property
    def _looks_up_by_earlier(self) -> bool:
        sources = (one for place, one in sources_in(self).items() if place[0] == "lookups")
        return any(path[0] == "earlier" for source in sources for path in paths_in(source))

    @cached_property
    def _needs_key(self) -> bool:
        critical = any(lookup.critical for lookup in self.lookups.values())
        return critical or any(rule.sample for rule in self._rules)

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
        content = json.dumps(
            self.model_dump(exclude_defaults=True), sort_keys=True, default=name_of
        )
        return hashlib.sha256(content.encode()).hexdigest()[:16]


def name_of(code: object) -> str:
    if isinstance(code, Decimal):
        return str(code)
    return getattr(code, "__qualname__", type(code).__qualname__)


def require_whole_policy(given: object) -> None:
    if not isinstance(given, Policy):
        raise ConfigError(
            f"policy must be a Policy, such as load_policies()[name], not a {type(given).__name__}"
        )
