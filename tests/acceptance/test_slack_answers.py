"""A person answers a card: real workers, a real Redis, and signed clicks."""

import json
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from signoff.store import keys
from tests.support.slack_modal import becomes, buttons, press
from tests.support.stack import Stack
from tests.support.waiting import until

ALICE, BOB, OUTSIDER = "U01ALICE", "U02BOB", "U99OUTSIDER"
CONFIG = """
roles:
  finance: [U01ALICE, U02BOB, carol]
  vacant: []
policies:
  refunds:
    chooser: llm
    rules:
      - {name: refund, when: 'action.name == "refund"', tier: 1}
      - {name: large, when: 'action.name == "refund" && action.arguments.amount > 100', tier: 3}
    approval: {channel: C0REFUNDS, role: finance, timeout: 5m}
  brief:
    approval: {channel: C0BRIEF, role: finance, timeout: 4s}
  pair:
    approval: {channel: C0REFUNDS, role: finance, quorum: 2}
  unstaffed:
    approval: {channel: C0REFUNDS, role: vacant}
"""
OPTIONS = [
    {
        "name": "refund",
        "parameters": {"type": "object", "properties": {"amount": {"type": "number"}}},
    }
]


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("stack"), CONFIG) as stack:
        yield stack.start()


@pytest.mark.parametrize("archived", [False, True])
def test_a_redraw_that_lands_after_its_lease_has_lapsed_is_drawn_over(tmp_path, archived):
    settings = {"SIGNOFF_LEASE": "2s", "SIGNOFF_ARCHIVE_AFTER": "0.1s"}
    settings["SIGNOFF_DATABASE_URL"] = f"sqlite:///{tmp_path}/archive.db" if archived else None
    held, let_through = threading.Event(), threading.Event()

    def hold(_):
        held.set()
        let_through.wait(60)

    with Stack(tmp_path, CONFIG, **settings) as stack:
        frozen = stack.worker().popen
        decision, _ = stack.ask("pair", "go")
        [card] = stack.slack.cards(decision.id)
        stack.slack.fail("chat.update", hold)
        assert stack.cli("approve", decision.id, "--as", ALICE).returncode == 0
        until(held.is_set)
        frozen.send_signal(signal.SIGSTOP)
        stack.client.cancel(decision.id)
        stack.worker()
        until(lambda: not card.buttons)
        until(lambda: not (archived and stack.redis.exists(keys.decision(decision.id))))
        let_through.set()
        until(lambda: card.buttons)

        frozen.send_signal(signal.SIGCONT)

        until(lambda: not card.buttons)
        assert "cancelled" in card.fallback.lower()


def test_claude_picks_a_person_approves_and_the_waiting_agent_wakes(stack):
    pick = {"name": "refund", "arguments": {"amount": 500}}
    stack.claude.script("ticket 881", {"action": pick, "reasoning": "The parcel was lost."})
    decision, card = stack.ask("refunds", goal="Resolve ticket 881", options=OPTIONS)

    for shown in (decision.agent, "Resolve ticket 881", "refund", "amount: 500", "parcel was lost"):
        assert shown in card.text
    assert "Rule “large” applies." in card.text
    assert f"<!date^{int(decision.expires_at.timestamp())}^" in card.text
    assert card.channel == "C0REFUNDS"
    assert list(card.buttons) == ["Approve", "Deny", "Modify", "Explain more"]

    with ThreadPoolExecutor() as pool:
        agent = pool.submit(stack.client.wait, decision.id)
        assert stack.user(ALICE).click(card, "Approve").status == 200
        answer = agent.result(timeout=20)

    assert (answer.status, answer.decided_by) == ("approved", (ALICE,))
    assert answer.action.model_dump() == pick
    assert f"*Approved* by <@{ALICE}>" in stack.ended_card(decision).text
    story = [(e["kind"], e["actor"]) for e in stack.events(decision) if e["kind"] != "posted"]
    assert story == [
        ("submitted", decision.agent),
        ("proposed", "signoff"),
        ("selected", "signoff"),
        ("asked", "signoff"),
        ("approved", ALICE),
    ]


def test_a_denial_brings_the_reason_and_the_alternative_to_the_agent(stack):
    decision, card = stack.ask("refunds", "refund", {"amount": 500})
    alice = stack.user(ALICE)
    dialog = alice.open(card, "Deny")
    assert stack.status(decision) == "waiting"

    alice.submit(dialog, {"Reason": "Too old", "What should it do instead?": "Offer credit"})

    answer = stack.ended(decision)
    assert (answer.status, answer.instead) == ("denied", "Offer credit")
    assert answer.reason == f"denied by {ALICE}: Too old"
    assert "Offer credit" in stack.ended_card(decision).text


def test_a_denial_needs_no_reason(stack):
    decision, card = stack.ask("refunds", "refund", {"amount": 500})
    stack.user(ALICE).submit(stack.user(ALICE).open(card, "Deny"), {})
    assert stack.ended(decision).reason == f"denied by {ALICE}"


def test_deny_takes_effect_at_once_if_its_dialog_cannot_open(stack):
    decision, card = stack.ask("refunds", "refund", {"amount": 500})
    stack.slack.fail("views.open", "expired_trigger_id", marker=decision.id)
    stack.user(ALICE).click(card, "Deny")
    assert stack.ended(decision).status == "denied"


def test_a_time_out_is_an_expiry_and_a_late_click_touches_no_other_decision(stack):
    pending, _ = stack.ask("refunds", "refund", {"amount": 500})
    decision, card = stack.ask("brief", "refund", {"amount": 500})

    answer = stack.ended(decision)
    assert (answer.status, answer.decided_by) == ("expired", ())
    assert "denied" not in (answer.reason + stack.ended_card(decision).text).lower()

    stack.user(BOB).click(card, "Approve")
    stack.slack.told(BOB, "expired")
    assert (stack.status(decision), stack.status(pending)) == ("expired", "waiting")


@pytest.mark.parametrize("button", ["Approve", "Deny", "Modify", "Explain more"])
def test_an_outsider_is_told_so_in_private_and_changes_nothing(stack, button):
    decision, card = stack.ask("refunds", "refund", {"amount": 500})
    before = stack.until(decision, lambda d: d.delivery.state == "delivered")
    outsider = OUTSIDER + button[0]

    stack.user(outsider).click(card, button)

    stack.slack.told(outsider, "needs the role finance")
    assert stack.client.get(decision.id) == before
    assert (stack.events(decision)[-1]["kind"], stack.events(decision)[-1]["actor"]) == (
        "refused",
        outsider,
    )


def test_an_empty_role_means_nobody(stack):
    decision, card = stack.ask("unstaffed", "refund")
    stack.user(ALICE).click(card, "Approve")
    stack.slack.told(ALICE, "Nobody is permitted")
    assert stack.status(decision) == "waiting"


@pytest.mark.parametrize(
    "flaw",
    [{"secret": "another secret"}, {"timestamp": int(time.time()) - 3600}, {"timestamp": "x"}],
)
def test_a_click_with_a_bad_signature_is_refused(stack, flaw):
    decision, card = stack.ask("refunds", "refund", {"amount": 500})
    assert stack.user(ALICE).click(card, "Approve", **flaw).status == 401
    assert stack.status(decision) == "waiting"


def test_a_second_click_changes_nothing(stack):
    decision, card = stack.ask("refunds", "refund", {"amount": 500})
    stack.user(ALICE).click(card, "Approve")
    first = stack.ended(decision)

    stack.user(ALICE).click(card, "Approve")
    stack.user(BOB).click(card, "Deny")

    stack.slack.told(ALICE, f"already approved by <@{ALICE}>")
    stack.slack.told(BOB, f"already approved by <@{ALICE}>")
    assert (stack.client.get(decision.id).reason, stack.status(decision)) == (
        first.reason,
        "approved",
    )


def test_two_pending_calls_to_one_tool_are_settled_each_on_its_own(stack):
    first, first_card = stack.ask("refunds", "refund", {"amount": 500}, agent="twice")
    second, second_card = stack.ask("refunds", "refund", {"amount": 600}, agent="twice")
    alice = stack.user(ALICE)
    alice.click(second_card, "Approve")
    alice.submit(alice.open(first_card, "Deny"), {})
    assert (stack.ended(first).status, stack.ended(second).status) == ("denied", "approved")


def test_cancelling_or_answering_in_a_terminal_rewrites_the_card(stack):
    cancelled, _ = stack.ask("refunds", "refund", {"amount": 500})
    answered, _ = stack.ask("refunds", "refund", {"amount": 500})
    stack.client.cancel(cancelled.id)
    assert stack.cli("approve", answered.id, "--as", "Carol").returncode == 0
    assert "Cancelled" in stack.ended_card(cancelled).text
    assert "*Approved* by `Carol`" in stack.ended_card(answered).text


@pytest.mark.parametrize("fault", [429, 502, "garbage", "service_unavailable"])
def test_a_passing_slack_fault_is_retried(stack, fault):
    marker = f"passing-{fault}"
    stack.slack.fail("chat.postMessage", fault, marker=marker)
    stack.slack.fail("chat.update", fault, marker=marker)
    decision, card = stack.ask("refunds", "refund", {"amount": 500}, goal=marker)
    stack.user(ALICE).click(card, "Approve")
    assert "Approved" in stack.ended_card(decision).text


def test_an_undeliverable_card_is_reported_and_can_be_answered_in_a_terminal(stack):
    stack.slack.fail("chat.postMessage", "not_in_channel", marker="uninvited")
    decision = stack.submit("refunds", "refund", {"amount": 500}, goal="uninvited")

    stuck = stack.until(decision, lambda d: d.delivery and d.delivery.state == "failed")

    assert (stuck.status, stuck.delivery.error) == ("waiting", "not_in_channel")
    assert "could not be delivered: not_in_channel" in stack.cli("show", decision.id).stdout
    assert (
        stack.cli("approve", decision.id, "--as", "carol", "--json").rows[0]["status"] == "approved"
    )


def test_a_card_that_slack_will_not_take_is_replaced_by_one_without_approve(stack):
    stack.slack.fail("chat.postMessage", "msg_blocks_too_long", marker="too-long")
    decision, card = stack.ask("refunds", "refund", {"amount": 500}, goal="too-long")
    assert "Approve" not in card.buttons
    assert f"signoff approve {decision.id}" in card.text


def test_a_duplicate_card_is_harmless_and_is_mended_when_clicked(stack):
    stack.slack.fail("chat.postMessage", "drop", marker="posted-twice")
    decision = stack.submit("refunds", "refund", {"amount": 500}, goal="posted-twice")
    until(lambda: len(stack.slack.cards(decision.id)) == 2)
    unknown, known = (card.copy() for card in stack.slack.cards(decision.id))

    stack.user(ALICE).click(known, "Approve")
    stack.user(BOB).click(unknown, "Deny")

    assert stack.ended(decision).status == "approved"
    assert "Approved" in stack.ended_card(decision).text


def test_a_card_that_got_its_buttons_back_is_mended_when_clicked(stack):
    decision, card = stack.ask("refunds", "refund", {"amount": 500})
    stack.user(ALICE).click(card, "Approve")
    stack.ended_card(decision).blocks = card.blocks  # As when an update that timed out lands late.
    assert stack.slack.cards(decision.id)[0].buttons

    stack.user(BOB).click(card, "Approve")

    assert "Approved" in stack.ended_card(decision).text


def test_an_ending_during_the_post_still_takes_the_buttons_off(stack):
    posting, ended = threading.Event(), threading.Event()

    def stall(_):
        posting.set()
        ended.wait(20)

    stack.slack.fail("chat.postMessage", stall, marker="slow-post")
    decision = stack.submit("refunds", "refund", {"amount": 500}, goal="slow-post")
    assert posting.wait(20)
    stack.client.cancel(decision.id)
    ended.set()
    assert "Cancelled" in stack.ended_card(decision).text


def test_a_flows_card_says_that_only_its_first_step_is_described(stack):
    flow = {"flow_id": "release", "persona_id": "seller", "description": "Confirm delivery"}
    flow["instance_bindings"] = {"Order": ["o-1"]}
    _, card = stack.ask("refunds", "release", {"Order": "o-1"}, action_space={"actions": [flow]})
    for shown in ("release as seller", "Order: o-1", "Confirm delivery", "Only its first step"):
        assert shown in card.text


def test_explain_shows_what_it_approves_and_says_what_came_of_each_approval(stack):
    decision, card = stack.ask("pair", "refund", {"amount": 500})
    first, second = (stack.user(who).open(card, "Explain more") for who in (ALICE, BOB))
    assert list(buttons(first)) == ["Approve", "Deny"]
    assert "amount: 500" in first.text

    for who, dialog, result in (
        (OUTSIDER, first, "needs the role finance"),
        (ALICE, first, "Your approval counts. So far: 1 of 2 from finance"),
        (BOB, second, "the request is approved"),
    ):
        assert press(stack.user(who), dialog, "Approve").status == 200
        assert not buttons(becomes(stack.slack, dialog, result))

    assert stack.ended(decision).decided_by == (ALICE, BOB)


def test_deny_in_explain_asks_for_a_reason(stack):
    decision, card = stack.ask("refunds", "refund", {"amount": 500})
    alice = stack.user(ALICE)
    dialog = alice.open(card, "Explain more")
    press(alice, dialog, "Deny")
    alice.submit(becomes(stack.slack, dialog, "Reason"), {"Reason": "Too old"})
    assert stack.ended(decision).reason == f"denied by {ALICE}: Too old"


@pytest.mark.parametrize("button", ["Approve", "Deny"])
def test_explain_answers_only_the_round_that_it_explained(stack, button):
    decision, card = stack.ask("refunds", "refund", {"amount": 500}, options=OPTIONS)
    alice, bob = stack.user(ALICE), stack.user(BOB)
    dialog = alice.open(card, "Explain more")
    bob.submit(bob.open(card, "Modify"), {"amount": 900})
    stack.waiting(decision, round=2)

    press(alice, dialog, button)

    becomes(stack.slack, dialog, "That was round 1")
    assert stack.status(decision) == "waiting"


def test_someone_who_has_closed_explain_is_told_in_the_cards_channel(stack):
    _, card = stack.ask("refunds", "refund", {"amount": 500})
    dialog = stack.user(BOB).open(card, "Explain more")
    stack.slack.fail("views.update", "not_found")
    press(stack.user(BOB), dialog, "Approve")
    assert stack.slack.told(BOB, "Your approval counts").channel == card.channel


@pytest.mark.parametrize("length", [10, 2500])
def test_explain_as_a_private_message_has_the_same_buttons(stack, length):
    arguments = {"amount": 500, "note": "word " * (length // 5)}
    facts = {"history": "long " * length}
    decision, card = stack.ask(
        "refunds", "refund", arguments, snapshot={"facts": facts}, reasoning="why " * (length // 4)
    )
    stack.slack.fail("views.open", "expired_trigger_id", marker=decision.id)
    stack.slack.ephemerals.clear()
    stack.user(ALICE).click(card, "Explain more")
    message = stack.slack.told(ALICE, "amount: 500")
    assert list(message.buttons) == ["Approve", "Deny"]
    stack.slack.told(ALICE, "long long")

    stack.user(ALICE).click(message, "Approve")

    stack.slack.told(ALICE, "the request is approved")
    assert stack.status(decision) == "approved"


def test_explain_withholds_approve_for_as_long_as_the_card_does(stack):
    alice, posted = stack.user(ALICE), threading.Event()
    stack.slack.fail("chat.postMessage", lambda _: posted.wait(20) and None, marker="in full")
    decision, card = stack.ask("refunds", "refund", {"amount": 500, "note": "word " * 1000})
    assert list(buttons(alice.open(card, "Explain more"))) == ["Deny"]
    posted.set()
    card = stack.slack.card(decision.id, button="Approve")
    assert list(buttons(alice.open(card, "Explain more"))) == ["Approve", "Deny"]

    stack.slack.fail("chat.postMessage", "msg_blocks_too_long", marker="only-brief")
    _, brief = stack.ask("refunds", "refund", {"amount": 500}, goal="only-brief")
    assert list(buttons(alice.open(brief, "Explain more"))) == ["Deny"]


def test_slacks_own_payload_shapes_are_understood(stack, outside_data):
    def fixture(name):
        payload = json.loads((outside_data / "slack" / f"{name}.json").read_text())
        payload = payload.get("payload", payload)
        payload["user"]["id"] = ALICE
        return payload

    for name in ("block_actions_button_socket_envelope", "block_actions_ephemeral_in_thread"):
        decision, card = stack.ask("refunds", "refund", {"amount": 500})
        payload = fixture(name)
        payload["actions"][0].update(action_id="approve", value=card.buttons["Approve"]["value"])
        payload["container"].update(channel_id=card.channel, message_ts=card.ts)
        assert stack.user(ALICE).send(payload).status == 200
        assert stack.status(decision) == "approved"

    for name in ("view_submission", "view_submission_org_install"):
        decision, card = stack.ask("refunds", "refund", {"amount": 500})
        dialog, payload = stack.user(ALICE).open(card, "Deny").raw, fixture(name)
        payload["view"].update({key: dialog[key] for key in ("callback_id", "private_metadata")})
        assert stack.user(ALICE).send(payload).status == 200
        assert stack.status(decision) == "denied"


def test_nothing_crashed_along_the_way(stack):
    stack.ended(stack.submit("refunds", "refund", {"amount": 5}))
    assert '"level": "error"' not in stack.logs
