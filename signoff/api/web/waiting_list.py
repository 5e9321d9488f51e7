"""One page of what waits: filtered, with similar requests folded into groups."""

import re
import threading
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from hashlib import sha256
from itertools import pairwise, starmap
from operator import attrgetter
from typing import Annotated
from urllib.parse import urlencode
from weakref import WeakKeyDictionary

from fastapi import Depends, Request

from signoff.api.web import no_role
from signoff.api.web.visitors import Visitor
from signoff.channels import together
from signoff.channels.rows import Row, folded
from signoff.channels.summary import Pair
from signoff.channels.waiting import Selection

_FILTERS = {"policy": "policy", "agent": "agent_name", "action": "action", "tier": "tier"}
_MOST_CHOICES, _MOST_TYPED = 100, 300
_MOST_IN_A_GROUP = min(together.MOST, 100)
_ROOM, _CARD = 160, 4
"""A page's room, in members of groups, and how much of it each row or group takes besides."""
_MOST_KEPT = 64


@dataclass(frozen=True)
class Query:
    """What the address asks for."""

    q: str = ""
    policy: str = ""
    agent: str = ""
    action: str = ""
    tier: str = ""
    page: int = 1

    @property
    def filtered(self) -> bool:
        return replace(self, page=1) != Query()

    def address(self, page: int | None = None) -> str:
        """What follows a path."""
        page = page or self.page
        given = asdict(self) | {"page": page if page > 1 else ""}
        text = urlencode({name: value for name, value in given.items() if value})
        return text and f"?{text}"


async def _query(request: Request) -> Query:
    """An address that was edited by hand still gives a list."""
    given = request.query_params
    names = ("q", "policy", "agent", "action", "tier")
    filters = {name: given.get(name, "").strip()[:_MOST_TYPED] for name in names}
    number = given.get("page", "")
    return Query(**filters, page=int(number) if re.fullmatch("[1-9][0-9]{0,8}", number) else 1)


Asked = Annotated[Query, Depends(_query)]


@dataclass(frozen=True)
class Group:
    """Similar requests, or one by itself."""

    rows: tuple[Row, ...]
    part: int = 0
    """More than fit into one group make several."""

    @property
    def key(self) -> str:
        first = self.rows[0]
        return f"like-{first.likeness[0]}-{self.part}" if len(self.rows) > 1 else first.id

    @cached_property
    def shared(self) -> list[Pair]:
        """The arguments that all of them have."""
        everywhere = set(self.rows[0].arguments).intersection(*(r.arguments for r in self.rows))
        return [argument for argument in self.rows[0].arguments if argument in everywhere]

    @cached_property
    def goal(self) -> str:
        """Empty unless all of them have the same."""
        first = self.rows[0].goal
        return first if all(row.goal == first for row in self.rows) else ""

    @property
    def untickable(self) -> str:
        """Why it has no box. Only what is shown in full can be ticked."""
        row = self.rows[0]
        whole = len(self.rows) > 1 or all(pair.whole for pair in row.summary)
        return row.alone or ("" if whole else "only a summary of it is shown here")

    @staticmethod
    def mark(row: Row) -> str:
        """Differs if what they read does, so that a tick never passes to something else."""
        read = ascii((row.round, row.action, row.arguments, row.why))
        return f"{row.id}-{sha256(read.encode()).hexdigest()[:10]}"


@dataclass(frozen=True, eq=False)
class Listing:
    query: Query
    """With a page that exists."""
    groups: list[Group]
    pages: int
    matching: int
    total: int
    incomplete: bool
    choices: dict[str, list[str]]
    """For each filter."""

    @property
    def count(self) -> str:
        if not self.total:
            return ""
        of = f"{self.matching:,} of " if self.query.filtered else ""
        more = " so far, and more are being read" if self.incomplete else ""
        return f"{of}{self.total:,} request{'s' if self.total > 1 else ''}{more}"

    def reads_as(self, other: "Listing") -> bool:
        return vars(self) == vars(other)


@dataclass
class _Kept:
    choices: dict[str, set[str]]
    listings: dict[Query, Listing] = field(default_factory=dict)


_kept: WeakKeyDictionary[Selection, _Kept] = WeakKeyDictionary()
_lock = threading.Lock()


def listing_of(selection: Selection, query: Query) -> Listing:
    """Made once, however many open pages ask for it after a change."""
    with _lock:
        if (kept := _kept.get(selection)) is None:
            choices = {name: _commonest(selection.rows, of) for name, of in _FILTERS.items()}
            kept = _kept[selection] = _Kept(choices)
        if query not in kept.listings:
            if len(kept.listings) >= _MOST_KEPT:
                kept.listings.clear()
            kept.listings[query] = _listing(selection, query, kept.choices)
        return kept.listings[query]


def holds_no_role(visitor: Visitor, listing: Listing) -> no_role.NoRole | None:
    """It is looked up only to explain an empty list."""
    return None if listing.total else no_role.why(visitor)


def _commonest(rows: Iterable[Row], name: str) -> set[str]:
    counts = Counter(map(attrgetter(name), rows))
    return {str(value) for value, _ in counts.most_common(_MOST_CHOICES)}


def _listing(selection: Selection, query: Query, choices: dict[str, set[str]]) -> Listing:
    rows = _matching(selection.rows, query)
    folds = _Folds(rows)
    pages = folds.pages()
    page = min(query.page, len(pages))
    return Listing(
        query=replace(query, page=page),
        groups=folds.groups(pages[page - 1]),
        pages=len(pages),
        matching=len(rows),
        total=len(selection.rows),
        incomplete=selection.incomplete,
        choices={
            name: sorted((values | {getattr(query, name)}) - {""}, key=lambda v: (v.casefold(), v))
            for name, values in choices.items()
        },
    )


def _matching(rows: list[Row], query: Query) -> list[Row]:
    for name, attribute in _FILTERS.items():
        if wanted := getattr(query, name).casefold():
            rows = [row for row in rows if str(getattr(row, attribute)).casefold() == wanted]
    for word in set(folded(query.q).split()):
        rows = [row for row in rows if word in row.searched]
    return rows


class _Folds:
    """Groups, by number. Each stands where its most urgent member would.

    Only a page's get a list of members: thousands of new lists set the garbage collector off.
    """

    def __init__(self, rows: list[Row]) -> None:
        self._rows = rows
        self._number_of: list[int] = []
        self._sizes: list[int] = []
        self._parts: list[int] = []
        latest: dict[tuple[str, ...], int] = {}
        for row in rows:
            number = None if row.alone else latest.get(row.likeness)
            if number is None or self._sizes[number] == _MOST_IN_A_GROUP:
                self._parts.append(0 if number is None else self._parts[number] + 1)
                number = len(self._sizes)
                self._sizes.append(0)
                if not row.alone:
                    latest[row.likeness] = number
            self._sizes[number] += 1
            self._number_of.append(number)

    def pages(self) -> list[range]:
        starts, taken = [0], 0
        for number, size in enumerate(self._sizes):
            if taken >= _ROOM:
                starts.append(number)
                taken = 0
            taken += _CARD + size
        return list(starmap(range, pairwise([*starts, len(self._sizes)])))

    def groups(self, page: range) -> list[Group]:
        members: dict[int, list[Row]] = {number: [] for number in page}
        for row, number in zip(self._rows, self._number_of, strict=True):
            if number in members:
                members[number].append(row)
        return [Group(tuple(rows), self._parts[number]) for number, rows in members.items()]
