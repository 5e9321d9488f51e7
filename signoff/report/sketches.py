"""Summaries of a stream whose size does not depend on the stream's length."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise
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

    def __init__(self, seconds: Iterable[float] = ()) -> None:
        rising = sorted(seconds)
        too_short = bisect_left(rising, _SHORTEST)  # Redis's clock can be set back.
        rising[:too_short] = [_SHORTEST] * too_short
        buckets = [math.floor(math.log(one, _RATIO)) for one in rising]
        edges = [0, *(bisect_left(rising, bound) for bound in _BOUNDS), len(rising)]
        self.count = len(rising)
        self.bands = [high - low for low, high in pairwise(edges)]
        self._buckets = Counter(buckets)
        self._longest = dict(zip(buckets, rising, strict=True))

    def merge(self, other: "Durations") -> None:
        self.count += other.count
        self.bands = [ours + theirs for ours, theirs in zip(self.bands, other.bands, strict=True)]
        self._buckets.update(other._buckets)
        for bucket, seconds in other._longest.items():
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

    def has_room(self, names: Iterable[K], more: int = 0) -> bool:
        """Whether these, and so many more, can be named without any being forgotten."""
        new = {name for name in names if name not in self.members}
        return len(self.members) + len(new) + more <= 2 * self._kept

    def ranked(self) -> list[tuple[K, V]]:
        return sorted(self.members.items(), key=lambda pair: self._rank(pair[1]))


class Busiest(Crowd[str, Agent]):
    def __init__(self) -> None:
        super().__init__(Agent, lambda agent: (-agent.decisions, agent.name), _AGENTS_KEPT)

    def top(self, count: int = 10) -> list[Agent]:
        return [agent for _, agent in self.ranked()[:count]]
