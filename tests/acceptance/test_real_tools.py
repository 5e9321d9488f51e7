"""A real model's calls, with the tools that it was given, go through the workers unchanged."""

import json

import pytest

from tests.support.stack import Stack

CONFIG = """
policies:
  airline:
    default_tier: 1
    rules:
      - {name: writes, when: 'action.name.matches("^(book|cancel|send|update)_")', tier: 3}
"""


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("stack"), CONFIG, slack=False) as stack:
        stack.worker()
        yield stack


def settled(stack, decision_id):
    """Once it has ended, or waits for a person."""
    return stack.until(
        stack.client.get(decision_id), lambda latest: latest.ended or latest.status == "waiting"
    )


def test_every_airline_read_is_approved_and_every_write_waits(outside_data, stack):
    folder = outside_data / "airline"
    tools = json.loads((folder / "tools.json").read_text())
    rows = [json.loads(line) for line in (folder / "calls.jsonl").read_text().splitlines()]
    requests = (
        {"agent": row["run"], "key": str(row["step"]), "options": tools, "action": row["call"]}
        for row in rows
    )

    lines = "\n".join(map(json.dumps, requests))
    done = stack.cli("submit", "-", "--policy", "airline", "--json", input=lines)

    assert (done.returncode, len(done.rows)) == (0, 1164), done.stderr
    for row, submitted in zip(rows, done.rows, strict=True):
        decision, emitted = settled(stack, submitted["id"]), row["call"]["function"]
        assert decision.status == ("waiting" if row["writes"] else "approved"), decision.reason
        assert decision.action.name == emitted["name"]
        assert decision.action.arguments == json.loads(emitted["arguments"])


def test_a_call_is_repeated_and_claimed_in_any_spelling_beside_a_bad_tool(stack):
    tools = [
        {"name": "bad", "inputSchema": {"properties": {"a": {"type": "strng"}}}},
        {"name": "get", "inputSchema": {"properties": {"a": {"type": "NUMBER"}}}},
    ]
    request = {"policy": "airline", "key": "once", "options": tools}
    first = {"id": "1", "type": "function", "function": {"name": "get", "arguments": '{"a": 1}'}}
    again = {"id": "2", "type": "tool_use", "name": "get", "input": {"a": 1}}

    decision = stack.ended(stack.client.submit({**request, "action": first}))

    assert [blocked.name for blocked in decision.blocked] == ["bad"]
    assert stack.client.submit({**request, "action": again}).id == decision.id
    assert stack.client.claim(decision.id, again).claim
    refused = stack.ended(stack.submit("airline", "bad", options=tools))
    assert refused.status == "failed"
    assert "properties.a.type cannot be 'strng'" in refused.reason
