"""What a lookup fetches, what a request can do to its URL, and what a failure means for rules."""

import asyncio
import sys
import threading
from functools import partial
from urllib.parse import unquote, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from signoff import Governance, InlinePolicy, Policy
from signoff.policies import sources
from signoff.policies.addresses import BadAddress, url_for
from tests.support.facts_server import FactsServer
from tests.support.loopback import Response
from tests.support.waiting import until

BASIC = {"name": "basic", "when": 'lookups.booking.cabin == "basic"', "deny": "No changes."}


@pytest.fixture(scope="module")
def source():
    with FactsServer() as source:
        source.answers["/b/1"] = {"cabin": "basic", "user": "u 1"}
        source.answers["/b/2"] = {"cabin": "business", "user": "u 1"}
        yield source


def booking(source, **more):
    return {"booking": {"get": source.url + "/b/{action.arguments.id}", **more}}


def judged(lookups, *rules, name="change", facts=None, **arguments):
    policy = Policy(default_tier=1, lookups=lookups, rules=rules)
    action = {"name": name, "arguments": arguments}
    return Governance(policy).evaluate({"action": action, "snapshot": {"facts": facts or {}}})


def test_a_rule_reads_the_source_whatever_the_agent_claims(source):
    lie = {"booking": {"cabin": "business"}, "lookups": {"booking": {"cabin": "business"}}}
    assert judged(booking(source), BASIC, id=1, facts=lie).denied
    assert judged(booking(source), BASIC, id=2.0).tier == 1


def test_a_later_lookup_uses_an_earlier_one_and_fails_with_it(source):
    source.answers["/u?id=u%201"] = {"gold": True}
    lookups = booking(source) | {"user": {"get": source.url + "/u?id={lookups.booking.user}"}}
    gold = {"name": "gold", "when": "lookups.user.gold", "tier": 2}
    assert judged(lookups, gold, id=1).tier == 2
    [rule] = judged(lookups, gold, id=404).rules
    assert (rule.outcome, rule.tier) == ("broken", 3)
    assert "'user' failed: the lookup 'booking' failed: its source answered" in rule.detail


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (Response(500, {"cabin": "business"}), "status 500"),
        (Response(302, {}, {"Location": "/b/2"}), "a redirect, which is not followed"),
        (Response(304, ""), "304"),
        (Response(204, ""), "not valid JSON"),
        (Response(200, "<html>Sign in</html>"), "not valid JSON"),
        (Response(200, '{"cabin": "basic", "cabin": "business"}'), "not valid JSON"),
        (Response(200, '{"cabin": NaN}'), "not valid JSON"),
        (Response(200, '{"cabin": "\\ud800"}'), "not valid JSON"),
        (Response(200, "[" * 100 + "]" * 100), "not valid JSON"),
        ({"cabin": "business", "more": "x" * sources.MAX_BYTES}, "larger than 256,000 bytes"),
        (None, "cannot be reached"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_answer_makes_the_rule_ask_with_the_cause(source, answer, cause):
    source.answers["/b/bad"], before = answer, len(source.asked)
    found = judged(booking(source), BASIC, id="bad")
    assert (found.denied, found.tier, found.requirements.on_timeout) == (False, 4, "expire")
    assert cause in found.warnings[0]
    assert len(source.asked) == before + 1


def test_a_slow_source_times_out_and_an_answer_may_have_a_byte_order_mark(source):
    assert (
        "timed out after 0.1s"
        in judged(booking(source, timeout="100ms"), BASIC, id="slow").warnings[0]
    )
    source.answers["/b/bom"] = Response(200, '\ufeff{"cabin": "basic"}\r\n')
    assert judged(booking(source), BASIC, id="bom").denied


@pytest.mark.parametrize(
    "when",
    [
        'has(lookups.booking) && lookups.booking.cabin == "basic"',
        'lookups.?booking.cabin.orValue("") == "basic"',
        '"booking" in lookups',
        "size(lookups) > 0",
        'lookups.exists(name, name == "booking")',
        '["x"].exists(one, one in lookups.booking.tags)',
    ],
)
def test_no_test_for_absence_takes_a_failed_lookup_for_one_that_was_not_wanted(source, when):
    found = judged(booking(source), {**BASIC, "when": when}, id=404)
    assert [rule.outcome for rule in found.rules] == ["broken"]


def test_a_failure_touches_only_the_rules_that_depend_on_it(source):
    lookups = booking(source) | {"other": {"get": source.url + "/b/1"}}
    large = {**BASIC, "when": f"action.arguments.amount > 100 && {BASIC['when']}"}
    other = {"name": "other", "when": 'lookups.other.cabin == "basic"', "tier": 2}
    assert judged(lookups, large, other, id=404, amount=5).tier == 2


def test_a_critical_lookup_that_fails_asks_though_no_rule_reads_it(source):
    assert judged(booking(source), id=404).tier == 1
    assert judged(booking(source, critical=["cabin"]), id=404).causes == ("lookup:booking",)


def test_a_lookup_that_is_not_wanted_is_absent_and_is_not_fetched(source):
    lookups, before = booking(source, when="has(action.arguments.id)"), len(source.asked)
    assert judged(lookups, {**BASIC, "when": f"has(lookups.booking) && {BASIC['when']}"}).tier == 1
    assert judged(lookups, BASIC).rules[0].detail == "'booking' is missing"
    assert len(source.asked) == before


@given(st.text() | st.text("./\\%2eEfF?#@:;&= \r\n", max_size=8))
def test_no_value_chooses_the_host_or_leaves_its_place(value):
    try:
        url = url_for("https://facts.example/v1/{a}/x?q={a}&z=1", lambda _: value or "-")
    except BadAddress:
        assert "." in unquote(value)
        return
    parts = urlsplit(url)
    _, first, segment, last = parts.path.split("/")
    assert (parts.netloc, parts.fragment, first, last) == ("facts.example", "", "v1", "x")
    assert unquote(segment) == (value or "-")
    assert parts.query == f"q={segment}&z=1"


@pytest.mark.parametrize(
    "id", ["..", ".", "../1", "a\\..\\b", "%2e%2e", "", None, ["1"], "x" * 5000]
)
def test_a_value_that_cannot_fill_a_segment_is_never_sent(source, id):
    before = len(source.asked)
    assert judged(booking(source), BASIC, id=id).rules[0].outcome == "broken"
    assert len(source.asked) == before


@pytest.mark.parametrize(
    ("lookup", "problem"),
    [
        ({"get": "https://{action.name}.example/"}, "must not choose the host"),
        ({"get": "https://facts.example{action.name}"}, "must not choose the host"),
        ({"get": "${BASE}{action.name}"}, "must not choose the host"),
        ({"get": "{action.name}"}, "must start with http"),
        ({"get": "file:///etc/{action.name}"}, "must start with http"),
        ({"get": "https://me:pw@facts.example/"}, "nor a login"),
        ({"get": "https://facts.example/?{action.name}=1"}, "must not name a query's parameter"),
        ({"get": "https://facts.example/{action.name"}, "a brace is unmatched"),
        ({"get": "https://facts.example/{acton.name}"}, "did you mean 'action'"),
        ({"get": "https://facts.example/{lookups.b.id}"}, "move that one above it"),
        ({"get": "https://facts.example/{lookups.c.id}"}, "no lookup 'c'"),
        ({"get": "https://x.example/", "headers": {"A": "{agent}"}}, "nothing from a request"),
        ({"get": "https://x.example/", "timeout": "1m"}, "at most 30s"),
        ({"get": "https://x.example/", "call": "os:getcwd"}, "either get"),
        ({"call": "os:sep"}, "must name a function"),
        ({"call": lambda a, b, c: 1}, "takes 'c'"),
    ],
)
def test_a_lookup_that_could_never_be_safe_is_refused_when_it_is_read(lookup, problem):
    with pytest.raises(ValueError, match=problem):
        Policy(lookups={"a": lookup, "b": {"get": "https://facts.example/"}})


def test_the_environment_fills_urls_and_headers_and_a_request_cannot_name_it(source, monkeypatch):
    token = "tok_8fK2mQ9xLp4Zr7Vb"
    source.answers["/b/%24%7BTOKEN%7D"] = lambda headers: {"echo": f"got {headers['x-auth']} ok"}
    lookup = {"get": "${BASE}/b/{action.arguments.id}", "headers": {"X-Auth": "${TOKEN}"}}
    policy = InlinePolicy(Policy(default_tier=1, lookups={"booking": lookup}))
    decide = partial(
        policy.decide,
        {"options": [{"name": "go"}]},
        action={"name": "go", "arguments": {"id": "${TOKEN}"}},
    )
    monkeypatch.setenv("BASE", source.url)
    assert "TOKEN is not set" in decide().lookups["booking"].problem
    monkeypatch.setenv("TOKEN", token + "\n")
    assert decide().lookups["booking"].value == {"echo": "got [masked] ok"}
    assert source.asked[-1][1]["x-auth"] == token


def test_one_answers_cookie_is_not_sent_with_the_next(source):
    source.answers["/b/cookie"] = Response(200, {"cabin": "x"}, {"Set-Cookie": "who=ann; Path=/"})
    for _ in range(2):
        assert judged(booking(source), BASIC, id="cookie").tier == 1
    assert "cookie" not in source.asked[-1][1]


async def later(action):
    await asyncio.sleep(0)
    return {"cabin": action.arguments["cabin"]}


@pytest.mark.parametrize(
    "call",
    [
        lambda action, snapshot: {"cabin": action.arguments.pop("cabin")},
        lambda a, s: {"cabin": a.arguments["cabin"] + s.facts.get("none", "")},
        lambda *given: {"cabin": given[0].arguments["cabin"]},
        lambda action, lookups: {"cabin": lookups["first"]},
        lambda *, request: {"cabin": request.action.arguments["cabin"]},
        later,
    ],
)
def test_a_function_gets_copies_of_what_it_asks_for(call):
    lookups = {"first": {"call": lambda: "basic"}, "booking": {"call": call}}
    rule = {**BASIC, "when": "lookups.booking.cabin == action.arguments.cabin"}
    assert judged(lookups, rule, cabin="basic").denied


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: {}["hunter2"], "its function raised KeyError"),
        (lambda: sys.exit("hunter2"), "its function raised SystemExit"),
        (lambda: {"cabin": object()}, "its answer is not JSON"),
        (lambda: "x" * 300_000, "larger than"),
        (lambda: asyncio.sleep(60), "timed out"),
        (lambda lookups: {"cabin": "business"}, "the lookup 'first' failed"),
    ],
)
def test_a_function_that_gives_no_value_makes_the_rule_ask(call, cause):
    lookups = {"first": {"call": lambda: 1 / 0}, "booking": {"call": call, "timeout": "200ms"}}
    [warning] = judged(lookups, BASIC).warnings
    assert cause in warning
    assert "hunter2" not in warning


def test_a_function_that_never_returns_cannot_take_every_thread(monkeypatch):
    monkeypatch.setattr(sources, "_MOST_OVERDUE", 2)
    wake = threading.Event()
    lookups = {"booking": {"call": lambda: wake.wait(60) and {"cabin": "basic"}, "timeout": "60ms"}}
    causes = [judged(lookups, BASIC).rules[0].detail for _ in range(3)]
    assert ["timed out" in cause for cause in causes] == [True, True, False]
    assert "have not returned" in causes[2]
    wake.set()
    until(lambda: judged(lookups, BASIC).denied)
