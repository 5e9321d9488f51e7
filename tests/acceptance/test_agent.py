"""Agents, through real workers."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from signoff import (
    Action,
    Agent,
    AlwaysAsk,
    Approved,
    CallbackApprovalChannel,
    CompositePolicy,
    FirstAvailablePolicy,
    HumanInTheLoopPolicy,
    NotApproved,
)
from tests.support.stack import ROOT, Process, Stack
from tests.support.waiting import until

ALICE = "U01ALICE"
CONFIG = """
roles:
  finance: [U01ALICE]
policies:
  refunds:
    rules:
      - {name: reading, when: 'action.name == "look_up_order"', tier: 1}
    approval: {channel: C0REFUNDS, role: finance}
  free: {default_tier: 1}
  once:
    default_tier: 1
    rules:
      - {name: once, when: 'earlier.exists(e, e.execution == "succeeded")', deny: Once is enough.}
  careful: {critical_facts: [balance], approval: {role: finance}}
"""


def pick(name, **arguments):
    return {"action": {"name": name, "arguments": arguments}, "reasoning": f"Time to {name}."}


def waiting_for(stack, agent, name):
    def find():
        assert agent.popen.poll() is None, agent.log
        return [d for d in stack.decisions() if d.status == "waiting" and d.action.name == name]

    return until(find, timeout=60, what=lambda: agent.log)[0]


def test_the_example_finishes_its_job_with_one_step_denied_and_one_modified(tmp_path):
    with Stack(tmp_path, CONFIG) as stack:
        stack.claude.script(
            "Ticket 881",
            pick("look_up_order", order="A-1017"),
            pick("ship_replacement", order="A-1017"),
            pick("refund", order="A-1017", amount=240),
            pick("finish", answer="We refunded the shade."),
        )
        alice = stack.start().user(ALICE)
        command = [sys.executable, ROOT / "examples/support_agent.py"]
        agent = Process(command, tmp_path, "agent", stack.env).start()
        stack.processes.append(agent)

        shipping = waiting_for(stack, agent, "ship_replacement")
        card = stack.card(shipping)
        assert shipping.agent == "support-bot"
        for shown in ("express", "Ticket 881", "Time to ship_replacement."):
            assert shown in card.text
        answer = {"Reason": "Out of stock.", "What should it do instead?": "Refund a part."}
        alice.submit(alice.open(card, "Deny"), answer)

        refund = waiting_for(stack, agent, "refund")
        alice.submit(alice.open(stack.card(refund), "Modify"), {"amount": "89.90"})
        alice.click(stack.card(refund, round=2), "Approve")

        assert agent.popen.wait(timeout=40) == 0, agent.log
        assert "refunded 89.90 on A-1017" in agent.log
        assert "shipped a replacement" not in agent.log
        assert agent.log.endswith("We refunded the shade.\n")
        last_prompt = json.dumps(stack.claude.requests[-1]["messages"])
        for told in ("floor lamp", "Out of stock.", "Refund a part.", "modified_by", "89.90"):
            assert told in last_prompt


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("stack"), CONFIG, slack=False) as stack:
        stack.worker()
        yield stack


def reviewed(policy, answer=lambda action, space: Approved()):
    return HumanInTheLoopPolicy(policy, CallbackApprovalChannel(answer))


def paying(policy, pay, **settings):
    return Agent(lambda input, state: Action(name="pay"), policy, {"pay": pay}, **settings)


def latest(stack):
    return stack.decisions()[0]


@pytest.mark.parametrize(
    ("wrap", "succeeds"),
    [
        (lambda remote: remote, True),
        (lambda remote: remote, False),
        (lambda remote: CompositePolicy(FirstAvailablePolicy(), remote, AlwaysAsk()), True),
        (lambda remote: reviewed(CompositePolicy(remote, reviewed(remote), AlwaysAsk())), False),
    ],
)
def test_an_approval_is_claimed_before_the_tool_runs_and_gets_its_outcome(stack, wrap, succeeds):
    meanwhile = []

    def pay():
        meanwhile.append(latest(stack))
        return 1 / succeeds

    step = paying(wrap(stack.client.policy("free")), pay).step("go")
    [running] = meanwhile
    assert (step.status, bool(running.claim), running.outcome) == (
        "ran" if succeeds else "error",
        True,
        None,
    )
    assert stack.client.get(running.id).outcome.success is succeeds


def test_the_workers_see_each_run_of_an_agent_apart_unless_the_caller_joins_them(stack):
    def twice(input, state):
        return Action(name="pay") if len(state["observations"]) < 2 else None

    def statuses(result):
        return [step.status for step in result.steps[:2]]

    agent = Agent(twice, stack.client.policy("once"), {"pay": lambda: None})
    first, second = agent.run("go"), agent.run("go")
    again = agent.run("go", run=first.correlation_id, metadata={"ticket": 881})

    assert statuses(first) == statuses(second) == ["ran", "denied"]
    assert statuses(again) == ["denied", "denied"]
    assert latest(stack).request.metadata == {"ticket": 881}


def test_a_guard_takes_its_run_and_metadata_from_the_call(stack):
    @stack.client.guard("once", run=lambda order: order, metadata=lambda order: {"order": order})
    def pay(order: str):
        return order

    assert [pay("A-1"), pay("A-2")] == ["A-1", "A-2"]
    with pytest.raises(NotApproved, match="Once is enough") as refusal:
        pay("A-1")
    assert refusal.value.decision.request.metadata == {"order": "A-1"}


def test_submit_names_the_run_and_adds_to_the_metadata(stack, tmp_path):
    request = {"policy": "free", "action": {"name": "pay"}, "run": "own", "metadata": {"a": 1}}
    (file := tmp_path / "request.json").write_text(json.dumps(request))

    done = stack.cli("submit", str(file), "--json", "--run", "given", "--metadata", '{"b": 2}')
    sent = json.loads(done.stdout)["request"]
    assert (sent["run"], sent["metadata"]) == ("given", {"a": 1, "b": 2})

    refused = stack.cli("submit", str(file), "--metadata", "[1]")
    assert (refused.returncode, "write a JSON object" in refused.stderr) == (2, True)


def test_nothing_runs_during_a_pause_even_if_it_was_approved_before(stack):
    def pause_and_approve(action, space):
        assert stack.cli("pause", "--agent", "held").returncode == 0
        return Approved()

    paid = []
    remote = stack.client.policy("free", agent="held")
    step = paying(reviewed(remote, pause_and_approve), lambda: paid.append(1)).step("go")
    assert (step.status, "paused" in step.reason) == ("failed", True)

    remote = stack.client.policy("free", agent="held", timeout=0.5)
    for policy in (remote, CompositePolicy(FirstAvailablePolicy(), remote, AlwaysAsk())):
        assert paying(policy, lambda: paid.append(1)).step("go").status == "cancelled"
    assert paid == []


def test_nothing_runs_if_a_critical_fact_changed_while_a_person_was_asked(stack):
    paid, facts = [], {"balance": 100}
    agent = paying(stack.client.policy("careful", timeout=40), lambda: paid.append(1), state=facts)
    with ThreadPoolExecutor() as pool:
        stepping = pool.submit(agent.step, "go")
        [waiting] = until(lambda: [d for d in stack.decisions() if d.status == "waiting"], 30)
        facts["balance"] = 0
        stack.cli("approve", waiting.id, "--as", ALICE)
    step = stepping.result()
    assert (step.status, "balance" in step.reason, paid) == ("failed", True, [])
