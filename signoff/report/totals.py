"""Adds history up by policy, rule, action, agent and day, keeping no decision.

Counts wait in a heap for each story, and reach the tallies a heap at a time. Only what depends on
the order of decisions is done for each.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from typing import get_args

from signoff.report.candidates import Candidates
from signoff.report.evidence import Allowance, Case
from signoff.report.rounds import Answer, Round, RuleName, Story, tell
from signoff.report.sketches import Busiest, Crowd, Durations
from signoff.report.stories import Summary, day_of, story_in, summary_of, waits_in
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
_HEAPS_KEPT = 2000
_HEAPED_AT_MOST = 10_000


@dataclass(slots=True)
class Heap:
    """The decisions with one story that are not yet in the tallies."""

    story: Story
    policy: "PolicyTally"
    action: "Tally"
    asked: bool
    hear: Callable[[Case | None], None] | None
    samples: list[str]
    suspects: set[str]
    decisions: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_written_tokens: int = 0
    waits: list[str] = field(default_factory=list)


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

    def add(self, heap: Heap, asking: list[tuple[Round, Durations]], broken: bool) -> None:
        story, times = heap.story, heap.decisions
        self.endings[story.ending] += times
        self.broken += times * broken
        self.rechecked += times * story.rechecked
        self.denied_on_recheck += times * story.denied_on_recheck
        self.revoked += times * story.revoked
        self.input_tokens += heap.input_tokens
        self.output_tokens += heap.output_tokens
        self.cache_read_tokens += heap.cache_read_tokens
        self.cache_written_tokens += heap.cache_written_tokens
        if asking and story.answer:
            self.answers[story.answer] += times
        for _, waits in asking:
            self.waits.merge(waits)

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

    def add(self, heap: Heap, whole: Tally) -> None:
        story, timed = heap.story, waits_in(heap.waits)
        asking = [(one, Durations(next(timed) if one.timed else ())) for one in story.asking]
        broken = {name for round in story.rounds for name in round.broken}
        for tally in (whole, self.total, heap.action):
            tally.add(heap, asking, bool(broken))
        self.matches.add(story, heap.decisions)
        if asking and not any(round.asked_by for round, _ in asking):
            self.asked_by_no_rule += heap.decisions
        for name in {name for round in story.rounds for name in round.rules}:
            caused = [(round, waits) for round, waits in asking if name in (round.asked_by or ())]
            self.by_rule[name].add(heap, caused, name in broken)


class Report:
    def __init__(self, history: Iterable[Stored] = (), versions: Versions | None = None) -> None:
        """`history` must come with its events. Whoever adds more must then call `settle`."""
        self.versions = versions or Versions()
        self.total = Tally()
        self.agents = Busiest()
        self.days: defaultdict[date, Counter[str]] = defaultdict(Counter)
        self.unreadable = 0
        self.problems: list[str] = []
        self._allowance = Allowance()
        self.candidates = Candidates(self.versions, self._allowance)
        self._by_policy: dict[str, PolicyTally] = {}
        self._heaps: dict[str, Heap] = {}
        self._heaped = 0
        for stored in history:
            self.read(stored)
        self.settle()

    @property
    def policies(self) -> list[tuple[str, PolicyTally]]:
        used = (pair for pair in self._by_policy.items() if pair[1].total.decisions)
        return sorted(used, key=lambda p: (-p[1].total.decisions, p[0]))

    def read(self, stored: Stored) -> None:
        try:
            if isinstance(stored.record, Unreadable):
                raise stored.record
            decision = stored.record.decision
            telling = tell(decision, stored.events)
        except Unreadable as error:
            self.unreadable += 1
            if len(self.problems) < _PROBLEMS_KEPT:
                self.problems.append(str(error))
            return
        if self.add(summary_of(decision, telling)):
            self._by_policy[decision.policy].matches.try_again(decision, telling.revocation)

    def add(self, summary: Summary) -> bool:
        """Oldest first. True if only the whole decision can say which rules it met: see `retry`."""
        _, text, name, at, _, times, sent, received, read, written, waits, action, run = summary
        if self._heaped >= _HEAPED_AT_MOST:
            self.settle()
        heap = self._heaps.get(text) or self._start_heap(text)
        story = heap.story
        self._heaped += 1
        heap.decisions += times
        heap.input_tokens += sent
        heap.output_tokens += received
        heap.cache_read_tokens += read
        heap.cache_written_tokens += written
        if waits:
            heap.waits.append(waits)

        case = None if action is None or run is None else Case(action, run)
        if heap.hear:
            heap.hear(case)
        for rule, shadow in story.shadows.items():
            heap.policy.shadows[rule].add(shadow, story.answer, case, times)
        if story.answer:
            for rule in heap.samples:
                heap.policy.samples[rule].add(story.answer, case)

        self.days[day_of(at)][story.ending] += times
        agent = self.agents.named(name)
        agent.decisions += times
        agent.tokens += sent + received
        if heap.asked:
            agent.asked += times
        if story.ending == "denied":
            agent.denied += times
        return story.revoked or (
            bool(heap.suspects) and not heap.policy.matches.seen(heap.suspects)
        )

    def retry(self, stored: Stored) -> None:
        """For a decision whose summary has been added."""
        if not isinstance(stored.record, Unreadable):
            with suppress(Unreadable):
                decision = stored.record.decision
                revocation = tell(decision, stored.events).revocation
                self._policy(decision.policy).matches.try_again(decision, revocation)

    def has_room(self, agents: Iterable[str], stories: Iterable[Story], more: int) -> bool:
        """Whether these and so many more decisions push no name out, which depends on the order."""
        actions: defaultdict[str, set[str | None]] = defaultdict(set)
        for story in stories:
            actions[story.policy].add(story.action)
        return self.agents.has_room(agents, more) and all(
            self._policy(name).by_action.has_room(names, more) for name, names in actions.items()
        )

    def settle(self) -> None:
        for heap in self._heaps.values():
            heap.policy.add(heap, self.total)
        self._heaps, self._heaped = {}, 0

    def _start_heap(self, text: str) -> Heap:
        story = story_in(text)
        assert story is not None
        policy = self._policy(story.policy)
        # Before actions are forgotten for their counts, the counts must be whole.
        if len(self._heaps) >= _HEAPS_KEPT or not policy.by_action.has_room([story.action]):
            self.settle()
        policy.matches.add(story, 0)  # A rule that is known to match need not be tried again.
        heap = self._heaps[text] = Heap(
            story,
            policy,
            policy.by_action.named(story.action),
            bool(story.asking),
            self.candidates.hearing(story),
            story.rounds[0].named_by(Cause.SAMPLE) if story.answer else [],
            policy.matches.suspects(story),
        )
        return heap

    def _policy(self, name: str) -> PolicyTally:
        if name not in self._by_policy:
            self._by_policy[name] = PolicyTally(Matches(name, self.versions), self._allowance)
        return self._by_policy[name]
