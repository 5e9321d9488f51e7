"""Every outcome becomes an observation and an audit entry here, masked on the way."""

import threading
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

from signoff.agent.results import IterationResult
from signoff.agent.state import ONE_OBSERVATION, Memory, State, clip
from signoff.awaiting import awaited
from signoff.client.functions.tool import as_json
from signoff.inline.cases import now
from signoff.policies.masking import Mask
from signoff.policies.privacy import Privacy
from signoff.schemas.actions import Action, ActionSpace
from signoff.schemas.decision import Decision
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


class KnownPrivacy:
    """What an agent was given, and what decisions have reported since. Its runs share it."""

    def __init__(self, given: Privacy) -> None:
        self.now = self._lasting = given
        self._unmasked: dict[str, tuple[str, ...]] = {}
        self._lock = threading.Lock()

    def learn(self, decision: Decision) -> None:
        """A name stays masked for good, but is shown only while its policy still says so."""
        with self._lock:
            self._lasting |= Privacy(mask=decision.masked)
            self._unmasked[decision.policy] = decision.unmasked
            shown = tuple(name for names in self._unmasked.values() for name in names)
            self.now = self._lasting | Privacy(unmask=shown)


@dataclass
class Journal:
    """One run's place in the audit log."""

    audit_log: AuditLog
    state: State
    memory: Memory
    space: ActionSpace
    privacy: KnownPrivacy
    heading: dict[str, Any]
    """What every entry starts with. The loop keeps `iteration` and `input` current."""

    def mask(self) -> Mask:
        return self.memory.secrets.mask(self.privacy.now, self.space, self.state._for_rules())

    def observe(self, outcome: IterationResult) -> IterationResult:
        observation = _observation(outcome)
        response = clip(dumps(self._audit(outcome, observation)), ONE_OBSERVATION)
        self.memory.observations.append(observation)
        self.memory.told.append(response)
        return replace(outcome, response=response)

    def audit(self, outcome: IterationResult) -> None:
        """For what ends the run, so that no planner will hear of it."""
        self._audit(outcome, _observation(outcome))

    def _audit(self, outcome: IterationResult, observation: dict[str, Any]) -> dict[str, Any]:
        """Gives the observation masked."""
        decision = outcome.decision
        decided: dict[str, Any] = {"decision": None, "tier": None, "decided_by": []}
        if decision is not None:
            self.privacy.learn(decision)
            decided = {"decision": decision.id, "tier": decision.tier}
            decided["decided_by"] = list(decision.decided_by)
        if self.memory.secrets.note(observation, mask := self.mask()):
            mask = self.mask()
        actions = _actions(outcome)
        seen = {
            name: as_json(mask.action(actions[name]).model_dump())
            if name in actions
            else mask.data(value)
            for name, value in observation.items()
        }
        input = clip(as_text(mask.data(as_json(self.heading["input"]))), ONE_OBSERVATION)
        entry = {"at": now().isoformat(), **self.heading, "input": input, **decided}
        record: Callable[[dict[str, Any]], object] = self.audit_log.record
        awaited(record(entry | deepcopy(seen)))  # A recorder may change its entry.
        return seen


def _actions(outcome: IterationResult) -> dict[str, Action]:
    actions = {"action": outcome.action} if outcome.action else {}
    if outcome.decision is not None and outcome.decision.changes:
        actions["first_proposed"] = outcome.decision.changes[0].before
    return actions


def _observation(outcome: IterationResult) -> dict[str, Any]:
    """The result comes last, so that cutting a long one never hides a denial or an edit."""
    decision = outcome.decision
    seen: dict[str, Any] = {"status": outcome.status}
    if outcome.reason:
        seen["reason"] = outcome.reason
    if decision is not None and decision.instead:
        seen["instead"] = decision.instead
    if decision is not None and decision.changes:
        seen["modified_by"] = decision.modified_by
    seen["action"] = None
    seen |= {name: action.model_dump() for name, action in _actions(outcome).items()}
    if outcome.status in ("ran", "finished"):
        seen["result"] = outcome.result
    return {name: as_json(value) for name, value in seen.items()}
