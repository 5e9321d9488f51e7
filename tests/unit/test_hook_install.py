"""`signoff hook install` and `uninstall` change the hook, and nothing else."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from signoff.cli import app
from signoff.errors import ConfigError
from signoff.integrations.hooks.agents import AGENTS
from signoff.integrations.hooks.payloads import Payload
from signoff.integrations.hooks.settings_files import has_other_hook

THEIRS = {"matcher": "Bash", "hooks": [{"type": "command", "command": "echo signoff hook"}]}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (project := tmp_path / "it's a project").mkdir()
    monkeypatch.chdir(project)
    monkeypatch.setenv("HOME", str(tmp_path))


def hook(*arguments):
    done = CliRunner().invoke(app, ["hook", *arguments], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.output


def settings(agent, content):
    (file := Path(AGENTS[agent].file)).parent.mkdir()
    file.write_bytes(content.encode())
    return file


@pytest.mark.parametrize(
    ("agent", "switch", "timeout"),
    [
        ("claude-code", {"onFailure": "block"}, 70),
        ("codex", {"onFailure": "block"}, 70),
        ("gemini", {}, 70_000),
        ("cursor", {"failClosed": True}, 70),
    ],
)
def test_an_installed_hook_fails_closed_and_holds_no_secret(agent, switch, timeout, monkeypatch):
    monkeypatch.setenv("SIGNOFF_URL", "http://127.0.0.1:9")
    monkeypatch.setenv("SIGNOFF_TOKEN", "hunter2")
    shown = hook("install", agent, "--policy", "coding", "--timeout", "1m")

    text = Path(AGENTS[agent].file).read_text()
    [entry] = json.loads(text)["hooks"][AGENTS[agent].before[0]]
    [ours] = entry.get("hooks", [entry])
    assert ours.items() >= {**switch, "timeout": timeout}.items()
    assert "hunter2" not in text + shown
    assert json.dumps(ours["command"]) in shown
    assert ("/hooks. Until then" in shown) == (agent == "codex")
    uninstalled = ours["command"].replace(sys.executable, "/gone/python")
    done = subprocess.run(uninstalled, shell=True, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert "did not run" in done.stderr


@pytest.mark.parametrize(
    ("agent", "content"),
    [
        ("claude-code", '\ufeff{\r\n\t"env": {"KEY": "hunter2"},\r\n\t"n": 1.50\r\n}\r\n'),
        ("claude-code", json.dumps({"hooks": {"PreToolUse": [THEIRS]}, "a": "é"}, indent=4)),
        ("gemini", '{\n  // Mine.\n  "url": "http://a/*b" /* Too. */\n}'),
        ("codex", "{}\n"),
    ],
)
def test_installing_twice_and_uninstalling_leaves_every_byte(agent, content):
    file = settings(agent, content)
    file.chmod(0o600)

    assert "hunter2" not in hook("install", agent, "--policy", "old")
    hook("install", agent, "--policy", "coding")
    installed = file.read_bytes()
    assert "Nothing to change" in hook("install", agent, "--policy", "coding")

    assert file.read_bytes() == installed
    assert b"--policy old" not in installed
    assert installed.count(b"\r\n") == (installed.count(b"\n") if "\r" in content else 0)
    hook("uninstall", agent)
    assert file.read_bytes() == content.encode()
    assert file.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("command", "kept"),
    [
        ("./mine && python -m signoff hook codex --policy a", True),
        ("signoff hook codex --policy a && ./mine", True),
        ("signoff hook codex --policy a || ./mine", True),
        ("signoff hook codex --policy 'a&b' || { echo failed >&2; exit 2; }", False),
    ],
)
def test_a_hook_that_runs_more_than_signoff_is_kept(command, kept):
    theirs = {"hooks": [{"type": "command", "command": command}]}
    file = settings("codex", json.dumps({"hooks": {"PreToolUse": [theirs]}}))

    hook("install", "codex", "--policy", "coding")

    assert (theirs in json.loads(file.read_text())["hooks"]["PreToolUse"]) == kept


@pytest.mark.parametrize(("agent", "second"), [("codex", "codex"), ("cursor", "claude-code")])
def test_an_edit_does_not_get_past_a_second_signoff_hook(agent, second):
    call = Payload(AGENTS[agent], {"hook_event_name": "PreToolUse", "tool_name": "Shell"})
    hook("install", agent, "--policy", "coding")
    assert not has_other_hook(call)

    hook("install", second, "--policy", "strict", "--scope", "user")

    assert has_other_hook(call)


def test_the_users_own_file_stays_a_link(tmp_path):
    (real := tmp_path / "dotfiles.json").write_text('{"disableAllHooks": true}')
    (link := tmp_path / ".claude/settings.json").parent.mkdir()
    link.symlink_to(real)

    shown = hook("install", "claude-code", "--policy", "coding", "--scope", "user")

    assert link.is_symlink()
    assert "PreToolUse" in json.loads(real.read_text())["hooks"]
    assert "Turn hooks on" in shown


@pytest.mark.parametrize(
    ("agent", "content", "cause"),
    [
        ("claude-code", '{"a": 1,}', "malformed JSON.*line 1"),
        ("claude-code", '{"hooks": []}', "a list for each event"),
        ("claude-code", "{} // Mine.", "it has comments"),
        ("gemini", '{"hooks": {/* Mine. */}}', "would be lost"),
    ],
)
def test_a_file_that_cannot_be_kept_is_left_alone(agent, content, cause):
    file = settings(agent, content)

    with pytest.raises(ConfigError, match=cause):
        hook("install", agent, "--policy", "coding")

    assert file.read_text() == content
