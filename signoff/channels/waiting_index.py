"""A row for each waiting decision, kept in step with Redis."""

from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import islice
from weakref import WeakValueDictionary

from signoff.channels.rows import Row, row_of
from signoff.logs import log
from signoff.machine.permission import requirements_of
from signoff.policies.people import barred_editors, identity
from signoff.policies.requirements import principals
from signoff.schemas.decision import Decision, Status
from signoff.schemas.evaluation import Evaluation, Requirements
from signoff.schemas.request import Request
from signoff.store import keys, waiting_changes
from signoff.store.decisions import Store

_LARGE = 32_000
_AT_ONCE = 50
_NEVER = datetime.max.replace(tzinfo=UTC)


@dataclass(frozen=True, eq=False)
class Kind:
    """Decisions that the same people may answer, but for whoever each was made on behalf of."""

    sample: Decision
    """One of them, with no content and no deadline."""
    requirements: Requirements

    def on_behalf_of(self, name: str | None) -> Decision:
        request = self.sample.request.model_copy(update={"on_behalf_of": name})
        return self.sample.model_copy(update={"request": request})


@dataclass(frozen=True, slots=True)
class Item:
    row: Row
    kind: Kind
    on_behalf_of: str | None = field(repr=False)
    names: tuple[str, ...] = field(repr=False)
    """Whom that may mean. For them, its kind does not say whether they may answer."""


class Index:
    """For one thread. Large decisions are read on a second, so that they hold up no others."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._changes = waiting_changes.Changes(store)
        self._kinds: WeakValueDictionary[str, Kind] = WeakValueDictionary()
        self._items: dict[str, Item] = {}
        self._ordered: list[Item] | None = None
        # What is yet to be read, in order. Each step leaves these sound if Redis fails.
        self._unsized: dict[str, None] = {}
        self._small: dict[str, datetime] = {}
        self._large: dict[str, None] = {}
        self._reader = ThreadPoolExecutor(1, "waiting-large")
        self._reading: dict[str, Future[dict[str, Item]]] = {}

    @property
    def items(self) -> list[Item]:
        """Most urgent first. It is the same list until something changes, and is never altered."""
        if self._ordered is None:
            self._ordered = sorted(self._items.values(), key=_urgency)
        return self._ordered

    @property
    def unread(self) -> set[str]:
        """Those whose item is missing, or may be out of date."""
        return {*self._unsized, *self._small, *self._large, *self._reading}

    def step(self) -> None:
        """Drop all that have stopped waiting, and read some of those that have changed."""
        news = self._changes.look()
        for name in news.gone:
            self._put(name, None)
            for queue in (self._unsized, self._small, self._large, self._reading):
                queue.pop(name, None)
        self._unsized |= dict.fromkeys(news.changed)
        self._sort_out(list(self._unsized))
        self._unsized = {}
        if some := list(islice(self._small, _AT_ONCE)):
            found = self._read(some)
            for name in some:
                self._put(name, found.get(name))
                del self._small[name]
        self._read_large()
        for item in self.items:
            if item.row.expires_at > news.at:
                break
            self._put(item.row.id, None)

    def close(self) -> None:
        self._reader.shutdown(wait=False, cancel_futures=True)

    def _sort_out(self, changed: Sequence[str]) -> None:
        """A few changes go before any backlog. Many are read by their deadlines."""
        small = []
        for name, size in waiting_changes.sizes(self._store, changed):
            if size > _LARGE:
                self._large[name] = None
            else:
                small.append(name)
        if len(small) > _AT_ONCE:
            self._small.update(waiting_changes.deadlines(self._store, small))
            self._small = dict(sorted(self._small.items(), key=lambda one: one[1]))
        elif small:
            self._small = dict.fromkeys(small, datetime.min.replace(tzinfo=UTC)) | self._small

    def _read_large(self) -> None:
        for name, reading in list(self._reading.items()):
            if reading.done():
                del self._reading[name]
                if reading.exception():
                    self._large[name] = None
                self._put(name, reading.result().get(name))
        for name in list(islice(self._large, 4 - len(self._reading))):
            del self._large[name]
            self._reading[name] = self._reader.submit(self._read, [name])

    def _put(self, name: str, item: Item | None) -> None:
        if item == self._items.get(name):
            return
        self._ordered = None
        if item:
            self._items[name] = item
        else:
            del self._items[name]

    def _read(self, ids: Sequence[str]) -> dict[str, Item]:
        found = {}
        for decision in self._store.readable(ids, archived=False):
            try:
                if decision.status is Status.WAITING:
                    found[decision.id] = self._item(decision)
            except Exception as error:  # One that cannot be drawn must not hide all the others.
                log.warning(f"left out of the list: {type(error).__name__}", decision=decision.id)
        return found

    def _item(self, decision: Decision) -> Item:
        requirements, request = requirements_of(decision), decision.request
        voters = [vote.model_dump(exclude={"at"}) for vote in decision.votes]
        state = (decision.tier, decision.escalated, voters, barred_editors(decision, requirements))
        key = keys.digest(requirements.model_dump_json(), *state)
        if (kind := self._kinds.get(key)) is None:
            kind = self._kinds[key] = Kind(_emptied(decision), requirements)
        names = identities(principals(request), requirements)
        return Item(row_of(decision), kind, request.on_behalf_of, tuple(names))


def identities(names: Iterable[str], requirements: Requirements) -> set[str]:
    return {identity(name, requirements) for name in names}


def _urgency(item: Item) -> tuple[datetime, int, str]:
    return item.row.expires_at, -item.row.tier, item.row.id


def _emptied(decision: Decision) -> Decision:
    kept = {
        name: getattr(decision, name) for name in ("id", "status", "tier", "votes", "escalated")
    }
    return Decision.model_construct(
        **kept,
        changes=tuple(change.model_copy(update={"before": None}) for change in decision.changes),
        evaluation=Evaluation(
            tier=decision.tier or 3, reason="", requirements=decision.requirements
        ),
        expires_at=_NEVER,
        request=Request.model_construct(policy="", agent=""),
    )
