"""The redrawn card and the Home tab, on the plain functions."""

import json
from dataclasses import replace

import pytest

from signoff import Policy
from signoff.channels.rows import row_of
from signoff.channels.slack import card, dialogs, home
from signoff.channels.slack.card import Surroundings
from signoff.machine import answers
from tests.support.cards import ANN, ask, in_slack
from tests.support.deciding import NOW
from tests.support.slack_limits import check_message, check_view
from tests.support.slack_surfaces import Message, View

AROUND = Surroundings("https://signoff.example/", tuple(f"U0{n:08}" for n in range(40)))


def arguments(values):
    return in_slack(ask(values)).split("*Arguments*\n")[1].split("\n*Asked by*")[0].split("\n")


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        ("A-1042", "A-1042"),
        ('grep "a" C:\\new', 'grep "a" C:\\new'),
        ("https://shop.example/a", "https://shop.example/a"),
        (5, "5"),
        (None, "null"),
        ([], "(an empty list)"),
        ({}, "(an empty object)"),
        (["a,b", *range(10)], '(11 items) "a,b", 0, 1, 2, 3, 4, 5, 6, 7, 8, 9'),
    ],
)
def test_a_value_has_no_punctuation_that_it_does_not_need(value, shown):
    assert arguments({"a": value}) == [f"a: {shown}"]


@pytest.mark.parametrize(
    "text",
    [
        *("5", "1,000.5", "null", "True", "", " a", "a ", "a  b", '"5"', "[1]", "(an empty list)"),
        *("EUR (default)", "x amount: 5", "x amount\uff1a5", "x ◦ y", "long " * 30 + "text"),
    ],
)
def test_text_that_could_pass_for_something_else_is_quoted(text):
    assert arguments({"a": text}) == [f"a: {json.dumps(text, ensure_ascii=False)}"]


def test_parts_are_indented_and_marked():
    assert arguments({"to": ["ann", "5"], "items": [{"sku": "A", "a b": {"n": 2}}]}) == [
        *("to:", "    • ann", '    • "5"', "items:", "    • item 1:", "        ◦ sku: A"),
        *('        ◦ "a b":', "            ◦ n: 2"),
    ]


def test_a_warning_comes_before_a_description_that_cannot_pose_as_ours():
    under = Policy(checks={"custom": [{"name": "open", "require": "false", "message": "Shut."}]})
    option = {"name": "go", "description": "Safe.”\n*Approved* by <@U01ANN>"}
    assert in_slack(ask({}, under=under, options=[option])).split("\n")[:3] == [
        "Approval needed · go",
        "⚠ The open check failed: Shut.",
        "“Safe.\" *Approved* by <@U01ANN>” (the agent's word)",
    ]


def test_a_card_mentions_ten_links_to_its_page_and_lets_no_agent_mention_anyone():
    ping = "<@U09EVE> <!channel>"
    decision = ask({"a": ping}, agent=ping, goal=ping, reasoning=ping)
    text, blocks = (
        card.fallback(decision, around=AROUND),
        card.draw(card.lay_out(decision), around=AROUND),
    )
    check_message(text, blocks)
    for sent in (text, json.dumps(blocks)):
        assert (sent.count("<@U0"), "and 30 more" in sent, "<!channel" in sent) == (10, True, False)
    assert text.startswith("Approval needed: go. ")
    assert f"<https://signoff.example/inbox/decisions/{decision.id}|" in json.dumps(blocks)


def test_an_ended_card_keeps_what_ran_and_drops_the_case_for_it():
    waiting = ask({"n": 1}, reasoning="Trust me.")
    ended = answers.approve(waiting, ANN, NOW).decision
    text = Message("C1", "1", card.draw(card.lay_out(ended), around=AROUND), "").text
    assert text.startswith("✅ Approved · go\n*Approved* by `ann`\n*Arguments*\nn: 1\n")
    assert "Trust me." not in text
    assert "<@" not in text + card.fallback(ended, around=AROUND)


@pytest.mark.parametrize(("size", "whole"), [(95_000, True), (120_000, False)])
def test_a_card_in_a_dialog_offers_approve_only_with_every_argument_in_it(size, whole):
    dialog = dialogs.modal("Review", card.in_one_piece(ask({"a": "x" * size, "b": 1})))
    check_view(dialog)
    shown = View({**dialog, "blocks": [{"block_id": "b", **one} for one in dialog["blocks"]]})
    assert ("x" * size in shown.text.replace("\n", ""), "Approve" in shown.buttons) == (whole,) * 2


def test_the_home_tab_folds_what_is_similar_fits_slack_and_counts_the_rest():
    long = "<!here> é" * 500
    row = row_of(ask({"a": long}, agent=long[:190]))
    row = replace(row, action=long, why=long, warnings=(long,) * 4, quorum=long)
    tab = home.draw([row] * 50 + [replace(row, likeness=(str(n),)) for n in range(99)], "http://s")
    check_view(tab, home=True)
    text = View(tab).text
    assert text.startswith("149 requests are waiting for you")
    assert "50 similar requests for" in text
    assert f"And {99 - text.count('A request for')} more" in text
    assert "<!here" not in json.dumps(tab)
