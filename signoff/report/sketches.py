"""Summaries of a stream whose size does not depend on the stream's length."""

import math
from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass

BANDS = {"10s": 10, "30s": 30, "1m": 60, "2m": 120, "5m": 300, "15m": 900, "1h": 3600, "4h": 14400}
"""The upper bounds of the chart's bands, in seconds. One more band takes the rest."""

_BOUNDS = tuple(BANDS.values())
_RATIO = 1.01
_SHORTEST = 0.001
_AGENTS_KEPT = 2000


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


class Busiest:
    """Agents name themselves, perhaps anew for each run, so the quietest are forgotten."""

    def __init__(self) -> None:
        self.exact = True
        self._agents: dict[str, Agent] = {}

    def named(self, name: str) -> Agent:
        if name not in self._agents:
            if len(self._agents) >= 2 * _AGENTS_KEPT:
                self._agents = {agent.name: agent for agent in self.top(_AGENTS_KEPT)}
                self.exact = False
            self._agents[name] = Agent(name)
        return self._agents[name]

    def top(self, count: int = 10) -> list[Agent]:
        return sorted(self._agents.values(), key=lambda a: (-a.decisions, a.name))[:count]
