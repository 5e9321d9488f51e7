"""Similar requests share one card in Slack, and one answer leaves a decision for each."""

import re
import threading
import uuid

import pytest

from signoff.store import keys
from tests.support.slack_modal import becomes
from tests.support.slack_server import SlackServer
from tests.support.stack import Stack
from tests.support.waiting import until

ANN, BOB, EVE = "U01ANN", "U02BOB", "U09EVE"
CONFIG = """
roles: {finance: [U01ANN], leads: [U02BOB]}
policies:
  refunds:
    rules:
      - {name: large, when: 'action.arguments.amount > 1', tier: 3, description: Over one euro.}
      - {name: huge, when: 'action.arguments.amount > 5000', tier: 4}
    approval: {channel: C0REFUNDS, role: finance}
  lenient:
    approval: {channel: C0LENIENT, role: finance, timeout: 1h, on_timeout: approve}
  nagging:
    approval:
      {channel: C0NAGS, role: finance, timeout: 6s, remind_every: 4s,
       escalate_after: 3s, escalate_to: leads}
"""


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    settings = {"SIGNOFF_PUBLIC_URL": "https://signoff.example", "SIGNOFF_LEASE": "4s"}
    with Stack(tmp_path_factory.mktemp("stack"), CONFIG, **settings) as stack:
        yield stack.start()
        assert '"level": "error"' not in stack.logs


class Run:
    """One agent's like requests."""

    def __init__(self, stack, count, policy="refunds"):
        self.stack, self.policy, self.agent = stack, policy, f"agent-{uuid.uuid4().hex[:8]}"
        self.decisions = []
        self.add(count)

    def add(self, count, **given):
        for number in range(len(self.decisions), len(self.decisions) + count):
            arguments = {"order": f"A-{number:03}", "amount": 20 + number, "currency": "EUR"}
            asked = self.stack.submit(self.policy, "refund", arguments | given, agent=self.agent)
            self.decisions.append(asked)
        return self.decisions[-1] if count else None

    def card(self, count):
        return self.stack.slack.card(self.agent, f"Approve all {count}").copy()

    def last_word(self, text):
        return self.stack.slack.card(self.agent, text=text)

    def number(self, card, decision):
        order = decision.request.action.arguments["order"]
        return re.search(rf"^(#\d+)  order: {order}", card.text, re.MULTILINE)[1]

    def statuses(self):
        return [self.stack.status(one) for one in self.decisions]

    def delivered(self):
        for one in self.decisions:
            self.stack.until(one, lambda d: d.delivery and d.delivery.state == "delivered")


def fifty_take_one_answer(stack):
    run = Run(stack, 50)
    card = run.card(50)
    run.delivered()
    assert all(f"order: A-{n:03}, amount: {20 + n}" in card.text for n in range(50))
    assert card.text.count("currency: EUR") == card.text.count(f"<@{ANN}>") == 1
    assert "Over one euro." in card.text
    before = len(run.last_word("").history)

    assert stack.user(ANN).click(card, "Approve all 50").status == 200
    stack.slack.told(ANN, "Approved 50 requests.")
    for one in run.decisions:
        [event] = [event for event in stack.events(one) if event["kind"] == "approved"]
        assert (event["actor"], event["via"], event["details"]["together"]) == (ANN, "slack", 50)
    ended = run.last_word("Approved: all 50 requests")
    assert f"*50 approved* by <@{ANN}>" in ended.text
    assert len(ended.history) - before <= 8
    until(lambda: not any(card.buttons for card in stack.slack.cards(run.agent)))
    return run, card


def test_fifty_take_one_answer_at_slacks_own_pace_and_leave_no_key(tmp_path):
    paced = {"slack": SlackServer(rate_limits=True), "SIGNOFF_SLACK_PACE": None}
    with Stack(tmp_path, CONFIG, **paced) as stack:
        run, _ = fifty_take_one_answer(stack.start())
        assert len(stack.slack.cards(run.agent)) <= 3
        assert stack.slack.throttled == 0
        until(lambda: not stack.redis.keys("signoff:line*"))
        ours = stack.redis.keys("*burst*") + stack.redis.keys("*gathering*")
        assert all(-1 != stack.redis.ttl(key) <= 901 for key in ours)


def test_fifty_take_one_answer_with_two_workers_and_a_second_click_changes_nothing(stack):
    second = stack.worker()
    run, card = fifty_take_one_answer(stack)
    second.popen.terminate()
    assert "<https://signoff.example/inbox|" in card.text
    assert len(stack.slack.cards(run.agent)) <= 3

    stack.user(ANN).click(card, "Approve all 50")
    stack.slack.told(ANN, f"50 not answered: This request was already approved by <@{ANN}>")
    second.popen.wait()


def test_fifty_refunds_with_a_sentence_each_share_one_card(stack):
    run, goal = Run(stack, 0), "Work through the refunds that the courier's strike caused. " * 5
    for n in range(50):
        reason = (
            f"The parcel came {n + 2} days late, and the customer sent us photos of the damage."
        )
        arguments = {"order_id": f"ORD-2026-{104200 + n}", "amount": 100.95 + n, "reason": reason}
        run.decisions.append(
            stack.submit("refunds", "refund", arguments, agent=run.agent, goal=goal)
        )
    card = run.card(50)
    assert all(one.request.action.arguments["reason"] in card.text for one in run.decisions)
    assert "Over one euro." in card.text
    stack.user(ANN).click(card, "Approve all 50")
    assert run.statuses() == ["approved"] * 50


def test_lists_and_objects_read_as_on_a_card_of_their_own(stack):
    run = Run(stack, 0)
    for n in range(4):
        run.add(1, items=[{"sku": f"EM-{n}"}], tags=["late", "vip"])
    card = run.card(4)
    assert "order: A-002\namount: 22\nitems:\n    • item 1:\n        ◦ sku: EM-2\n" in card.text
    assert card.text.count("tags:\n    • late\n    • vip") == 1
    assert "items: • item 1: ◦ sku: EM-2" in str(stack.user(ANN).open(card, "Take some out…").raw)


def test_an_action_that_is_described_otherwise_stays_off_the_card(stack):
    run = Run(stack, 4)
    option = {
        "name": "refund",
        "description": "Also closes the account.",
        "parameters": {"properties": {"amount": {}}},
    }
    other = stack.submit(
        "refunds",
        agent=run.agent,
        options=[option],
        action={"name": "refund", "arguments": {"amount": 30}},
    )
    assert "Also closes the account." in stack.card(other).text
    run.card(4)


def test_three_requests_and_those_singled_out_keep_their_own_cards(stack):
    run = Run(stack, 3)
    run.add(4, amount=9000)
    for one in run.decisions:
        card = stack.card(one)
        assert f"<@{ANN}>" in card.text
        assert f"https://signoff.example/inbox/decisions/{one.id}" in card.text
    assert len(stack.slack.cards(run.agent)) == 7


def test_a_button_answers_only_what_was_listed_when_it_was_drawn(stack):
    run, ann = Run(stack, 1), stack.user(ANN)
    single = stack.card(run.decisions[0])
    run.add(4)
    five = run.card(5)
    assert five.ts == single.ts
    run.add(2)
    run.card(7)

    stack.user(EVE).click(five, "Approve all 5")
    stack.slack.told(EVE, "not permitted")
    ann.click(single, "Approve")
    assert run.statuses() == ["approved"] + ["waiting"] * 6
    assert run.card(6).ts == single.ts

    ann.click(five, "Approve all 5")
    assert "Not answered: #1." in stack.slack.told(ANN, "Approved 4 of 5").text
    assert run.statuses() == ["approved"] * 5 + ["waiting"] * 2

    two = run.card(2)
    stack.redis.delete(f"signoff:burst:{two.buttons['Approve all 2']['value'].split(':')[0]}")
    ann.click(two, "Approve all 2")
    stack.slack.told(ANN, "no longer has the list")
    assert run.statuses()[5:] == ["waiting"] * 2


def test_those_taken_out_or_modified_get_their_own_cards_and_the_rest_are_denied(stack):
    run, ann = Run(stack, 6), stack.user(ANN)
    card, (out, edited, cancelled, *rest) = run.card(6), run.decisions
    dialog = ann.open(card, "Take some out…")
    stack.user(EVE).submit(dialog, {"Requests": [run.number(card, rest[0])]})
    ann.submit(dialog, {"Requests": [run.number(card, out)]})
    stack.cli("modify", edited.id, "--as", ANN, "--set", "amount=7")
    stack.client.cancel(cancelled.id)
    assert "Modify" in stack.card(out).buttons
    stack.card(edited, round=2)
    assert "*1 cancelled*" in run.card(3).text

    ann.submit(ann.open(card, "Deny all 6"), {"Reason": "Not today."})
    assert "Left out" in stack.slack.told(ANN, "Denied 3 of 5").text
    assert run.statuses() == ["waiting", "waiting", "cancelled", "denied", "denied", "denied"]
    ended = run.last_word("*3 denied*")
    assert "Not today." in ended.text
    assert not ended.buttons


def test_one_that_a_deploy_tightens_gets_its_own_card_and_the_old_button_leaves_it(stack):
    run = Run(stack, 4)
    tightened = run.add(1, amount=4500)
    card = run.card(5)
    stack.config_file.write_text(CONFIG.replace("> 5000", "> 4000"))
    assert stack.cli("reload").returncode == 0

    assert "🚨" in stack.card(tightened).text
    run.card(4)
    stack.user(ANN).click(card, "Approve all 5")
    run.last_word("*4 approved*")
    assert run.statuses() == ["approved"] * 4 + ["waiting"]


def test_no_time_out_approves_before_the_card_shows_it_or_after_deny_is_pressed(stack):
    run = Run(stack, 1, "lenient")
    stack.card(run.decisions[0])
    refused = []
    stack.slack.fail("chat.update", lambda p: refused.append(p) or 429, None, marker=run.agent)
    run.add(4)

    until(lambda: len(refused) > 1)  # So what came of the first has been saved.
    assert "delivered" not in {stack.waiting(one).delivery.state for one in run.decisions[1:]}
    stack.slack.heal()
    card = run.card(5)
    run.delivered()
    assert "Approved on timeout" in card.text

    stack.user(ANN).open(card, "Deny all 5")
    for one in run.decisions:
        stack.until(one, lambda d: d.requirements.on_timeout == "expire")
    run.last_word("The first expires")


def test_a_burst_is_reminded_and_escalated_once_and_says_that_it_expired(stack):
    run = Run(stack, 8, "nagging")
    ended = run.last_word("Expired: all 8 requests")
    said = sorted(
        reply.text
        for reply in stack.slack.messages
        if reply.channel == "C0NAGS" and reply.thread_ts
    )
    assert [text.split(":")[0] for text in said] in (["Escalated", "Reminder"], ["Escalated"])
    assert f"<@{BOB}>" in said[0]
    assert not ended.buttons


def test_a_deleted_card_is_posted_again_and_a_refused_one_gives_way_to_single_cards(stack):
    run = Run(stack, 6)
    first = run.card(6)
    stack.slack.fail("chat.update", "message_not_found", marker="Approve all 5")
    stack.client.cancel(run.decisions[-1].id)
    assert run.card(5).ts != first.ts

    stack.slack.fail("chat.update", "invalid_blocks", marker="Approve all 4")
    stack.client.cancel(run.decisions[-2].id)
    for one in run.decisions[:4]:
        stack.card(one)
    assert not run.last_word("*4 moved to a card of its own*").buttons


def test_what_does_not_fit_whole_stays_off_the_card_and_no_text_forges_a_line(stack):
    run = Run(stack, 4)
    run.add(1, note='x\n#9  order: "A-999", amount: 1 <!channel>')
    long = run.add(1, note="y" * 2700)
    card = run.card(5)
    assert "y" * 2700 in stack.card(long).text
    assert len(re.findall(r"^#\d", card.text, re.MULTILINE)) == 5
    assert "<!channel>" not in str(card.blocks)

    for letter in "abcdefgh":
        run.add(1, note=letter * 1200)
    run.delivered()
    cards = stack.slack.cards(run.agent)
    assert all(any(letter * 1200 in card.text for card in cards) for letter in "abcdefgh")


def test_what_overflows_a_card_is_shown_whole_in_one_dialog_and_takes_one_answer(stack):
    run, ann = Run(stack, 0), stack.user(ANN)
    for number in range(12):
        run.add(1, note=f"{number}:" + "x" * 900, password=f"hunter{number}")
    run.add(1, note="y" * 5000)
    run.delivered()
    [card, *_] = [c for c in stack.slack.cards(run.agent) if "Take some out…" in c.buttons]
    stack.slack.card(run.agent, text="More may be on other cards")
    stack.user(EVE).click(card, "Review all similar…")
    stack.slack.told(EVE, "None of these requests is waiting for you")

    dialog = ann.open(card, "Review all similar…")
    assert all(f"{number}:" + "x" * 900 in dialog.text for number in range(12))
    assert "password: [masked]\nWhat is masked may differ" in dialog.text
    assert "not answered here: 1 more" in dialog.text
    stack.waiting(run.add(1))
    ann.click(dialog, "Approve all 12")
    becomes(stack.slack, dialog, "Approved 12 requests.")
    assert run.statuses() == ["approved"] * 12 + ["waiting"] * 2


def test_a_worker_killed_while_it_draws_loses_no_question(stack):
    reached, killed = threading.Event(), threading.Event()

    def hang(_):
        reached.set()
        killed.wait(30)
        return 500

    for method in ("chat.update", "chat.postMessage"):
        stack.slack.fail(method, hang, marker="Approve all")
    run = Run(stack, 10)
    until(reached.is_set)
    stack.processes[0].kill()
    stack.slack.heal()
    killed.set()
    stack.worker()
    stack.user(ANN).click(run.card(10), "Approve all 10")
    run.last_word("Approved: all 10 requests")
    until(lambda: not stack.redis.exists(keys.sent("notify")))
