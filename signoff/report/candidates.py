"""Gathers, for each thing that a rule could approve, the answers that speak for or against it."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, NamedTuple

from signoff.report.evidence import Allowance, Case, Evidence
from signoff.report.rounds import BY_PEOPLE, Story
from signoff.report.sketches import Crowd
from signoff.report.versions import Versions, rule_in
from signoff.schemas.evaluation import Cause

_CANDIDATES_KEPT = 500

LeftOut = Literal[
    "tier_4", "several_people", "sensitive", "trouble", "no_answer", "revoked", "outdated"
]


class Subject(NamedTuple):
    """An action, or the matches of a shadow rule, where the same rules do the asking.

    The highest tier wins, so one change to a policy stops the asking for just one such group.
    """

    policy: str
    action: str | None
    shadow: str | None
    asked_by: tuple[str, ...]
    """Empty for the default tier."""


@dataclass(slots=True)
class Candidate:
    subject: Subject
    evidence: Evidence
    answered: int = 0
    """By people, under today's rules, whether or not it counts as evidence."""
    left_out: Counter[LeftOut] = field(default_factory=Counter)


class Bearing(NamedTuple):
    """What each decision with some story tells of one subject."""

    subject: Subject
    left_out: LeftOut | None
    answered: bool


class Candidates(Crowd[Subject, Candidate]):
    def __init__(self, versions: Versions, allowance: Allowance) -> None:
        super().__init__(
            lambda subject: Candidate(subject, Evidence(allowance)),
            lambda one: -one.answered,
            _CANDIDATES_KEPT,
        )
        self._versions, self._allowance = versions, allowance

    def hearing(self, story: Story) -> Callable[[Case | None], None] | None:
        """What to call for each decision with this story, in order, if it matters here.

        The case is given if people answered.
        """
        if not story.answer or story.action is None:
            return None
        if sampled := story.rounds[0].named_by(Cause.SAMPLE):
            if story.answer not in ("denied", "edited"):
                return None
            return lambda _: self._start_again(story.policy, story.action, sampled)
        return partial(self._hear, list(self._bearings(story)), story.answer != "approved")

    def _hear(self, bearings: list[Bearing], objected: bool, case: Case | None) -> None:
        for subject, left_out, answered in bearings:
            one = self.named(subject)
            one.answered += answered
            if left_out:
                one.left_out[left_out] += 1
            elif case:
                one.evidence.add(case, objected)

    def _bearings(self, story: Story) -> Iterator[Bearing]:
        policy, action, first = story.policy, story.action, story.rounds[0]
        asked_by = tuple(first.named_by(Cause.RULE))
        if not asked_by and None not in first.rules:
            return  # The rules approve it already.
        by_people = story.answer in BY_PEOPLE
        barred = self._barred(story, asked_by) if by_people else "no_answer"
        subjects = [Subject(policy, action, None, asked_by)]
        subjects += (Subject(policy, None, name, asked_by) for name in self._approving(story))
        for subject in subjects:
            alike = self._versions.alike(policy, story.fingerprint, action, subject.shadow)
            outdated = story.rechecked or not alike
            yield Bearing(subject, "outdated" if outdated else barred, alike and by_people)

    def _start_again(self, policy: str, action: str | None, rules: list[str]) -> None:
        """Or withdrawing a rule whose sample was denied would bring its suggestion back."""
        for one in self.members.values():
            subject = one.subject
            if subject.policy == policy and (subject.action == action or subject.shadow in rules):
                one.left_out["outdated"] += len(one.evidence)
                one.evidence = Evidence(self._allowance)

    def _approving(self, story: Story) -> Iterator[str]:
        for name, shadow in story.shadows.items():
            rule = rule_in(self._versions.now(story.policy), name)
            approves = shadow.would == "approve" or (rule is not None and rule.floor < 3)
            if approves and shadow.as_proposed and not shadow.broken:
                yield name

    def _barred(self, story: Story, asked_by: tuple[str, ...]) -> LeftOut | None:
        first, last = story.rounds[0], story.rounds[-1]
        if first.tier == 4:
            return "tier_4"
        # Only the last round's needs are kept. An edit that raised them is still an objection.
        if story.several_people and (first.tier, first.rules) == (last.tier, last.rules):
            return "several_people"
        spec = self._versions.then(story.policy, story.fingerprint)
        risks = [rule.risk for name in asked_by if (rule := rule_in(spec, name))]
        if story.sensitive or any(risk and risk.sensitivity != "none" for risk in risks):
            return "sensitive"
        if set(first.causes) - {Cause.DEFAULT, *map(Cause.RULE.of, asked_by)}:
            return "trouble"
        return "revoked" if story.revoked and story.answer == "approved" else None
