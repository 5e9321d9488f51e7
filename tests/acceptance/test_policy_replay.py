"""`policy replay` on what real workers decided with lookups, runs, samples and rechecks.

The history is made once. Then the worker and the source are stopped, and each test replays it.
"""

import json
import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from types import SimpleNamespace

import pytest

from signoff import Action, load_policies
from signoff.machine import answers
from signoff.policies.people import Person
from signoff.store import answering, keys
from signoff.store.decisions import Store
from tests.acceptance.test_policy_commands import _own_folder, replay, signoff  # noqa: F401
from tests.support.loopback import LoopbackServer, Response
from tests.support.stack import Stack

ONCE = 'earlier.exists(e, e.action.name == "refund" && e.status == "approved")'
CONFIG = f"""
roles: {{desk: [ann]}}
policies:
  facts:
    default_tier: 1
    mask: [passport]
    approval: {{role: desk}}
    lookups:
      booking:
        when: has(action.arguments.id)
        get: SOURCE/v1/{{action.arguments.id}}?api_key=written-in-the-file
        critical: [cabin]
    checks: {{custom: [{{name: valid, require: 'lookups.booking.passport != "VOID0000"'}}]}}
    rules:
      - {{name: basic, when: 'lookups.booking.cabin == "basic"', deny: Never.}}
      - {{name: abroad, when: '!lookups.booking.passport.startsWith("NO")', tier: 3}}
      - {{name: first, when: 'lookups.booking.cabin == "first"', tier: 3}}
  owners:
    default_tier: 1
    mask: [passport]
    approval: {{role: desk}}
    lookups: {{booking: {{get: 'SOURCE/v1/{{action.arguments.id}}'}}}}
    limits:
      - {{name: each, per: lookups.booking.cabin, max: 2, window: 1h}}
      - {{name: holder, per: lookups.booking.passport, max: 1, window: 1h}}
  race:
    default_tier: 1
    approval: {{role: desk}}
    rules: [{{name: once, when: '{ONCE}', tier: 3}}]
  waits:
    approval: {{role: desk}}
    rules: [{{name: twice, when: '{ONCE}', deny: Once is enough.}}]
  free: {{default_tier: 1, rules: []}}
  after: {{default_tier: 2, rules: []}}
  reads:
    approval: {{role: desk}}
    rules: [{{name: reads, when: 'true', tier: 1, sample: 0.5}}]
  changed:
    approval: {{role: desk}}
    rules: [] # later
"""
LATER = """[{name: no-purge, when: 'action.name == "purge"', deny: No.},
      {name: wipes, when: 'action.name == "wipe"', tier: 4}]"""
BOOKINGS = {
    "flex": {"cabin": "flex", "passport": "NO111111", "paid": 10},
    "flex2": {"cabin": "flex", "passport": "NO222222", "paid": 900},
    "basic": {"cabin": "basic", "passport": "NO333333", "paid": 10},
    "first": {"cabin": "first", "passport": "NO444444", "paid": 10},
    "abroad": {"cabin": "flex", "passport": "SE555555", "paid": 10},
    "numeric": {"cabin": "flex", "passport": 666666, "paid": 10},
}
ANN = Person("ann", "cli")


def booking(verb, path, headers, body):
    found = BOOKINGS.get(path.partition("?")[0].rpartition("/")[2])
    return Response(200, found) if found else Response(503, "down")


def make_history(stack, store, worker):
    def judged(*arguments, **request):
        decision = stack.submit(*arguments, **request)
        return stack.until(decision, lambda d: d.evaluation is not None)

    def approve(decision):
        answering.answer(store, decision.id, lambda d, now: answers.approve(d, ANN, now))

    made = {name: judged("facts", "change", {"id": name}) for name in [*BOOKINGS, "down"]}
    made["edited"] = edited = judged("facts", "change", {"id": "first"})
    edit = Action(name="change", arguments={"id": "basic"})
    answering.answer(store, edited.id, lambda d, now: answers.modify(d, ANN, now, action=edit))
    assert stack.ended(edited).status == "denied"
    ids = ("flex", "flex", "flex2", "abroad", "basic")
    made["owners"] = [judged("owners", "change", {"id": name}) for name in ids]

    with ThreadPoolExecutor(12) as pool:
        for name in ("race", "free"):
            racing = [pool.submit(judged, name, "refund", agent=name, run="r") for _ in range(12)]
            made[name] = [one.result() for one in racing]
    made["after"] = judged("after", "refund", agent="free", run="r")
    made["elsewhere"] = judged("after", "refund", agent="other", run="r")
    paid = judged("after", "pay", {"pin": "90817263"}, agent="p", run="r")
    made["steps"] = [judged("after", "look", agent="p", run="r")]
    stack.client.claim(paid.id, paid.action)
    made["steps"].append(judged("after", "look", agent="p", run="r"))
    stack.client.outcome(paid.id, True)
    made["steps"].append(judged("after", "look", agent="p", run="r"))
    made["reads"] = [judged("reads", "get", {"n": n}, agent="a") for n in range(24)]

    one, made["second"] = (judged("waits", "refund", {"n": n}, agent="w", run="r") for n in (1, 2))
    approve(one)
    approve(made["second"])
    assert stack.ended(made["second"]).status == "denied"

    made["purge"], made["wipe"] = judged("changed", "purge"), judged("changed", "wipe")
    stack.config_file.write_text(stack.config_file.read_text().replace("[] # later", LATER))
    worker.popen.send_signal(signal.SIGHUP)
    assert stack.ended(made["purge"]).status == "denied"
    stack.until(made["wipe"], lambda decision: decision.tier == 4)
    return made


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    source = LoopbackServer(booking)
    config = CONFIG.replace("SOURCE", source.url)
    with Stack(tmp_path_factory.mktemp("replay"), config, slack=False) as stack:
        store, worker = Store(stack.url), stack.worker()
        try:
            made = make_history(stack, store, worker)
        finally:
            source.stop()
            store.close()
        worker.kill()
        yield SimpleNamespace(stack=stack, config=stack.config_file.read_text(), **made)


@pytest.fixture
def past(history, monkeypatch):
    monkeypatch.setenv("SIGNOFF_REDIS_URL", history.stack.url)
    return history


def changed(past, policy, old, new, *flags):
    """The summary, and each change by its decision's id."""
    assert old in past.config
    config = past.config.replace(old, new)
    done = signoff("policy", "replay", "--json", "--policy", policy, *flags, config=config)
    assert done.exit_code == 0, done.stderr
    return done.rows[-1], {row["id"]: row for row in done.rows[:-1]}


def with_rule(past, when):
    old = "      - {name: first,"
    return changed(past, "facts", old, f"      - {{name: new, when: '{when}', tier: 3}}\n{old}")


@pytest.mark.parametrize("more", ["", "people: {ann: [U0ANN]}"])
def test_the_same_rules_show_no_difference_and_nothing_is_written(past, more):
    assert Counter(one.status for one in past.race) == {"approved": 1, "waiting": 11}
    assert {one.status for one in past.reads} == {"approved", "waiting"}
    assert [one.approved for one in past.owners] == [True, False, True, False, True]
    assert past.numeric.evaluation.rules[0].outcome == "broken"
    writes = past.stack.redis.info("persistence")["rdb_changes_since_last_save"]

    changes, summary = replay(past.config + more)

    assert (changes, summary["replayed"]) == ([], len(past.stack.decisions()))
    assert (summary["never_fetched"], summary["masked"], summary["undrawn"]) == (0, 0, 0)
    assert past.stack.redis.info("persistence")["rdb_changes_since_last_save"] == writes


def test_a_new_rule_reads_the_stored_lookups_beside_masked_ones(past):
    summary, found = with_rule(past, "has(lookups.booking) && lookups.booking.paid > 100")
    assert (list(found), summary["masked"]) == ([past.flex2.id], 0)


def test_an_edited_decisions_first_round_has_its_own_lookups(past):
    _, found = changed(past, "facts", '== "first"', '== "none"')
    kinds = {name: row["kind"] for name, row in found.items()}
    assert kinds == {past.first.id: "no_longer_asked", past.edited.id: "edited_now_approved"}


def test_a_new_rule_is_never_judged_on_the_marker(past):
    summary, found = with_rule(past, 'lookups.booking.passport == "XX000000"')
    assert (set(found), summary["never_fetched"]) == ({past.flex.id, past.flex2.id}, 0)
    assert summary["masked"] >= 2
    assert "kept only masked" in found[past.flex.id]["reason"]
    assert with_rule(past, 'action.name == "x" && lookups.booking.passport == "X"')[1] == {}


def test_a_rule_on_a_masked_value_keeps_its_result_when_its_effect_changes(past):
    _, found = changed(past, "facts", """("NO")', tier: 3""", """("NO")', deny: No.""")
    assert found[past.abroad.id]["kind"] == "now_denied"
    assert past.flex.id not in found


def test_a_lookup_that_is_new_or_has_moved_was_never_fetched(past):
    summary, found = changed(past, "owners", "/v1/", "/v2/")
    assert summary["never_fetched"] == 5
    assert (
        "'booking' was never fetched: its source has changed" in found[past.owners[0].id]["reason"]
    )

    new = "after: {lookups: {user: {get: 'http://127.0.0.1:9/', critical: [id]}}, "
    config = past.config.replace("after: {", new)
    shown = " ".join(signoff("policy", "replay", config=config).stdout.split())
    assert "6 decisions would ask here for want of a lookup that was never fetched" in shown
    assert "had no such lookup" in shown


def test_limits_are_filled_again_for_each_owner(past):
    _, found = changed(past, "owners", "cabin, max: 2", "cabin, max: 3")
    assert list(found) == [past.owners[3].id]


def test_a_new_once_a_run_rule_leaves_the_first_of_twelve(past):
    rule = f"rules: [{{name: once, when: '{ONCE}', tier: 3}}]"
    _, found = changed(past, "free", "1, rules: []", f"1, {rule}")
    first = min(past.free, key=lambda one: one.ended_at)
    assert set(found) == {one.id for one in past.free} - {first.id}

    since = past.after.created_at.isoformat()
    _, found = changed(past, "after", "2, rules: []", f"2, {rule}", "--since", since)
    assert list(found) == [past.after.id]


@pytest.mark.parametrize(("step", "execution"), [(0, "null"), (1, '"unknown"'), (2, '"succeeded"')])
def test_earlier_has_real_arguments_and_the_execution_of_that_time(past, step, execution):
    paid = 'e.action.name == "pay" && e.action.arguments.pin == "90817263"'
    when = f"earlier.exists(e, {paid} && e.execution == {execution})"
    _, found = changed(
        past, "after", "2, rules: []", f"2, rules: [{{name: n, when: '{when}', tier: 3}}]"
    )
    assert list(found) == [past.steps[step].id]


def test_a_reworded_rule_sees_the_race_as_it_went_whatever_its_stamps_say(past):
    winner = next(one for one in past.race if one.approved)
    trail = keys.audit(winner.id)
    line = past.stack.redis.lindex(trail, 2)
    first = min(one.expires_at for one in past.race if one.expires_at) - timedelta(minutes=15)
    late = max(first, datetime.fromisoformat(json.loads(line)["at"])) + timedelta(microseconds=1)
    past.stack.redis.lset(trail, 2, json.dumps(json.loads(line) | {"at": late.isoformat()}))
    try:
        assert changed(past, "race", "earlier.exists(e, ", "earlier.exists(e,  ")[1] == {}
    finally:
        past.stack.redis.lset(trail, 2, line)


def test_a_recheck_is_replayed_and_counts_as_what_happened(past):
    assert changed(past, "waits", "earlier.exists(e, ", "earlier.exists(e,  ")[1] == {}
    _, found = changed(past, "waits", "deny: Once is enough.", "tier: 3")
    assert [(name, row["kind"]) for name, row in found.items()] == [(past.second.id, "now_asked")]
    _, found = changed(past, "changed", LATER, "[]")
    assert (found[past.purge.id]["before"]["outcome"], found[past.wipe.id]["before"]["tier"]) == (
        "deny",
        4,
    )


def test_rules_read_the_time_of_the_judgment_as_now(past):
    when = f'now <= timestamp("{past.flex.ended_at.isoformat()}")'
    assert list(with_rule(past, when)[1]) == [past.flex.id]


def test_without_the_key_nothing_is_drawn_and_none_is_made(past):
    redis = past.stack.redis
    key = redis.getdel(keys.SECRET)
    try:
        assert replay(past.config, "--policy", "reads")[1]["undrawn"] == 24
        assert not redis.exists(keys.SECRET)
    finally:
        redis.set(keys.SECRET, key)


def test_without_the_old_policys_text_no_source_is_taken_for_the_same(past):
    redis, name = past.stack.redis, load_policies(past.stack.config_file)["owners"].fingerprint
    text = redis.hget(keys.TEXTS, name)
    redis.hset(keys.TEXTS, name, "{")
    try:
        assert changed(past, "owners", "max: 2", "max: 3")[0]["never_fetched"] == 5
    finally:
        redis.hset(keys.TEXTS, name, text)
