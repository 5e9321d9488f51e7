"""Schemathesis throws generated requests at a server of our own."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.stack import Stack

CONFIG = "{roles: {all: [caller]}, policies: {p: {chooser: first, approval: {role: all}}}}"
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
