"""What waits for whom, kept in the server's memory for the web inbox and Slack's Home tab.

One thread follows Redis. It starts on first use, and ends when nobody has looked for a while.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from weakref import WeakKeyDictionary

from signoff.channels.desk import Desk
from signoff.channels.rows import Row as Row
from signoff.channels.waiting_index import Index, Item, Kind, identities
from signoff.errors import Unavailable
from signoff.logs import log
from signoff.machine.permission import may_answer, not_permitted
from signoff.policies.names import claimed_in, subject_in
from signoff.policies.people import Person
from signoff.schemas.decision import Decision
from signoff.store import waiting_changes

_LOOK_EVERY = 0.2
_BETWEEN_SHARES, _FOR_A_PAGE = 0.005, 0.03
"""Rests in reading a backlog. The longer one leaves the processor to a page that is being drawn."""
_KEPT_FOR = 1800.0
_PATIENCE, _WORTH_WAITING_FOR = 1.5, 1000
"""How long a backlog may hold up a list, if it is so short. Else the list has its most urgent."""
_GIVE_UP_AFTER = 15.0
_VERDICT_FOR = 10.0
_MOST_SELECTIONS = 256

_Access = bool | None
"""True if they may approve it, False if they can only override it, and None if neither."""


@dataclass(frozen=True, eq=False)
class Selection:
    """People who may answer the same decisions get the same one, until something changes."""

    rows: list[Row]
    incomplete: bool
    """Whether some decisions are still being read, which may be theirs."""


@dataclass(eq=False)
class _Snapshot:
    items: list[Item]
    unread: set[str]
    selections: dict[object, Selection] = field(default_factory=dict)

    @cached_property
    def kinds(self) -> list[Kind]:
        return list(dict.fromkeys(item.kind for item in self.items))

    @cached_property
    def naming(self) -> dict[str, list[Item]]:
        found: dict[str, list[Item]] = {}
        for item in self.items:
            for name in item.names:
                found.setdefault(name, []).append(item)
        return found

    @cached_property
    def outdated(self) -> list[str]:
        return [item.row.id for item in self.items if item.row.id in self.unread]

    def selection(self, by_kind: dict[Kind, _Access], by_id: dict[str, _Access]) -> Selection:
        key = (tuple(by_kind.values()), frozenset(by_id.items()))
        if key not in self.selections:
            if len(self.selections) >= _MOST_SELECTIONS:
                self.selections.clear()
            rows = [
                item.row if access else replace(item.row, alone="you can only override it")
                for item in self.items
                if (access := by_id.get(item.row.id, by_kind[item.kind])) is not None
            ]
            self.selections[key] = Selection(rows, bool(self.unread))
        return self.selections[key]


@dataclass
class _Verdict:
    """What one person may do with one kind."""

    person: Person
    access: _Access
    names: set[str]
    """A decision on behalf of any of these is judged by itself."""
    until: float = 0.0


@dataclass(eq=False)
class _Watcher:
    wake: Callable[[], object]
    decision_id: str | None
    seen: object = ...


class Waiting:
    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        self._state = threading.Condition()
        self._selecting, self._judging = threading.Lock(), threading.Lock()
        self._verdicts: WeakKeyDictionary[Kind, dict[object, _Verdict]] = WeakKeyDictionary()
        self._hurry = threading.Event()
        self._running = False
        self._watchers: set[_Watcher] = set()
        self._wanted_until = 0.0
        self._snapshot: _Snapshot | None = None
        self._problem = ""
        self._begun = self._finished = 0
        self._behind_since: float | None = None

    def for_person(self, name: str, vouched: frozenset[str] = frozenset()) -> list[Row]:
        """What they can answer, most urgent first. Nothing that was answered before the call."""
        return list(self.select(name, vouched).rows)

    def select(
        self, name: str, vouched: frozenset[str] = frozenset(), *, woken: bool = False
    ) -> Selection:
        """A watcher that is `woken` need not wait for a look at Redis: it will be woken again."""
        snapshot, now = self._current(woken), datetime.now(UTC)
        verdicts = {kind: self._verdict(kind, name, vouched, woken) for kind in snapshot.kinds}
        access = {kind: verdict.access for kind, verdict in verdicts.items()}

        with self._selecting:
            mine = set().union(*(verdict.names for verdict in verdicts.values()))
            named = [item for me in mine for item in snapshot.naming.get(me, ())]
            judged = {
                (kind, behalf): _access(kind.on_behalf_of(behalf), verdicts[kind].person, now)
                for kind, behalf in {(item.kind, item.on_behalf_of) for item in named}
            }
            by_id = {item.row.id: judged[item.kind, item.on_behalf_of] for item in named}
            if not woken:
                by_id |= dict.fromkeys(snapshot.outdated)
            return snapshot.selection(access, by_id)

    def _verdict(self, kind: Kind, name: str, vouched: frozenset[str], woken: bool) -> _Verdict:
        """Open pages reuse it for a while. A change of policy makes a new kind at once."""
        with self._judging:
            known = self._verdicts.setdefault(kind, {})
        verdict, now = known.get((name, vouched)), time.monotonic()
        if woken and verdict and now < verdict.until:
            return verdict
        person = self._desk.person(kind.requirements, name, vouched)
        if not (verdict and verdict.person == person):
            access = _access(kind.sample, person, datetime.now(UTC))
            verdict = _Verdict(person, access, identities(_aliases(person), kind.requirements))
        verdict.until = now + _VERDICT_FOR
        known[name, vouched] = verdict
        return verdict

    @contextmanager
    def watch(self, wake: Callable[[], object], decision_id: str | None = None) -> Iterator[None]:
        """Call `wake`, from another thread, when any waiting decision changes, or that one does.

        To miss nothing: start watching, then read, and read again after each call. Some calls are
        for nothing.
        """
        watcher = _Watcher(wake, decision_id)
        with self._state:
            self._watchers.add(watcher)
            self._start(listing=decision_id is None)
        try:
            yield
        finally:
            with self._state:
                self._watchers.remove(watcher)

    def _start(self, *, listing: bool) -> None:
        if listing:
            self._wanted_until = time.monotonic() + _KEPT_FOR
        if not self._running:
            threading.Thread(target=self._run, name="waiting", daemon=True).start()
            self._running = True

    def _current(self, woken: bool) -> _Snapshot:
        with self._state:
            self._start(listing=True)
            if not (woken and self._snapshot):
                look = self._begun + 1
                self._hurry.set()
                if not self._state.wait_for(lambda: self._finished >= look, _GIVE_UP_AFTER):
                    raise Unavailable("Redis is taking too long to say what waits; try again")
                since, unread = self._behind_since, self._snapshot.unread if self._snapshot else ()
                if since is not None and len(unread) <= _WORTH_WAITING_FOR:
                    left = since + _PATIENCE - time.monotonic()
                    self._state.wait_for(lambda: self._behind_since != since, left)
            if self._problem or self._snapshot is None:
                raise Unavailable(self._problem)
            return self._snapshot

    def _run(self) -> None:
        while True:
            with closing(Index(self._desk.store)) as index:
                if not self._follow(index):
                    return

    def _follow(self, index: Index) -> bool:
        """Until the list is let go. Says whether any single decision is still watched."""
        listed = False
        while True:
            with self._state:
                watchers, now = list(self._watchers), time.monotonic()
                if any(watcher.decision_id is None for watcher in watchers):
                    self._wanted_until = now + _KEPT_FOR
                listing = now < self._wanted_until
                if not listing and (listed or not watchers):
                    self._snapshot, self._behind_since = None, None
                    self._running = bool(watchers)
                    return self._running
                listed = listing
                self._begun += 1
                rest = _FOR_A_PAGE if self._hurry.is_set() else _BETWEEN_SHARES
                self._hurry.clear()
            problem, snapshot = "", self._snapshot
            try:
                if listing:
                    index.step()
                    items, unread = index.items, index.unread
                    if not (snapshot and snapshot.items is items and snapshot.unread == unread):
                        snapshot = _Snapshot(items, unread)
                self._wake_for_single([w for w in watchers if w.decision_id is not None])
            except Unavailable as error:
                problem = str(error)
            except Exception as error:  # Or every page would wait for a thread that is no more.
                problem = f"the list of what waits could not be read: {type(error).__name__}"
                if problem != self._problem:
                    log.error(problem)
            self._publish(snapshot, problem)
            self._hurry.wait(_LOOK_EVERY if problem or not index.unread else rest)

    def _publish(self, snapshot: _Snapshot | None, problem: str) -> None:
        with self._state:
            changed = snapshot is not self._snapshot or bool(problem) != bool(self._problem)
            self._snapshot, self._problem, self._finished = snapshot, problem, self._begun
            if problem or not (snapshot and snapshot.unread):
                self._behind_since = None
            elif self._behind_since is None:
                self._behind_since = time.monotonic()
            self._state.notify_all()
            for watcher in self._watchers if changed else ():
                if watcher.decision_id is None:
                    _wake(watcher)

    def _wake_for_single(self, watchers: list[_Watcher]) -> None:
        ids = list({str(watcher.decision_id) for watcher in watchers})
        versions = dict(zip(ids, waiting_changes.versions(self._desk.store, ids), strict=True))
        for watcher in watchers:
            if watcher.seen != (version := versions[str(watcher.decision_id)]):
                watcher.seen = version
                _wake(watcher)


def _wake(watcher: _Watcher) -> None:
    with suppress(RuntimeError):  # Its event loop has closed.
        watcher.wake()


def _aliases(person: Person) -> list[str]:
    """All that could turn out to mean them. Too many does no harm."""
    names = [person.name, *(claimed_in(one) or one for one in person.vouched), *person.owners]
    names += [owner.id for owner in person.owners.values() if owner.id]
    return [*names, *filter(None, map(subject_in, names))]


def _access(decision: Decision, person: Person, now: datetime) -> _Access:
    if not may_answer(decision, person, now):
        return None
    return not_permitted(decision, person, "approve") is None
