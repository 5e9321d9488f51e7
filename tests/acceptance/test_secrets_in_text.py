"""Secrets inside text reach only the agent: real workers, with Slack and Claude on loopback."""

import json

import pytest

from tests.support.claude_server import question
from tests.support.stack import Stack

CONFIG = """
roles:
  ops: [U01ALICE]
policies:
  free: {default_tier: 1}
  commands:
    chooser: llm
    approval: {channel: C0OPS, role: ops}
"""
FEEDBACK = "Or describe the change"
SECRETS = ["jjj123def456", "my dog is rex", "hunter22", "sk_live_zz9y8x7w6v", "fact4secret9"]
COMMAND = (
    "curl -H 'Authorization: JWT jjj123def456'"
    """ -d '{"password": "my dog is rex"}' https://api.example/v1"""
)
ARGUMENTS = {
    "command": COMMAND,
    "letter": "Hi Ann,\nyour password is hunter22.",
    "stripe_key": "sk_live_zz9y8x7w6v",
}


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("stack"), CONFIG) as stack:
        yield stack.start()


def on_to_v3(body):
    review = question(body).split("<review>")[1].split("</review>")[0]
    action = json.loads(review)[-1]["proposed"]
    action["arguments"]["command"] = action["arguments"]["command"].replace("/v2", "/v3")
    return {"action": action, "reasoning": "The newest version."}


def test_secrets_in_text_reach_only_the_agent_through_an_edit_and_a_new_proposal(stack):
    alice = stack.user("U01ALICE")
    facts = {"database": "postgres://app:fact4secret9@db/x"}
    decision, card = stack.ask(
        "commands", "run", ARGUMENTS, goal=f"Run {COMMAND}", snapshot={"facts": facts}
    )
    assert "Authorization: JWT [masked]" in card.text

    dialog = alice.open(card, "Modify")
    command, letter = (dialog.fields[name]["initial_value"] for name in ("command", "letter"))
    refused = alice.submit(dialog, {"command": command.replace("api.", "evil.")})
    assert "another host" in str(refused.errors)
    edit = {"command": command.replace("/v1", "/v2"), "letter": f"{letter}\nsee you soon"}
    assert not alice.submit(dialog, edit).errors

    stack.claude.script("newest version", on_to_v3)
    dialog = alice.open(stack.card(decision, round=2), "Modify")
    alice.submit(dialog, {FEEDBACK: "Use the newest version"})
    alice.click(stack.card(decision, round=3), "Approve")

    answer = stack.ended(decision)
    assert answer.approved
    assert answer.action.arguments == ARGUMENTS | {
        "command": COMMAND.replace("/v1", "/v3"),
        "letter": f"{ARGUMENTS['letter']}\nsee you soon",
    }
    stack.ended_card(decision)
    for seen in (stack.slack.calls, stack.events(decision), stack.claude.calls("newest")):
        assert "JWT [masked]" in str(seen)
        assert [secret for secret in SECRETS if secret in str(seen) + stack.logs] == []
    assert stack.cli("audit", "verify").returncode == 0


def test_a_guarded_methods_credentials_stay_out_of_the_trail(stack):
    class Api:
        def __init__(self):
            self.key, self._pw, self.auth = "sk_live_zz9y8x7w6v", "swordfish", ("ann", "hunter22")
            self.sort_key = "created2024"

        @stack.client.guard("free")
        def call(self):
            return self.key, self._pw, self.auth, self.sort_key

    assert Api().call() == ("sk_live_zz9y8x7w6v", "swordfish", ("ann", "hunter22"), "created2024")
    trail = stack.cli("audit", "export").stdout
    assert "created2024" in trail
    assert [secret for secret in (*SECRETS, "swordfish") if secret in trail] == []
