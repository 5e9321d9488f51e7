"""The commands, with a real worker and no Slack."""

import json
import signal
import socket
import subprocess

import pytest

from signoff.store import keys
from tests.support.stack import SIGNOFF, Stack

CONFIG = """
roles:
  finance: [carol]
policies:
  refunds:
    chooser: first
    rules:
      - {name: no-purge, when: 'action.name == "purge"', deny: Never allowed.}
      - {name: harmless, when: 'action.name == "thank"', tier: 1}
    approval: {role: finance, timeout: 5m}
"""


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("stack"), CONFIG, slack=False) as stack:
        stack.worker()
        yield stack


def line(name, **request):
    return json.dumps({"policy": "refunds", "action": {"name": name}, **request}) + "\n"


def test_submit_and_wait_exits_0_with_the_numbers_as_they_were_written(stack):
    arguments = '{"price":19.90,"big":123456789012345678901234567890,"small":1e-7}'
    file = stack.folder / "request.json"
    file.write_text(f'{{\n"action": {{"name": "thank", "arguments": {arguments}}}\n}}')

    done = stack.cli("submit", file, "--policy", "refunds", "--wait", "--json")

    assert (done.returncode, done.stderr) == (0, "")
    assert [row["status"] for row in done.rows] == ["approved"]
    assert f'"action":{{"name":"thank","arguments":{arguments}' in done.stdout


def test_submit_and_wait_exits_1_unless_everything_is_approved(stack):
    done = stack.cli("submit", "-", "--wait", input=line("thank") + line("purge"))

    assert done.returncode == 1
    for shown in ("approved", "denied", "Never allowed."):
        assert shown in done.stdout


def test_a_wait_that_times_out_exits_1_and_reports_the_open_decision(stack):
    done = stack.cli("submit", "-", "--wait", "--timeout", "0.2s", "--json", input=line("refund"))

    assert done.returncode == 1
    assert not stack.client.get(done.rows[0]["id"]).ended


def test_ctrl_c_ends_a_wait_and_reports_the_decision_as_it_stands(stack):
    (stack.folder / "stop.json").write_text(line("refund", key="stop", agent="zoë"))
    agent = stack.spawn("submit", "stop.json", "--wait", PYTHONIOENCODING="ascii")
    agent.logged("Waiting for")
    decision = stack.waiting(stack.submit("refunds", "refund", key="stop", agent="zoë"))

    agent.popen.send_signal(signal.SIGINT)

    assert agent.popen.wait(30) == 130
    assert f"{decision.id}  waiting" in agent.log
    assert "zoë" in agent.log


def test_bad_lines_are_reported_and_only_the_good_ones_are_stored(stack):
    stored = stack.redis.zcard(keys.ALL)
    lines = [
        line("thank", key="one"),
        "{oops}\n",
        line("thank", policy="refnds"),
        line("purge", key="one"),
        line("thank", key="two"),
    ]

    done = stack.cli("submit", "-", "--wait", "--json", input="".join(lines))

    assert done.returncode == 2
    assert [(r["key"], r["status"]) for r in done.rows] == [
        ("one", "approved"),
        ("two", "approved"),
    ]
    malformed, unknown, conflict = done.stderr.splitlines()
    assert "line 2: malformed JSON" in malformed
    assert "line 3: no policy 'refnds'" in unknown
    assert "known: refunds" in unknown
    assert "line 4: conflict" in conflict
    assert stack.redis.zcard(keys.ALL) == stored + 2


def test_only_a_member_of_the_role_can_approve_and_the_audit_tells_it_all(stack):
    (stack.folder / "ask.json").write_text(line("refund", key="ask", agent="asker"))
    agent = stack.spawn("submit", "ask.json", "--wait").logged("Waiting for")
    decision = stack.waiting(stack.submit("refunds", "refund", key="ask", agent="asker"))
    assert decision.id in agent.log

    outsider = stack.cli("approve", decision.id, "--as", "mallory", "--json")
    assert (outsider.returncode, outsider.stdout) == (1, "")
    assert "finance" in outsider.stderr

    assert stack.cli("approve", decision.id, "--as", "carol").returncode == 0
    assert agent.popen.wait(30) == 0
    audit = stack.cli("audit", "show", decision.id, "--json").rows
    assert [(event["kind"], event["actor"]) for event in audit[-2:]] == [
        ("refused", "mallory"),
        ("approved", "carol"),
    ]


def test_a_denial_reaches_the_agent_and_cannot_be_cancelled_afterwards(stack):
    decision = stack.waiting(stack.submit("refunds", "refund"))

    stack.cli("deny", decision.id, "--as", "carol", "--reason", "Too old")
    late = stack.cli("cancel", decision.id)

    assert late.returncode == 1
    assert "already ended: it is denied" in late.stderr
    assert "Too old" in stack.ended(decision).reason


def test_list_has_the_newest_first_ended_or_not_and_can_filter(stack):
    older, newer = (stack.waiting(stack.submit("refunds", "refund")) for _ in range(2))
    assert stack.cli("cancel", older.id, "--json").rows[0]["status"] == "cancelled"

    assert [row["id"] for row in stack.cli("list", "--limit", 2, "--json").rows] == [
        newer.id,
        older.id,
    ]
    cancelled = stack.cli("list", "--status", "cancelled").stdout
    assert older.id in cancelled
    assert newer.id not in cancelled


def test_an_agents_text_stays_text_in_a_terminal(stack):
    text = "[blink]x[/nope] \x1b[2J \x1b]0;title\x07 \x9b2J \u202e :smile:"
    decision = stack.submit("refunds", text, {text: text}, agent=text, goal=text, reasoning=text)
    stack.waiting(decision)

    for command in (("show", decision.id), ("list", "--limit", 1)):
        shown = stack.cli(*command, FORCE_COLOR=1, COLUMNS=400).stdout
        assert r"[blink]x[/nope] \x1b[2J" in shown
        assert ":smile:" in shown
        for code in ("\x1b[2J", "\x1b]0", "\x07", "\x9b", "\u202e"):
            assert code not in shown
    as_json = stack.cli("show", decision.id, "--json")
    assert as_json.rows[0]["agent"] == text
    assert not {"\x1b", "\x9b"} & set(as_json.stdout)


def test_a_closed_pipe_loses_no_request_and_prints_no_traceback(stack):
    stored = stack.redis.zcard(keys.ALL)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*SIGNOFF, "submit", "-", "--json"], env=stack.env, **pipes) as submit:
        submit.stdout.close()
        _, errors = submit.communicate(line("thank").encode() * 3, timeout=60)

    assert errors == b""
    assert stack.redis.zcard(keys.ALL) == stored + 3


def test_redis_being_down_is_one_line_that_says_where_submitting_stopped(stack):
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{refusing.getsockname()[1]}"
        done = stack.cli(
            "submit", "-", "--json", input=line("thank") * 2, SIGNOFF_REDIS_URL=f"redis://{address}"
        )

    assert (done.returncode, done.stdout) == (2, "")
    [error] = done.stderr.splitlines()
    assert f"cannot reach Redis at {address}" in error
    assert "standard input, line 1" in error


def test_doctor_passes_what_works_and_names_what_does_not(stack):
    config = stack.folder / "llm.yaml"
    config.write_text(CONFIG.replace("first", "llm"))

    done = stack.cli(
        "doctor",
        "--json",
        SIGNOFF_CONFIG=config,
        SIGNOFF_MODEL="claude-sonnet-4-20250514",
        SLACK_BOT_TOKEN=stack.slack.bot_token,
    )

    errors = {row["check"]: row["detail"] for row in done.rows if row["result"] == "error"}
    assert done.returncode == 1
    assert list(errors) == ["slack", "model"]
    assert "SLACK_SIGNING_SECRET" in errors["slack"]
    assert "retired" in errors["model"]
