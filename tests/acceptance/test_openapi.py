"""What other tools make of the OpenAPI document: generated requests, and a generated client."""

import shutil
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest

from tests.support.stack import ROOT, Process, Stack

CONFIG = """
roles: {all: [caller]}
policies: {p: {chooser: first, approval: {role: all}}, refunds: {approval: {role: all}}}
"""
EXAMPLE = ROOT / "examples/typescript"
# Some real ids and a real policy, or nearly every request would stop at 403 or 404.
SETTINGS = """
[dictionaries.ids]
values = {ids}
[dictionaries.policies]
values = ["p"]
[parameters]
"path.id" = {{ dictionary = "ids", probability = 0.8 }}
"body.policy" = {{ dictionary = "policies", probability = 0.8 }}
"""


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("stack"), CONFIG, slack=False) as stack:
        yield stack.start()


@pytest.mark.parametrize("kind", ["agent", "approver"])
def test_no_request_gets_a_5xx_or_an_undocumented_answer(stack, kind):
    ids = [stack.waiting(stack.submit("p", "a", {"n": 1}, agent="caller")).id for _ in range(5)]
    (stack.folder / "schemathesis.toml").write_text(SETTINGS.format(ids=ids))
    checks = "not_a_server_error,status_code_conformance,response_schema_conformance"
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{stack.http}/openapi.json"]
    command += ["--checks", checks, "--phases", "fuzzing", "--max-examples", "15", "--seed", "1"]
    command += ["--header", f"Authorization: Bearer {stack.token('caller', 'p', kind=kind)}"]
    command += ["--include-tag", f"{kind}s", "--suppress-health-check", "all"]

    done = subprocess.run(command, cwd=stack.folder, env=stack.env, capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr
    assert '"level": "error"' not in stack.logs
    assert any(len(stack.events(stack.client.get(id))) > 3 for id in ids), "it reached no decision"


def test_a_request_needs_only_what_it_must_have_and_a_reply_promises_what_it_has(stack):
    """A generator takes a field with a default for required, and any other for perhaps missing."""
    schemas = httpx2.get(f"{stack.http}/openapi.json").json()["components"]["schemas"]
    fields = [field for one in schemas.values() for field in one.get("properties", {}).values()]
    sent = stack.waiting(stack.submit("p", "a")).model_dump()

    assert not any("default" in field for field in fields)
    assert schemas["Input.Request"]["required"] == ["policy"]
    assert set(schemas["Decision"]["required"]) == sent.keys()


@pytest.mark.skipif(not (EXAMPLE / "node_modules").exists(), reason="needs npm; see `make test`")
def test_the_typescript_example_is_generated_compiled_strictly_and_run(stack, tmp_path):
    for name in ("agent.ts", "package.json", "tsconfig.json"):
        shutil.copy(EXAMPLE / name, tmp_path)
    (tmp_path / "node_modules").symlink_to(EXAMPLE / "node_modules")
    env = stack.env | {"SIGNOFF_URL": stack.http, "SIGNOFF_TOKEN": stack.token("ts", "refunds")}
    env |= {
        "HOME": str(tmp_path),
        "npm_config_update_notifier": "false",
        "REDOCLY_TELEMETRY": "off",
    }
    agent = Process(["npm", "start"], tmp_path, "agent", env)
    stack.processes.append(agent.start().logged("asked:"))

    decision = stack.waiting(next(one for one in stack.decisions() if one.agent == "ts"))
    assert stack.cli("approve", decision.id, "--as", "caller").returncode == 0

    assert agent.popen.wait(timeout=60) == 0, agent.log
    assert 'refunding {"order":"A-1017","amount":250}' in agent.log
    assert stack.client.get(decision.id).execution == "succeeded"
