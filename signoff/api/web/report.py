"""The report, of the decisions that someone may see."""

from importlib.resources import files
from itertools import islice

from fastapi import APIRouter, Response
from markupsafe import Markup

from signoff.api.web.pages import HOME, page
from signoff.api.web.seen import PERIODS, Days, Seen, back_by, since
from signoff.api.web.visitors import Visiting
from signoff.audit.search import Query
from signoff.report import words
from signoff.report.findings import MIN_COUNT, find
from signoff.report.page import page as drawn
from signoff.report.suggestions import TARGET, suggest
from signoff.report.totals import Report
from signoff.report.versions import Versions
from signoff.store import history
from signoff.store.batches import batches
from signoff.store.decisions import Store
from signoff.store.history import Filter

router = APIRouter(prefix=HOME)

_MOST_OWN = 2000
"""Each of an approver's own is read whole, since no summary says whom it asked."""
_MOST_IN_REDIS = 20_000
"""So is each that is not archived. This many take several seconds."""


def _of_all(store: Store, wanted: Filter) -> Report:
    if (archive := history.archive_of(store)) is None:
        return Report(history.scan(store, wanted, events=True), Versions(store))
    from signoff.report.archived import fill  # SQLAlchemy is slow to import.

    found = Report(versions=Versions(store))
    for _ in fill(found, store, archive, wanted):
        pass
    return found


def _of_own(store: Store, seen: Seen) -> Report:
    ids = sorted(decision.id for decision in islice(seen, _MOST_OWN))
    read = (history.read(store, some, events=True) for some in batches(store, ids, events=True))
    return Report((stored for some in read for stored in some), Versions(store))


@router.get("/report")
async def report(visitor: Visiting, days: Days = "7") -> Response:
    def draw() -> Response:
        store, start, whole = visitor.store, since(visitor.store, days), visitor.auditor
        if whole:
            edge = back_by(store, _MOST_IN_REDIS, start)
            wanted = Filter(since=edge or start)
            found, cut = _of_all(store, wanted), edge is not None
        else:
            seen = Seen(visitor, Query(since=start), page=_MOST_OWN)
            found, wanted = _of_own(store, seen), Filter(since=seen.stopped_at or start)
            cut = seen.stopped_at is not None or found.total.decisions >= _MOST_OWN
        findings = find(found, MIN_COUNT) if whole else []
        advice = suggest(found, TARGET, MIN_COUNT, partial=False) if whole else []
        now = store.now().astimezone()
        html = drawn(
            found, wanted, findings, advice, MIN_COUNT, now, framed=False, excerpt=not whole
        )
        return page(
            "report.html",
            visitor,
            headline=words.headline(found, wanted),
            sections=Markup(html) if found.days or found.unreadable else "",
            cut=cut,
            periods=PERIODS,
            days=days,
        )

    return await visitor.line.run(draw, large=True)


@router.get("/report.css")
def styles() -> Response:
    return Response((files("signoff.report") / "report.css").read_bytes(), media_type="text/css")
