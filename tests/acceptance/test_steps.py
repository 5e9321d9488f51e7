"""Ask, wait, claim and report, each taken by a process that knows only the decision's id."""

import subprocess
import sys

import pytest

from tests.support.stack import ROOT, Stack

CONFIG = """
roles:
  finance: [ann]
policies:
  refunds:
    default_tier: 3
    approval: {role: finance}
"""
# What a hook can be: no installed package, and decisions as plain data.
HOOK = """
import json, sys, types
from urllib.request import Request, urlopen

root, url, token, step, given = sys.argv[1:]
sys.path.append(root)
from signoff.client.steps import Steps

def send(path, body=None):
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    data = body and json.dumps(body).encode()
    with urlopen(Request(f"{url}/v1/decisions{path}", data, headers)) as response:
        found = json.load(response)
    ended, approved = bool(found["ended_at"]), found["status"] == "approved"
    return types.SimpleNamespace(**found, ended=ended, approved=approved)

steps = Steps(types.SimpleNamespace(
    submit=lambda request: send("", request),
    get=lambda id: send(f"/{id}"),
    poll=lambda id, seconds: send(f"/{id}?wait={min(seconds, 20):.3f}"),
    claim=lambda id, body: send(f"/{id}/claim", body),
    outcome=lambda id, body: send(f"/{id}/outcome", body),
))
print({
    "ask": lambda: steps.ask(json.loads(given)).id,
    "wait": lambda: steps.wait(given, 30).status,
    "claim": lambda: steps.claim(given)["arguments"],
    "report": lambda: steps.report(given, None),
}[step]())
"""


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("stack"), CONFIG, slack=False) as stack:
        yield stack.start()


def test_each_step_resumes_from_an_id_in_a_process_with_only_the_standard_library(stack):
    token = stack.token("hook", "refunds")

    def take(step, given):
        command = [sys.executable, "-IS", "-c", HOOK, ROOT, stack.http, token, step, given]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
        return (done.stdout or done.stderr).splitlines()[-1]

    id = take("ask", '{"policy": "refunds", "action": {"name": "pay", "arguments": {"sum": 5}}}')
    stack.waiting(stack.client.get(id))
    assert "NotApproved: The call did not run (waiting)" in take("claim", id)
    assert stack.cli("approve", id, "--as", "ann").returncode == 0

    assert take("wait", id) == "approved"
    assert take("claim", id) == "{'sum': 5}"
    assert "409" in take("claim", id)
    assert stack.client.get(id).execution == "unknown"
    take("report", id)
    assert stack.client.get(id).execution == "succeeded"
