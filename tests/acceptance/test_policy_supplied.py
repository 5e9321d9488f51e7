"""`policy eval` and `policy test` take the lookups and the run's history, and fetch nothing."""

import json
import re
from pathlib import Path

import pytest

from signoff.errors import ConfigError, InvalidRequest
from tests.acceptance.test_policy_commands import _own_folder, evaluate, run_cases  # noqa: F401
from tests.support.loopback import LoopbackServer, Response

CONFIG = """
roles: {desk: [ann]}
policies:
  refunds:
    default_tier: 1
    mask: [passport]
    approval: {role: desk, channel: C0DESK}
    lookups:
      booking: {when: 'has(action.arguments.id)', get: 'SOURCE/{action.arguments.id}'}
    limits:
      - {name: each, when: has(lookups.booking), per: lookups.booking.owner, max: 2, window: 1h}
    rules:
      - name: basic
        when: has(lookups.booking) && lookups.booking.cabin == "basic"
        deny: Basic economy is final.
      - name: once
        description: A [red]second[/] refund
        when: earlier.exists(e, e.status == "approved" && e.created_at < now)
        tier: 3
        channel: C0TWICE
      - {name: night, when: 'now.getHours("UTC") < 6 && run != "x"', tier: 3, shadow: true}
      - {name: reads, when: 'action.name == "get"', tier: 1, sample: 0.999}
"""
CHANGE = {"name": "change", "arguments": {"id": "A1"}}
BASIC, FLEX = ({"booking": {"cabin": cabin, "owner": "kim"}} for cabin in ("basic", "flex"))


@pytest.fixture(scope="module")
def config():
    asked = []
    source = LoopbackServer(lambda *request: asked.append(request) or Response(200, {}))
    yield CONFIG.replace("SOURCE", source.url)
    source.stop()
    assert asked == []


def tried(config, *flags, **request):
    done = evaluate("--json", *flags, config=config, **{"action": CHANGE, "run": "r", **request})
    assert done.exit_code == 0, done.stderr
    return done.rows[0]


def test_lookups_come_from_a_flag_a_file_or_the_input(config):
    Path("basic.json").write_bytes(b"\xef\xbb\xbf\r\n" + json.dumps(BASIC).encode() + b"\r\n")
    assert tried(config, "--lookups", json.dumps(BASIC))["outcome"] == "deny"
    assert tried(config, lookups=FLEX)["outcome"] == "approve"
    assert tried(config, "--lookups", "basic.json", lookups=FLEX)["outcome"] == "deny"


def test_a_lookup_that_is_not_given_asks_and_says_how_to_give_it(config):
    found = tried(config)
    assert (found["outcome"], found["rules"][0]["absent"]) == ("ask", [])
    assert "'booking' was not given; give it with --lookups" in found["rules"][0]["detail"]


def test_a_lookup_whose_when_is_false_is_absent_though_given(config):
    found = tried(config, action={"name": "change"}, lookups=BASIC)
    assert (found["outcome"], found["lookups"]) == ("approve", {})


@pytest.mark.parametrize(
    ("more", "outcome"),
    [
        ({}, "approve"),
        ({"run": None}, "ask"),
        ({"run": None, "earlier": []}, "approve"),
        ({"run": None, "earlier": [{"action": "refund"}]}, "ask"),
        ({"earlier": [{"action": {"name": "refund"}, "status": "denied"}]}, "approve"),
        ({"earlier": [{"action": "refund", "created_at": "8000-01-01"}]}, "approve"),
    ],
)
def test_a_run_is_empty_unless_its_history_is_given(config, more, outcome):
    assert tried(config, lookups=FLEX, **more)["outcome"] == outcome


def test_bad_input_names_its_place_and_the_fix(config):
    done = evaluate("--lookups", '{"bookin": 1}', config=config, action=CHANGE)
    assert (done.exit_code, "did you mean 'booking'" in done.stderr) == (2, True)
    for flag, value, problem in [
        ("--lookups", "[1]", "--lookups: must be an object"),
        ("--lookups", "nowhere.json", "takes JSON, or the name of a file"),
        ("--earlier", "[{", "--earlier: malformed JSON"),
        ("--earlier", '[{"action": "a", "status": "ok"}]', r"--earlier\[0\].status: must be"),
    ]:
        with pytest.raises(InvalidRequest, match=problem):
            evaluate(flag, value, config=config, action=CHANGE)


def test_eval_shows_descriptions_shadows_owners_and_the_channel(config):
    request = {"action": CHANGE, "run": "r", "lookups": FLEX, "earlier": [{"action": "refund"}]}
    shown = evaluate("--now", "2026-01-31T03:00", config=config, **request).stdout
    for words in ("[red]second[/]", "shadow: would ask", 'for "kim"', "in C0TWICE", 'run is "r"'):
        assert words in shown


def test_a_sample_is_drawn_only_if_its_share_is_all(config):
    request = {"action": {"name": "get"}, "run": "r"}
    assert "reads: 99.9% go to a person" in evaluate(config=config, **request).stdout
    assert tried(config.replace("0.999", "1"), **request)["outcome"] == "ask"


@pytest.mark.parametrize("flags", [(), ("--json",)])
def test_what_is_supplied_is_masked_with_its_copies_and_its_pieces(config, flags):
    config = config.replace("booking.owner", "booking.passport.substring(2)")
    config += "      - {name: peek, when: 'metadata.note != goal', tier: 2}\n"
    shown = evaluate(
        *flags,
        config=config,
        action=CHANGE,
        goal="find NO12345678",
        metadata={"note": "and SE87654321"},
        lookups={"booking": {"cabin": "flex", "passport": "NO12345678"}},
        earlier=[{"action": {"name": "book", "arguments": {"passport": "SE87654321"}}}],
    ).stdout
    assert "find [masked]" in shown
    assert not re.search("12345678|87654321", shown)


def test_cases_take_both_beside_the_request_inside_it_or_from_the_top(config):
    text = """
policy: refunds
now: 2026-01-31T12:00:00Z
lookups: {booking: {cabin: flex, owner: kim}}
earlier: []
x-change: &change {action: {name: change, arguments: {id: A1}}}
cases:
  - {name: top, request: *change, expect: {outcome: approve, shadows: []}}
  - {name: beside, request: *change, lookups: {booking: {cabin: basic}}, expect: deny}
  - name: inside
    request: {<<: *change, earlier: [{action: refund, created_at: 2026-01-31T11:00:00Z}]}
    expect: {outcome: ask, rules: [once]}
  - name: shadow
    now: 2026-01-31T03:00:00Z
    request: *change
    expect: {outcome: approve, rules: [], shadows: [night]}
  - {name: none, request: *change, lookups: {}, expect: approve}
"""
    *cases, _ = run_cases(text, "--json", config=config).rows
    assert [case["passed"] for case in cases] == [True, True, True, True, False]
    assert "was not given" in cases[-1]["reason"]
    with pytest.raises(ConfigError, match=r"line 9: cases\[1\].*did you mean 'booking'"):
        run_cases(text.replace("{booking: {cabin: basic", "{bookin: {cabin: basic"), config=config)
    with pytest.raises(ConfigError, match=r"cases\[4\].lookups: has no value"):
        run_cases(text.replace("lookups: {},", "lookups: ,"), config=config)
    with pytest.raises(ConfigError, match="in the request too"):
        run_cases(text.replace("inside", "inside\n    earlier: []"), config=config)
