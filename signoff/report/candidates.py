"""Gathers, for each thing that a rule could approve, the answers that speak for or against it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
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


class Candidates(Crowd[Subject, Candidate]):
    def __init__(self, versions: Versions, allowance: Allowance) -> None:
        super().__init__(
            lambda subject: Candidate(subject, Evidence(allowance)),
            lambda one: -one.answered,
            _CANDIDATES_KEPT,
        )
        self._versions, self._allowance = versions, allowance

    def add(self, story: Story, case: Case | None) -> None:
        """For a decision that asked. `case` is given if people answered."""
        assert story.action is not None
        policy, action, first = story.decision.policy, story.action.name, story.rounds[0]
        if sampled := first.named_by(Cause.SAMPLE):
            if story.answer in ("denied", "edited"):
                self._start_again(policy, action, sampled)
            return
        asked_by = tuple(first.named_by(Cause.RULE))
        if not asked_by and None not in first.rules:
            return  # The rules approve it already.
        barred = self._barred(story, asked_by)
        subjects = [Subject(policy, action, None, asked_by)]
        subjects += (Subject(policy, None, name, asked_by) for name in self._approving(story))
        for subject in subjects:
            one = self.named(subject)
            alike = self._versions.alike(policy, story.decision.fingerprint, action, subject.shadow)
            if story.rechecked or not alike:
                one.left_out["outdated"] += 1
            elif case is None:
                one.left_out["no_answer"] += 1
            elif barred:
                one.left_out[barred] += 1
            else:
                one.evidence.add(case, story.answer != "approved")
            one.answered += alike and story.answer in BY_PEOPLE

    def _start_again(self, policy: str, action: str, rules: list[str]) -> None:
        """Or withdrawing a rule whose sample was denied would bring its suggestion back."""
        for one in self.members.values():
            subject = one.subject
            if subject.policy == policy and (subject.action == action or subject.shadow in rules):
                one.left_out["outdated"] += len(one.evidence)
                one.evidence = Evidence(self._allowance)

    def _approving(self, story: Story) -> Iterator[str]:
        for name, shadow in story.shadows.items():
            rule = rule_in(self._versions.now(story.decision.policy), name)
            approves = shadow.would == "approve" or (rule is not None and rule.floor < 3)
            if approves and shadow.as_proposed and not shadow.broken:
                yield name

    def _barred(self, story: Story, asked_by: tuple[str, ...]) -> LeftOut | None:
        decision, first = story.decision, story.rounds[0]
        if first.tier == 4:
            return "tier_4"
        # Only the last round's needs are kept. An edit that raised them is still an objection.
        needs = decision.requirements.needs if decision.requirements else ()
        last = story.rounds[-1]
        same_needs = (first.tier, first.rules) == (last.tier, last.rules)
        if same_needs and sum(need.quorum for need in needs) > 1:
            return "several_people"
        spec = self._versions.then(decision.policy, decision.fingerprint)
        risks = [rule.risk for name in asked_by if (rule := rule_in(spec, name))]
        risks.append(decision.rationale.risk if decision.rationale else None)
        if any(risk and risk.sensitivity != "none" for risk in risks):
            return "sensitive"
        if set(first.causes) - {Cause.DEFAULT, *map(Cause.RULE.of, asked_by)}:
            return "trouble"
        return "revoked" if story.revocation and story.answer == "approved" else None
