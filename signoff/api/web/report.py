"""The report, of the decisions that someone may see."""

from importlib.resources import files
from itertools import islice

from fastapi import APIRouter, Response
from markupsafe import Markup

from signoff.api.web.history import PERIODS, Days, seen_by, since
from signoff.api.web.pages import HOME, page
from signoff.api.web.visitors import Visiting, Visitor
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


def _of_all(store: Store, wanted: Filter) -> Report:
    if (archive := history.archive_of(store)) is None:
        return Report(history.scan(store, wanted, events=True), Versions(store))
    from signoff.report.archived import fill  # SQLAlchemy is slow to import.

    found = Report(versions=Versions(store))
    for _ in fill(found, store, archive, wanted):
        pass
    return found


def _of_own(visitor: Visitor, wanted: Filter) -> Report:
    store, seen = visitor.store, seen_by(visitor, Query(since=wanted.since), page=_MOST_OWN)
    ids = sorted(decision.id for decision in islice(seen, _MOST_OWN))
    read = (history.read(store, some, events=True) for some in batches(store, ids, events=True))
    return Report((stored for some in read for stored in some), Versions(store))


@router.get("/report")
async def report(visitor: Visiting, days: Days = "7") -> Response:
    def draw() -> Response:
        wanted, whole = Filter(since=since(visitor, days)), visitor.auditor
        found = _of_all(visitor.store, wanted) if whole else _of_own(visitor, wanted)
        findings = find(found, MIN_COUNT) if whole else []
        advice = suggest(found, TARGET, MIN_COUNT, partial=False) if whole else []
        now = visitor.store.now().astimezone()
        html = drawn(
            found, wanted, findings, advice, MIN_COUNT, now, framed=False, excerpt=not whole
        )
        return page(
            "report.html",
            visitor,
            headline=words.headline(found, wanted),
            sections=Markup(html) if found.days or found.unreadable else "",
            cut=not whole and found.total.decisions >= _MOST_OWN,
            periods=PERIODS,
            days=days,
        )

    return await visitor.line.run(draw, large=True)


@router.get("/report.css")
def styles() -> Response:
    return Response((files("signoff.report") / "report.css").read_bytes(), media_type="text/css")
