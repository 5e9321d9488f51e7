"""Rebuilds a run's history as it stood at some moment, from its decisions' records and trails."""

import heapq
from bisect import bisect_left
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from signoff.policies.known import NOTHING, Known
from signoff.policies.runs import MAX_BYTES, MAX_DECISIONS, entry_for, with_run
from signoff.schemas.decision import Decision, Event, Status
from signoff.schemas.values import encode
from signoff.store import history, runs
from signoff.store.batches import batches
from signoff.store.decisions import Store
from signoff.store.stored import Unreadable, parse_events

_RACE = timedelta(seconds=5)
_MOST_RIVALS = 64
_CACHE_BYTES = 64_000_000
_OVERHEAD = 600
"""Roughly what a change takes in memory besides its text."""


class _Change(NamedTuple):
    at: datetime
    id: str
    entry: dict[str, Any]
    size: int


@dataclass
class _Timeline:
    changes: list[_Change] = field(default_factory=list)
    too_long_from: datetime | None = None
    """Nothing that was submitted from then on has been read."""
    problem: str = ""
    size: int = _OVERHEAD


class PastRuns:
    """Reads a run whole, whatever the filters hide, and keeps only those that were used last."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._timelines: OrderedDict[str, _Timeline] = OrderedDict()
        self._size = 0

    def as_of(self, decision: Decision, at: datetime) -> Iterator[Known]:
        """What it may have seen, the likeliest first.

        A step is stamped before it reads the run and before it is saved, so the stamps of steps
        that raced need not be in the order in which they took effect.
        """
        name = decision.request.run
        timeline = self._timeline(decision) if name else _Timeline()
        if timeline.problem:
            yield NOTHING.lacking(("earlier",), timeline.problem)
            return
        if timeline.too_long_from and at >= timeline.too_long_from:
            yield with_run(NOTHING, name, None)
            return
        changes = timeline.changes
        cut = bisect_left(changes, at, key=lambda change: change.at)
        yield self._after(changes[:cut], decision)
        rivals = [
            (abs(change.at - at), index + (index >= cut))
            for index, change in enumerate(changes)
            if change.id != decision.id and abs(change.at - at) < _RACE
        ]
        for _, other in heapq.nsmallest(_MOST_RIVALS, rivals):
            yield self._after(changes[:other], decision)

    @staticmethod
    def _after(changes: list[_Change], decision: Decision) -> Known:
        latest = {change.id: change for change in changes}
        fits = sum(change.size for change in latest.values()) <= MAX_BYTES
        others = (change.entry for change in latest.values() if change.id != decision.id)
        return with_run(NOTHING, decision.request.run, others if fits else None)

    def _timeline(self, decision: Decision) -> _Timeline:
        key = runs.key_of(decision)
        if key not in self._timelines:
            while self._size > _CACHE_BYTES:
                self._size -= self._timelines.popitem(last=False)[1].size
            self._timelines[key] = self._read(decision)
            self._size += self._timelines[key].size
        self._timelines.move_to_end(key)
        return self._timelines[key]

    def _read(self, member: Decision) -> _Timeline:
        timeline, held, store = _Timeline(), 0, self._store
        # Ids sort by age, and no rule saw a run beyond its limits.
        oldest = batches(store, runs.oldest(store, member, MAX_DECISIONS + 2), events=True)
        found = (one for batch in oldest for one in history.read(store, batch, events=True))
        for count, stored in enumerate(found):
            try:
                if isinstance(stored.record, Unreadable):
                    raise stored.record
                decision = stored.record.decision
                if count > MAX_DECISIONS or held > 2 * MAX_BYTES:
                    timeline.too_long_from = decision.created_at
                    break
                changes = list(_changes(decision, parse_events(stored.id, stored.events)))
            except Unreadable as error:
                return _Timeline(problem=f"its run cannot be rebuilt, since {error}")
            held += changes[-1].size if changes else 0
            timeline.size += sum(change.size + _OVERHEAD for change in changes)
            timeline.changes += changes
        timeline.changes.sort(key=lambda change: change.at)
        return timeline


def _changes(decision: Decision, events: list[Event]) -> Iterator[_Change]:
    """The trail has the times, but its actions are masked, so those come from the record."""
    actions = [*(change.before for change in decision.changes), decision.action]
    action, execution, last, at = None, None, None, decision.created_at
    for event in events:
        if event.status not in (Status.PROPOSING, Status.SELECTING):
            action = actions[min(event.round, len(actions)) - 1]
        if event.kind in ("claimed", "outcome"):
            execution = "unknown" if event.kind == "claimed" else decision.execution
        if (event.status, execution) != last:
            last, at = (event.status, execution), max(at, event.at)
            then = decision.model_copy(update={"status": event.status, "action": action})
            entry = entry_for(then) | {"execution": execution}
            yield _Change(at, decision.id, entry, len(encode(entry)))
