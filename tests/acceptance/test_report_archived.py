"""`signoff report` says the same wherever decisions lie."""

import time
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import delete, select, update
from typer.testing import CliRunner

from signoff import Action, load_policies
from signoff.cli import app
from signoff.report import archived, sketches, stories, totals
from signoff.report.summaries import index
from signoff.report.totals import Report
from signoff.store import keys
from signoff.store.archive.moves import bring_back
from signoff.store.archive.summaries import Page, summaries
from signoff.store.decisions import Store
from signoff.store.history import read
from signoff.workers.archiving import Archiver
from tests.support.history import play, seed_varied
from tests.support.postgres import postgres  # noqa: F401
from tests.support.stack import RedisServer
from tests.support.waiting import until

COUNT = 260
START = datetime(2026, 3, 4, tzinfo=UTC)  # New York's clocks are changed on the 8th.
FILTERS = [
    (),
    ("--policy", "other"),
    ("--agent", "bot"),
    ("--agent", "é😀", "--status", "approved"),
    ("--status", "waiting"),
    ("--since", "2026-03-06T10:00", "--until", "2026-03-09"),
]


class History:
    """The same decisions in two databases of one Redis. Those of `moved` go to the archive."""

    def __init__(self, server, database_url):
        self.kept, self.moved = server.url, server.url.removesuffix("0") + "1"
        self.database_url = database_url
        self.store = Store(self.moved, database_url=database_url)

    def copy(self):
        self.store.call("FLUSHDB")
        with closing(Store(self.kept)) as source:
            source.batch(*(("COPY", key, key, "DB", 1) for key in source.call("KEYS", "*")))

    def archive(self):
        archiver = Archiver(self.store, timedelta(0), None)
        until(lambda: not (archiver.work() or self.store.call("ZCARD", keys.ENDED)))

    def report(self, *filters, archive=True):
        env = {"SIGNOFF_REDIS_URL": self.moved if archive else self.kept}
        env["SIGNOFF_DATABASE_URL"] = self.database_url if archive else None
        arguments = ["report", "--json", "--min-count", "1", "--target", "30%", *filters]
        done = CliRunner().invoke(app, arguments, env=env, catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return done.output

    def agrees(self, *filters):
        found = self.report(*filters)
        assert found == self.report(*filters, archive=False)
        return found


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = RedisServer(tmp_path_factory.mktemp("report")).start()
    with closing(Store(server.url, worker=True)) as store:
        made = seed_varied(store, server.folder / "signoff.yaml", COUNT, START)
        odd = {"agent": "nul\0", "action": Action(name="get")}  # No column can hold its name.
        other = load_policies(server.folder / "signoff.yaml")["other"]
        play(store, other, odd, START, notified=True)
        play(store, other, {"action": Action(name="nul\0")}, START, notified=True)
        edited = next(decision for decision in made if decision.changes and decision.ended)
        store.call("LTRIM", keys.audit(edited.id), 0, 0)
    yield server
    server.kill()


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def history(request, server):
    url = f"sqlite:///{server.folder}/archive.db"
    if request.param == "postgresql":
        url = request.getfixturevalue("postgres").database()
    history = History(server, url)
    with closing(history.store):
        history.copy()
        history.archive()
        yield history


@pytest.fixture(autouse=True)
def short_pages(monkeypatch):
    monkeypatch.setattr(archived, "_IN_SQL", 70)
    monkeypatch.setattr(archived, "_IN_REDIS", 6)


@pytest.fixture
def read_whole(monkeypatch):
    ids, real = [], Report.read
    monkeypatch.setattr(Report, "read", lambda self, one: (ids.append(one.id), real(self, one)))
    return ids


@pytest.mark.parametrize("filters", FILTERS, ids=ascii)
def test_the_report_is_the_same_once_decisions_are_archived(history, filters):
    assert '"kind":"policy"' in history.agrees(*filters)


def test_only_open_decisions_and_odd_ones_are_read_whole(history, read_whole):
    found = history.report()
    assert len(read_whole) == history.store.call("ZCARD", keys.ALL) + 2 < COUNT / 10
    for part in ('"unreadable":1', '"offered"', '"sample"', '"shadow"', '"rule":"frozen"'):
        assert part in found
    # Only the records say that these ruled out an option, and revoked an approval.
    assert '"rule":"closed"' not in found
    assert '"rule":"no-gets"' not in found


@pytest.mark.parametrize("zone", ["EST5EDT,M3.2.0,M11.1.0", "NPT-5:45"])
def test_days_are_the_readers(history, monkeypatch, zone):
    usual = history.report()
    try:
        with monkeypatch.context() as changed:
            changed.setenv("TZ", zone)
            time.tzset()
            assert history.agrees() != usual
    finally:
        time.tzset()


@pytest.mark.parametrize(
    ("module", "kept"), [(sketches, "_AGENTS_KEPT"), (totals, "_ACTIONS_KEPT")]
)
def test_the_same_names_are_forgotten_when_there_are_too_many(history, monkeypatch, module, kept):
    exact = history.report()
    monkeypatch.setattr(module, kept, 2)
    assert history.agrees() != exact


def test_no_argument_or_person_is_in_a_summary(history):
    with history.store.archive.reading() as connection:
        rows = str(connection.execute(select(summaries)).all())
    assert "shop" in rows
    assert "hunter2" not in rows
    assert "olga" not in rows


def test_a_decision_in_both_stores_or_on_the_move_counts_once(history, monkeypatch):
    store, nth = history.store, Page.nth
    for name in store.archive.ids(COUNT)[::9]:
        assert bring_back(store, name)
    history.agrees()

    def leaving_meanwhile(*arguments):
        store.call("DEL", keys.ARCHIVE_LATER)
        history.archive()
        return nth(*arguments)

    monkeypatch.setattr(Page, "nth", leaving_meanwhile)
    history.agrees()


def test_a_summary_that_is_missing_damaged_or_of_another_version_gives_way(history, read_whole):
    store, row = history.store, summaries.c
    ids = store.archive.ids(COUNT)
    whole = list(read(store, ids, events=True))
    later = f'[{stories.VERSION + 1},"more"]'
    with store.archive.writing() as connection:
        connection.execute(delete(summaries).where(row.id.in_(ids[::7])))
        connection.execute(update(summaries).where(row.id.in_(ids[1::7])).values(story=later))
        connection.execute(update(summaries).where(row.id.in_(ids[2::7])).values(story="["))
    try:
        history.report()
        assert {*ids[::7], *ids[1::7], *ids[2::7]} <= set(read_whole)
        history.agrees()
        history.agrees("--agent", "bot", "--policy", "shop")
    finally:
        with store.archive.writing() as connection:
            index(connection, whole)
