"""Each agent's share of Redis's memory.

Every save counts what its decision takes, and notes that figure beside the record. Giving back
subtracts the same figure, so the sums cannot drift, whoever else has written the record meanwhile.

An agent may hold a few times as much as is still free. So one that is alone can fill most of Redis,
and the one that holds most is always the first to be refused.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from signoff.errors import TooManyOpen
from signoff.schemas.decision import Decision, Status
from signoff.store import keys
from signoff.store.connection import Command, Connection, Guard

_TIMES_FREE = 4
_USABLE = 0.85  # The rest is for Redis's buffers, and for the answers to what is open.
_BUFFERS = 0.1  # So much may come and go without moving anyone's share.
_NEGLIGIBLE = 0.001  # Of maxmemory. Whoever holds less is not why Redis is full.
_UPKEEP = 900  # Bytes for a decision's keys and index entries.
# Workers copy the action into the record, and then into the trail. Room for that is set aside at
# once, or a burst could leave them none. Each is a multiple of the record's size at that point.
_GROWTH = {Status.PROPOSING: 2.0, Status.REVIEWING: 0.5}
# Where Redis does not tell its size, only requests far above the ordinary can safely be refused.
_BULKY, _MOST_BULK = 250_000, 50_000_000

_ALL, _COMING, _AGENT = "all", "coming", "agent:"
_READ = r"""
local sums, info = redis.call('ZMSCORE', KEYS[1], unpack(ARGV)), redis.pcall('INFO', 'memory')
local function told(name)
  return type(info) == 'string' and string.match(info, '\n' .. name .. ':(%d+)')
end
return {sums[1], sums[2], sums[3], redis.call('GET', KEYS[2]),
  told('used_memory'), told('mem_not_counted_for_evict'), told('maxmemory')}
"""


def count(decision: Decision, record: bytes, lines: Sequence[bytes]) -> Command:
    """For a save that writes this record and adds these lines to its trail."""
    coming = int(len(record) * _GROWTH.get(decision.status, 0))
    return _count(decision, len(record) + _UPKEEP, sum(map(len, lines)), coming)


def give_back(decision: Decision) -> Command:
    """For the write that removes a decision from Redis, before the record's key is deleted."""
    return _count(decision, 0, 0, 0)


def _count(decision: Decision, *sizes: int) -> Command:
    return ("COUNT", keys.STORED, keys.decision(decision.id), _AGENT + decision.agent, *sizes)


def cap(most: int, seconds: int) -> Command:
    """Workers repeat their SIGNOFF_MAX_STORED, for the clients that go straight to Redis."""
    return ("SET", keys.MAX_STORED, int(most), "EX", seconds)


def largest(redis: Connection, most: int) -> dict[str, int]:
    """The agents that hold most, with their bytes."""
    found = redis.call("ZREVRANGE", keys.STORED, 0, most + 1, "WITHSCORES")
    sums = zip(map(bytes.decode, found[::2]), map(float, found[1::2]), strict=True)
    agents = [(name.removeprefix(_AGENT), int(n)) for name, n in sums if name.startswith(_AGENT)]
    return dict(agents[:most])


@dataclass(frozen=True)
class Share:
    """Where one agent stands. Sizes are in bytes."""

    agent: str
    held: int
    held_by_all: int
    free: float
    maxmemory: int | None
    """0 if Redis has none, and None if it does not tell."""
    most: int | None

    @staticmethod
    def asking(agent: str) -> Command:
        """Its reply is for `read`, so that it can travel with other commands."""
        return ("EVAL", _READ, 2, keys.STORED, keys.MAX_STORED, _AGENT + agent, _ALL, _COMING)

    @classmethod
    def read(cls, agent: str, reply: Sequence[bytes | None], most: int | None = None) -> Self:
        held, by_all, coming, workers, used, exempt, limit = (int(float(n or 0)) for n in reply)
        # Redis may hold more than was counted: older decisions, or another program's keys.
        free = _USABLE * limit - max(by_all, used - exempt + coming - _BUFFERS * limit)
        most = min(filter(None, (most, workers)), default=None)
        return cls(agent, held, by_all, free, None if reply[-1] is None else limit, most)

    def admit(self, record: bytes) -> list[Guard]:
        """The guards under which a new record fits. Raises TooManyOpen if it does not."""
        size = int(len(record) * (1 + _GROWTH[Status.PROPOSING])) + _UPKEEP
        guards: list[Guard] = []
        for spare, total, member, fix in self._bounds(size, bulky=len(record) > _BULKY):
            if spare < 0:
                raise TooManyOpen(
                    f"the agent {self.agent!r} is over its share of storage: its decisions take "
                    f"{megabytes(self.held)}, and this one needs {megabytes(size)} more. They "
                    "count until retention removes them or they are archived, so send less, or "
                    f"ask the operator to shorten SIGNOFF_RETENTION or {fix}"
                )
            guards.append((f"<{int(total + spare) + 1}", ("ZSCORE", keys.STORED, member)))
        return guards

    @property
    def spent(self) -> bool:
        """Whether not even the smallest request would fit."""
        return any(spare < 0 for spare, *_ in self._bounds(4 * _UPKEEP, bulky=False))

    def _bounds(self, size: int, *, bulky: bool) -> list[tuple[float, int, str, str]]:
        """For each: by how much a sum may still grow, that sum, its name, and how to lift it."""
        wanted, mine = self.held + size, _AGENT + self.agent
        bounds: list[tuple[float, int, str, str]] = []
        if self.most:
            bounds.append((self.most - wanted, self.held, mine, "raise SIGNOFF_MAX_STORED"))
        elif self.maxmemory is None and bulky:
            fix = "set SIGNOFF_MAX_STORED, since Redis does not tell how much room it has"
            bounds.append((_MOST_BULK - wanted, self.held, mine, fix))
        if self.maxmemory and wanted > _NEGLIGIBLE * self.maxmemory:
            # Each byte that is stored meanwhile is one less that is free, and may be this agent's.
            spare = (_TIMES_FREE * (self.free - size) - wanted) / (_TIMES_FREE + 1)
            bounds.append((spare, self.held_by_all, _ALL, "raise Redis's maxmemory"))
        return bounds


def megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB" if size >= 100_000 else f"{size / 1e3:.0f} kB"
