"""Every outcome becomes an observation and an audit entry here, masked on the way."""

import threading
from dataclasses import dataclass, replace
from typing import Any

from signoff.agent.results import IterationResult
from signoff.agent.state import ONE_OBSERVATION, Memory, State, clip
from signoff.policies.inline import now
from signoff.policies.masking import Mask
from signoff.policies.tools import as_json
from signoff.schemas.actions import ActionSpace
from signoff.schemas.values import dumps


class AuditLog:
    """Keeps the last `limit` entries in memory. Any object with `record` can take its place."""

    def __init__(self, limit: int = 10_000) -> None:
        self.entries: list[dict[str, Any]] = []
        self._limit = limit
        self._lock = threading.Lock()

    def record(self, entry: dict[str, Any]) -> None:
        with self._lock:
            self.entries.append(entry)
            del self.entries[: max(0, len(self.entries) - self._limit)]


def as_text(value: object) -> str:
    data = as_json(value)
    return data if isinstance(data, str) else dumps(data)


@dataclass
class Journal:
    """One run's place in the audit log."""

    audit_log: AuditLog
    state: State
    memory: Memory
    space: ActionSpace
    masked: set[str]
    """Shared by an agent's runs. It grows by the names that decisions report."""
    heading: dict[str, Any]
    """What every entry starts with. The loop keeps `iteration` and `input` current."""

    def mask(self) -> Mask:
        return self.memory.secrets.mask(tuple(self.masked), self.space, self.state._for_rules())

    def observe(self, outcome: IterationResult) -> IterationResult:
        observation = _observation(outcome)
        mask = self._audit(outcome, observation)
        response = clip(dumps(mask.data(observation)), ONE_OBSERVATION)
        self.memory.observations.append(observation)
        self.memory.told.append(response)
        return replace(outcome, response=response)

    def audit(self, outcome: IterationResult) -> None:
        """For what ends the run, so that no planner will hear of it."""
        self._audit(outcome, _observation(outcome))

    def _audit(self, outcome: IterationResult, observation: dict[str, Any]) -> Mask:
        decision = outcome.decision
        self.masked.update(decision.masked if decision else ())
        self.memory.secrets.note(observation, self.mask())
        mask = self.mask()
        self.audit_log.record(
            {
                "at": now().isoformat(),
                **self.heading,
                "input": clip(as_text(mask.data(as_json(self.heading["input"]))), ONE_OBSERVATION),
                "decision": decision and decision.id,
                "tier": decision and decision.tier,
                "decided_by": list(decision.decided_by) if decision else [],
                **mask.data(observation),
            }
        )
        return mask


def _observation(outcome: IterationResult) -> dict[str, Any]:
    """The result comes last, so that cutting a long one never hides a denial or an edit."""
    action, decision = outcome.action, outcome.decision
    seen: dict[str, Any] = {"status": outcome.status}
    if outcome.reason:
        seen["reason"] = outcome.reason
    if decision and decision.instead:
        seen["instead"] = decision.instead
    if decision and decision.changes:
        seen["modified_by"] = decision.modified_by
    seen["action"] = action and action.model_dump()
    if decision and decision.changes:
        seen["first_proposed"] = decision.changes[0].before.model_dump()
    if outcome.status in ("ran", "finished"):
        seen["result"] = outcome.result
    return {name: as_json(value) for name, value in seen.items()}
