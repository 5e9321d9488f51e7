"""Summaries of a stream whose size does not depend on the stream's length."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

BANDS = {"10s": 10, "30s": 30, "1m": 60, "2m": 120, "5m": 300, "15m": 900, "1h": 3600, "4h": 14400}
"""The upper bounds of the chart's bands, in seconds. One more band takes the rest."""

_BOUNDS = tuple(BANDS.values())
_RATIO = 1.01
_SHORTEST = 0.001
_AGENTS_KEPT = 2000

K = TypeVar("K")
V = TypeVar("V")


class Durations:
    """Buckets that each span 1% and remember their longest member. A century needs 2,900."""

    def __init__(self) -> None:
        self.count = 0
        self.bands = [0] * (len(_BOUNDS) + 1)
        self._buckets: Counter[int] = Counter()
        self._longest: dict[int, float] = {}

    def add(self, seconds: float) -> None:
        seconds = max(seconds, _SHORTEST)  # Redis's clock can be set back.
        self.count += 1
        self.bands[bisect_right(_BOUNDS, seconds)] += 1
        bucket = math.floor(math.log(seconds, _RATIO))
        self._buckets[bucket] += 1
        self._longest[bucket] = max(self._longest.get(bucket, 0), seconds)

    def percentile(self, percent: int) -> float | None:
        """By nearest rank: the shortest duration that so many percent do not exceed."""
        left = math.ceil(self.count * percent / 100)
        for bucket in sorted(self._buckets):
            left -= self._buckets[bucket]
            if left <= 0:
                return round(self._longest[bucket], 3)
        return None


@dataclass(slots=True)
class Agent:
    name: str
    decisions: int = 0
    asked: int = 0
    denied: int = 0
    tokens: int = 0


class Crowd(Generic[K, V]):
    """Agents choose the names, perhaps anew for each run, so the last in rank are forgotten."""

    def __init__(self, new: Callable[[K], V], rank: Callable[[V], Any], kept: int) -> None:
        self.exact = True
        self.members: dict[K, V] = {}
        self._new, self._rank, self._kept = new, rank, kept

    def named(self, name: K) -> V:
        if name not in self.members:
            if len(self.members) >= 2 * self._kept:
                self.members = dict(self.ranked()[: self._kept])
                self.exact = False
            self.members[name] = self._new(name)
        return self.members[name]

    def ranked(self) -> list[tuple[K, V]]:
        return sorted(self.members.items(), key=lambda pair: self._rank(pair[1]))


class Busiest(Crowd[str, Agent]):
    def __init__(self) -> None:
        super().__init__(Agent, lambda agent: (-agent.decisions, agent.name), _AGENTS_KEPT)

    def top(self, count: int = 10) -> list[Agent]:
        return [agent for _, agent in self.ranked()[:count]]
