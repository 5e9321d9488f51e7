"""Gathers what a worker knows beside the request: the run's history, and the lookups."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from signoff.policies.known import NOTHING, Known
from signoff.policies.lookups import look_up
from signoff.policies.policy import Policy
from signoff.policies.runs import with_run
from signoff.schemas.decision import Decision
from signoff.store import runs, versions
from signoff.store.connection import Connection, Guard
from signoff.store.rechecks import Judged
from signoff.threads import WHEN_SLOW
from signoff.workers.records import WorkerStore, leave_turn
from signoff.workers.slots import step_aside

if TYPE_CHECKING:
    from signoff.store.archive.database import Archive

T = TypeVar("T")

_ASIDE_FOR_EACH, _ASIDE_IN_ALL = 256, 1024
_LARGE_COUNTS_AS = 32


class Crowded(Exception):
    """Too many jobs like this one are waiting for their sources, so it must be put off."""


@dataclass(frozen=True)
class Gathered:
    known: Known
    now: datetime
    """Once the lookups were done."""
    guards: list[Guard]
    judged: Judged
    problem: str = ""
    """Why its run cannot be read just now, if the policy depends on that."""


class Knowledge:
    """A job that waits long for a source gives up its slot, so that it holds up no other."""

    def __init__(self, redis: Connection) -> None:
        self._redis = redis
        self._keyed: Known | None = None
        self._aside: Counter[tuple[str, str]] = Counter()
        """By policy and agent."""
        self._lock = threading.Lock()

    def gather(
        self, policy: Policy, decision: Decision, now: datetime, last: Gathered | None = None
    ) -> Gathered:
        """`last` is from a try that lost a race. Its lookups are used again, if they can be."""
        assert decision.action is not None
        name, request = decision.action.name, decision.request
        known = self._with_key() if policy._needs_key or decision.lookups else NOTHING
        run = None
        # Fetching takes a while, so the run is read after it, unless a lookup itself needs it.
        if run_first := policy._looks_up_by_earlier:
            known, run = self._with_run(known, decision)
        if policy.lookups and last and not run_first:
            known = last.known
        elif policy.lookups:
            started = time.monotonic()
            with self.patiently(decision):
                known = look_up(policy, request, decision.action, now, known)
            now += timedelta(seconds=time.monotonic() - started)
        if not run_first and policy._reads_earlier(name):
            known, run = self._with_run(known, decision)
        binding = run if policy._reads_earlier(name, shadows=False) else None
        judged = Judged(
            round=decision.round,
            fingerprint=policy.fingerprint,
            moves=binding and binding.moves,
            sees_claims=policy._reads_executions(name),
        )
        if binding is None:
            return Gathered(known, now, [], judged)
        return Gathered(known, now, [binding.unmoved], judged, binding.problem)

    def _with_key(self) -> Known:
        if self._keyed is None:
            self._keyed = replace(NOTHING, key=versions.secret(self._redis))
        return self._keyed

    def _with_run(self, known: Known, decision: Decision) -> tuple[Known, runs.Run | None]:
        name = decision.request.run
        run = runs.read(self._redis, decision, partial(self._archived, decision)) if name else None
        if run and run.problem:
            return known.lacking(("earlier",), run.problem), run
        return with_run(known, name, run.others if run else None), run

    def _archived(self, decision: Decision, read: Callable[["Archive"], T]) -> T:
        assert isinstance(self._redis, WorkerStore)
        with self.patiently(decision):
            return self._redis.briefly(read)

    @contextmanager
    def patiently(self, decision: Decision) -> Iterator[None]:
        """Raises Crowded, since each job that waits holds two threads and its record."""
        whose, weight = (decision.policy, decision.agent), 0
        with self._lock:
            own, crowd = self._aside[whose], self._aside.total()
        if own >= _ASIDE_FOR_EACH or (own and crowd >= _ASIDE_IN_ALL):
            raise Crowded

        def when_slow() -> None:
            nonlocal weight
            if not weight:
                weight = _LARGE_COUNTS_AS if leave_turn() else 1
                with self._lock:
                    self._aside[whose] += weight
                step_aside()

        token = WHEN_SLOW.set(when_slow)
        try:
            yield
        finally:
            WHEN_SLOW.reset(token)
            if weight:
                with self._lock:
                    self._aside -= Counter({whose: weight})
