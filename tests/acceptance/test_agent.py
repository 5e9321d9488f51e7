"""The example agent, through real workers, with a person in Slack."""

import json
import sys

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
"""


def pick(name, **arguments):
    return {"action": {"name": name, "arguments": arguments}, "reasoning": f"Time to {name}."}


def waiting_for(stack, agent, name):
    def find():
        assert agent.popen.poll() is None, agent.log
        rows = stack.cli("list", "--status", "waiting", "--json").rows
        return next((row["id"] for row in rows if row["action"]["name"] == name), None)

    return stack.client.get(until(find, timeout=60, what=lambda: agent.log))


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
