"""An allowed call through a coding agent's hook, as a whole process, against a bare Python."""

import json
import subprocess
import sys
from functools import partial
from pathlib import Path

from benchmarks.measuring import compare, timed
from tests.support.stack import SIGNOFF, Process, clean_environment, run_cli
from tests.support.waiting import free_port

CALL = {
    "hook_event_name": "PreToolUse",
    "session_id": "benchmark",
    "tool_name": "Bash",
    "tool_input": {"command": "git status --short | head"},
    "tool_use_id": "call",
}


def run(folder: Path) -> None:
    env, port = clean_environment(HOME=folder, XDG_STATE_HOME=None), free_port()
    cli = partial(run_cli, env=env, cwd=folder)
    cli("init", "--template", "coding").check_returncode()
    hook = (str(Path(sys.executable).with_name("signoff")), "hook", "claude-code")
    hook += ("--policy", "coding")

    def milliseconds(command: tuple[str, ...], event: str = "PreToolUse", **extra: str) -> float:
        payload = json.dumps({**CALL, "cwd": str(folder), "hook_event_name": event}).encode()

        def call() -> None:
            reply = subprocess.check_output(command, input=payload, env=env | extra, cwd=folder)
            assert not reply, reply

        return 1000 * timed(call)

    def after() -> float:
        milliseconds(hook)
        return milliseconds(hook, "PostToolUse")

    up = Process([*SIGNOFF, "up", "--port", str(port)], folder, "up", env).start()
    try:
        up.logged("Signoff is up")
        token = cli("token", "create", "--agent", "remote", "--policy", "coding").stdout.strip()
        remote = {"SIGNOFF_URL": f"http://127.0.0.1:{port}", "SIGNOFF_TOKEN": token}
        redis = (folder / ".signoff/redis.url").read_text()
        bare = (sys.executable, "-c", "import json, http.client")
        sides = {
            "with the local signoff up": partial(milliseconds, hook),
            "with SIGNOFF_URL": partial(milliseconds, hook, **remote),
            "with SIGNOFF_REDIS_URL": partial(milliseconds, hook, SIGNOFF_REDIS_URL=redis),
            "the hook after the tool": after,
            "import json, http.client": partial(milliseconds, bare),
        }
        compare("from start to exit, under the coding template", sides, " ms", rounds=21, digits=0)
    finally:
        up.popen.terminate()
        up.popen.wait(60)
