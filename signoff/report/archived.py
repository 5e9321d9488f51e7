"""Feeds a report from both stores, oldest first, a page of ids at a time.

SQL adds up the archived decisions that asked nobody. The others come as a summary each, since the
order of answers matters. One in Redis, or with no summary that this version knows, is read whole.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from heapq import merge
from operator import itemgetter
from time import localtime

from sqlalchemy import Connection

from signoff.report.stories import Summary, day_of, story_in
from signoff.report.totals import Report
from signoff.store import history
from signoff.store.archive.database import Archive
from signoff.store.archive.summaries import Page
from signoff.store.batches import batches
from signoff.store.decisions import Store
from signoff.store.history import Filter
from signoff.store.stored import Stored, Unreadable

_IN_SQL = 3000
_IN_REDIS = 1000
_WHOLE = 100
_END = "~"  # It sorts after every id.
_by_id = itemgetter(0)


def fill(report: Report, store: Store, archive: Archive, wanted: Filter) -> Iterator[int]:
    """Yields how many decisions have been counted, after each page."""
    index, start, stop = wanted._span()
    after, end = start[1:], stop[1:] or _END
    while after < end:
        # Redis first. One that moves afterwards is left out of the SQL, and read where it is then.
        listed = store.call("ZRANGEBYLEX", index, f"({after}", stop, "LIMIT", 0, _IN_REDIS)
        loose = [name.decode(errors="replace") for name in listed]
        last = min(end, loose[-1]) if len(loose) == _IN_REDIS else end
        page = Page(after, last, wanted.policy, wanted.agent, wanted.status)
        with archive.reading() as connection:
            last = page.nth(connection, _IN_SQL) or last
            loose = [name for name in loose if name <= last or last == end]
            page = replace(page, last=last, without=loose)
            whole = {*loose, *page.lacking(connection)}
            summaries = _grouped(connection, page, report, len(whole))
            if summaries is None:
                summaries = list(map(Summary._make, page.singly(connection, only_alone=False)))
        if unknown := {text for text in {one.story for one in summaries} if not story_in(text)}:
            whole.update(one.id for one in summaries if one.story in unknown)
            summaries = [one for one in summaries if one.story not in unknown]
        admitted = (one for one in _read(store, sorted(whole)) if _admits(wanted, one))
        _add(report, store, merge(summaries, admitted, key=_by_id))
        after = last
        yield report.total.decisions


def _grouped(connection: Connection, page: Page, report: Report, more: int) -> list[Summary] | None:
    """None if groups might give another report than their decisions would, one by one."""
    if (start := page.start(connection)) is None:
        return []
    groups = list(map(Summary._make, page.grouped(connection, localtime(start).tm_gmtoff)))
    if any(day_of(one.first_at) != day_of(one.last_at) for one in groups):
        return None  # The clocks were changed.
    found = [*groups, *map(Summary._make, page.singly(connection, only_alone=True))]
    stories = [story_in(text) for text in {one.story for one in found}]
    agents = {one.agent for one in found}
    if None in stories or not report.has_room(agents, filter(None, stories), more):
        return None
    return sorted(found, key=_by_id)


def _add(report: Report, store: Store, page: Iterable[Summary | Stored]) -> None:
    doubtful: list[str] = []

    def retry() -> None:
        for stored in _read(store, doubtful):
            report.retry(stored)
        doubtful.clear()

    for one in page:
        if isinstance(one, Stored):
            report.read(one)
        elif report.add(one):
            doubtful.append(one.id)
            if len(doubtful) == _WHOLE:
                retry()
    retry()
    report.settle()


def _read(store: Store, ids: Sequence[str]) -> Iterator[Stored]:
    for start in range(0, len(ids), _WHOLE):
        for batch in batches(store, ids[start : start + _WHOLE], events=True):
            yield from history.read(store, batch, events=True)


def _admits(wanted: Filter, stored: Stored) -> bool:
    return isinstance(stored.record, Unreadable) or wanted.admits(stored.record)
