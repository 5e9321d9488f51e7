"""Adds history up by policy, rule, action, agent and day, keeping no decision."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date
from typing import get_args

from signoff.report.candidates import Candidates
from signoff.report.evidence import Allowance, Case
from signoff.report.rounds import BY_PEOPLE, Answer, Round, RuleName, Story, story_of
from signoff.report.sketches import Busiest, Crowd, Durations
from signoff.report.trials import SampleTrial, ShadowTrial
from signoff.report.unmatched import Matches
from signoff.report.versions import Versions
from signoff.schemas.decision import Status
from signoff.schemas.evaluation import Cause
from signoff.store.decisions import Unreadable
from signoff.store.history import Stored

ENDINGS = (*(status.value for status in Status if status.final), "open")
_PROBLEMS_KEPT = 5
_ACTIONS_KEPT = 200


@dataclass(slots=True)
class Tally:
    """For a rule, `answers` and `waits` cover only the asking that it caused."""

    endings: Counter[str] = field(default_factory=Counter)
    answers: Counter[Answer] = field(default_factory=Counter)
    waits: Durations = field(default_factory=Durations)
    broken: int = 0
    rechecked: int = 0
    denied_on_recheck: int = 0
    revoked: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_written_tokens: int = 0

    @property
    def decisions(self) -> int:
        return self.endings.total()

    @property
    def asked(self) -> int:
        return self.answers.total()

    @property
    def timed_out(self) -> int:
        return self.answers["expired"] + self.answers["approved_on_timeout"]

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def add(self, story: Story, asking: list[Round], broken: bool) -> None:
        self.endings[story.ending] += 1
        self.broken += broken
        self.rechecked += story.rechecked
        self.denied_on_recheck += story.denied_on_recheck
        self.revoked += story.revocation is not None
        self.input_tokens += story.decision.usage.input_tokens
        self.output_tokens += story.decision.usage.output_tokens
        self.cache_read_tokens += story.cache.read
        self.cache_written_tokens += story.cache.written
        if asking and story.answer:
            self.answers[story.answer] += 1
        for round in asking:
            if round.seconds is not None:
                self.waits.add(round.seconds)

    def figures(self) -> dict[str, object]:
        return {
            "decisions": self.decisions,
            "endings": {name: self.endings[name] for name in ENDINGS},
            "asked": self.asked,
            "answers": {name: self.answers[name] for name in get_args(Answer)},
            "seconds_to_answer": {
                "count": self.waits.count,
                "median": self.waits.percentile(50),
                "p90": self.waits.percentile(90),
                "approximate": True,
            },
            "broken": self.broken,
            "rechecked": self.rechecked,
            "denied_on_recheck": self.denied_on_recheck,
            "revoked": self.revoked,
            "input_tokens": self.input_tokens,
            "output_tokens": self.output_tokens,
            "cache_read_tokens": self.cache_read_tokens,
            "cache_written_tokens": self.cache_written_tokens,
        }


class PolicyTally:
    def __init__(self, matches: Matches, allowance: Allowance) -> None:
        self.total = Tally()
        self.matches = matches
        self.by_rule: defaultdict[RuleName, Tally] = defaultdict(Tally)
        self.by_action: Crowd[str | None, Tally] = Crowd(
            lambda _: Tally(), lambda tally: -tally.decisions, _ACTIONS_KEPT
        )
        self.shadows: defaultdict[str, ShadowTrial] = defaultdict(lambda: ShadowTrial(allowance))
        self.samples: defaultdict[str, SampleTrial] = defaultdict(lambda: SampleTrial(allowance))
        self.asked_by_no_rule = 0
        """Neither a rule nor the default asked: a check did, say, or a lookup that failed."""

    @property
    def rules(self) -> list[tuple[RuleName, Tally]]:
        """The busiest first, and the default last."""
        return sorted(self.by_rule.items(), key=lambda r: (r[0] is None, -r[1].decisions, r[0]))

    def add(self, story: Story, asking: list[Round], broken: set[str], case: Case | None) -> None:
        self.total.add(story, asking, bool(broken))
        action = story.action.name if story.action else None
        self.by_action.named(action).add(story, asking, bool(broken))
        self.matches.add(story)
        if asking and not any(round.asked_by for round in asking):
            self.asked_by_no_rule += 1
        for name in {name for round in story.rounds for name in round.rules}:
            caused = [round for round in asking if name in (round.asked_by or ())]
            self.by_rule[name].add(story, caused, name in broken)
        for name, shadow in story.shadows.items():
            self.shadows[name].add(shadow, story, case)
        if story.answer:
            for name in story.rounds[0].named_by(Cause.SAMPLE):
                self.samples[name].add(story.answer, case)


class Report:
    def __init__(self, history: Iterable[Stored], versions: Versions | None = None) -> None:
        """`history` must come with its events."""
        self.versions = versions or Versions()
        self.total = Tally()
        self.agents = Busiest()
        self.days: defaultdict[date, Counter[str]] = defaultdict(Counter)
        self.unreadable = 0
        self.problems: list[str] = []
        self._allowance = Allowance()
        self.candidates = Candidates(self.versions, self._allowance)
        self._by_policy: dict[str, PolicyTally] = {}
        for stored in history:
            try:
                if isinstance(stored.record, Unreadable):
                    raise stored.record
                self._add(story_of(stored.record.decision, stored.events))
            except Unreadable as error:
                self.unreadable += 1
                if len(self.problems) < _PROBLEMS_KEPT:
                    self.problems.append(str(error))

    @property
    def policies(self) -> list[tuple[str, PolicyTally]]:
        return sorted(self._by_policy.items(), key=lambda p: (-p[1].total.decisions, p[0]))

    def _add(self, story: Story) -> None:
        decision, case = story.decision, None
        asking = [round for round in story.rounds if round.asked_by is not None]
        broken = {name for round in story.rounds for name in round.broken}
        if story.answer and story.action:
            case = Case.of(decision.request, story.action) if story.answer in BY_PEOPLE else None
            self.candidates.add(story, case)
        if (name := decision.policy) not in self._by_policy:
            self._by_policy[name] = PolicyTally(Matches(name, self.versions), self._allowance)
        self._by_policy[name].add(story, asking, broken, case)
        self.total.add(story, asking, bool(broken))

        self.days[decision.created_at.astimezone().date()][story.ending] += 1
        agent = self.agents.named(decision.agent)
        agent.decisions += 1
        agent.asked += bool(asking)
        agent.denied += decision.status is Status.DENIED
        agent.tokens += decision.usage.input_tokens + decision.usage.output_tokens
