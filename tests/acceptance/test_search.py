"""Searching gives the same answers in Redis, in SQLite and in PostgreSQL."""

from contextlib import closing
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import event

from signoff import Action, InvalidRequest, Request, Unavailable, load_policies
from signoff.audit import search_text
from signoff.audit.search import Query, index, search
from signoff.machine import execution
from signoff.schemas.bodies import ClaimBody
from signoff.store import history
from signoff.store.archive import moves, search_postgresql
from signoff.store.archive import search as archived
from signoff.store.archive.database import Archive
from signoff.store.decisions import Store
from tests.support.history import play
from tests.support.postgres import database_url, postgres  # noqa: F401
from tests.support.stack import Stack

CONFIG = """
roles: {finance: [U01ANN], ops: [olga]}
people: {ann: [U01ANN]}
policies:
  refunds:
    mask: [iban]
    default_tier: 1
    rules: [{name: ask, when: 'action.name == "refund"', tier: 3}]
    approval: {role: finance}
  deploys: {approval: {role: ops}}
"""
START = datetime(2026, 3, 1, tzinfo=UTC)
IBAN, PASSWORD = "NO9386011117947", "Tr0ub4dor-x9"
# Each decision's name, and then its action, arguments, goal and answer.
CASES = {
    "approved": ("refund", {"order": "A-1017", "amount": Decimal("18.50")}, "", "approve"),
    "denied": ("refund", {"order": "A-1018"}, "Unlike B-1017, a return", "deny"),
    "longer": ("note", {"order": "A-10170"}, "", None),
    "in goal": ("note", {}, "Refund order A-1017.", None),
    "nested": ("note", {"lines": [{"sku": 98765432109876543210, "gift": True}]}, "", None),
    "accents": ("note", {"to": "ÅSA Straße", "city": "東京都"}, "Cafe\u0301 in\u200bside", None),
    "signs": ("note", {"text": '100% "sure" it\'s a_c NEAR(x*) OR y:z \\d'}, "", None),
    "no signs": ("note", {"text": "100 sure abc x y d"}, "", None),
    "controls": ("note", {"text": "nul\0byte \x1b[31mred \x9b\u202e"}, "\x1b]0;title\x07", None),
    "large": ("note", {"text": " ".join(f"w{n}" for n in range(130_000))}, "", None),
    "secret": ("note", {"iban": IBAN, "run": f"mysql -p{PASSWORD} shop"}, f"Pay {IBAN}", None),
    "waiting": ("refund", {"order": "a-1017"}, "", None),
}
TEXTS = {
    "A-1017": ["waiting", "in goal", "approved"],
    "order a-1017": ["waiting", "in goal", "approved"],
    "1017": ["waiting", "in goal", "denied", "approved"],
    "18.50 A-1017": ["approved"],
    "98765432109876543210 TRUE": ["nested"],
    "åsa STRASSE café inside": ["accents"],
    "京都": ["accents"],
    "w129999 w0": ["large"],
    "nul\0byte": ["controls"],
    "sure 100": ["no signs", "signs"],
    "pay mysql shop iban": ["secret"],
    **{text: ["signs"] for text in ("100%", "%", "_", "a_c", '"sure"', '"', "it's", "\\d")},
    **{text: ["signs"] for text in ("NEAR(x*)", "OR", "y:z", "*")},
    **{text: [] for text in ("A-101", "A-1017 A-1018", "A-1017 OR A-1018", "A-101%", "A-101_")},
    **{text: [] for text in ("京東", "su*", "\ud800", "A-1017\udcff", "terms:1", "' OR 1=1 --")},
    **{text: [] for text in (IBAN, f"pay {IBAN}", PASSWORD, f"-p{PASSWORD}", "x9", "-p", "masked")},
}


def archive(store):
    """Move what has ended. Every third also stays in Redis, as if a worker were halfway."""
    found = history.scan(store, history.Filter(), events=True)
    ended = [one for one in found if one.record.decision.ended]
    receipt = store.archive.put(ended, [index])
    assert moves.leave(store, [one.record for n, one in enumerate(ended) if n % 3 != 1], receipt)
    assert store.call("ZCARD", "signoff:all") < len(ended) / 2


on_one_database = pytest.mark.parametrize("stack", ["sqlite"], indirect=True)


@pytest.fixture(scope="module", params=["sqlite", "postgresql", "redis"])
def stack(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stack")
    url = f"sqlite:///{folder}/archive.db" if request.param == "sqlite" else None
    if request.param == "postgresql":
        url = request.getfixturevalue("postgres").database()
    with (
        Stack(folder, CONFIG, slack=False, SIGNOFF_DATABASE_URL=url) as stack,
        closing(Store(stack.url, database_url=url)) as stack.store,
    ):
        stack.ids = fill(stack.store, load_policies(stack.config_file))
        if url:
            archive(stack.store)
        yield stack


def fill(store, policies):
    made = {}
    for hour, (name, (action, arguments, goal, answer)) in enumerate(CASES.items()):
        asked = {"agent": "bot", "goal": goal, "action": Action(name=action, arguments=arguments)}
        made[name] = play(store, policies["refunds"], asked, START + timedelta(hours=hour), answer)

    def claim(decision):
        body = ClaimBody(action=decision.action)
        return execution.claim(decision, decision.ended_at, body=body, pause=None)

    asked = {"agent": "ci", "action": Action(name="deploy", arguments={"to": "production"})}
    for number in range(5):  # All in one microsecond.
        at, then = START - timedelta(days=1), claim if number else None
        made[f"deploy {number}"] = play(store, policies["deploys"], asked, at, "approve", then=then)
    unseen = Action(name="note", arguments={"iban": IBAN})
    made["new"] = store.submit(Request(policy="refunds", agent="bot", goal=IBAN, action=unseen))
    return {name: decision.id for name, decision in made.items()}


def named(stack, ids):
    names = {id: name for name, id in stack.ids.items()}
    return [names[id] for id in ids]


def found(stack, **query):
    return named(stack, (one.id for one in search(stack.store, Query(**query), page=2)))


def deploys(stack):
    return sorted((name for name in stack.ids if "deploy" in name), key=stack.ids.get, reverse=True)


def test_text_matches_by_one_rule_and_never_a_masked_value(stack):
    assert {text: found(stack, text=text) for text in TEXTS} == TEXTS


def test_filters_narrow_it(stack):
    assert found(stack) == ["new", *reversed(CASES), *deploys(stack)]
    assert found(stack, text="A-1017", action="refund") == ["waiting", "approved"]
    assert found(stack, text="A-1017", status="waiting") == ["waiting"]
    for name in ("ann", "@ANN", "U01ANN"):
        assert found(stack, approver=name) == ["denied", "approved"]
    assert found(stack, approver="ann", status="approved", agent="bot") == ["approved"]
    assert found(stack, approver="ann", policy="deploys") == []
    assert found(stack, agent="ci") == found(stack, policy="deploys") == deploys(stack)
    assert found(stack, policy="deploys", unclaimed=True) == ["deploy 0"]
    span = {"since": START + timedelta(hours=1), "until": START + timedelta(hours=3)}
    assert found(stack, **span) == found(stack, text="order", **span) == ["longer", "denied"]
    far = {"since": datetime.min.replace(tzinfo=UTC), "until": datetime.max.replace(tzinfo=UTC)}
    assert found(stack, text="18.50", **far) == ["approved"]


@on_one_database
def test_one_command_says_who_approved_and_is_safe_to_print(stack):
    first = stack.cli("audit", "search", "A-1017", "--limit", 2, "--json")
    cursor = first.stderr.split()[-1]
    second = stack.cli("audit", "search", "order", "A-1017", "--cursor", cursor, "--json")
    everything = stack.cli("audit", "search", COLUMNS=80).stdout
    unclaimed = stack.cli("list", "--unclaimed", "--json").rows

    assert named(stack, (row["id"] for row in first.rows + second.rows)) == TEXTS["A-1017"]
    assert (second.rows[0]["decided_by"], second.stderr) == (["U01ANN"], "")
    assert "U01ANN" in next(
        line for line in everything.splitlines() if second.rows[0]["id"] in line
    )
    assert len(everything) < 10_000
    for unsafe in ("\x1b", "\x9b", "\x07", "\0", "\u202e", IBAN, PASSWORD):
        assert unsafe not in everything
    automatic = [name for name, case in reversed(CASES.items()) if case[0] == "note"]
    assert named(stack, (row["id"] for row in unclaimed)) == [*automatic, "approved", "deploy 0"]


@on_one_database
def test_over_http_each_token_finds_only_what_it_may_see(stack):
    stack.server()

    def pages(token, path="search", **query):
        ids, query["limit"] = [], 2
        while True:
            answer = http.get(path, params=query, headers={"Authorization": f"Bearer {token}"})
            assert answer.status_code == 200, answer.text
            assert token is bot or IBAN not in answer.text
            ids += [one["id"] for one in answer.json()["decisions"]]
            if not (cursor := answer.json()["next"]):
                return named(stack, ids)
            assert cursor == ids[-1], "a cursor must tell of nothing that was not shown"
            query["cursor"] = cursor

    auditor, bot = stack.token("kim", kind="auditor"), stack.token("bot", "refunds", "deploys")
    ann, olga = (stack.token(name, kind="approver") for name in ("ann", "olga"))
    with httpx2.Client(base_url=f"{stack.http}/v1/", timeout=30) as http:
        assert pages(auditor) == found(stack)
        assert pages(auditor, text="A-1017") == pages(bot, text="A-1017") == TEXTS["A-1017"]
        assert pages(auditor, text=IBAN) == pages(bot, text=IBAN) == []
        assert pages(auditor, until="2026-03-01T01:00", approver="ann") == ["approved"]
        assert pages(stack.token("kim", "deploys", kind="auditor")) == deploys(stack)
        assert pages(bot, agent="ci") == pages(bot, text="production") == []
        assert pages(stack.token("bot", "deploys")) == []
        assert pages(ann, text="A-1017") == ["waiting", "approved"]
        assert (pages(olga), pages(olga, text="A-1017")) == (deploys(stack), [])
        assert pages(olga, "decisions", execution="unclaimed") == ["deploy 0"]


def test_the_index_has_no_masked_value_and_is_never_left_out_in_silence(stack):
    with closing(Store(stack.url)) as alone:
        assert [one.id for one in search(alone, Query(status="waiting"))] == [stack.ids["waiting"]]
        if not stack.store.archive:
            return
        with pytest.raises(Unavailable, match="SIGNOFF_DATABASE_URL"):
            list(search(alone, Query(text="A-1017")))
    with stack.store.archive.reading() as connection:
        for word, ids in {"shop": [stack.ids["secret"]], IBAN: [], "x9": []}.items():
            assert archived.find(connection, Query(text=word)._terms(), "", "e", 9) == ids


@pytest.mark.parametrize("text", ["", " \n", "\u200b", "a" * 1001])
def test_a_blank_or_endless_search_is_refused(text):
    with pytest.raises(InvalidRequest, match=r"blank|at most 1,000"):
        Query(text=text)


@given(st.text("aB1 -_.東京é\u0301ß\0"), st.data())
def test_the_index_holds_the_terms_of_whatever_matches(text, data):
    folded = search_text.text_of(text, {})
    for part in search_text.parts_of(text[data.draw(st.slices(len(text)))]):
        if search_text.matches([part], folded):
            assert set() < set(search_text.terms_for(part)) <= search_text.terms_in(folded)


def test_the_index_pages_through_any_spread_of_terms_and_forgets(database_url, monkeypatch):  # noqa: F811
    monkeypatch.setattr(search_postgresql, "_READ_FIRST", 20)
    monkeypatch.setattr(search_postgresql, "_MOST_SORTED", 8)
    # Two to a microsecond, and ever further apart. The term 1 is common, but only long ago.
    ids = [f"d{16**12 + (n // 2) ** 6:013x}{n:06x}" for n in range(400)]
    terms = {id: [0, 10 + n % 7, 100 + n, *[1] * (n < 150)] for n, id in enumerate(ids)}
    with closing(Archive(database_url)) as database:
        with database.writing() as connection:
            archived.enter(connection, {id: [2] for id in ids[::3]})
            archived.enter(connection, terms)
            archived.forget(connection, ids[::5])
        for wanted in ([[0]], [[1]], [[2]], [[1], [12]], [[11, 13], [0]], [[103]], [[11], [12]]):
            listed = []
            with database.reading() as connection:
                while page := archived.find(connection, wanted, ids[2], [*"e", *listed][-1], 9):
                    listed += page
            kept = [id for id in reversed(ids[3:]) if id not in ids[::5]]
            assert listed == [id for id in kept if id in listed]
            for id in kept:  # Two that share a microsecond may lend each other their terms.
                own, both = {*terms[id]}, {*terms[id], *terms[ids[ids.index(id) ^ 1]]}
                least, most = (all(has & {*some} for some in wanted) for has in (own, both))
                assert least <= (id in listed) <= most


def test_no_search_reads_the_whole_index(database_url):  # noqa: F811
    ids = [f"d{16**12 + n * 10**9:013x}000000" for n in range(6000)]
    ran, sqlite = [], database_url.startswith("sqlite")
    with closing(Archive(database_url)) as database:
        with database.writing() as connection:
            archived.enter(connection, {id: [0, 9 + n, 1 + n // 3000] for n, id in enumerate(ids)})
        with database.reading() as connection:
            event.listen(connection, "before_cursor_execute", lambda *call: ran.append(call[2:4]))
            for wanted, count in (([[0]], 50), ([[1]], 50), ([[0], [99]], 1), ([[1], [2]], 0)):
                assert len(archived.find(connection, wanted, "", "e", 50)) == count
            explain = "EXPLAIN QUERY PLAN" if sqlite else "EXPLAIN"
            plans = [connection.exec_driver_sql(f"{explain} {s}", p).all() for s, p in list(ran)]

    assert ("VIRTUAL TABLE INDEX" if sqlite else "search_by_terms") in str(plans)
    for slow in ("Seq Scan", "Sort", "TEMP B-TREE", "Bitmap Index Scan on search_pkey"):
        assert slow not in str(plans)
