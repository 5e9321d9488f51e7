"""Remembered denials, limits, pauses and pacing, across two workers."""

import getpass
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from signoff import ConfigError, Conflict, InlinePolicy, load_policies
from signoff.cli import pauses
from signoff.store import keys
from tests.support.slack_server import SlackServer
from tests.support.stack import Stack
from tests.support.waiting import until

ALICE = "U01ALICE"
CONFIG = """
roles: {finance: [U01ALICE]}
policies:
  asks: {approval: {channel: C0ASKS, role: finance}}
  forgetful: {remember_denials: off, approval: {channel: C0ASKS, role: finance}}
  auto: {default_tier: 1, approval: {role: finance}}
  lenient: {approval: {channel: C0ASKS, role: finance, timeout: 5s, on_timeout: approve}}
  summed:
    default_tier: 1
    limits: [{name: hourly, when: 'action.name == "refund"', sum: amount, max: 1000, window: 1h}]
  exact:
    default_tier: 1
    limits: [{name: cents, sum: amount, max: 0.3, window: 1h, per: agent}]
  counted:
    default_tier: 1
    limits: [{name: burst, max: 2, window: 2s, per: agent}]
  clerks:
    default_tier: 1
    limits: [{name: own, when: 'action.persona == "clerk"', sum: pay.amount, max: 10, window: 1h}]
  tiers:
    rules: [{name: urgent, when: 'action.name == "urgent"', tier: 4}]
    approval: {channel: C0BUSY, role: finance}
  notices: {default_tier: 2, approval: {channel: C0NOTICES}}
  busy_notices: {default_tier: 2, approval: {channel: C0BUSY}}
  model: {chooser: llm, default_tier: 1}
"""


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("stack"), CONFIG, SIGNOFF_MODEL_CALLS_PER_MINUTE=3) as stack:
        second = stack.spawn("worker")
        stack.start()
        second.logged("worker ready")
        yield stack
        assert '"level": "error"' not in stack.logs


def governed(stack, decision):
    return stack.until(decision, lambda d: d.ended or d.status == "waiting")


def try_(stack, *arguments, **request):
    return governed(stack, stack.submit(*arguments, **request))


def deny(stack, card):
    answer = {"Reason": "No.", "What should it do instead?": "Apologise"}
    stack.user(ALICE).submit(stack.user(ALICE).open(card, "Deny"), answer)


def test_a_persons_denial_is_repeated_without_a_new_card(stack):
    first, card = stack.ask("asks", "refund", {"a": 5, "b": 1}, agent="pushy", key="1")
    deny(stack, card)

    again = try_(stack, "asks", "refund", {"b": 1, "a": 5.0}, agent="pushy", key="2")

    assert (again.status, again.reason) == ("denied", stack.ended(first).reason)
    assert (again.instead, again.repeats) == ("Apologise", first.id)
    assert try_(stack, "asks", "refund", {"a": 6, "b": 1}, agent="pushy").status == "waiting"
    stack.ask("asks", "refund", {"a": 5, "b": 1}, agent="another")
    assert stack.slack.cards(again.id) == []
    [key] = stack.redis.keys("signoff:denied:*")
    assert 3500 < stack.redis.ttl(key) <= 3600


def test_remembering_can_be_turned_off(stack):
    _, card = stack.ask("forgetful", "refund", agent="pushy")
    deny(stack, card)
    assert try_(stack, "forgetful", "refund", agent="pushy").status == "waiting"


def test_a_hundred_racing_refunds_of_99_under_1000_approve_ten(stack):
    for odd in ({"amount": -500}, {}, {"amount": "lots"}):
        assert "missing, negative or not a number" in try_(stack, "summed", "refund", odd).reason

    submitted = [stack.submit("summed", "refund", {"amount": 99}) for _ in range(100)]

    endings = [governed(stack, decision) for decision in submitted]
    assert Counter(d.status for d in endings) == {"approved": 10, "waiting": 90}
    assert all("the limit 'hourly' of 1000 in 1h" in d.reason for d in endings if not d.approved)
    assert try_(stack, "summed", "refund", {"amount": 10}).approved
    assert try_(stack, "summed", "note").approved


def test_sums_are_exact_and_can_be_kept_for_each_agent(stack):
    amounts = (0.1, "0.2", 1e-30)
    for agent in ("one", "two"):
        found = [try_(stack, "exact", "pay", {"amount": n}, agent=agent).approved for n in amounts]
        assert found == [True, True, False]


def test_a_limit_makes_room_again_as_its_window_moves(stack):
    three = [stack.submit("counted", "ping", agent="chatty") for _ in range(3)]
    endings = [governed(stack, decision) for decision in three]
    assert [d.approved for d in endings].count(True) == 2
    last = max(d.ended_at for d in endings if d.approved)
    until(lambda: datetime.now(UTC) > last + timedelta(seconds=2))
    assert try_(stack, "counted", "ping", agent="chatty").approved


def test_a_limit_judges_the_action_as_it_would_run(stack):
    def pay(arguments):
        return try_(
            stack, "clerks", "pay", arguments, options=[{"name": "pay", "persona": "clerk"}]
        )

    assert not pay({"pay": {"amount": 11}}).approved, "the persona comes from the option"
    assert not pay({"pay": {"amount": 11}, "pay.amount": 0}).approved
    assert pay({"pay": {"amount": 10}}).approved


@pytest.mark.parametrize("total", ["0.3 last", None], ids=["kept", "expired first"])
def test_all_that_has_lapsed_makes_room_and_no_more(stack, total):
    agent = f"lapsed-{total}"
    ledger = keys.limit("exact", "cents", "amount", agent)
    stack.redis.zadd(ledger, {f"0.0001 {n}": n for n in range(3000)})
    if total:
        stack.redis.set(f"{ledger}:total", total)

    found = [try_(stack, "exact", "pay", {"amount": n}, agent=agent).approved for n in (0.3, 0.01)]

    assert found == [True, False]


def test_a_policy_that_needs_shared_state_is_refused_in_process(stack):
    policies = load_policies(stack.config_file)
    assert InlinePolicy(policies["forgetful"]).decide({"options": []}).status == "abstained"
    with pytest.raises(ConfigError, match="on the workers"):
        InlinePolicy(policies["summed"])


@pytest.mark.parametrize(
    ("scope", "spared"),
    [
        (["--agent", "held"], ("auto", "free")),
        (["--policy", "auto"], ("counted", "held")),
        ([], None),
    ],
)
def test_a_pause_stops_automatic_approvals_and_claims(stack, scope, spared):
    earlier = try_(stack, "auto", "go", agent="held")
    stack.cli("pause", *scope, "--reason", "An incident")

    held = try_(stack, "auto", "go", agent="held")
    assert (held.status, "is paused: An incident" in held.reason) == ("waiting", True)
    with pytest.raises(Conflict, match="paused"):
        stack.client.claim(earlier.id, earlier.action)
    assert not spared or try_(stack, spared[0], "go", agent=spared[1]).approved

    stack.cli("resume", *scope)
    assert stack.client.claim(earlier.id, earlier.action).claim
    assert try_(stack, "auto", "go", agent="held").approved


def test_a_pause_works_in_a_container_whose_user_has_no_name(stack, monkeypatch):
    monkeypatch.setenv("SIGNOFF_REDIS_URL", stack.url)
    monkeypatch.setattr(getpass, "getuser", lambda: {}["uid not found"])
    pauses.pause(agent="contained")
    assert stack.redis.hdel(keys.PAUSES, "the agent contained")


def test_a_pause_stops_a_time_out_from_approving(stack):
    decision, _ = stack.ask("lenient", "go")
    stack.redis.hset("signoff:pauses", f"the agent {decision.agent}", '{"agent": "it"}')
    assert stack.ended(decision).status == "expired"


def test_the_cap_on_model_calls_is_shared_by_all_workers(stack):
    submitted = [stack.submit("model", options=[{"name": "go"}]) for _ in range(8)]
    until(lambda: stack.redis.zcard("signoff:line:model") == 5 and len(stack.claude.requests) == 3)
    assert stack.redis.llen("llm") == 0

    stack.redis.delete("signoff:gate:model:calls")  # As if the minute had passed.

    until(lambda: sum(stack.client.get(d.id).ended for d in submitted) == 6)
    assert (len(stack.claude.requests), stack.redis.zcard("signoff:line:model")) == (6, 2)


@pytest.mark.parametrize(("waited", "ahead"), [(0, "usual"), (60, "urgent"), (60, "usual")])
def test_a_notice_that_has_waited_long_passes_questions_unless_they_are_tier_4(
    stack, waited, ahead
):
    line, posted = keys.line("post:C0BUSY"), len(stack.slack.messages)
    stack.redis.set("signoff:gate:post:shut", 1)
    questions = [stack.submit("tiers", ahead, agent=f"{ahead}-{waited}-{n}") for n in range(8)]
    notice = stack.submit("busy_notices", "note")
    until(lambda: stack.redis.zcard(line) == 9)
    stack.redis.zincrby(line, -waited, stack.redis.zrange(line, -1, -1)[0])
    stack.redis.delete(keys.had_turn("post:C0BUSY", 3), "signoff:gate:post:shut")

    for decision in (*questions, notice):
        stack.until(decision, lambda d: d.delivery and d.delivery.state == "delivered")
    place = [notice.id in card.text for card in stack.slack.messages[posted:]].index(True)
    assert (place < 4) == ((waited, ahead) == (60, "usual"))


def test_posts_keep_to_slacks_pace_with_tier_4_first_and_notices_in_a_digest(tmp_path):
    with Stack(
        tmp_path, CONFIG, slack=SlackServer(rate_limits=True), SIGNOFF_SLACK_PACE=None
    ) as stack:
        stack.worker("--queues", "propose,approve")
        usual = [stack.waiting(stack.submit("tiers", "usual")) for _ in range(5)]
        urgent = stack.waiting(stack.submit("tiers", "urgent"))
        notices = [stack.ended(stack.submit("notices", "note", {"n": n})) for n in range(40)]
        for worker in [stack.spawn("worker", "--queues", "notify") for _ in range(2)]:
            worker.logged("worker ready")
        line = "signoff:line:post:C0BUSY"
        until(lambda: stack.redis.zcard(line) >= 2)
        last = stack.redis.zrange(line, -1, -1)[0].decode().partition(":")[0]
        stack.client.cancel(last)

        for decision in (*(one for one in usual if one.id != last), urgent, *notices):
            stack.until(decision, lambda d: d.delivery.state == "delivered")

        cards = [m for m in stack.slack.messages if m.channel == "C0BUSY"]
        assert len(cards) == 5, "the cancelled one is never posted"
        assert any(urgent.id in card.text for card in cards[:2]), "one may have left already"
        told = [m.text for m in stack.slack.messages if m.channel == "C0NOTICES"]
        assert len(told) <= 4
        assert all(any(notice.id in text for text in told) for notice in notices)
        assert not stack.slack.throttled
