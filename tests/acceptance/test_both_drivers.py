"""One set of scenarios, which must end the same way in process and through the workers."""

import json
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from signoff import (
    Action,
    AnthropicClient,
    Approved,
    InlinePolicy,
    Rejected,
    Substitute,
    Timeout,
    load_policies,
)
from signoff.testing import RecordingChannel
from tests.support.claude_server import error
from tests.support.stack import Stack

CONFIG = """
roles: {finance: [U01ANN, U02BEN], directors: [U09DEE]}
policies:
  refunds: &refunds
    chooser: llm
    rules:
      - {name: no-purge, when: 'action.name == "purge"', deny: Never.}
      - {name: small, when: 'action.name == "refund"', tier: 1}
      - {name: medium, when: 'action.arguments.amount > 50', tier: 2}
      - {name: large, when: 'action.arguments.amount > 100', tier: 3}
      - {name: larger, when: 'action.arguments.amount > 1000', quorum: 2}
      - {name: huge, when: 'action.arguments.amount > 10000', tier: 4}
    approval: {channel: C0CARDS, role: finance}
    escalation: {channel: C0LEADS, role: directors}
  brief: {approval: {channel: C0CARDS, role: finance, timeout: 1s}}
  lenient: {approval: {channel: C0CARDS, role: finance, timeout: 5s, on_timeout: approve}}
"""
AMOUNT = {"type": "object", "properties": {"amount": {"type": "number"}}}
SPACE = {"options": [{"name": "refund", "parameters": AMOUNT}, {"name": "purge"}]}
ANN, BEN = Approved(by="U01ANN"), Approved(by="U02BEN")


def refund(amount):
    return Action(name="refund", arguments={"amount": amount})


def picks(action):
    return {"action": action and action.model_dump(), "reasoning": "It fits."}


SCENARIOS = {
    "tier 1": ({"action": refund(5)}, ("approved", 1, 1)),
    "tier 2": ({"action": refund(60)}, ("approved", 2, 1)),
    "a deny rule": ({"action": Action(name="purge")}, ("denied", 4, 1)),
    "outside the space": ({"action": refund("lots")}, ("failed", None, 1)),
    "nothing on offer": ({"space": {"options": [{"name": "purge"}]}}, ("abstained", None, 1)),
    "the model picks": ({"replies": [picks(refund(5))]}, ("approved", 1, 1)),
    "the model abstains": ({"replies": [picks(None)]}, ("abstained", None, 1)),
    "the model is repaired": ({"replies": ["?", picks(refund(5))]}, ("approved", 1, 1)),
    "the model never learns": ({"replies": [picks(Action(name="purge"))]}, ("failed", None, 1)),
    "the model is busy": (
        {"replies": [error(529, retry_after=0), picks(refund(5))]},
        ("approved", 1, 1),
    ),
    "approved": ({"action": refund(500), "answers": [ANN]}, ("approved", 3, 1)),
    "denied": (
        {"action": refund(500), "answers": [Rejected("No.", by="U01ANN")]},
        ("denied", 3, 1),
    ),
    "a broken rule": (
        {"action": Action(name="refund"), "answers": [Rejected(by="U09DEE")]},
        ("denied", 4, 1),
    ),
    "a quorum": ({"action": refund(5000), "answers": [ANN, BEN]}, ("approved", 3, 1)),
    "an edit down": (
        {"action": refund(500), "answers": [Substitute(refund(5), by="U01ANN"), BEN]},
        ("approved", 3, 2),
    ),
    "an edit up": (
        {
            "action": refund(500),
            "answers": [Substitute(refund(50000), by="U01ANN"), Rejected(by="U09DEE")],
        },
        ("denied", 4, 2),
    ),
    "expired": (
        {"policy": "brief", "action": refund(5), "answers": [Timeout()]},
        ("expired", 3, 1),
    ),
    "approved on timeout": (
        {"policy": "lenient", "action": refund(5), "answers": [Timeout()]},
        ("approved", 3, 1),
    ),
}


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("stack"), CONFIG) as stack:
        yield stack.start()


def in_process(stack, policy, space, answers, **request):
    claude = AnthropicClient(stack.claude.api_key, base_url=stack.claude.url)
    inline = InlinePolicy(
        load_policies(stack.config_file)[policy], RecordingChannel(*answers), client=claude
    )
    try:
        return inline.decide(space, **request)
    finally:
        claude.close()


def through_workers(stack, policy, space, answers, **request):
    with ThreadPoolExecutor() as pool:
        deciding = pool.submit(stack.client.policy(policy, timeout=30).decide, space, **request)
        round = 1
        for answer in (answer for answer in answers if answer != Timeout()):
            button = stack.slack.card(request["goal"], button="Deny").buttons["Deny"]
            decision = stack.client.get(button["value"].split(":")[0])
            card, user = stack.card(decision, round), stack.user(answer.by)
            if isinstance(answer, Approved):
                user.click(card, "Approve")
            elif isinstance(answer, Rejected):
                user.submit(user.open(card, "Deny"), {"Reason": answer.reason or None})
            else:
                typed = {name: json.dumps(v) for name, v in answer.action.arguments.items()}
                user.submit(user.open(card, "Modify"), typed)
                round += 1
        return deciding.result()


@pytest.mark.parametrize("name", SCENARIOS)
def test_both_drivers_reach_the_same_ending(stack, name):
    scenario, expected = SCENARIOS[name]
    scenario = {"policy": "refunds", "space": SPACE, "answers": [], **scenario}
    replies = scenario.pop("replies", [picks(None)])
    endings = []
    for driver in (in_process, through_workers):
        goal = uuid.uuid4().hex
        stack.claude.script(goal, *replies)
        decision = driver(stack, goal=goal, agent=goal, **scenario)
        assert (decision.status, decision.tier, decision.round) == expected
        compared = {"action", "reason", "decided_by", "modified_by", "usage", "fingerprint"}
        endings.append(decision.model_dump(include=compared))
    assert endings[0] == endings[1]


def test_a_policy_on_the_workers_withdraws_a_decision_that_it_stops_waiting_for(stack):
    decision = stack.client.policy("refunds", timeout=0.5).decide(SPACE, action=refund(500))
    assert (decision.status, stack.status(decision)) == ("cancelled", "cancelled")
