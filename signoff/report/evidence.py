"""People's answers about one kind of action, with near copies counted once."""

from collections import Counter
from collections.abc import Iterable
from hashlib import blake2b
from itertools import islice
from typing import Any, NamedTuple
from weakref import WeakSet

from signoff.schemas.actions import Action
from signoff.schemas.request import Request
from signoff.schemas.values import canonical, encode

_ANSWERS_KEPT = 100_000


class Counts(NamedTuple):
    n: int
    k: int


class Case(NamedTuple):
    """Digests, so that no argument is kept."""

    action: int
    run: int

    @classmethod
    def of(cls, request: Request, action: Action) -> "Case":
        copy = _digest([action.name, _folded(canonical(action.arguments))])
        return cls(copy, _digest([request.agent, request.run]) if request.run else copy)


def _digest(value: object) -> int:
    return int.from_bytes(blake2b(encode(value), digest_size=7).digest())


def _folded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _folded(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_folded, value))
    return " ".join(value.casefold().split()) if isinstance(value, str) else value


class Allowance:
    """The memory that all of a report's evidence shares. The largest lose their oldest answers."""

    def __init__(self) -> None:
        self.holders: WeakSet[Evidence] = WeakSet()
        self._used = 0

    def take(self) -> None:
        self._used += 1
        if self._used < _ANSWERS_KEPT:
            return
        most = _ANSWERS_KEPT
        while (used := sum(min(len(one), most) for one in self.holders)) > _ANSWERS_KEPT * 0.8:
            most = most * 3 // 4
        for one in self.holders:
            one.keep(most)
        self._used = used


class Evidence:
    def __init__(self, allowance: Allowance) -> None:
        self.copies = self.forgotten = 0
        self._allowance = allowance
        self._answers: dict[int, int] = {}
        """Oldest first: each action's run, with whether anyone objected as the lowest bit."""
        allowance.holders.add(self)

    def __len__(self) -> int:
        return len(self._answers)

    def add(self, case: Case, objected: bool) -> None:
        if case.action not in self._answers:
            self._answers[case.action] = case.run << 1 | objected
            self._allowance.take()
            return
        self.copies += 1
        if objected:  # It counts as new, or an old approval of the same would hide it.
            del self._answers[case.action]
            self._answers[case.action] = case.run << 1 | 1

    def keep(self, most: int) -> None:
        if (extra := len(self) - most) > 0:
            self._answers = dict(islice(self._answers.items(), extra, None))
            self.forgotten += extra

    def counts(self) -> Counts:
        return _counts(self._answers.values())

    def split(self) -> tuple[Counts, Counts]:
        """The older and the newer. The older are the first runs, up to a third of the answers."""
        older, size = set(), 0
        for run, count in Counter(answer >> 1 for answer in self._answers.values()).items():
            if size and size + count > len(self) // 3:
                break
            older.add(run)
            size += count
        old = _counts(answer for answer in self._answers.values() if answer >> 1 in older)
        n, k = self.counts()
        return old, Counts(n - old.n, k - old.k)


def _counts(answers: Iterable[int]) -> Counts:
    found = Counter(answer & 1 for answer in answers)
    return Counts(found.total(), found[1])
