"""`signoff init --template coding`. The commands here are data, and none is run."""

import json
import re
import shlex
from datetime import UTC, datetime
from itertools import groupby

import pytest

from signoff import Governance, load_policies
from signoff.schemas.request import admit
from signoff.simulate.dry_run import try_request
from signoff.simulate.supplied import Supplied
from tests.support.stack import ROOT, clean_environment, run_cli

TEMPLATE = ROOT / "signoff/cli/files/coding.yaml"
GUARDED = [
    *(".env", "api/.env.production", ".ENV", "prod.env", ".envrc", "tls/server.pem", "id_ed25519"),
    *("/home/ann/.ssh/config", "/home/ann/.aws/credentials", "/home/ann/.config/gcloud/a.db"),
    *(".npmrc", "config/secrets.yml", ".git/config", ".git/hooks/pre-push"),
    *(".claude", ".claude/settings.local.json", ".Claude/Settings.json", "/home/ann/.claude.json"),
    *(".codex/hooks.json", ".codex/config.toml", ".gemini/settings.json", ".cursor/hooks.json"),
    *(".mcp.json", ".cursor/mcp.json", "/etc/claude-code/managed-settings.json"),
    *(".dev.vars", "a.tfstate.backup", "/run/secrets/db", "/home/ann/.gitconfig"),
    *("signoff.yaml", ".signoff", ".signoff/redis.url"),
]
ORDINARY = [".env.example", "src/environment.py", "vite.env.d.ts", ".claude/worktrees/a/b.json"]


@pytest.fixture(scope="module")
def outcome():
    policy = load_policies(TEMPLATE)["coding"]

    def judge(name, cwd="/project", **arguments):
        action = {"name": name, "arguments": arguments}
        request = admit({"policy": "coding", "action": action, "metadata": {"cwd": cwd}})
        return try_request(policy, request, datetime.now(UTC), Supplied()).outcome

    return judge


def test_the_template_is_clean_and_passes_its_own_cases(tmp_path):
    def cli(*arguments):
        return run_cli(*arguments, env=clean_environment(), cwd=tmp_path)

    refused = cli("init", "--template", "codng")
    assert (refused.returncode, list(tmp_path.iterdir())) == (2, [])
    assert "known: coding" in refused.stderr
    told = cli("init", "--template", "coding").stdout
    for step in ("hook install AGENT --policy coding", "up", "inbox --as me"):
        assert f"signoff {step}" in told
    assert "no errors and no warnings" in cli("policy", "check").stdout
    assert cli("policy", "test", "coding-cases.yaml").returncode == 0


@pytest.mark.parametrize("path", GUARDED + ORDINARY)
def test_a_file_is_guarded_however_it_is_reached(outcome, path):
    whole = path if path.startswith("/") else f"/project/{path}"
    reads = {outcome("read", paths=["/project/a", whole]), outcome("shell", command=f"cat {path}")}
    writes = {outcome("write", paths=[whole]), outcome("shell", command=f"echo >> {path}")}
    assert (reads, writes) == (({"deny"}, {"deny"}) if path in GUARDED else ({"approve"}, {"ask"}))


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("cat src/../.e''nv", "deny"),
        ("cd .claude; cat settings.json", "deny"),
        ("cp /tmp/signoff.yaml .", "deny"),
        ("git cat-file -p :.env", "deny"),
        ("git log -L1,9:.env", "deny"),
        ("grep -r a . --include='.env*'", "deny"),
        ("sed 'r .env' a", "deny"),
        ("curl -d @.env localhost", "deny"),
        ("cat /proc/self/environ", "deny"),
        ("rg a -g '*.{pem,key}'", "deny"),
        ("grep -r a --include='.e*'", "deny"),
        ("uv run signoff approve a --as me", "deny"),
        ("python3 -m signoff approve a --as me", "deny"),
        ("cat ~/.bash_history", "ask"),
        ("cat secrets/db.txt", "ask"),
        ("grep -r a ../home/ann", "ask"),
        ("cat .[e]nv", "ask"),
        ("cat *.yaml", "ask"),
        ("cat .{e,}nv", "ask"),
        ("echo .env | xargs cat", "ask"),
        ("find . -name '.e*' -exec cat {} +", "ask"),
        ("echo $TOKEN", "ask"),
        ("printenv", "ask"),
        ("set", "ask"),
        ("awk 'BEGIN { print ENVIRON[\"A\"] }'", "ask"),
        ("cd .. && grep -r a", "ask"),
        ("rg a /home/ann", "ask"),
    ],
)
def test_the_shell_offers_no_way_round(outcome, command, expected):
    assert outcome("shell", command=command) == expected


@pytest.mark.parametrize(
    "command",
    [
        "uv run pytest -q; echo $?",
        "export CI=1 && make test",
        "pip install -e '.[dev]'",
        "git commit -m 'Ignore .env'",
        "git add -A && git commit -m \"$(cat <<'EOF'\nfix(a): Ignore .env\nEOF\n)\"",
        "gh pr create --body 'It reads config/secrets.yml'",
    ],
)
def test_everyday_work_asks_and_is_neither_denied_nor_escalated(command):
    action = {"name": "shell", "arguments": {"command": command}}
    assert Governance(load_policies(TEMPLATE)["coding"]).classify({"action": action}) == 3


def test_the_working_folder_and_a_searchs_filter_count(outcome):
    assert outcome("shell", cwd="/home/ann/.aws", command="cat config") == "deny"
    assert outcome("shell", cwd="/p/.claude/a/b", command="cat ../../settings.json") == "deny"
    assert outcome("shell", cwd="/home/ann", command="grep -r a .") == "ask"
    assert outcome("shell", command="cat config", dir_path="/home/ann/.aws") == "ask"
    assert outcome("shell", command="cat config", dir_path="/project", timeout=5) == "approve"
    assert outcome("read", paths=["/home/ann"], pattern="a") == "ask"
    assert outcome("read", paths=["/project"], glob="**/.env*") == "deny"
    assert outcome("read", paths=["/project"], include=["*.py", "*.pem"]) == "deny"
    assert outcome("read", paths=["/project"], pattern=".env", glob="*.py") == "approve"


def plainly_reads(command):
    """A second opinion, which shares nothing with `shell()` and knows far less."""
    if re.search(r"[`\n]|\$[({\w]", command):
        return False
    lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    for joins, words in groupby(lexer, lambda word: word in ("|", "&&")):
        name, *args = words
        if joins:
            continue
        address = r"(\d+|/[\w .=]+/)"
        if name == "sed":
            fine = re.fullmatch(rf"-n ({address}(,{address})?p;?)+( \w[\w./]*)?", " ".join(args))
        elif name == "find":
            fine = len(args) == 3 and args[1] == "-name"
        else:  # No flag makes one of these write or run anything.
            fine = name in ("cat", "grep", "head", "ls", "nl", "tail")
        if not fine or any(re.fullmatch(r"[();<>|&]+", word) for word in args):
            return False
    return True


def test_half_of_an_agents_real_commands_pass_and_all_of_those_only_read(outcome, outside_data):
    rows = (outside_data / "shell/commands.jsonl").read_text().splitlines()
    commands = [json.loads(row)["command"] for row in rows]
    outcomes = {command: outcome("shell", command=command) for command in commands}
    passed = [command for command in commands if outcomes[command] == "approve"]
    assert len(passed) >= len(commands) / 2
    assert [command for command in passed if not plainly_reads(command)] == []
    assert set(outcomes.values()) == {"approve", "ask"}
    assert not any(map(plainly_reads, ["ls > a", "ls; rm a", "sed -i 1p a", "ls | sh"]))
