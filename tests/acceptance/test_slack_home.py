"""Mentions, the Home tab and Approve similar, with real workers, over HTTP and Socket Mode."""

import threading
from contextlib import closing

import pytest

from signoff.channels.slack.api import Slack
from signoff.channels.slack.mentions import mentions_for
from signoff.store.connection import Connection
from tests.support.slack_modal import becomes
from tests.support.slack_user import SlackUser
from tests.support.stack import Stack
from tests.support.waiting import until

ANN, BOB, CY, DEE, EVE, FAY = "U01ANN", "U02BOB", "U03CY", "U04DEE", "U05EVE", "U06FAY"
CONFIG = """
roles:
  finance: [U01ANN, U02BOB, U03CY, S0FINANCE1, dee@example.com]
  support: [U05EVE]
  night: [U06FAY]
  slow: [U01ANN, slow@example.com]
policies:
  pair: {approval: {channel: C0PAIR, role: finance, quorum: 2}}
  tickets: {approval: {channel: C0TICKETS, role: support}}
  slow: {approval: {role: slow}}
  checked:
    approval: {channel: C0TICKETS, role: support, override_role: support}
    # checks
  routine:
    approval: {channel: C0ROUTINE, role: night}
    grants: {up_to: 1h, uses: 5, same: [customer]}
"""


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    settings = {"SIGNOFF_PUBLIC_URL": "https://signoff.example", "SLACK_APP_TOKEN": "xapp-dummy"}
    with Stack(tmp_path_factory.mktemp("stack"), CONFIG, **settings) as stack:
        stack.slack.emails["dee@example.com"] = DEE
        stack.slack.groups["S0FINANCE1"] = []
        yield stack.start()
        assert stack.slack.violations == []


def test_a_card_mentions_those_who_are_still_needed(stack):
    decision, card = stack.ask("pair", "pay", on_behalf_of=CY)
    needed = f"<!subteam^S0FINANCE1>, <@{ANN}>, <@{BOB}>"
    assert f"Waiting for {needed}" in card.text
    assert needed in card.fallback
    assert f"https://signoff.example/inbox/decisions/{decision.id}|" in card.text
    stack.user(ANN).click(card, "Approve")
    stack.slack.card(decision.id, text=f"Waiting for <!subteam^S0FINANCE1>, <@{BOB}>, <@{DEE}>.")


def test_a_look_up_that_hangs_leaves_out_only_those_who_need_it(stack):
    answered = threading.Event()
    stack.slack.fail("users.lookupByEmail", lambda _: answered.wait(30) and None, marker="slow@")
    decision = stack.waiting(stack.submit("slow", "pay"))
    slack = Slack(stack.slack.bot_token, stack.slack.url, timeout=30)
    try:
        with closing(Connection(stack.url)) as redis:
            assert mentions_for(redis, slack, decision) == (ANN,)
    finally:
        answered.set()


@pytest.mark.parametrize("way", ["http", "socket"])
def test_the_home_tab_lists_what_waits_and_follows_the_answers_given_there(stack, way):
    eve = stack.user(EVE) if way == "http" else SlackUser(stack.slack, EVE)
    assert eve.open_home().status == 200
    stack.slack.home(EVE, "Nothing is waiting for you")
    first, second = (
        stack.waiting(stack.submit("tickets", "reply", {"text": text}, agent=way))
        for text in ("x" * 9000, "Hi")
    )
    tab = stack.slack.home(EVE, "2 similar requests for reply")
    assert list(tab.buttons) == ["Review the first"]
    assert "none of your roles" in stack.user(ANN).open(tab, "Review the first").text

    dialog = eve.open(tab, "Review the first")
    assert "x" * 9000 in dialog.text.replace("\n", "")
    eve.click(dialog, "Approve")
    becomes(stack.slack, dialog, "Your approval counts")
    assert stack.ended(first).decided_by == (EVE,)

    dialog = eve.open(stack.slack.home(EVE, "1 request is waiting"), "Review")
    eve.click(dialog, "Deny")
    eve.submit(becomes(stack.slack, dialog, "Reason"), {"Reason": "Too short."})
    assert stack.ended(second).status == "denied"
    stack.slack.home(EVE, "Nothing is waiting for you")


@pytest.mark.parametrize(("button", "status"), [("Approve", "approved"), ("Deny", "denied")])
def test_the_home_tab_answers_similar_requests_together(stack, button, status):
    asked = [stack.waiting(stack.submit("slow", status, {"n": n}, agent="bot")) for n in range(3)]
    ann = stack.user(ANN)
    ann.open_home()
    dialog = ann.open(stack.slack.home(ANN, f"3 similar requests for {status}"), "Review all")
    assert all(f"n: {n}" in dialog.text for n in range(3))
    ann.click(dialog, f"{button} all 3")
    if button == "Deny":
        ann.submit(becomes(stack.slack, dialog, "Reason"))
    assert [stack.ended(one).status for one in asked] == [status] * 3


def test_a_button_that_was_drawn_before_a_warning_approves_nothing(stack):
    decision, card = stack.ask("checked", "pay")
    eve = stack.user(EVE)
    override = eve.open(card, "Override")
    check = "checks: {custom: [{name: open, require: 'false', message: Shut.}]}"
    stack.config_file.write_text(CONFIG.replace("# checks", check))
    assert stack.cli("reload").returncode == 0
    warned = stack.slack.card(decision.id, text="Shut.")

    eve.click(card, "Approve")
    stack.slack.told(EVE, "There is a new warning")
    assert "new warning" in eve.submit(override, {"Reason": "Urgent."}).view.text
    assert stack.status(decision) == "waiting"
    eve.click(warned, "Approve")
    assert stack.ended(decision).approved


def test_only_a_signed_challenge_is_answered_and_other_events_are_acknowledged(stack):
    challenge = {"type": "url_verification", "challenge": "c-1", "token": "dummy"}
    assert stack.user(ANN).send(challenge).body == {"challenge": "c-1"}
    assert stack.user(ANN).send(challenge, secret="wrong").status == 401
    other = {"type": "event_callback", "team_id": "T0LOOPBACK", "event": {"type": "app_mention"}}
    assert stack.user(ANN).send(other).status == 200


@pytest.mark.parametrize("fault", ["not_enabled", 429])
def test_a_refused_home_tab_harms_nothing(stack, fault):
    user = "U07GUS" if fault == 429 else "U08HAL"
    stack.slack.fail("views.publish", fault, marker=user)
    assert stack.user(user).open_home().status == 200
    if fault == 429:
        stack.slack.home(user, "Nothing is waiting")
    else:
        until(lambda: "not_enabled" in stack.logs)
    decision, card = stack.ask("tickets", "reply")
    stack.user(EVE).click(card, "Approve")
    assert stack.ended(decision).approved


def test_approve_similar_says_what_it_covers_and_how_to_take_it_back(stack):
    fay, customer = stack.user(FAY), "<@U09EVE> *all*"
    (first, card), (second, _) = (
        stack.ask("routine", "refund", {"customer": customer, "n": n}, agent="bot") for n in (1, 2)
    )
    stack.user(ANN).click(card, "Approve similar…")
    stack.slack.told(ANN, "not permitted")
    dialog = fay.open(card, "Approve similar…")
    assert "Up to 5 more refund requests from bot" in dialog.text

    fay.submit(dialog, {"For how long": "30m"})
    grant = stack.ended(second).grant.id
    told = stack.slack.told(FAY, f"signoff grant revoke {grant}")
    assert "for 30m" in told.text
    assert "<@U09EVE>" not in str([told.blocks, dialog.raw])
    assert stack.ended(first).grant is None
    stack.slack.card(second.id, text=f"*Approved* under a grant from <@{FAY}>")
    assert "already approved" in fay.submit(dialog).view.text


def test_a_burst_says_which_of_it_a_grant_approved_unread(stack):
    _, card = stack.ask("routine", "refund", {"customer": "C", "n": 0}, agent="busy")
    for n in range(1, 4):
        stack.submit("routine", "refund", {"customer": "C", "n": n}, agent="busy")
    stack.slack.card("busy", "Approve all 4")
    fay = stack.user(FAY)
    fay.submit(fay.open(card, "Approve similar…"))
    stack.slack.card("busy", text=f"by <@{FAY}>, 3 of them unread, under a grant from <@{FAY}>")


def test_a_twin_s_card_does_not_say_that_anyone_answered_it(stack):
    (first, card), (twin, _) = (stack.ask("tickets", "wipe", agent="twins") for _ in range(2))
    eve = stack.user(EVE)
    eve.submit(eve.open(card, "Deny"), {"Reason": "Never."})
    assert "Never." in stack.slack.card(twin.id, text=f"as a repeat of `{first.id}`").text
