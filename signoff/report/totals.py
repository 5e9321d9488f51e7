"""Adds history up by policy, rule, agent and day, keeping no decision."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import get_args

from signoff.report.rounds import Answer, Round, RuleName, answer, cache_use, rounds
from signoff.report.sketches import Busiest, Durations
from signoff.schemas.decision import Decision, Status
from signoff.schemas.llm import CacheUse
from signoff.store.decisions import Unreadable
from signoff.store.history import Stored

ENDINGS = (*(status.value for status in Status if status.final), "open")
_PROBLEMS_KEPT = 5


@dataclass(slots=True)
class Tally:
    """For a rule, `answers` and `waits` cover only the asking that it caused."""

    endings: Counter[str] = field(default_factory=Counter)
    answers: Counter[Answer] = field(default_factory=Counter)
    waits: Durations = field(default_factory=Durations)
    broken: int = 0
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

    def add(
        self, decision: Decision, ending: str, asking: list[Round], broken: bool, cache: CacheUse
    ) -> None:
        self.endings[ending] += 1
        self.broken += broken
        self.input_tokens += decision.usage.input_tokens
        self.output_tokens += decision.usage.output_tokens
        self.cache_read_tokens += cache.read
        self.cache_written_tokens += cache.written
        if asking:
            self.answers[answer(decision)] += 1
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
            "input_tokens": self.input_tokens,
            "output_tokens": self.output_tokens,
            "cache_read_tokens": self.cache_read_tokens,
            "cache_written_tokens": self.cache_written_tokens,
        }


@dataclass(slots=True)
class PolicyTally:
    total: Tally = field(default_factory=Tally)
    by_rule: defaultdict[RuleName, Tally] = field(default_factory=lambda: defaultdict(Tally))
    asked_by_no_rule: int = 0
    """A check, a limit, a pause or a claimed risk asked, and neither a rule nor the default did."""

    @property
    def rules(self) -> list[tuple[RuleName, Tally]]:
        """The busiest first, and the default last."""
        return sorted(self.by_rule.items(), key=lambda r: (r[0] is None, -r[1].decisions, r[0]))


class Report:
    def __init__(self, history: Iterable[Stored]) -> None:
        """`history` must come with its events."""
        self.total = Tally()
        self.agents = Busiest()
        self.days: defaultdict[date, Counter[str]] = defaultdict(Counter)
        self.unreadable = 0
        self.problems: list[str] = []
        self._by_policy: defaultdict[str, PolicyTally] = defaultdict(PolicyTally)
        for stored in history:
            try:
                if isinstance(stored.record, Unreadable):
                    raise stored.record
                self._add(stored.record.decision, stored.events)
            except Unreadable as error:
                self.unreadable += 1
                if len(self.problems) < _PROBLEMS_KEPT:
                    self.problems.append(str(error))

    @property
    def policies(self) -> list[tuple[str, PolicyTally]]:
        return sorted(self._by_policy.items(), key=lambda p: (-p[1].total.decisions, p[0]))

    def _add(self, decision: Decision, events: Sequence[bytes]) -> None:
        story, cache = rounds(decision, events), cache_use(decision, events)
        ending = decision.status.value if decision.ended else "open"
        asking = [round for round in story if round.asked_by is not None]
        broken = {name for round in story for name in round.broken}
        policy = self._by_policy[decision.policy]
        self.total.add(decision, ending, asking, bool(broken), cache)
        policy.total.add(decision, ending, asking, bool(broken), cache)
        if asking and not any(round.asked_by for round in asking):
            policy.asked_by_no_rule += 1
        for name in {name for round in story for name in round.rules}:
            caused = [round for round in asking if name in (round.asked_by or ())]
            policy.by_rule[name].add(decision, ending, caused, name in broken, cache)

        self.days[decision.created_at.astimezone().date()][ending] += 1
        agent = self.agents.named(decision.agent)
        agent.decisions += 1
        agent.asked += bool(asking)
        agent.denied += decision.status is Status.DENIED
        agent.tokens += decision.usage.input_tokens + decision.usage.output_tokens
