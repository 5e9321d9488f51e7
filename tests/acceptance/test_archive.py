"""Ended decisions move to SQL, and history reads the same wherever they lie."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import islice

import pytest
from fastapi.testclient import TestClient
from sqlalchemy import event, text
from typer.testing import CliRunner

from signoff import Action, Request, load_policies
from signoff.api.server import create_app
from signoff.audit.verify import verify_redis
from signoff.cli.commands import app
from signoff.errors import ConfigError, Conflict, NotFound, Unavailable
from signoff.machine import execution
from signoff.schemas.bodies import ClaimBody, OutcomeBody
from signoff.settings import Settings, load_settings
from signoff.store import history, keys, operations, tokens
from signoff.store.archive import moves
from signoff.store.archive.backlog import backlog
from signoff.store.archive.database import Archive
from signoff.store.decisions import Store, Unreadable
from signoff.store.history import Filter
from signoff.workers.archiving import Archiver
from tests.release.conftest import released  # noqa: F401
from tests.support import history as past
from tests.support.postgres import PASSWORD, database_url, postgres  # noqa: F401
from tests.support.stack import RedisServer, Stack
from tests.support.waiting import until

KEY = "an audit key"
NOW = timedelta(milliseconds=1)
CONFIG = """
roles: {ops: [olga]}
policies:
  shop:
    approval: {role: ops}
    claim_within: 1s
    rules:
      - {name: reads, when: 'action.name == "get"', tier: 1}
      - {name: refunds, when: 'action.name == "refund"', tier: 1}
      - name: once
        when: 'action.name == "refund" && earlier.exists(e, e.action.name == "refund")'
        deny: Only once.
      - {name: pays, when: 'action.name == "pay"', tier: 3}
"""


class Books:
    """A Redis and a database, with an archiver that works only when it is told to."""

    def __init__(self, folder, url, database):
        self.folder, self.url, self.database = folder, url, database
        self.config = folder / "signoff.yaml"
        self.config.write_text(CONFIG)
        self.policy = load_policies(self.config)["shop"]
        self.store = Store(url, audit_key=KEY, database_url=database, worker=True)

    def play(self, name="get", *, age=timedelta(days=1), **request):
        request = {"agent": "bot", "action": Action(name=name), **request}
        at = datetime.now(UTC) - age
        made = past.play(self.store, self.policy, request, at)
        if made.key:
            self.store.call("SET", keys.idempotency(made.agent, made.key), made.id)
        return made

    def archive(self, after=NOW, retention=None, store=None):
        archiver = Archiver(store or self.store, after, retention)
        while archiver.work():
            pass
        return backlog(self.store)

    def in_redis(self, *decisions):
        return [bool(self.store.call("EXISTS", keys.decision(one.id))) for one in decisions]

    def sql(self, statement):
        with closing(Archive(self.database)) as archive, archive.engine.begin() as connection:
            done = connection.execute(text(statement))
            return done.all() if done.returns_rows else None

    def cli(self, *arguments):
        env = {"SIGNOFF_REDIS_URL": self.url, "SIGNOFF_DATABASE_URL": self.database}
        env |= {"SIGNOFF_AUDIT_KEY": KEY, "SIGNOFF_CONFIG": str(self.config), "COLUMNS": "160"}
        done = CliRunner().invoke(app, list(map(str, arguments)), env=env, catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return done.stdout


@pytest.fixture(scope="module")
def redis_server(tmp_path_factory):
    server = RedisServer(tmp_path_factory.mktemp("redis")).start()
    yield server
    server.kill()


@pytest.fixture
def books(tmp_path, redis_server, database_url, monkeypatch):  # noqa: F811
    books = Books(tmp_path, redis_server.url, database_url)
    books.store.call("FLUSHALL")
    opened, start = [], Archive.__init__
    # A command leaves its connections to the end of its process.
    monkeypatch.setattr(Archive, "__init__", lambda *a: (start(*a), opened.append(a[0]))[0])
    yield books
    for one in (books.store, *opened):
        one.close()


def test_every_reader_gives_the_same_before_during_and_after(books):
    start = datetime.now(UTC) - timedelta(days=9)
    made = past.seed_varied(books.store, books.config, 130, start)
    books.config.write_text(
        past.VARIED + "      - {name: long, when: 'size(earlier) > 1', deny: Too many.}\n"
    )
    some = [one for one in made if one.ended][::45]

    def exported(*filters):
        rows = [json.loads(line) for line in books.cli("audit", "export", *filters).splitlines()]
        for end in (row["end"] for row in rows if "end" in row):  # These tell when it was read.
            del end["read_at"], end["digest"], end["signature"]
        return rows

    def everything():
        indexes = (keys.ALL, keys.status("denied"), keys.status("waiting"), keys.agent("é😀"))
        return [
            [[one.id for one in books.store.newest(index, page=40)] for index in indexes],
            [books.cli("show", one.id) + books.cli("audit", "show", one.id) for one in some],
            books.cli("list", "--json", "--limit", 1000),
            books.cli("list", "--status", "expired", "--json"),
            books.cli("audit", "verify", "--json"),
            exported(),
            exported("--agent", "Bot", "--policy", "shop", "--status", "approved"),
            exported("--after", some[1].id, "--until", some[2].created_at.isoformat()),
            books.cli("policy", "replay", "--json"),
            books.cli("report", "--json"),
        ]

    before = everything()
    assert "Too many" in before[-2]
    scan, listing = history.scan(books.store, Filter(), events=True), books.store.newest(page=7)
    scanned, listed = list(islice(scan, 3)), list(islice(listing, 3))

    assert books.archive(after=timedelta(days=7)).problem is None
    assert books.in_redis(some[0], some[-1]) == [False, True]
    assert [one.id for one in (*scanned, *scan)] == [one.id for one in made]
    assert everything() == before

    assert books.archive().count == 0
    assert books.in_redis(*made) == [not one.ended for one in made]
    assert [*listed, *listing] == made[::-1]
    assert everything() == before


def test_a_decision_stays_while_anything_can_still_come_of_it(books):
    books.policy = books.policy.model_copy(update={"claim_within": timedelta(hours=3)})
    hour = timedelta(hours=1)
    claimable, unknown = books.play(age=2 * hour), books.play(age=2 * hour)
    claim = ClaimBody(action=unknown.action)
    books.store.apply(unknown.id, partial(execution.claim, body=claim, pause=None))
    lapsed_lately, lapsed = books.play(age=3.5 * hour), books.play(age=4.5 * hour)
    waiting, owed, damaged = books.play("pay"), books.play(), books.play()
    books.store.call("RPUSH", keys.audit(damaged.id), b"\xff")

    books.store.outlets = ("hook",)
    assert books.archive(after=hour).count == 0
    assert books.in_redis(owed) == [True]
    books.store.outlets = ()
    books.store.call("DEL", keys.ARCHIVE_LATER)
    books.archive(after=hour)
    assert books.in_redis(claimable, unknown, lapsed_lately, waiting, damaged) == [True] * 5
    assert books.in_redis(lapsed, owed) == [False, False]

    books.store.outcome(unknown.id, OutcomeBody(success=True))
    books.archive(after=hour)
    assert books.in_redis(unknown) == [True]
    until(lambda: books.archive() and books.in_redis(unknown) == [False])
    late = books.play(age=timedelta(days=30))  # Among those that were put off.
    books.archive()
    assert books.in_redis(late, claimable) == [False, True]


def test_little_stays_in_redis_and_the_key_stays_taken(books):
    def used():
        names = books.store.redis.scan_iter(count=1000)
        return sum(books.store.batch(*(("MEMORY", "USAGE", name, "SAMPLES", 0) for name in names)))

    made = [books.play(key=f"key {n}", run=f"run {n}") for n in range(300)]
    books.archive()

    assert used() / len(made) < 170  # Redis's table of keys takes up to 16 more for each.
    assert books.store.call("ZCARD", keys.STORED) == 0
    assert books.store.call("GET", keys.idempotency("bot", "key 0")) == made[0].id.encode()
    assert books.store.submit(made[0].request) == made[0]
    with pytest.raises(Conflict):
        books.store.submit(Request(policy="shop", agent="bot", key="key 0", action={"name": "x"}))
    assert books.in_redis(made[0]) == [False]


def test_a_late_write_is_kept_whenever_it_comes_and_an_old_copy_replaces_nothing(
    books, monkeypatch
):
    decision, put = books.play(), Archive.put
    [old] = history.read(books.store, [decision.id], events=True)

    def refused():
        with pytest.raises(Conflict, match="too old"):
            books.store.claim(decision.id, ClaimBody(action=decision.action))

    with monkeypatch.context() as patch:
        patch.setattr(Archive, "put", lambda *given: (put(*given), refused())[0])
        books.archive()
    assert books.in_redis(decision) == [True]
    for _ in range(2):
        until(lambda: books.archive() and books.in_redis(decision) == [False])
        refused()
    until(lambda: books.archive() and books.in_redis(decision) == [False])
    books.store.archive.put([old])

    assert [one.kind for one in books.store.events(decision.id)].count("refused") == 3
    assert verify_redis(books.url, KEY, database_url=books.database) == []
    assert books.store.call("ZCARD", keys.STORED) == 0


def test_a_second_ending_after_a_restore_of_redis_does_not_replace_the_first(books):
    decision = books.play()
    [first] = history.read(books.store, [decision.id], events=True)
    until(lambda: books.archive() and books.in_redis(decision) == [False])
    other = {"status": "cancelled", "ended_at": datetime.now(UTC)}
    ended = type(decision).model_validate(decision.model_dump() | other)
    second = first.record.model_copy(update={"decision": ended, "version": 99})

    receipt = books.store.archive.put([first._replace(record=second, raw=None)])

    assert receipt.refused == [decision.id]
    assert books.store.get(decision.id).approved


def test_rivals_that_keep_failing_lose_and_double_nothing(books, monkeypatch):
    made = [books.play(key=str(n)) for n in range(120)]
    monkeypatch.setattr("signoff.workers.archiving._BATCH", 8)
    leave, calls = moves.leave, iter(range(10**6))

    def dying(*given):
        if next(calls) % 3 == 0:
            raise Unavailable("killed between the commit and the removal")
        return leave(*given)

    def rival():
        with closing(Store(books.url, database_url=books.database)) as store:
            archiver = Archiver(store, NOW, None, lease=0.001)  # Its turn keeps nobody out.
            start.wait()  # They also race to make the tables.
            until(lambda: (archiver.work(), store.call("ZCARD", keys.ALL))[1] == 0, timeout=60)

    monkeypatch.setattr(moves, "leave", dying)
    start = threading.Barrier(3)
    with ThreadPoolExecutor(3) as pool:
        rivals = [pool.submit(rival) for _ in range(3)]
        while not all(one.done() for one in rivals):
            assert [one.id for one in history.scan(books.store, Filter())] == [d.id for d in made]
        assert [one.exception() for one in rivals] == [None] * 3

    assert list(books.store.newest()) == made[::-1]
    assert int(books.store.call("HGET", keys.ARCHIVE, "held")) == len(made)


def test_one_that_cannot_be_copied_holds_up_no_other(books, monkeypatch):
    made = [books.play() for _ in range(3)]

    def choking(_, batch):
        assert made[0].id not in [one.id for one in batch]

    monkeypatch.setattr("signoff.workers.archiving.INDEXES", [choking])
    books.archive()
    assert books.in_redis(*made) == [True, False, False]


def test_a_full_redis_is_emptied(books):
    decision = books.play(key="k")
    books.store.call("CONFIG SET", "maxmemory", 1)
    try:
        books.archive()
    finally:
        books.store.call("CONFIG SET", "maxmemory", 0)
    assert books.in_redis(decision) == [False]


def test_retention_frees_the_key_and_enters_what_it_removed_from_either_store(books):
    old = [books.play(key=str(n), run="r", age=timedelta(days=9)) for n in range(3)]
    kept = books.play(run="r")
    heads = {one.id: books.store.load(one.id)[0].chain.head for one in old}
    assert books.store.purge(old[0].id)
    books.archive()
    books.archive(retention=timedelta(days=5))

    assert list(books.store.newest()) == [kept]
    with pytest.raises(NotFound):
        books.store.get(old[1].id)
    entered = [fields[b"entry"] for _, fields in books.store.redis.xrange(operations.REMOVED)]
    parts = (dict(list(heads.items())[:1]), dict(list(heads.items())[1:]))
    assert entered == [operations.removed(part)[-1] for part in parts]
    assert history.missing(books.store) == 0
    assert books.store.call("EXISTS", *(keys.idempotency("bot", one.key) for one in old)) == 0

    books.archive(retention=NOW)
    left = set(books.store.redis.scan_iter())
    assert left == {key.encode() for key in (keys.ARCHIVE, keys.METRICS, operations.REMOVED)}
    assert books.sql("SELECT count(*) FROM decisions") == [(0,)]


def test_a_late_claim_does_not_revive_what_retention_is_removing(books, monkeypatch):
    old = books.play(key="k", age=timedelta(days=9))
    books.archive()

    def killed(*_):
        raise Unavailable("killed between the two commits")

    with monkeypatch.context() as patch:
        patch.setattr(Archive, "remove", killed)
        books.archive(retention=timedelta(days=5))
    with pytest.raises(NotFound):
        books.store.claim(old.id, ClaimBody(action=old.action))
    books.archive(retention=timedelta(days=5))
    assert list(books.store.newest()) == []
    assert books.store.call("XLEN", operations.REMOVED) == 1


@pytest.mark.parametrize("by_hand", [False, True])
def test_a_redis_that_went_back_learns_what_retention_removed_since(books, by_hand):
    old, redis = books.play(key="k", run="r", age=timedelta(days=9)), books.store.redis
    books.archive()
    backup = {key: redis.dump(key) for key in redis.scan_iter()}
    books.archive(retention=timedelta(days=5))
    entered = [fields for _, fields in redis.xrange(operations.REMOVED)]
    redis.flushall()
    for key, value in backup.items():
        redis.restore(key, 0, value)

    if by_hand:
        assert moves.accept(books.store, books.store.archive, "olga") == 0
    assert books.archive().problem is None
    assert redis.hget(keys.ARCHIVE, "held") == b"0"
    assert [fields for _, fields in redis.xrange(operations.REMOVED)] == entered != []
    with pytest.raises(NotFound):
        books.store.get(old.id)
    assert books.store.submit(old.request).id != old.id


def test_retention_leaves_a_key_that_has_passed_to_another_decision(books):
    old, new = books.play(key="k", age=timedelta(days=9)), books.play(key="k")
    assert books.store.purge(old.id)
    assert books.store.submit(new.request) == new


def test_only_one_reader_at_a_time_waits_for_a_database_that_has_failed(books, monkeypatch):
    decision, archive = books.play(), books.store.archive
    books.archive()
    waiting, answers = threading.Event(), threading.Event()

    def hang(*_):
        if not waiting.is_set():
            waiting.set()
            answers.wait(60)

    with pytest.raises(Unavailable), archive.reading() as connection:
        connection.execute(text("SELECT nothing"))
    event.listen(archive._engine, "engine_connect", hang)
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(books.store.get, decision.id)
        try:
            assert waiting.wait(60)
            with pytest.raises(Unavailable, match="does not answer"):
                books.store.get(decision.id)
        finally:
            answers.set()
    assert first.result() == books.store.get(decision.id) == decision


def test_another_an_older_or_an_emptied_database_is_noticed(books):
    first, second = books.play(), books.play()
    books.archive()
    third = books.play()

    def refuses(database, why):
        with closing(Store(books.url, database_url=database)) as store:
            for read in (store.newest(), history.scan(store, Filter())):
                with pytest.raises(Unavailable, match=why):
                    list(read)
            assert why in books.archive(store=store).problem
        assert books.in_redis(third) == [True]

    refuses(None, "SIGNOFF_DATABASE_URL")
    refuses(f"sqlite:///{books.folder}/other.db", "is not the one")
    [(schema,)] = books.sql("SELECT version_num FROM alembic_version")
    with books.store.archive.engine.begin() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    refuses(books.database, "upgrade Signoff")
    with books.store.archive.engine.begin() as connection:
        connection.execute(text(f"UPDATE alembic_version SET version_num = '{schema}'"))

    books.sql(f"DELETE FROM decisions WHERE id = '{first.id}'")
    with pytest.raises(Unreadable, match="missing from the database"):
        books.store.get(first.id)
    [problem] = verify_redis(books.url, KEY, database_url=books.database)
    assert "lacks 1 of the decisions" in problem.cause
    books.sql("UPDATE identity SET writes = 0")
    refuses(books.database, "old backup")
    books.sql(f"DELETE FROM decisions WHERE id = '{second.id}'")
    refuses(books.database, "emptied")

    assert json.loads(books.cli("archive", "accept", "--json"))["lost"] == 2
    books.archive()
    assert (list(books.store.newest()), books.in_redis(third)) == ([third], [False])
    assert verify_redis(books.url, KEY, database_url=books.database) == []


def test_a_redis_that_was_lost_learns_the_keys_again(books):
    decision = books.play(key="k")
    books.archive()
    books.store.call("FLUSHALL")
    assert books.store.get(decision.id) == decision
    with pytest.raises(Conflict, match="too old"):
        books.store.claim(decision.id, ClaimBody(action=decision.action))
    books.archive()
    assert books.store.submit(decision.request) == decision


@pytest.mark.parametrize(
    "url",
    [
        *("mysql://u:hush@h/d", "sqlite://", "hush", "postgres://u:a@hush@h"),
        *("postgres://u:a@hush?b@h/d", "postgres://h:5432/d?password=a@hush"),
    ],
)
def test_a_bad_url_is_refused_and_not_quoted(url, monkeypatch):
    monkeypatch.setenv("SIGNOFF_DATABASE_URL", url)
    with pytest.raises(ConfigError, match="SIGNOFF_DATABASE_URL") as refusal:
        Archive(load_settings().find_database())
    assert "hush" not in str(refusal.value)


def test_workers_archive_and_go_on_deciding_while_the_database_hangs(
    tmp_path,
    postgres,  # noqa: F811
    monkeypatch,
):
    settings = {"SIGNOFF_DATABASE_URL": postgres.database(), "SIGNOFF_ARCHIVE_AFTER": "0.1s"}
    with Stack(tmp_path, CONFIG, slack=False, SIGNOFF_AUDIT_KEY=KEY, **settings) as stack:
        ask, client = partial(stack.submit, "shop", agent="bot"), stack.client
        redis = stack._exits.enter_context(closing(Store(stack.url, audit_key=KEY)))

        def archived(*decisions):
            until(lambda: not stack.redis.exists(*(keys.decision(one.id) for one in decisions)))

        worker = stack.worker()
        refund = stack.ended(ask("refund", run="r", key="k"))
        denied, edited = (stack.waiting(ask("pay", {"sum": n})) for n in (1, 2))
        stack.cli("deny", denied.id, "--as", "olga")
        stack.cli("modify", edited.id, "--as", "olga", "--set", "sum=1000")
        client.cancel(edited.id)
        archived(refund, denied, edited)

        assert ask("refund", run="r", key="k") == refund  # A worker fetches it.
        assert "Only once" in stack.ended(ask("refund", run="r")).reason
        assert stack.ended(ask("pay", {"sum": 1})).repeats == denied.id
        assert "sum to 1000" in str(stack.waiting(ask("pay", {"sum": 2})).evaluation.warnings)
        redis.lift(denied.id, "olga")
        stack.waiting(ask("pay", {"sum": 1}))
        archived(refund, denied)

        worker.kill()
        monkeypatch.setattr(moves, "_PATIENCE", 0.1)
        with pytest.raises(Unavailable, match="no worker has fetched it"):
            ask("refund", run="r", key="k")
        with pytest.raises(NotFound):
            client.get(refund.id[:-6] + "000000")

        postgres.freeze()
        try:
            stack.worker()
            asked, fresh = ask("refund", run="r"), stack.ended(ask("refund", run="new"))
            assert fresh.approved
            assert "in the archive" in str(stack.waiting(asked).evaluation.warnings)
            until(lambda: (found := backlog(redis)).count and found.problem)
        finally:
            postgres.thaw()
        archived(fresh)
        assert "Only once" in stack.ended(ask("refund", run="r")).reason
        assert verify_redis(stack.url, KEY, database_url=settings["SIGNOFF_DATABASE_URL"]) == []
        assert PASSWORD not in stack.logs


def test_what_the_release_left_moves_by_itself_and_its_client_gets_no_new_decision(
    tmp_path,
    released,  # noqa: F811
):
    config = "policies: {shop: {default_tier: 1, claim_within: 0.1s}}"
    request = {"policy": "shop", "agent": "bot", "key": "k", "action": {"name": "go"}}
    with Stack(tmp_path, config, slack=False, SIGNOFF_AUDIT_KEY=KEY) as stack:
        old = stack.worker(PYTHONPATH=released)
        decision = stack.client.decide(request)
        old.kill()
        assert b'"format":1' in stack.redis.hget(keys.decision(decision.id), "record")
        database = f"sqlite:///{tmp_path}/archive.db"
        stack.worker(SIGNOFF_DATABASE_URL=database, SIGNOFF_ARCHIVE_AFTER="0.1s")
        until(lambda: not stack.redis.exists(keys.ALL))

        again = stack.cli("submit", "-", input=json.dumps(request), PYTHONPATH=released)
        assert (again.returncode, stack.redis.exists(keys.ALL)) == (2, 0)
        assert f"no decision '{decision.id}'" in again.stderr
        assert stack.client.submit(request) == decision
        assert verify_redis(stack.url, KEY, database_url=database) == []


def test_over_http_an_outage_is_put_down_to_the_archive_and_not_to_redis(books):
    decision = books.play()
    books.archive()
    secret = tokens.create(books.store, "agent", "bot", ())[1]
    nowhere = f"sqlite:///{books.folder}/nowhere/archive.db"
    served = create_app(Settings(redis_url=books.url, database_url=nowhere))
    with closing(served.state.store), TestClient(served) as http:
        reply = http.get(
            f"/v1/decisions/{decision.id}", headers={"Authorization": f"Bearer {secret}"}
        )
    assert (reply.status_code, reply.headers["Retry-After"]) == (503, "5")
    assert reply.json()["error"]["message"].startswith("Signoff's archive database is unavailable")
    assert "nowhere" not in reply.text
