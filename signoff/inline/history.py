"""Runs' histories in memory, for each policy that reads `earlier`."""

import hashlib
import threading
import weakref
from collections import OrderedDict
from typing import Any

from signoff.policies.known import Known
from signoff.policies.policy import Policy
from signoff.policies.runs import MAX_BYTES, MAX_DECISIONS, with_run
from signoff.schemas.values import encode

MAX_RUNS = 10_000
MAX_BYTES_IN_ALL = 32_000_000
_FORGOTTEN = "this process has had to forget the run, to make room for newer ones"

Entry = dict[str, Any]


class Run:
    """One agent's decisions in one run. Whoever judges by them holds `lock` until written."""

    def __init__(self, agent: str, name: str, *, forgotten: bool = False) -> None:
        self.agent, self.name, self.forgotten = agent, name, forgotten
        self.lock = threading.RLock()
        self.version = self.size = self.open = self.counted = 0
        self._entries: dict[str, tuple[Entry, int]] | None = None if forgotten else {}

    def seen_by(self, decision_id: str, known: Known) -> Known:
        if self.forgotten:
            return known.lacking(("earlier",), _FORGOTTEN)
        if self._entries is None:
            return with_run(known, self.name, None)
        others = (entry for one, (entry, _) in self._entries.items() if one != decision_id)
        return with_run(known, self.name, others)

    def write(self, decision_id: str, entry: Entry | None) -> None:
        with self.lock:
            self.version += 1
            if self._entries is None:
                return
            self.size -= self._entries.pop(decision_id, (None, 0))[1]
            if entry is not None:
                self._entries[decision_id] = entry, (size := len(encode(entry)))
                self.size += size
            if len(self._entries) > MAX_DECISIONS + 1 or self.size > MAX_BYTES:
                self._entries, self.size = None, 0  # No rule can read it any more.


class History:
    """Past its limits it forgets the run that has been idle longest, but not that there was one."""

    def __init__(self) -> None:
        self._runs: OrderedDict[tuple[str, str], Run] = OrderedDict()
        self._size = 0
        self._forgotten = _Forgotten()
        self._lock = threading.Lock()

    def open(self, agent: str, name: str) -> Run:
        """The run is kept at least until it is closed."""
        with self._lock:
            if (key := (agent, name)) not in self._runs:
                self._runs[key] = Run(agent, name, forgotten=key in self._forgotten)
            self._runs.move_to_end(key)
            run = self._runs[key]
            run.open += 1
            return run

    def close(self, run: Run) -> None:
        with self._lock:
            run.open -= 1
            size = run.size
            self._size, run.counted = self._size + size - run.counted, size
            self._runs.move_to_end((run.agent, run.name))
            while len(self._runs) > MAX_RUNS or self._size > MAX_BYTES_IN_ALL:
                key = next((key for key, one in self._runs.items() if not one.open), None)
                if key is None:
                    return
                idle = self._runs.pop(key)
                idle.forgotten, idle.version = True, idle.version + 1
                self._size -= idle.counted
                self._forgotten.add(key)


class _Forgotten:
    """A Bloom filter of 8 MB. It may take a new run for a forgotten one, but never the reverse."""

    _BITS = 2**26

    def __init__(self) -> None:
        self._bytes = bytearray()

    def add(self, key: tuple[str, str]) -> None:
        self._bytes = self._bytes or bytearray(self._BITS // 8)
        for place, bit in self._places(key):
            self._bytes[place] |= 1 << bit

    def __contains__(self, key: tuple[str, str]) -> bool:
        return bool(self._bytes) and all(self._bytes[p] >> bit & 1 for p, bit in self._places(key))

    def _places(self, key: tuple[str, str]) -> list[tuple[int, int]]:
        words = memoryview(hashlib.sha256(encode(key)).digest()).cast("I")
        return [divmod(word % self._BITS, 8) for word in words]


_HISTORIES: dict[int, History] = {}
"""By identity, since two equal policies are still two. Each goes when its policy does."""


def history_of(policy: Policy) -> History:
    if (history := _HISTORIES.get(id(policy))) is None:
        history = _HISTORIES.setdefault(id(policy), new := History())
        if history is new:
            weakref.finalize(policy, _HISTORIES.pop, id(policy))
    return history
