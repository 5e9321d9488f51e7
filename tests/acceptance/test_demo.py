"""`signoff demo`, with and without a terminal, a Redis server, Claude and Slack."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress

from tests.support.browser import tab
from tests.support.claude_server import ClaudeServer, error
from tests.support.stack import ROOT, SIGNOFF, Stack, clean_environment, run_cli


def endings(screen):
    found = re.findall(r"Decision +[0-9a-f]{20} +(\w+)", screen)
    return [status for status in found if status != "waiting"]


def test_a_built_wheel_runs_the_demo_outside_the_checkout_with_nothing_else(tmp_path):
    target, empty = tmp_path / "site", tmp_path / "empty"
    empty.mkdir()

    def run(*command, **environment):
        env = clean_environment(**environment)
        done = subprocess.run(command, cwd=empty, env=env, input="", capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    pip = (sys.executable, "-m", "pip", "--disable-pip-version-check")
    run(*pip, "wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", tmp_path, ROOT)
    run(*pip, "install", "--no-deps", "--no-index", "--target", target, *tmp_path.glob("*.whl"))
    bare = {"PYTHONPATH": target, "PATH": empty, "TMPDIR": empty}
    assert str(target) in run(sys.executable, "-c", "import signoff; print(signoff)", **bare)

    screen = run(target / "bin" / "signoff", "demo", **bare)

    assert endings(screen) == ["approved", "denied", "approved", "expired"]
    for stand_in in ("a rule-based chooser", "the terminal", "fakeredis"):
        assert f"{stand_in} stands in" in screen
    assert list(empty.iterdir()) == []


def test_the_demo_uses_claude_and_slack_when_it_can_and_never_the_users_redis(tmp_path):
    with Stack(tmp_path, "not a configuration") as stack:
        pick = {"name": "refund", "arguments": {"order": "A-1017", "amount": 12}}
        stack.claude.script("cracked", {"action": pick, "reasoning": "The photo shows it."})

        done = stack.cli("demo", "--json")

        assert done.returncode == 0
        assert [row["status"] for row in done.rows] == ["approved", "denied", "approved", "expired"]
        assert done.rows[0]["action"]["arguments"] == pick["arguments"]
        assert done.rows[2]["decided_by"] == ["the demo"]
        assert stack.slack.cards(done.rows[2]["id"])
        assert stack.redis.dbsize() == 0


def test_a_person_answers_in_the_terminal_and_a_failing_claude_holds_nothing_up(tmp_path):
    screen = b""
    with ClaudeServer() as claude:
        claude.default = error(529, "overloaded_error", retry_after="600")
        env = clean_environment(
            ANTHROPIC_BASE_URL=claude.url, ANTHROPIC_API_KEY=claude.api_key, TERM="dumb"
        )
        ours, theirs = os.openpty()
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        with (
            subprocess.Popen([*SIGNOFF, "demo"], cwd=tmp_path, env=env, **streams) as demo,
            os.fdopen(ours, "r+b", buffering=0) as terminal,
        ):
            os.close(theirs)
            terminal.write(b"d\nToo much\nOffer credit\n")
            with suppress(OSError):  # How Linux says that the other side has closed.
                while piece := terminal.read(4096):
                    screen += piece
            assert demo.wait(60) == 0

    assert endings(screen.decode()) == ["cancelled", "denied", "denied", "expired"]
    assert b"cancels this one" in screen
    assert b"denied by you: Too much" in screen


def test_the_web_demo_ignores_the_users_settings_and_leaves_nothing_behind(tmp_path, browser):
    env = clean_environment(
        TMPDIR=tmp_path,
        SIGNOFF_REDIS_URL="redis://127.0.0.1:9",
        SIGNOFF_MODEL_PROVIDER="no such cloud",  # Either would stop a worker that read it.
        OTEL_TRACES_EXPORTER="no such exporter",
    )
    command = [*SIGNOFF, "demo", "--web"]
    with subprocess.Popen(command, env=env, cwd=tmp_path, stdout=subprocess.PIPE) as demo:
        try:
            screen = b"".join(demo.stdout.readline() for _ in range(6)).decode()
            redis, login = re.search(r"SIGNOFF_REDIS_URL=(\S+) signoff (.*)", screen).groups()
            again = run_cli(
                *login.split(), env=clean_environment(SIGNOFF_REDIS_URL=redis), cwd=tmp_path
            )
            with tab(browser) as page:
                page.goto(re.search(r"http://\S+", screen)[0])
                page.get_by_role("button", name="Sign in").click()
                page.get_by_role("button", name="Approve all 6").click()
                page.get_by_role("status").filter(has_text="6").first.wait_for()
                page.get_by_role("button", name="Sign out").click()
                page.get_by_text("You are signed out").wait_for()
                page.goto(again.stdout.strip())
                page.get_by_role("button", name="Sign in").click()
                page.get_by_role("link", name="History").click()
                page.wait_for_url("**/history")
                assert page.get_by_role("listitem").filter(has_text="by you").count() == 6
        finally:
            demo.send_signal(signal.SIGINT)
    assert demo.returncode == 0
    assert list(tmp_path.iterdir()) == []
