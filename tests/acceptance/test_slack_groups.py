"""User groups, also when Slack is slow to say who is in them, or cannot."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest
from slack_bolt import BoltRequest

from signoff.channels.desk import Desk
from signoff.channels.slack.api import Slack
from signoff.channels.slack.listeners import build_app
from signoff.machine import answers
from signoff.store import keys
from signoff.store.decisions import Store
from tests.support.loopback import Response
from tests.support.slack_modal import becomes
from tests.support.slack_user import Reply
from tests.support.stack import Stack
from tests.support.waiting import until

ALICE, BOB, CAROL = "U01ALICE", "U02BOB", "U03CAROL"
LOOKUP = "usergroups.users.list"
CONFIG = """
roles:
  staff: [U01ALICE, S0FIRST, S0SECOND]
  security: [S0SECURITY]
  capitals: [SARAH, STEPHANIE, SAM2, STRICKLAND, SONCALL, SMFQKGHTA]
policies:
  plain: {approval: {channel: C0GROUPS, role: staff}}
  lenient: {approval: {channel: C0GROUPS, role: staff, on_timeout: approve}}
  both:
    rules: [{name: secure, when: 'true', tier: 3, role: security}]
    approval: {channel: C0GROUPS, role: staff}
  capitals: {approval: {channel: C0GROUPS, role: capitals, quorum: 6}}
"""


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("stack"), CONFIG) as stack:
        stack.slack.groups.update(
            S0FIRST=[], S0SECOND=[BOB], S0SECURITY=[ALICE], SONCALL=[BOB], SMFQKGHTA=[CAROL]
        )
        yield stack.start()


@pytest.fixture
def stack(running):
    """With nothing remembered of any group."""
    until(lambda: b"asking" not in running.redis.mget(["-", *remembered(running)]))
    running.redis.delete("-", *remembered(running))
    running.slack.heal()
    running.slack.calls.clear()
    running.slack.ephemerals.clear()
    return running


@pytest.fixture
def desk(stack):
    """Another process's, such as a command's."""
    with closing(Store(stack.url)) as store:
        yield Desk(store, Slack(stack.slack.bot_token, stack.slack.url, timeout=10))


def remembered(stack):
    return stack.redis.keys("signoff:group*")


def lookups(stack):
    return sorted(call.params["usergroup"] for call in stack.slack.calls if call.method == LOOKUP)


@contextmanager
def stalled(stack):
    """No look-up is answered until the block ends."""
    over = threading.Event()
    stack.slack.fail(LOOKUP, lambda _: over.wait(30) and None, times=None)
    try:
        yield
    finally:
        over.set()


def test_someone_named_directly_needs_no_look_up(stack, desk):
    decision, card = stack.ask("plain", "refund")
    assert desk.involves(decision, ALICE)
    assert next(desk.waiting_for(ALICE)).id == decision.id
    stack.user(ALICE).open(card, "Deny")

    assert stack.user(ALICE).click(card, "Approve").status == 200

    assert (stack.status(decision), lookups(stack)) == ("approved", [])


def test_a_crowd_is_acknowledged_in_time_shares_its_look_ups_and_is_told_the_truth(stack):
    decision, card = stack.ask("plain", "refund")
    outsiders = [f"U9{number:03}" for number in range(70)]

    with stalled(stack), ThreadPoolExecutor(71) as pool:
        replies = pool.map(lambda who: stack.user(who).click(card, "Approve"), [BOB, *outsiders])
        assert {reply.status for reply in replies} == {200}  # Bolt answers 404 after three seconds.
        assert lookups(stack) == ["S0FIRST", "S0SECOND"]
        stack.slack.told(BOB, "counts only once you are told so")
        assert stack.status(decision) == "waiting"

    stack.slack.told(BOB, "Your approval counts, and the request is approved")
    assert stack.ended(decision).decided_by == (BOB,)
    until(lambda: len(stack.slack.ephemerals) == 2 * 71)
    assert [m.user for m in stack.slack.ephemerals if "approval counts" in m.text] == [BOB]


def test_someone_named_directly_also_counts_through_a_slow_group(stack):
    decision, card = stack.ask("both", "refund")
    with stalled(stack):
        assert stack.user(ALICE).click(card, "Approve").status == 200
    assert stack.ended(decision).status == "approved"
    assert lookups(stack) == ["S0SECURITY"]


def test_someone_named_directly_counts_there_when_a_group_fails(stack):
    decision, card = stack.ask("both", "refund")
    stack.slack.fail(LOOKUP, 503)
    stack.user(ALICE).click(card, "Approve")
    latest = stack.client.get(decision.id)
    assert (latest.status, [vote.meets for vote in latest.votes]) == ("waiting", [(0,)])


def test_when_it_is_too_late_for_a_dialog_each_button_says_what_it_did(stack):
    asked = {label: stack.ask("lenient", "refund") for label in ("Deny", "Modify", "Explain more")}

    with stalled(stack), ThreadPoolExecutor() as pool:
        replies = pool.map(lambda label: stack.user(BOB).click(asked[label][1], label), asked)
        assert {reply.status for reply in replies} == {200}
        assert stack.client.get(asked["Deny"][0].id).requirements.on_timeout == "expire"

    stack.slack.told(BOB, "You denied it")
    stack.slack.told(BOB, "nothing was changed. Try again")
    assert "Approve" in stack.slack.told(BOB, asked["Explain more"][0].id).buttons
    assert [stack.status(decision) for decision, _ in asked.values()] == [
        *("denied", "waiting", "waiting")
    ]
    assert "refused" not in [event["kind"] for event in stack.events(asked["Deny"][0])]


def test_a_dialog_that_cannot_be_checked_in_time_stays_open_and_does_not_count(stack):
    decision, card = stack.ask("plain", "refund")
    bob = stack.user(BOB)
    dialog = bob.open(card, "Deny")
    stack.redis.delete(*remembered(stack))

    with stalled(stack):
        assert "try again" in bob.submit(dialog, {"Reason": "No."}).errors["Reason"]
    stack.processes[1].logged("answer too slow to check")
    assert stack.status(decision) == "waiting"

    assert bob.submit(dialog, {"Reason": "No."}).body == {}
    assert stack.ended(decision).reason == f"denied by {BOB}: No."


def test_a_dialog_whose_answer_is_stored_too_late_to_say_so_is_put_right(stack, desk, monkeypatch):
    decision, card = stack.ask("plain", "refund")
    dialog, acknowledged = stack.user(ALICE).open(card, "Deny"), threading.Event()
    answer = desk.answer
    monkeypatch.setattr(desk, "answer", lambda *a, **k: (answer(*a, **k), acknowledged.wait(20))[0])
    app = build_app(desk, Slack(stack.slack.bot_token, stack.slack.url, timeout=2))

    def send(payload):
        reply = app.dispatch(BoltRequest(mode="socket_mode", body=payload))
        return Reply(reply.status, json.loads(reply.body))

    alice = stack.user(ALICE)
    alice.send = send
    assert "could not confirm" in alice.submit(dialog, {}).errors["Reason"]
    acknowledged.set()

    becomes(stack.slack, dialog, "taken after all")
    assert stack.status(decision) == "denied"


@pytest.mark.parametrize("fault", [503, "garbage", "missing_scope", Response(200, {"ok": True})])
def test_a_failure_is_remembered_briefly_by_every_process_and_admits_nobody(stack, desk, fault):
    decision, card = stack.ask("plain", "refund")
    stack.slack.fail(LOOKUP, fault, marker="S0SECOND")

    stack.user(BOB).click(card, "Approve")
    stack.slack.told(BOB, "could not say who is in the user group S0SECOND")
    assert "could not say" in desk.answer(decision.id, answers.approve, name=BOB, via="x").refusal
    assert lookups(stack) == ["S0FIRST", "S0SECOND"]

    assert 0 < stack.redis.ttl(keys.group_lookup("S0SECOND")) <= 10
    stack.redis.delete(keys.group_lookup("S0SECOND"))
    assert desk.answer(decision.id, answers.approve, name=BOB, via="x").decision.approved


def test_retry_after_holds_back_the_look_up_of_every_group(stack, desk):
    plain, both = (stack.waiting(stack.submit(policy, "refund")) for policy in ("plain", "both"))
    limited = Response(429, {"ok": False, "error": "ratelimited"}, {"Retry-After": 40})
    stack.slack.fail(LOOKUP, limited, marker="S0SECOND")

    assert not desk.involves(plain, BOB)
    assert not desk.involves(both, BOB)

    assert lookups(stack).count("S0SECOND") == 1
    assert "S0SECURITY" not in lookups(stack)
    assert 10 < stack.redis.ttl(keys.GROUPS_PAUSED) <= 40


def test_a_look_up_that_hangs_is_given_up(stack, desk, monkeypatch):
    monkeypatch.setattr("signoff.channels.slack.shared_lookups._PATIENCE", 0.2)
    decision = stack.waiting(stack.submit("plain", "refund"))
    with stalled(stack):
        done = desk.answer(decision.id, answers.approve, name=BOB, via="x")
    assert "could not say" in done.refusal


def test_people_in_capitals_answer_and_so_do_groups_without_digits(stack, desk):
    decision = stack.waiting(stack.submit("capitals", "refund"))

    def refusal(name):
        return desk.answer(decision.id, answers.approve, name=name, via="terminal").refusal

    for group in ("SONCALL", "SMFQKGHTA"):
        assert "needs the role capitals" in refusal(group)
    for person in ("SARAH", "stephanie", "SAM2", "STRICKLAND", BOB, CAROL):
        assert refusal(person) is None
    assert "by `SARAH`, `stephanie`, `SAM2`" in stack.ended_card(decision).text


def test_someone_in_capitals_answers_without_slack_or_while_it_fails(stack, desk):
    decision = stack.waiting(stack.submit("capitals", "refund"))
    stack.slack.fail(LOOKUP, 503, times=None)
    with closing(Store(stack.url)) as store:
        for taker, name in ((Desk(store, None), "SARAH"), (desk, "STEPHANIE")):
            assert taker.answer(decision.id, answers.approve, name=name, via="x").refusal is None
    assert desk.answer(decision.id, answers.approve, name="SMFQKGHTA", via="x").refusal


def test_doctor_takes_no_person_for_a_broken_group(stack):
    rows = [row for row in stack.cli("doctor", "--json").rows if row["check"] == "slack"]
    assert {row["result"] for row in rows} == {"ok"}
    assert any("SARAH is taken for a person" in row["detail"] for row in rows)
