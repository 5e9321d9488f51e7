"""`signoff report`, on a small history whose figures are known."""

import json
import math
import random
import re
from contextlib import closing
from datetime import UTC, datetime, timedelta
from html.parser import HTMLParser

import pytest
from typer.testing import CliRunner

from signoff import Action, load_policies
from signoff.cli import app, output
from signoff.machine import steps
from signoff.machine.clock import tick
from signoff.report.sketches import Busiest, Durations
from signoff.report.words import duration
from signoff.schemas.decision import Delivery
from signoff.store import keys
from signoff.store.decisions import Store
from tests.support import history
from tests.support.history import play
from tests.support.stack import RedisServer, clean_environment, run_cli

CONFIG = f"""{history.CONFIG}
  lapses:
    approval: {{channel: C0CARDS, role: ops, on_timeout: approve}}
  overlap:
    rules:
      - {{name: asks, when: 'true', tier: 3}}
      - {{name: escalates, when: 'action.name == "grave"', tier: 4}}
    approval: {{role: ops}}
  odd:
    default_tier: 1
    rules:
      - {{name: "<i>vip\\u202e", when: 'action.name == "gift" && facts.vip', tier: 3}}
    approval: {{role: ops}}
"""
HOSTILE = '<script>alert(1)</script>"><img src=x>[red]\x1b[2J\u202e\u200b' + "W" * 120
DAY = datetime(2026, 3, 2, 12).astimezone(UTC)


def refund(amount):
    return Action(name="refund", arguments={"amount": amount})


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = RedisServer(tmp_path_factory.mktemp("report")).start()
    (server.folder / "signoff.yaml").write_text(CONFIG)
    server.policies = load_policies(server.folder / "signoff.yaml")
    yield server
    server.kill()


@pytest.fixture
def store(server, monkeypatch):
    monkeypatch.setenv("SIGNOFF_REDIS_URL", server.url)
    monkeypatch.setattr(output.out, "_width", 80)
    with closing(Store(server.url)) as store:
        store.call("FLUSHALL")
        yield store


@pytest.fixture
def add(server, store):
    def add(policy, action, answer=None, *, after=60, agent="bot", at=DAY, chosen=False, **more):
        action = Action(name=action) if isinstance(action, str) else action
        asked = {"options": [{"name": action.name}]} if chosen else {"action": action}
        request = {"agent": agent, **asked, **more}
        return play(store, server.policies[policy], request, at, answer, action, after)

    return add


@pytest.fixture
def known(add):
    add("refunds", refund(20), chosen=True)
    add("refunds", refund(200), "approve", after=10, chosen=True)
    add("refunds", refund(900), "deny", after=100)
    add("refunds", refund(900), refund(50), after=400)
    add("refunds", refund(300))
    add("refunds", "purge", agent="rogue")
    add("refunds", "unheard-of", "expire", agent="rogue", at=DAY + timedelta(days=2))
    add("deploys", Action(name="deploy", arguments={"to": "staging"}), agent="ci")


def report(*arguments, code=0):
    done = CliRunner().invoke(app, ["report", *map(str, arguments)], catch_exceptions=False)
    assert done.exit_code == code, done.output
    return done


def rows(kind, *arguments):
    lines = map(json.loads, report("--json", *arguments).stdout.splitlines())
    return [row for row in lines if row["kind"] == kind]


def rules(policy):
    return {row["rule"]: row for row in rows("rule", "--policy", policy)}


def findings(*arguments):
    return [(row["finding"], row["rule"]) for row in rows("finding", "--min-count", 3, *arguments)]


def some(counts):
    return {name: count for name, count in counts.items() if count}


def test_a_policys_figures_add_up(known):
    refunds, deploys = rows("policy")
    assert (refunds["decisions"], refunds["asked"], deploys["asked"]) == (7, 5, 0)
    assert some(refunds["endings"]) == {"approved": 3, "denied": 2, "expired": 1, "open": 1}
    assert some(refunds["answers"]) == dict.fromkeys(
        ("approved", "edited", "denied", "expired", "open"), 1
    )
    assert (refunds["input_tokens"], refunds["output_tokens"]) == (1800, 240)
    # The rounds took 10, 100 and 400 seconds, and the editor approved the next one at once.
    assert refunds["seconds_to_answer"] == {
        "count": 4,
        "median": 10,
        "p90": 400,
        "approximate": True,
    }
    assert [(a["agent"], a["decisions"], a["asked"], a["denied"]) for a in rows("agent")] == [
        ("bot", 5, 4, 1),
        ("rogue", 2, 1, 1),
        ("ci", 1, 0, 0),
    ]
    assert {d["day"]: d["decisions"] for d in rows("day")} == {"2026-03-02": 7, "2026-03-04": 1}


def test_only_the_rules_that_set_the_tier_are_blamed_for_asking(known, add):
    found = {name: (row["decisions"], row["asked"]) for name, row in rules("refunds").items()}
    assert found == {
        "refund": (5, 0),
        "medium": (4, 4),
        "large": (2, 2),
        "no-purge": (1, 0),
        None: (1, 1),
    }
    add("overlap", "grave", "deny")
    assert {name: row["asked"] for name, row in rules("overlap").items()} == {
        "asks": 0,
        "escalates": 1,
    }


def test_asking_that_no_rule_caused_is_the_policys_alone(add):
    add("refunds", refund(20), "approve", rationale={"risk": {"impact": "high"}})
    assert rules("refunds")["refund"]["asked"] == 0
    assert [(p["asked"], p["asked_by_no_rule"]) for p in rows("policy")] == [(1, 1)]


def test_a_rule_keeps_a_decision_that_was_edited_out_of_its_reach(add):
    add("refunds", refund(900), refund(50), after=400)
    large = rules("refunds")["large"]
    assert some(large["answers"]) == {"edited": 1}
    assert large["seconds_to_answer"]["median"] == 400

    options = [{"name": "other"}, {"name": "purge"}]
    add("refunds", "other", Action(name="purge"), options=options)
    found = rules("refunds")
    assert some(found[None]["answers"]) == {"edited": 1}
    assert (some(found["no-purge"]["endings"]), found["no-purge"]["asked"]) == ({"denied": 1}, 0)


def test_a_rule_is_always_approved_once_there_is_enough_to_go_on(add):
    for _ in range(2):
        add("refunds", refund(200), "approve")
    add("refunds", refund(200))
    assert findings() == []
    add("refunds", refund(200), "approve")
    assert findings() == [("always_approved", "medium")]
    assert rows("finding") == []


@pytest.mark.parametrize("answer", ["deny", "expire", refund(50), refund(300)], ids=str)
def test_a_denial_an_edit_or_much_silence_is_not_always_approving(add, answer):
    for given in ("approve", "approve", "approve", answer):
        add("refunds", refund(200), given)
    assert findings() == []


def test_a_rule_mostly_expires_when_over_half_time_out(add):
    for answer in ("expire", "expire", "approve", "deny"):
        add("refunds", "credit", answer)
    assert findings() == []
    add("refunds", "credit", "expire")
    assert findings() == [("mostly_expires", "credit")]


def test_approval_by_a_time_out_is_not_peoples_approval(add, monkeypatch):
    def heard(decision, now):
        return tick(decision.model_copy(update={"delivery": Delivery(state="delivered")}), now)

    monkeypatch.setattr(history, "tick", heard)
    for _ in range(3):
        assert add("lapses", "go", "expire").approved
    default = rules("lapses")[None]
    assert some(default["answers"]) == {"approved_on_timeout": 3}
    assert default["seconds_to_answer"]["median"] is None
    assert findings() == [("mostly_expires", None)]


def test_a_cancelled_question_says_nothing_about_its_rule(add, monkeypatch):
    monkeypatch.setattr(history, "tick", steps.cancel)
    for _ in range(3):
        add("refunds", "credit", "expire")
    assert some(rules("refunds")["credit"]["answers"]) == {"cancelled": 3}
    assert findings() == []


def test_a_broken_rule_is_called_broken_and_not_always_approved(add):
    for _ in range(3):
        add("odd", "gift", "approve")
    assert [kind for kind, _ in findings()] == ["broken"]
    add("odd", "gift", Action(name="card"), options=[{"name": "gift"}, {"name": "card"}])
    found = [(row["decisions"], row["asked"], row["broken"]) for row in rules("odd").values()]
    assert found == [(4, 4, 4), (4, 0, 0)]


def test_filters_narrow_it_and_one_status_is_no_ground_to_judge_on(known, add):
    for _ in range(3):
        add("overlap", "go", "approve")
    for filters, count in [
        (("--agent", "rogue"), 2),
        (("--since", "2026-03-03"), 1),
        (("--until", "2026-03-03", "--policy", "refunds"), 6),
        (("--status", "denied"), 2),
    ]:
        assert rows("summary", *filters)[0]["decisions"] == count
    assert findings()
    assert findings("--status", "approved") == []


def test_the_tables_fit_80_columns_and_names_stay_text(known, add, server):
    add("odd", "gift", "approve", agent=HOSTILE)
    env = clean_environment(SIGNOFF_REDIS_URL=server.url, COLUMNS=80)
    text = run_cli("report", env=env, cwd=server.folder).stdout
    assert max(map(len, text.splitlines())) <= 80
    assert re.search(r"^refunds +7 +3 +2 +1 +1 +2\.0k", text, re.MULTILINE)
    assert re.search(r"^  large +2 +0 +1 +1 +0 +1m 40s +6m 40s", text, re.MULTILINE)
    assert "[red]" in text
    assert not set(text) & set("\x1b\u202e\u200b…")


def test_the_page_needs_nothing_else_and_names_stay_text(known, add, tmp_path):
    add("odd", "gift", "approve", agent=HOSTILE)
    tags, attributes, text = set(), [], []

    class Page(HTMLParser):
        def handle_starttag(self, tag, attrs):
            tags.add(tag)
            attributes.extend(attrs)

        def handle_data(self, data):
            text.append(data)

    for filters in ((), ("--agent", HOSTILE), ("--since", "2026-03-04")):
        report("--html", tmp_path / "report.html", *filters)
        source = (tmp_path / "report.html").read_text()
        Page().feed(source)
        assert not set(source) & set("\x1b\u202e\u200b")
        assert not re.search(r"url\((?!#)|@import", source)
    assert "svg" in tags
    assert not tags & {"script", "img", "i"}
    assert {value for name, value in attributes if name in ("src", "href")} == {"data:,"}
    assert HOSTILE.encode("unicode_escape").decode() in text
    assert "2026-03-02: 5 approved, 2 denied, 1 open" in text


def test_a_long_history_is_charted_by_the_week(add, tmp_path):
    for days in (0, 1, 200):
        add("refunds", refund(1), at=DAY + timedelta(days=days))
    report("--html", tmp_path / "report.html")
    source = (tmp_path / "report.html").read_text()
    assert "Decisions by week" in source
    assert "2026-03-02: 2 approved" in source


def test_no_history_is_said_plainly(store, tmp_path):
    assert "No decisions yet" in report().stdout
    assert "No decisions match: policy refnds" in report("--policy", "refnds").stdout
    assert rows("summary")[0]["decisions"] == 0
    report("--html", tmp_path / "report.html")
    assert "No decisions yet" in (tmp_path / "report.html").read_text()


def test_what_cannot_be_read_is_counted_and_the_rest_is_reported(known, add, store, tmp_path):
    damaged, edited = add("refunds", refund(1)), add("refunds", refund(900), refund(1))
    store.call("HSET", keys.decision(damaged.id), "record", "{")
    store.call("DEL", keys.audit(edited.id))
    [summary] = rows("summary")
    assert (summary["decisions"], summary["unreadable"]) == (8, 2)
    warning = report("--html", tmp_path / "report.html").stderr
    for text in (warning, (tmp_path / "report.html").read_text()):
        assert "Left out 2 decisions" in text
        assert damaged.id in text
        assert edited.id in text


def test_a_page_with_nowhere_to_go_is_refused(store, tmp_path):
    assert "no folder" in report("--html", "missing/report.html", code=2).stderr
    assert "name a file" in report("--html", tmp_path, code=2).stderr


def test_percentiles_are_within_one_percent():
    dice, waits = random.Random(0), Durations()
    exact = sorted(dice.lognormvariate(5, 2) for _ in range(5000))
    for part in range(3):
        waits.merge(Durations(exact[part::3]))
    for percent in (1, 50, 90, 100):
        wanted = exact[math.ceil(len(exact) * percent / 100) - 1]
        assert waits.percentile(percent) == pytest.approx(wanted, rel=0.01)
    spans = (0.5, 59.7, 61, 3599.9, 5400, 86_399, 90_000)
    assert list(map(duration, spans)) == ["0.5s", "1m", "1m 1s", "1h", "1h 30m", "1d", "1d 1h"]


def test_a_busy_agent_is_found_among_any_number_of_passing_ones():
    agents = Busiest()
    for number in range(20_000):
        agents.named("steady" if number % 100 == 0 else f"run-{number}").decisions += 1
    assert (agents.top()[0].name, agents.top()[0].decisions) == ("steady", 200)
    assert len(agents.top(20_000)) <= 4000
    assert not agents.exact
