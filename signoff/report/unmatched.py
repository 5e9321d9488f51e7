"""The rules that never matched, which only a policy's text can name."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from signoff.policies.expressions import Broken
from signoff.policies.known import NOTHING
from signoff.policies.scope import Scope
from signoff.report.rounds import RuleName, Story
from signoff.report.versions import Versions, by_name_alone, rule_in
from signoff.schemas.decision import Decision, Event


class Unmatched(NamedTuple):
    rule: str
    decisions: int
    """Those under the versions that had it."""
    shadow: bool
    in_force: bool
    from_file: bool


class Matches:
    """One policy's."""

    def __init__(self, policy: str, versions: Versions) -> None:
        self._policy, self._versions = policy, versions
        self._decisions: Counter[str] = Counter()
        self._seen: set[RuleName] = set()

    def add(self, story: Story, times: int) -> None:
        if story.fingerprint:
            self._decisions[story.fingerprint] += times
        self._seen.update(story.shadows, *(round.rules for round in story.rounds))

    def suspects(self, story: Story) -> set[str]:
        """The rules that may have blocked one of its options."""
        spec = self._versions.then(self._policy, story.fingerprint) if story.blocked else None
        return {
            rule.name
            for rule in (spec.rules if spec else ())
            if rule.deny and not rule.shadow
            if any(by_name_alone(rule, name) is not False for name in story.blocked)
        }

    def seen(self, rules: set[str]) -> bool:
        return rules <= self._seen

    def try_again(self, decision: Decision, revocation: Event | None) -> None:
        """Only a sentence says which rule blocked or revoked, so the rules are tried again."""
        if decision.blocked:
            self._seen.update(self._blockers(decision))
        if revocation and decision.revoked:
            self._seen.update(self._revokers(decision, revocation))

    def _blockers(self, decision: Decision) -> Iterator[str]:
        spec = self._versions.then(self._policy, decision.fingerprint)
        rules = spec.rules if spec else ()
        if rules := tuple(r for r in rules if r.deny and not (r.shadow or r.name in self._seen)):
            names = {blocked.name for blocked in decision.blocked}
            scope = Scope(decision.request, decision.created_at)
            for option in (one for one in decision.request.space.options if one.name in names):
                for rule in rules:
                    with suppress(Broken):
                        if scope.about(option).holds(rule.when):
                            yield rule.name

    def _revokers(self, decision: Decision, event: Event) -> Iterator[str]:
        spec = self._versions.then(self._policy, event.fingerprint)
        if spec and decision.action:
            fetched = event.details.get("lookups", {})
            known = NOTHING.having(
                lookups={name: one.get("value") for name, one in fetched.items()}
            )
            scope = Scope(decision.request, event.at, known).about(decision.action)
            for rule in (one for one in spec.rules if one.name not in self._seen):
                with suppress(Broken):  # Then it may have matched, and is not called dead.
                    if not scope.holds(rule.when):
                        continue
                yield rule.name

    @property
    def without_text(self) -> int:
        """The decisions whose rules are unknown."""
        found = self._decisions.items()
        return sum(count for one, count in found if not self._versions.then(self._policy, one))

    def unmatched(self) -> list[Unmatched]:
        versions, counts = self._versions, dict(self._decisions)
        if current := versions.in_force.get(self._policy):
            counts[current] = counts.pop(current, 0)
        found: dict[str, Unmatched] = {}
        now = versions.now(self._policy)
        for fingerprint, count in counts.items():
            spec = versions.then(self._policy, fingerprint)
            for rule in (one for one in (spec.rules if spec else ()) if one.name not in self._seen):
                before = found.get(rule.name)
                found[rule.name] = Unmatched(
                    rule.name,
                    count + (before.decisions if before else 0),
                    rule.shadow,
                    in_force=now is None or rule_in(now, rule.name) is not None,
                    from_file=not versions.kept(fingerprint) or bool(before and before.from_file),
                )
        return sorted(found.values(), key=lambda one: (-one.decisions, one.rule))
