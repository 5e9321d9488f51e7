"""The one view of a decision: it holds no secret, and every channel shows what it holds."""

import html

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from signoff import Action, Policy
from signoff.channels.slack import card
from signoff.channels.view import masked_copy, view_of
from signoff.machine import answers, execution, steps
from signoff.policies.people import Person
from signoff.schemas.actions import BOUND
from signoff.schemas.bodies import ClaimBody, OutcomeBody
from signoff.schemas.request import admit
from signoff.schemas.values import decode, dumps
from tests.support.cards import ANN, ask, in_process, in_show, in_slack
from tests.support.deciding import NOW, decide

BOB, BOSS = Person("bob", "slack"), Person("the boss: cy", "slack")
POLICY = Policy(
    roles={"finance": ["ann", "bob"], "chiefs": [BOSS.name]},
    rules=[{"name": "large", "when": "action.arguments.amount > 100", "risk": {"impact": "high"}}],
    checks={"custom": [{"name": "open", "require": "false", "message": "The books are closed."}]},
    mask=["iban"],
    approval={"channel": "C1", "role": "finance", "quorum": 2, "override_role": "chiefs"},
)


def asked(secret):
    """With the secret wherever an agent can write."""
    said = f"as {secret} shows"
    parameters = {"amount": {}, "iban": {}, "note": {}, "api_key": {"default": secret}}
    option = {
        "name": "pay",
        "description": f"Pays, {said}.",
        "parameters": {"properties": parameters | {"currency": {"default": "EUR"}}},
        "flow": True,
        "evidence": {"enabling_verdicts": [{"verdict_type": secret}]},
    }
    arguments = {"amount": 640, "iban": secret, "note": f"Dear Eve,\npassword={secret}"}
    return decide(
        POLICY,
        on_behalf_of="kim",
        goal=f"Settle up, {said}",
        action_space={"options": [option], "blocked": [{"name": "wire", "reason": said}]},
        action={"name": "pay", "arguments": arguments},
        reasoning=f"It is due, {said}",
        rationale={"sources": [said], "risk": {"impact": "medium"}},
        snapshot={"facts": {"log": said, BOUND: {"pay": {"token": secret, "account": 7}}}},
    )


def life(secret):
    first = asked(secret)
    edit = Action(name="pay", arguments=first.action.arguments | {"amount": 590, "note": "Hi"})
    edited = answers.modify(first, ANN, NOW, action=edit).decision
    second = steps.approve(edited, POLICY, NOW).decision
    denied = answers.deny(second, ANN, NOW, reason=f"not {secret}", instead=f"drop {secret}")
    approved = answers.override(second, BOSS, NOW, reason=f"{secret} is fine").decision
    claimed = execution.claim(approved, NOW, body=ClaimBody(action=edit), pause=None).decision
    ran = execution.report(claimed, NOW, body=OutcomeBody(success=False, detail=f"bad {secret}"))
    assert (denied.decision.status, ran.decision.execution) == ("denied", "failed")
    return first, edited, second, denied.decision, ran.decision


@settings(max_examples=10)
@given(st.text("abcdefXYZ0123456789-_", min_size=12, max_size=40).map("k7Q{}9z".format))
def test_a_view_is_json_and_holds_no_secret(secret):
    for decision in life(secret):
        assert secret in decision.to_json()
        written = dumps(view_of(decision, explained=True))
        assert decode(written)["explanation"]["Facts"][0] == 'log: "as [masked] shows"'
        assert secret not in written
        assert secret not in masked_copy(decision).to_json()


def test_nothing_that_the_agent_wrote_is_in_the_view_before_a_policy_says_what_to_mask():
    action = {"name": "pay", "arguments": {"iban": "NO93"}}
    request = admit({"policy": "p", "goal": "Pay NO93", "action": action, "reasoning": "NO93"})
    view = view_of(steps.submit(request, NOW).decision, explained=True)
    assert view.headline == "Being decided"
    assert "NO93" not in dumps(view)


@pytest.mark.parametrize("read", [in_slack, in_show, lambda one: in_process(one, POLICY)])
def test_every_channel_shows_what_the_view_holds(read):
    decision = asked("k7Q-4f9a8b7c6d5e9z")
    view = card.lay_out(decision).view if read is in_slack else view_of(decision)
    shown = html.unescape(read(decision))
    labels = {entry.label for entry in view.arguments}
    assert labels >= {"amount", "iban", "note", "api_key", "currency", "(bound) account"}
    texts = [view.action, view.purpose, view.goal, view.reasoning, *view.warnings]
    texts += [*view.ruling.levels, *(line for e in view.arguments for line in e.text.split("\n"))]
    assert all(texts)
    assert [text for text in texts if text not in shown] == []


def test_approvers_over_http_get_the_values_that_the_view_holds():
    decision = asked("k7Q-4f9a8b7c6d5e9z")
    view, copy = view_of(decision), masked_copy(decision)
    assert copy.action.arguments.items() <= {e.label: e.value for e in view.arguments}.items()
    assert (copy.request.goal, copy.reasoning) == (view.goal, view.reasoning)


def test_the_answers_on_offer_are_the_card_s_buttons():
    decision = asked("k7Q-4f9a8b7c6d5e9z")
    layout = card.lay_out(decision)
    [row] = [block for block in card.draw(layout) if block["type"] == "actions"]
    assert layout.view.question.answers == ["approve", "deny", "modify", "override"]
    assert {e["action_id"] for e in row["elements"]} == {*layout.view.question.answers, "explain"}
    assert layout.view.explanation is None


def test_an_override_is_told_by_the_quorum_and_not_by_what_anyone_is_called_or_writes():
    waiting = answers.approve(ask({"amount": 640}, under=POLICY), ANN, NOW).decision
    overridden = answers.override(waiting, BOSS, NOW, reason="urgent").decision
    assert "as an override" in in_slack(overridden)
    assert not view_of(answers.approve(waiting, BOB, NOW).decision).overridden
    denied = view_of(answers.deny(waiting, BOB, NOW, reason="no: not as an override").decision)
    assert (denied.overridden, denied.why) == (False, "no: not as an override")


def test_show_gives_the_tier_once_even_if_the_denier_quotes_its_rule():
    waiting = ask({"amount": 640}, under=POLICY)
    assert "3 (ask)" not in in_show(waiting)
    denied = answers.deny(waiting, ANN, NOW, reason=waiting.evaluation.reason).decision
    assert "3 (ask): rule 'large'" in in_show(denied)
