"""Published tool lists, unchanged: Claude picks, and a person modifies and approves in Slack."""

import json

import pytest
from jsonschema import Draft202012Validator

from tests.support.claude_server import question
from tests.support.stack import Stack

ANN = "U01ANN"
CONFIG = f"""
roles: {{ops: [{ANN}]}}
policies:
  tools: {{chooser: llm, approval: {{channel: C0TOOLS, role: ops}}}}
"""
# The tool that is picked, its arguments, and what the person types over them.
PICKS = {
    "mcp-filesystem": (
        "write_file",
        {"path": "/srv/a.txt", "content": "one\ntwo"},
        {"path": "/srv/b.txt"},
    ),
    "mcp-git": ("git_log", {"repo_path": "/srv/repo", "max_count": 500}, {"max_count": 25}),
    "mcp-playwright": ("browser_resize", {"width": 1280, "height": 720}, {"width": 640}),
    "anthropic-mailcli": (
        "mailcli_move",
        {"id": "m-17", "dest_mailbox": "Trash"},
        {"dest_mailbox": "Archive"},
    ),
    "openai-mailcli": ("mailcli_search", {"query": "invoice"}, {"query": "unpaid invoice"}),
    "openai-flat-cookbook": ("refund_order", {"order_id": "ORD-1001"}, {"order_id": "ORD-1002"}),
}


@pytest.fixture(scope="module")
def stack(tmp_path_factory, outside_data):
    assert {file.stem for file in (outside_data / "tools").glob("*.json")} >= PICKS.keys()
    with Stack(tmp_path_factory.mktemp("stack"), CONFIG) as stack:
        yield stack.start()
        assert '"level": "error"' not in stack.logs


@pytest.mark.parametrize("source", PICKS)
def test_a_tool_is_picked_shown_modified_and_approved(stack, outside_data, source):
    name, arguments, edit = PICKS[source]
    listed = json.loads((outside_data / "tools" / f"{source}.json").read_text())
    tools = listed["tools"] if isinstance(listed, dict) else listed
    goal = f"Use a tool from {source}."
    answer = {"action": {"name": name, "arguments": arguments}, "explanation": "It fits."}
    stack.claude.script(goal, answer)

    decision, card = stack.ask("tools", goal=goal, options=tools)
    [call] = stack.claude.calls(goal)
    assert decision.blocked == ()
    for tool in tools:
        assert f'"{tool.get("function", tool)["name"]}"' in question(call)
    if "output_config" in call:  # The real API could have given no other reply.
        Draft202012Validator(call["output_config"]["format"]["schema"]).validate(answer)
    for text in (name, *arguments, *" ".join(map(str, arguments.values())).split()):
        assert text in card.text

    ann = stack.user(ANN)
    assert ann.submit(ann.open(card, "Modify"), edit).errors == {}
    edited = stack.card(decision, round=2)
    assert all(str(value) in edited.text for value in edit.values())
    ann.click(edited, "Approve")

    ended = stack.ended(decision)
    assert (ended.status, ended.decided_by, ended.modified_by) == ("approved", (ANN,), (ANN,))
    assert (ended.action.name, ended.action.arguments) == (name, arguments | edit)
