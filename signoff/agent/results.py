"""What an iteration and a run hand back."""

from dataclasses import dataclass
from typing import Any, Literal

from signoff.schemas.actions import Action
from signoff.schemas.decision import Decision

StopReason = Literal["finished", "done", "stopped", "abstained", "failed", "max_iterations"]


@dataclass(frozen=True)
class IterationResult:
    """One action, and what came of it."""

    status: str
    """`ran`, `error` if it ran and raised, `finished`, or how a decision ended unapproved."""
    action: Action | None = None
    """After an edit, the edited one. None if the planner proposed nothing."""
    result: Any = None
    reason: str = ""
    decision: Decision | None = None
    response: str = ""
    """The observation as the model is told it: masked, and cut to length."""


@dataclass(frozen=True)
class RunResult:
    stop_reason: StopReason
    steps: tuple[IterationResult, ...]
    correlation_id: str

    @property
    def iterations(self) -> int:
        return len(self.steps)

    @property
    def done(self) -> bool:
        """Whether the planner or a tool said that the task is complete."""
        return self.stop_reason in ("finished", "done")

    @property
    def output(self) -> Any:
        """The answer given to `finish`, or else the last iteration's result."""
        return self.steps[-1].result if self.steps else None

    @property
    def reason(self) -> str:
        """The last iteration's reason, such as why the planner failed."""
        return self.steps[-1].reason if self.steps else ""
