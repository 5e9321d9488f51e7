"""`signoff hook` as a process, beside a real `signoff up`, and under the real Claude Code."""

import json
import signal
import socket
import subprocess
import uuid
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from subprocess import PIPE
from types import SimpleNamespace

import claude_agent_sdk
import pytest

from signoff import Client
from signoff.channels.desk import Desk
from signoff.integrations.hooks.agents import AGENTS
from signoff.machine import answers
from signoff.schemas.actions import Action
from signoff.store import keys, tokens
from signoff.store.decisions import Store
from tests.frameworks.messages_api import prompt, respond
from tests.support.loopback import LoopbackServer
from tests.support.stack import SIGNOFF, Process, clean_environment, run_cli
from tests.support.waiting import free_port, until

CONFIG = """
roles: {owners: [ann]}
policies:
  coding:
    default_tier: 3
    rules:
      - {name: reads, when: 'action.name == "shell" && action.arguments.command == "ls"', tier: 1}
      - name: never
        when: 'action.name == "shell" && action.arguments.command.contains("never")'
        deny: Not that.
    approval: {role: owners}
"""
SHELLS = {"claude-code": "Bash", "codex": "Bash", "gemini": "run_shell_command", "cursor": "Shell"}
CLAUDE = Path(claude_agent_sdk.__file__).parent / "_bundled/claude"
EVERY_AGENT = pytest.mark.parametrize("agent", AGENTS)


@pytest.fixture(scope="module")
def up(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("up")).joinpath("signoff.yaml").write_text(CONFIG)
    port, data = free_port(), folder / ".signoff"
    process = Process([*SIGNOFF, "up", "--port", str(port)], folder, "up", clean_environment())
    try:
        process.start().logged("Signoff is up")
        url = (data / "redis.url").read_text()
        with Client(url) as client, closing(Store(url)) as store:
            http = f"http://127.0.0.1:{port}"
            yield SimpleNamespace(data=data, url=url, http=http, client=client, store=store)
    finally:
        process.popen.terminate()
        process.popen.wait(60)


class Conversation:
    def __init__(self, up, folder):
        self.up, self.folder, self.id = up, folder, str(uuid.uuid4())
        self.env = clean_environment(HOME=folder, XDG_STATE_HOME=None, SIGNOFF_DATA_DIR=up.data)

    def payload(self, agent, command, *, after=False, **rest):
        data = {
            "hook_event_name": (AGENTS[agent].after if after else AGENTS[agent].before)[0],
            "conversation_id" if agent == "cursor" else "session_id": self.id,
            "cwd": str(self.folder),
            "tool_name": SHELLS[agent],
            "tool_input": {"command": command},
        }
        return data | ({} if agent == "gemini" else {"tool_use_id": "c0"}) | rest

    @contextmanager
    def running(self, command, **env):
        options = {"stdin": PIPE, "stdout": PIPE, "cwd": self.folder, "env": self.env | env}
        with subprocess.Popen(command, **options) as process:
            try:
                yield process
            finally:
                process.kill()

    def hook(self, agent, payload, *flags, meanwhile=None, **env):
        """Its reply. With no payload, its input is never closed."""
        with self.running([*SIGNOFF, "hook", agent, "--policy", "coding", *flags], **env) as hook:
            if payload is not None:
                with hook.stdin:
                    hook.stdin.write(
                        payload if type(payload) is bytes else json.dumps(payload).encode()
                    )
            if meanwhile:
                meanwhile(self.waiting(), hook)
            assert hook.wait(60) == 0
            return json.loads(hook.stdout.read() or "null")

    @property
    def decisions(self):
        ids = self.up.store.call("ZRANGE", keys.ALL, 0, -1)
        every = (self.up.client.get(id.decode()) for id in ids)
        return [decision for decision in every if decision.request.run == self.id]

    @property
    def executions(self):
        return [decision.execution for decision in self.decisions]

    def waiting(self):
        return until(lambda: [d for d in self.decisions if d.status == "waiting"], timeout=60)[0]

    def answer(self, decision, act, **given):
        desk = Desk(self.up.store, None)
        done = desk.answer(decision.id, partial(act, **given), name="ann", via="terminal")
        assert not done.refusal

    def approves(self, decision, _=None):
        self.answer(decision, answers.approve)

    def edits(self, **changes):
        def edit(decision, _=None):
            action = Action(
                name=decision.action.name, arguments=decision.action.arguments | changes
            )
            self.answer(decision, answers.modify, action=action)
            until(lambda: self.waiting().round == 2)
            self.approves(decision)

        return edit


@pytest.fixture
def talk(up, tmp_path):
    return Conversation(up, tmp_path)


def denial(agent, reply):
    """The reason, if the reply is all that this agent takes for a denial."""
    if agent == "gemini":
        assert reply["decision"] == "deny"
        return reply["reason"]
    if agent == "cursor":
        assert reply["permission"] == "deny"
        return reply["agent_message"]
    assert reply["hookSpecificOutput"]["hookEventName"] == "PreToolUse"
    assert reply["hookSpecificOutput"]["permissionDecision"] == "deny"
    return reply["hookSpecificOutput"]["permissionDecisionReason"]


@EVERY_AGENT
def test_one_policy_passes_and_denies_for_every_agent(talk, agent):
    marked = b"\xef\xbb\xbf" + json.dumps(talk.payload(agent, "ls")).encode()
    no_opinion = {"permission": "allow"} if agent == "cursor" else None
    response = {"llmContent": "Output: a"}

    assert talk.hook(agent, marked) == no_opinion
    assert talk.executions == ["unknown"]
    for _ in range(2):
        assert not talk.hook(agent, talk.payload(agent, "ls", after=True, tool_response=response))
    assert "Not that." in denial(agent, talk.hook(agent, talk.payload(agent, "never")))

    assert talk.executions == ["succeeded", None]
    first = talk.decisions[0]
    assert ("no exit code" in first.outcome.detail) == (agent == "codex")
    assert (first.agent, first.request.metadata["cwd"]) == (agent, str(talk.folder))


@pytest.mark.parametrize(
    ("agent", "change", "flags", "cause"),
    [
        ("claude-code", b"", "", "empty"),
        ("codex", b'{"tool_name":', "", "malformed"),
        ("gemini", b" " * 32_000_001, "", "too large"),
        ("cursor", {"tool_input": {"command": "x" * 3_000_000}}, "", "too large"),
        ("gemini", {"hook_event_name": "PreToolUse"}, "", "no event 'PreToolUse'"),
        ("codex", {"session_id": 5}, "", "session_id must be text"),
        ("codex", {"tool_input": {"command": "\ud800"}}, "", "Unicode"),
        ("cursor", {}, "--polcy x", "no flag '--polcy'"),
        ("claude-code", {}, "--timeout soon", "must be a duration"),
        ("claude-code", {}, "--policy codng", "no policy 'codng'"),
        ("gemini", {}, "--data-dir nowhere", "signoff up"),
        ("claude-code", None, "--timeout 0.1s", "time-out of 0.1 s"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_failure_is_a_denial_that_names_its_cause(talk, agent, change, flags, cause):
    payload = talk.payload(agent, "ls") | change if isinstance(change, dict) else change

    assert cause in denial(agent, talk.hook(agent, payload, *flags.split()))
    assert not talk.decisions


def test_cursor_is_answered_in_its_own_way_by_claudes_hook(talk):
    allowed, denied = (talk.payload("cursor", c, cursor_version="2") for c in ("ls", "never"))

    assert talk.hook("claude-code", allowed) == {"permission": "allow"}
    assert "Not that." in denial("cursor", talk.hook("claude-code", denied))


def test_it_reaches_signoff_as_a_client_does(talk, up):
    _, token = tokens.create(up.store, "agent", "laptop", ["coding"])
    before, after = (talk.payload("claude-code", "ls", after=after) for after in (False, True))
    remote = {"SIGNOFF_URL": up.http, "SIGNOFF_TOKEN": token}
    down = remote | {"SIGNOFF_URL": f"http://127.0.0.1:{free_port()}"}

    assert not talk.hook("claude-code", before, SIGNOFF_REDIS_URL=up.url)
    assert not talk.hook("claude-code", after, **remote | {"SIGNOFF_URL": up.url})
    assert not talk.hook("claude-code", before, **remote)
    assert "cannot reach" in denial("claude-code", talk.hook("claude-code", before, **down))
    assert not talk.hook("claude-code", after, "--polcy")

    seen = [(decision.agent, decision.execution) for decision in talk.decisions]
    assert seen == [("claude-code", "succeeded"), ("laptop", "unknown")]


def test_it_loads_no_tracer_though_its_agent_sends_telemetry(talk, up):
    env = talk.env | {"SIGNOFF_REDIS_URL": up.url, "PYTHONPROFILEIMPORTTIME": "1"}
    env["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://127.0.0.1:{free_port()}"
    options = {"env": env, "cwd": talk.folder, "input": json.dumps(talk.payload("codex", "ls"))}
    done = run_cli("hook", "codex", "--policy", "coding", **options)
    assert not done.stdout
    assert "signoff.client.direct" in done.stderr
    assert "opentelemetry.exporter" not in done.stderr


def test_its_own_token_is_private_made_again_if_lost_and_needs_no_library(talk, up):
    payload = talk.payload("codex", "ls")
    talk.hook("codex", payload)
    [file] = up.data.glob("codex-*.token")
    tokens.revoke(up.store, file.read_text())

    assert not talk.hook("codex", payload)
    assert file.stat().st_mode & 0o077 == 0
    traced = talk.env | {"PYTHONPROFILEIMPORTTIME": "1"}
    options = {"env": traced, "cwd": talk.folder, "input": json.dumps(payload)}
    done = run_cli("hook", "codex", "--policy", "coding", **options)
    modules = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert not done.stdout
    assert "http.client" in modules
    assert not modules & {"typer", "pydantic", "asyncio", "redis", "logging"}


def test_the_address_of_an_up_that_was_killed_is_not_used(talk, up):
    (talk.folder / "server.url").write_text(up.http)

    reply = talk.hook("gemini", talk.payload("gemini", "ls"), "--data-dir", ".")

    assert "not running" in denial("gemini", reply)


def test_a_late_or_stopped_hook_denies_and_withdraws(talk):
    payload = talk.payload("gemini", "make")

    late = talk.hook("gemini", payload, "--timeout", "2s")
    stopped = talk.hook("gemini", payload, meanwhile=lambda _, p: p.send_signal(signal.SIGTERM))
    with talk.running([*SIGNOFF, "hook", "gemini", "--policy", "coding"]) as orphan:
        with orphan.stdin:
            orphan.stdin.write(json.dumps(payload).encode())
        talk.waiting()
        orphan.stdout.close()
        assert orphan.wait(30) == 2

    assert "nobody approved it" in denial("gemini", late)
    assert "SIGTERM" in denial("gemini", stopped)
    assert [decision.status for decision in talk.decisions] == ["cancelled"] * 3


def test_a_signoff_that_never_answers_does_not_outlast_the_deadline(talk):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        remote = {
            "SIGNOFF_URL": f"http://127.0.0.1:{silent.getsockname()[1]}",
            "SIGNOFF_TOKEN": "x",
        }
        reply = talk.hook("codex", talk.payload("codex", "ls"), "--timeout", "0.3s", **remote)

    assert "time-out of 0.3 s" in denial("codex", reply)


def test_a_persons_denial_gives_the_reason_and_the_alternative(talk):
    def deny(decision, _):
        talk.answer(decision, answers.deny, reason="Too slow.", instead="Run one test.")

    told = denial("codex", talk.hook("codex", talk.payload("codex", "make"), meanwhile=deny))

    assert "Too slow." in told
    assert "instead: Run one test." in told


def test_geminis_calls_are_paired_by_their_input_also_if_edited_or_identical(talk):
    def after(text):
        response = {"llmContent": text}
        return talk.hook("gemini", talk.payload("gemini", "ls", after=True, tool_response=response))

    talk.hook("gemini", talk.payload("gemini", "ls"))
    edited = talk.hook("gemini", talk.payload("gemini", "make"), meanwhile=talk.edits(command="ls"))
    assert edited["hookSpecificOutput"]["tool_input"] == {"command": "ls"}

    assert "approver edited" in after("Exit Code: 2")["hookSpecificOutput"]["additionalContext"]
    assert talk.executions == ["unknown", "failed"]
    assert not after("Output: a")
    assert talk.executions == ["succeeded", "failed"]


def test_an_edit_that_cannot_be_applied_tells_the_model_what_is_wanted(talk):
    write = talk.payload("cursor", "", tool_name="Write", tool_input={"path": "a", "content": "x"})
    (settings := talk.folder / ".codex/hooks.json").parent.mkdir()
    settings.write_text(json.dumps({"hooks": {"PreToolUse": [{"hooks": [{"command": "true"}]}]}}))

    moved = talk.hook("cursor", write, meanwhile=talk.edits(paths=["/b"]))
    unseen = talk.hook("codex", talk.payload("codex", "a"), meanwhile=talk.edits(command="b"))

    assert '"paths": ["/b"]' in denial("cursor", moved)
    assert '"command": "b"' in denial("codex", unseen)
    assert talk.executions == ["failed", "failed"]


def test_a_file_that_changed_during_the_wait_is_not_overwritten(talk):
    given = {"file_path": "a", "content": "x"}

    def approve_late(decision, _):
        (talk.folder / "a").write_text("An hour's work.")
        talk.approves(decision)

    payload = talk.payload("claude-code", "", tool_name="Write", tool_input=given)

    assert "changed" in denial(
        "claude-code", talk.hook("claude-code", payload, meanwhile=approve_late)
    )


def test_a_patch_that_codex_announces_twice_is_asked_about_once(talk):
    patch = "*** Begin Patch\n*** Add File: b.txt\n+hi\n*** End Patch"
    inner = {"tool_name": "apply_patch", "tool_use_id": "c1", "parent_tool_use_id": "c0"}
    outer = talk.payload("codex", f"apply_patch <<'EOF'\n{patch}\nEOF")

    assert not talk.hook("codex", outer, meanwhile=talk.approves)
    assert not talk.hook("codex", talk.payload("codex", patch, **inner))
    talk.hook(
        "codex", talk.payload("codex", patch, after=True, tool_response="Exit code: 0", **inner)
    )

    assert talk.executions == ["succeeded"]


@pytest.fixture(scope="module")
def model():
    yield (server := LoopbackServer(respond))
    server.stop()


@pytest.fixture(scope="module")
def installed(up, tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    env = clean_environment(HOME=folder, SIGNOFF_DATA_DIR=up.data)
    run_cli("hook", "install", "claude-code", "--policy", "coding", env=env, cwd=folder)
    return json.loads((folder / ".claude/settings.json").read_text())


@pytest.mark.parametrize(
    ("command", "answer", "told", "made", "execution"),
    [
        ("touch never", None, "Not that.", None, None),
        ("touch a", "approve", "no output", "a", "succeeded"),
        ("touch a", "touch b", "An approver edited this call", "b", "succeeded"),
        ("touch a", "mkdir b", "has been denied", None, "failed"),
        ("touch a", "down", "cannot reach Signoff", None, None),
    ],
    ids=["denied", "approved", "edited", "edited into its own deny rule", "Signoff is down"],
)
def test_the_real_claude_code_obeys(talk, installed, model, command, answer, told, made, execution):
    permissions = {"allow": ["Bash"], "deny": ["Bash(mkdir:*)"]}
    (settings := talk.folder / "work/.claude/settings.json").parent.mkdir(parents=True)
    settings.write_text(json.dumps({**installed, "permissions": permissions}))
    talk.env = clean_environment(
        HOME=talk.folder,
        XDG_CONFIG_HOME=None,
        XDG_STATE_HOME=None,
        ANTHROPIC_BASE_URL=model.url,
        ANTHROPIC_API_KEY="sk-ant-dummy",
        CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1,
        DISABLE_TELEMETRY=1,
        DISABLE_AUTOUPDATER=1,
    )
    if answer == "down":
        talk.env |= {"SIGNOFF_URL": f"http://127.0.0.1:{free_port()}", "SIGNOFF_TOKEN": "dummy"}
    talk.folder = work = talk.folder / "work"
    asking = ["-p", prompt("Bash", {"command": command}), "--session-id", talk.id]

    with talk.running([CLAUDE, *asking, "--allowedTools", "Bash"]) as claude:
        claude.stdin.close()
        if answer not in (None, "down"):
            decision = talk.waiting()
            assert not (work / "a").exists()
            (talk.approves if answer == "approve" else talk.edits(command=answer))(decision)
        assert told in claude.stdout.read().decode()

    assert [path.name for path in work.glob("[a-z]*")] == ([made] if made else [])
    assert talk.executions == ([] if answer == "down" else [execution])
