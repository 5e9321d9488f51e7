"""Agents take turns in every queue, at the model and in Slack."""

import json
import threading
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from signoff.store import keys
from signoff.store.messages import contents, stamp_of
from tests.support.claude_server import error
from tests.support.loopback import Response
from tests.support.stack import Stack
from tests.support.waiting import until

ALICE = "U01ALICE"
GO = {"action": {"name": "go", "arguments": {}}, "explanation": "Why not."}
CONFIG = """
roles: {finance: [U01ALICE]}
policies:
  model: {chooser: llm, default_tier: 1}
  impatient: {chooser: llm, default_tier: 1, retry_for: 2s}
  asks:
    rules: [{name: urgent, when: 'action.name == "urgent"', tier: 4}]
    approval: {channel: C0BUSY, role: finance}
  elsewhere: {approval: {channel: C0OTHER, role: finance}}
  named: {approval: {channel: '#refunds', role: finance}}
  lenient: {approval: {channel: C0BUSY, role: finance, timeout: 1s, on_timeout: approve}}
"""


@pytest.fixture
def stack(tmp_path):
    with Stack(tmp_path, CONFIG) as stack:
        stack.claude.default = GO
        yield stack


@pytest.fixture(scope="module")
def idle(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("idle"), CONFIG) as stack:
        yield stack


def choose(stack, agent, count=1, policy="model"):
    request = {"options": [{"name": "go"}], "agent": agent, "goal": f"for-{agent}"}
    return [stack.submit(policy, **request) for _ in range(count)]


def queued(stack, queue="propose"):
    """Front first."""
    return stack.redis.lrange(queue, 0, -1)[::-1]


def ids(messages):
    return [contents(raw)[0] for raw in messages]


def as_a_released_client(stack, agent):
    """Its message goes to the back, with a stamp and no turn."""
    with stack.redis.pipeline() as aside:
        aside.rename("propose", "aside").execute(raise_on_error=False)
    [decision] = choose(stack, agent)
    if stack.redis.exists("aside"):
        stack.redis.rpoplpush("propose", "aside")
        stack.redis.rename("aside", "propose")
    return decision


def test_a_quiet_agent_goes_to_the_front_and_two_busy_ones_alternate(idle):
    idle.redis.flushall()
    first = choose(idle, "first", 150)
    idle.redis.rpop("propose", 10)
    [quiet] = choose(idle, "quiet")
    assert ids(queued(idle))[0] == quiet.id

    second = choose(idle, "second", 100)

    pairs = [decision.id for pair in zip(first[10:], second, strict=False) for decision in pair]
    assert ids(queued(idle)) == [quiet.id, *pairs, *(decision.id for decision in first[110:])]


def test_a_stream_of_new_agents_does_not_starve_a_busy_one(idle):
    idle.redis.flushall()
    busy = {decision.id for decision in choose(idle, "busy", 20)}
    served = []
    for number in range(30):
        choose(idle, f"new-{number}")
        served += ids([idle.redis.rpop("propose")])
    assert len(busy.intersection(served)) >= 3


def test_released_clients_are_neither_starved_nor_in_the_way(idle):
    idle.redis.flushall()
    old = [as_a_released_client(idle, "old") for _ in range(10)]
    [quiet] = choose(idle, "quiet")
    assert ids(queued(idle)).index(quiet.id) == 1

    busy = choose(idle, "busy", 30)

    order = ids(queued(idle))
    assert order.index(old[-1].id) < order.index(busy[-1].id)


@given(st.lists(st.sampled_from(["a", "a", "a", "b", "b", "c", "old", "pop"]), max_size=30))
def test_no_waiting_message_is_dropped_or_looks_lost_and_an_agent_keeps_its_order(idle, moves):
    idle.redis.flushall()
    sent = {}
    for move in moves:
        if move == "pop":
            if raw := idle.redis.rpop("propose"):
                del sent[contents(raw)[0]]
        else:
            decision = as_a_released_client(idle, move) if move == "old" else choose(idle, move)[0]
            sent[decision.id] = move
    messages = queued(idle)
    stamps = [stamp_of(raw) for raw in messages]
    assert stamps == sorted(stamps)
    listed = [f"{decision_id}:step:1" for decision_id in ids(messages)]
    assert [idle.redis.zscore(keys.sent("propose"), member) for member in listed] == stamps
    assert sorted(ids(messages), key=sent.get) == sorted(sent, key=sent.get)


def test_a_message_that_is_not_ours_stops_no_submission(idle):
    idle.redis.flushall()
    idle.redis.lpush("propose", "nonsense")
    sent = choose(idle, "one", 3)
    assert ids(queued(idle)[1:]) == [decision.id for decision in sent]


def test_a_quiet_agent_is_next_at_the_model_and_if_lost_does_not_wait_out_the_backlog(stack):
    stack.worker("--queues", "propose,approve", SIGNOFF_LEASE="1s")
    busy = choose(stack, "busy", 60)
    until(lambda: stack.redis.llen("llm") == 60)
    [lost], [quiet] = choose(stack, "lost"), choose(stack, "quiet")
    until(lambda: stack.redis.llen("llm") == 62)
    stack.redis.lrem("llm", 1, next(raw for raw in queued(stack, "llm") if lost.id.encode() in raw))
    turns = threading.Semaphore(5)
    stack.claude.default = lambda _: turns.acquire(timeout=60) and GO

    stack.worker("--queues", "llm", "--concurrency", 1, SIGNOFF_LEASE="1s")

    assert stack.ended(quiet).approved
    until(lambda: ids(queued(stack, "llm"))[0] == lost.id)
    turns.release(100)
    assert all(stack.ended(decision).approved for decision in (lost, *busy))
    assert len(stack.claude.requests) == 62
    assert not [d for d in busy if "recovered" in json.dumps(stack.events(d))]
    until(lambda: not stack.redis.keys("signoff:turns:*"))


def test_a_backlog_leaves_a_quiet_agent_room_under_the_cap_and_then_they_take_turns(stack):
    stack.worker(SIGNOFF_MODEL_CALLS_PER_MINUTE=20)
    choose(stack, "busy", 60)
    until(lambda: stack.redis.zcard("signoff:line:model") == 42)

    assert all(stack.ended(decision).approved for decision in choose(stack, "quiet", 2))

    third = choose(stack, "third", 3)
    until(lambda: stack.redis.zcard("signoff:line:model") == 45)
    assert len(stack.claude.requests) == 20
    stack.redis.zpopmin("signoff:gate:model:calls", 10)  # As if they were a minute old.
    assert all(stack.ended(decision).approved for decision in third)


def test_a_429_holds_back_every_worker_and_they_come_back_one_call_at_a_time(stack):
    times, over = [], threading.Event()
    stack.claude.default = lambda _: (
        GO if over.is_set() else times.append(time.monotonic()) or error(429, retry_after=1)
    )
    for worker in [stack.spawn("worker", "--concurrency", 4) for _ in range(2)]:
        worker.logged("worker ready")
    decisions = choose(stack, "first")
    stack.until(decisions[0], lambda d: d.selection and d.selection.retry_at)
    decisions += choose(stack, "busy", 60)
    until(lambda: len(times) >= 4)
    over.set()

    assert times[3] - times[0] >= 2, "a slow answer may let a second call out, but no more"
    assert all(stack.ended(decision).approved for decision in decisions)
    until(lambda: not stack.redis.keys("signoff:part*") and not stack.redis.exists(keys.LINES))


def test_those_held_back_by_lasting_429s_give_up_as_if_they_had_met_them(stack):
    stack.claude.default = error(429, retry_after=0.5)
    stack.worker("--concurrency", 1)

    decisions = choose(stack, "busy", 6, "impatient")

    assert all("(retry_for)" in stack.ended(decision).reason for decision in decisions)
    assert len(stack.claude.requests) <= 12


def test_agents_take_turns_in_a_channel_after_tier_4(stack):
    stack.redis.set("signoff:gate:post:shut", 1)
    stack.worker(SIGNOFF_SLACK_PACE=4)
    busy = [stack.submit("asks", f"go_{n}", agent="busy") for n in range(20)]
    until(lambda: stack.redis.zcard("signoff:line:post:C0BUSY") == 20)
    quiet = [stack.submit("asks", f"go_{n}", agent="quiet") for n in range(2)]
    urgent = stack.submit("asks", "urgent", agent="busy")
    until(lambda: stack.redis.zcard("signoff:line:post:C0BUSY") == 23)

    stack.redis.delete("signoff:gate:post:shut")

    stack.card(quiet[1])
    order = [urgent, busy[0], quiet[0], busy[1], quiet[1]]
    assert all(d.id in card.text for d, card in zip(order, stack.slack.messages, strict=False))


def test_the_card_that_was_just_answered_does_not_wait_for_other_updates(stack):
    fast = stack.worker()
    stack.server()
    others = [stack.submit("elsewhere", f"go_{n}", agent="busy") for n in range(30)]
    answered, card = stack.ask("asks", "go", agent="busy")
    for decision in (*others, answered):
        stack.until(decision, lambda d: d.delivery and d.delivery.state == "delivered")
    fast.kill()
    stack.worker(SIGNOFF_SLACK_PACE=None)
    for decision in others:
        stack.client.cancel(decision.id)
    until(lambda: stack.redis.zcard("signoff:line:update") == 10)

    stack.user(ALICE).click(card, "Approve")

    stack.ended_card(answered)
    assert stack.redis.zcard("signoff:line:update") == 10


def test_a_question_that_was_never_shown_says_so_and_is_not_approved(stack):
    stack.redis.set("signoff:gate:post:shut", 1)
    stack.worker()

    ended = stack.ended(stack.submit("lenient", "go"))

    assert ended.status == "expired"
    assert "never shown" in ended.reason
    assert (ended.delivery.state, ended.delivery.error) == ("failed", "never_shown")
    assert stack.events(ended)[-1]["details"] == {"undelivered": "never_shown"}
    until(lambda: not stack.redis.keys("signoff:part*"))


def test_slacks_429_in_one_channel_holds_back_posts_to_all(stack):
    limited = Response(429, {"ok": False, "error": "ratelimited"}, {"Retry-After": 60})
    stack.slack.fail("chat.postMessage", limited)
    stack.worker()
    stack.until(stack.submit("asks", "go"), lambda d: d.delivery and d.delivery.error)

    stack.submit("elsewhere", "go")

    until(lambda: stack.redis.zcard("signoff:line:post:C0OTHER"))
    assert len(stack.slack.calls) == 1


def test_a_channels_name_and_its_id_share_one_pace(stack):
    stack.worker(SIGNOFF_SLACK_PACE=0.02)
    decision = stack.submit("named", "go", {"note": "word " * 3000})
    channel = stack.slack.card(decision.id).channel

    until(lambda: stack.redis.zcard("signoff:line:post:#refunds"))

    assert len(stack.slack.messages) == 1, "the rest of its arguments wait behind the card"
    stack.redis.delete("signoff:gate:post:#refunds:calls")
    until(lambda: len(stack.slack.messages) == 2)
    assert stack.redis.zcard(f"signoff:gate:post:{channel}:calls") == 1
