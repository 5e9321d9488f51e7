"""The `context` that a stopping hook is given, in which its own writes last for the run."""

import math
from typing import Any

from signoff.schemas.actions import Action

_ENTROPY = "action_entropy"


class HookContext:
    def __init__(self, **fixed: Any) -> None:
        self._fixed = fixed
        self._latest: dict[str, Any] = {}
        self._measured: float | None = None

    def next(self, iteration: int, recent: list[Action]) -> dict[str, Any]:
        """A new dict for each call, since hooks keep the ones that they were given."""
        context = {**self._latest, "iteration": iteration, **self._fixed}
        # By identity, so that writing the very number that was measured is a write too.
        if context.get(_ENTROPY, self._measured) is self._measured:
            context[_ENTROPY] = self._measured = _entropy(recent)
        self._latest = context
        return context


def _entropy(actions: list[Action]) -> float:
    """In bits. Fewer than three actions show no habit yet, and count as one bit."""
    if len(actions) < 3:
        return 1.0
    alike = [sum(action.same_as(other) for other in actions) for action in actions]
    return sum(math.log2(len(actions) / count) for count in alike) / len(actions)
