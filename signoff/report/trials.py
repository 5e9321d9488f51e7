"""What shadow rules would have done, and what people said of the approvals that were sampled."""

from collections import Counter

from signoff.report.bounds import upper_bound
from signoff.report.evidence import Allowance, Case, Evidence
from signoff.report.rounds import BY_PEOPLE, Answer, Shadow

WOULD = ("approve", "ask", "deny")


class Trial:
    """A rule's verdicts against people's."""

    def __init__(self, allowance: Allowance) -> None:
        self.answers: Counter[Answer] = Counter()
        self.evidence = Evidence(allowance)

    @property
    def bound(self) -> float | None:
        return upper_bound(*self.evidence.counts()) if len(self.evidence) else None

    def figures(self) -> dict[str, object]:
        return {
            "asked": self.answers.total(),
            "answers": {name: self.answers[name] for name in BY_PEOPLE},
            **self.evidence.counts()._asdict(),
            "bound": self.bound,
        }


class SampleTrial(Trial):
    @property
    def objections(self) -> int:
        return self.answers["denied"] + self.answers["edited"]

    def add(self, answer: Answer, case: Case | None) -> None:
        self.answers[answer] += 1
        if case:
            self.evidence.add(case, answer != "approved")


class ShadowTrial(Trial):
    def __init__(self, allowance: Allowance) -> None:
        super().__init__(allowance)
        self.matched = self.broken = self.agreed = self.disagreed = 0
        self.would: Counter[str] = Counter()

    def add(self, shadow: Shadow, answer: Answer | None, case: Case | None, times: int) -> None:
        """Only decisions that asked nobody come several at a time."""
        self.broken += times * shadow.broken
        self.matched += times * (not shadow.broken)
        self.would[shadow.would] += times
        if answer and shadow.as_proposed:
            self.answers[answer] += 1
            if case and shadow.would != "ask":  # No answer says whether asking was right.
                agrees = (answer == "approved") == (shadow.would == "approve")
                self.agreed += agrees
                self.disagreed += not agrees
                self.evidence.add(case, not agrees)

    def figures(self) -> dict[str, object]:
        return {
            "matched": self.matched,
            "broken": self.broken,
            "would": {name: self.would[name] for name in WOULD},
            "agreed": self.agreed,
            "disagreed": self.disagreed,
            **super().figures(),
        }
