"""What an operator sees and does: logs, metrics, status, doctor and a locked Redis."""

import json
import re
import subprocess
import time
from contextlib import ExitStack, closing
from urllib.parse import quote

import httpx2
import pytest
from prometheus_client.parser import text_string_to_metric_families
from typer.testing import CliRunner

from signoff import Client, SignoffError
from signoff.cli import app
from signoff.errors import Unavailable
from signoff.store.connection import Connection
from signoff.store.status import Tally, counters
from signoff.workers.broker import App
from tests.support.claude_server import error
from tests.support.slack_user import SlackUser
from tests.support.stack import ROOT, RedisServer, Stack
from tests.support.waiting import free_port, until

ALICE = "U01ALICE"
CONFIG = """
roles:
  finance: [U01ALICE]
policies:
  refunds:
    chooser: llm
    rules:
      - {name: small, when: 'action.name == "credit"', tier: 1}
    approval: {channel: C0REFUNDS, role: finance, timeout: 10m}
"""
PLAIN = CONFIG.replace("llm", "first")
NOTE = {"type": "object", "properties": {"note": {"type": "string"}}}
OPTIONS = [{"name": "refund", "parameters": NOTE}]
PASSWORD = "hunter2 @:/?#%41&+é'Zq9"
MANUAL = (ROOT / "docs/operations.md").read_text()


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("stack"), CONFIG) as stack:
        yield stack.start()


@pytest.fixture(scope="module")
def unstaffed(tmp_path_factory):
    """A server without any worker."""
    with Stack(tmp_path_factory.mktemp("unstaffed"), PLAIN, slack=False) as stack:
        stack.server()
        yield stack


def get(stack, path):
    return httpx2.get(stack.http + path, timeout=30, trust_env=False, verify=False)


def metrics(stack):
    """Each sample, by its name followed by its labels' values in the order of their names."""
    families = text_string_to_metric_families(get(stack, "/metrics").raise_for_status().text)
    return {
        " ".join([s.name.removeprefix("signoff_"), *dict(sorted(s.labels.items())).values()]): (
            s.value
        )
        for family in families
        for s in family.samples
    }


def command(url, *arguments, **environment):
    """Run a command in this process, which saves starting one."""
    env = {"SIGNOFF_REDIS_URL": url, **environment}
    return CliRunner().invoke(app, arguments, env=env, catch_exceptions=False)


def log_lines(stack):
    return [
        json.loads(line)
        for process in stack.processes
        for line in process.log.rpartition("\n")[0].splitlines()
    ]


def test_metrics_count_what_happened(stack):
    pick = {"action": {"name": "refund", "arguments": {}}, "reasoning": "Due."}
    stack.claude.script("counted", error(529, retry_after="0"), "no JSON here", pick)
    stack.claude.script("refused", error(403, "permission_error"))
    stack.slack.fail("chat.postMessage", "internal_error")
    stack.slack.fail("views.open", "expired_trigger_id")

    asked, card = stack.ask("refunds", goal="counted", options=OPTIONS)
    stack.user(ALICE).click(card, "Explain more")
    stack.ended(stack.submit("refunds", goal="refused", options=OPTIONS))
    stack.ended(stack.submit("refunds", "credit"))
    assert metrics(stack)["waiting"] == 1
    stack.user(ALICE).click(card, "Approve")
    stack.ended(asked)

    expected = {
        "redis_up": 1,
        "workers": 1,
        "queue_slots llm": 16,
        "queue_depth llm": 0,
        "queue_oldest_seconds llm": 0,
        "waiting": 0,
        "endings_total approved 1": 1,
        "endings_total approved 3": 1,
        "endings_total failed none": 1,
        "model_tokens_total input": 200,
        "model_tokens_total output": 40,
        "model_errors_total passing": 1,
        "model_errors_total lasting": 1,
        "model_errors_total invalid_reply": 1,
        "slack_errors_total internal_error chat.postMessage": 1,
        "slack_errors_total expired_trigger_id views.open": 1,
        "stage_seconds_count propose": 3,
        "stage_seconds_count llm": 4,
        "stage_seconds_bucket 300 llm": 4,
        "stage_seconds_count approve": 2,
    }
    until(
        lambda: expected.items() <= metrics(stack).items(),
        what=lambda: f"{expected.items() - metrics(stack).items()} in {metrics(stack)}",
    )
    assert metrics(stack)["stage_seconds_sum llm"] > 0


def test_logs_are_json_and_follow_a_decision_through_every_stage_and_answer(stack):
    pick = {"name": "refund", "arguments": {"note": "private-argument"}}
    stack.claude.script("logged", {"action": pick, "reasoning": "private-reasoning"})
    snapshot = {"facts": {"note": "private-fact"}}
    decision, card = stack.ask("refunds", goal="logged", options=OPTIONS, snapshot=snapshot)
    stack.user("U99OUTSIDER").click(card, "Approve")
    stack.user(ALICE).click(card, "Approve")

    def steps():
        ours = [line for line in log_lines(stack) if line.get("decision") == decision.id]
        return {line.get("stage", line["event"]) for line in ours if line.get("round") == 1}

    expected = {"propose", "llm", "approve", "notify", "refused", "answered"}
    until(lambda: steps() >= expected, what=lambda: f"more than {steps()}")
    assert all(line.keys() >= {"event", "level", "timestamp"} for line in log_lines(stack))
    assert "private-" not in stack.logs


def test_status_shows_workers_queues_and_what_is_waiting(stack):
    decision = stack.waiting(stack.submit("refunds", "wire[/bold]"))

    shown = stack.cli("status").stdout
    found = json.loads(command(stack.url, "status", "--json").stdout)

    pid = stack.processes[0].popen.pid
    assert re.search(rf":{pid}\b.*propose, llm, approve, notify.*16.*refunds", shown)
    assert re.search(rf"{decision.id}.*wire\[/bold\]", shown)
    assert [worker["pid"] for worker in found["workers"]] == [pid]
    assert found["open"]["waiting"] == 1
    stack.client.cancel(decision.id)


def test_the_health_check_passes_only_for_a_worker_on_this_host(stack, monkeypatch):
    assert command(stack.url, "status", "--check").exit_code == 0
    monkeypatch.setattr("socket.gethostname", lambda: "another-host")
    assert command(stack.url, "status", "--check").exit_code == 1


def test_a_backlog_shows_its_depth_and_age_and_that_nobody_serves_it(unstaffed):
    before = time.time()
    for _ in range(3):
        unstaffed.submit("refunds", "credit")

    until(lambda: metrics(unstaffed)["queue_oldest_seconds propose"] > 0.2)

    found = metrics(unstaffed)
    assert found["queue_oldest_seconds propose"] <= time.time() - before + 0.01
    assert (found["queue_depth propose"], found["queue_slots propose"]) == (3, 0)
    assert "No worker serves the queue propose" in command(unstaffed.url, "status").stdout
    assert get(unstaffed, "/readyz").status_code == 200


def test_without_redis_the_server_is_alive_but_not_ready_and_no_count_is_lost(unstaffed):
    with closing(Connection(unstaffed.url)) as redis:
        tally = Tally(redis)
        tally.add("model_errors", "passing")
        unstaffed.redis_server.kill()
        try:
            assert get(unstaffed, "/healthz").status_code == 200
            assert get(unstaffed, "/readyz").status_code == 503
            assert metrics(unstaffed) == {"redis_up": 0}
            with pytest.raises(Unavailable):
                tally.flush()
        finally:
            unstaffed.redis_server.start()

        until(lambda: get(unstaffed, "/readyz").status_code == 200)
        tally.flush()
        assert counters(redis)["model_errors", "passing"] == 1


def test_the_manual_and_the_alerts_name_the_metrics_that_exist(unstaffed):
    served = set(re.findall(r"^# TYPE (\w+)", get(unstaffed, "/metrics").text, re.MULTILINE))
    alerted = set(re.findall(r"\bsignoff_\w+", (ROOT / "deploy/alerts.yaml").read_text()))

    assert set(re.findall(r"^\| `(signoff_\w+)`", MANUAL, re.MULTILINE)) == served
    assert alerted
    assert alerted <= served


def socket_rows(stack):
    """What doctor says of Socket Mode."""
    names = ("SLACK_API_URL", "SLACK_BOT_TOKEN", "SIGNOFF_CONFIG")
    env = {name: stack.env[name] for name in names} | {"SLACK_APP_TOKEN": stack.slack.app_token}
    rows = map(json.loads, command(stack.url, "doctor", "--json", **env).stdout.splitlines())
    return [(row["result"], row["detail"]) for row in rows if "Socket Mode" in row["detail"]]


# slack_sdk leaves the socket of a refused upgrade for the garbage collector to close.
@pytest.mark.filterwarnings("ignore:unclosed <socket:ResourceWarning")
def test_everything_tells_the_truth_about_socket_mode_as_it_comes_and_goes(tmp_path):
    def connected(count):
        until(lambda: metrics(stack).get("socket_mode_connected") == count)
        return command(stack.url, "status").stdout

    def story():
        return [line["event"] for line in log_lines(stack) if "socket mode" in line["event"]]

    with Stack(tmp_path, PLAIN) as stack:
        slack = stack.slack.socket_mode
        slack.refusal = 200
        stack.spawn("worker")
        server = stack.server(SLACK_APP_TOKEN=stack.slack.app_token).logged("was refused")
        until(lambda: "is down: the WebSocket was refused" in connected(0))
        assert "no click in Slack can arrive" in connected(0)
        assert [result for result, _ in socket_rows(stack)] == ["error", "error"]
        assert get(stack, "/readyz").status_code == 200
        assert story() == ["socket mode cannot connect"]

        slack.refusal = None
        assert "is connected" in connected(1)
        assert [result for result, _ in socket_rows(stack)] == ["ok", "ok"]
        until(lambda: len(slack.connections) == 1)

        [old] = slack.connections
        slack.refresh()
        until(lambda: slack.connections[-1] is not old)
        assert story()[1:] == ["socket mode connected"]

        slack.refusal = 503
        slack.hang_up(politely=False)
        assert "is down" in connected(0)
        slack.refusal = None
        connected(1)
        slack.hang_up(politely=True)
        until(lambda: story().count("socket mode connected") == 3)
        assert story().count("socket mode lost its connection") == 2

        decision, card = stack.ask("refunds", "refund")
        SlackUser(stack.slack, ALICE).click(card, "Approve")
        assert stack.status(decision) == "approved"
        assert "ticket" not in server.log

        server.popen.terminate()
        server.popen.wait(30)
        assert json.loads(command(stack.url, "status", "--json").stdout)["sockets"] == []


def test_doctor_wants_slacks_hello_and_a_good_app_token(stack):
    stack.slack.socket_mode.greets = False
    [(result, detail)] = socket_rows(stack)
    assert (result, "never said hello" in detail) == ("error", True)
    stack.slack.fail("apps.connections.open", "invalid_auth")
    assert "invalid_auth; check SLACK_APP_TOKEN" in socket_rows(stack)[0][1]
    assert "socket_mode_connected" not in metrics(stack)


def test_a_full_redis_is_named_and_a_shorter_retention_frees_it(tmp_path):
    with Stack(tmp_path, PLAIN, slack=False) as stack:
        first = stack.worker()
        waiting = stack.waiting(stack.submit("refunds", "refund"))
        for _ in range(30):
            stack.ended(stack.submit("refunds", "credit", {"note": "x" * 100_000}))
        first.kill()
        stack.redis.config_set("maxmemory", stack.redis.info()["used_memory"] - 2_000_000)

        with pytest.raises(Unavailable, match="maxmemory"):
            stack.submit("refunds", "credit")
        doctor = stack.cli("doctor", "--json")
        [complaint] = [row["detail"] for row in doctor.rows if row["result"] == "error"]
        assert "of its maxmemory" in complaint
        assert "of its maxmemory" in command(stack.url, "status").stdout

        stack.worker(SIGNOFF_RETENTION="1s")

        until(lambda: not stack.redis.exists("signoff:ended"))
        assert stack.cli("approve", waiting.id, "--as", ALICE).returncode == 0


NO_CONFIG, NO_INFO = ("--rename-command", "CONFIG", ""), ("--rename-command", "INFO", "")


@pytest.mark.parametrize(
    ("options", "warnings"),
    [
        ((), []),
        (("--appendonly", "no"), ["set appendonly yes"]),
        (("--appendfsync", "everysec"), ["set appendfsync always"]),
        (("--no-appendfsync-on-rewrite", "yes"), ["set no-appendfsync-on-rewrite no"]),
        (("--maxmemory-policy", "volatile-lru"), ["set maxmemory-policy noeviction"]),
        (NO_CONFIG, ["cannot tell whether it has appendfsync always"]),
        (
            (*NO_CONFIG, "--appendonly", "no", "--maxmemory-policy", "allkeys-lru"),
            ["set appendonly yes", "set maxmemory-policy noeviction"],
        ),
        ((*NO_CONFIG, *NO_INFO), ["cannot tell whether it has appendonly yes"]),
    ],
)
def test_doctor_warns_of_a_redis_that_could_lose_decisions(tmp_path, options, warnings):
    server = RedisServer(tmp_path, *options, fsync="always").start()
    try:
        printed = command(server.url, "doctor", "--json").stdout
    finally:
        server.kill()

    rows = [row for row in map(json.loads, printed.splitlines()) if row["check"] == "redis"]
    found = [row for row in rows if row["result"] != "ok" and "no worker" not in row["detail"]]
    assert [row["result"] for row in found] == ["warning"] * len(warnings)
    for row, warning in zip(found, warnings, strict=True):
        assert warning in row["detail"]


@pytest.fixture(scope="module")
def locked(tmp_path_factory):
    """A Redis that wants TLS and a password."""
    folder, port = tmp_path_factory.mktemp("locked"), free_port()
    certify = (
        "openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=redis "
        "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    )
    subprocess.run(certify.split(), cwd=folder, check=True, capture_output=True)
    tls = f"--port 0 --tls-port {port} --tls-auth-clients no"
    files = "--tls-cert-file cert.pem --tls-key-file key.pem"
    server = RedisServer(folder, *tls.split(), *files.split(), "--requirepass", PASSWORD).start()
    server.untrusted = f"rediss://:{quote(PASSWORD, safe='')}@127.0.0.1:{port}/3"
    server.url = f"{server.untrusted}?ssl_ca_certs={folder}/cert.pem"
    yield server
    server.kill()


def assert_no_password(text):
    assert "hunter2" not in text
    assert "Zq9" not in text


def test_everything_works_over_tls_with_a_password_that_no_log_shows(locked, tmp_path):
    settings = {"SIGNOFF_REDIS_URL": locked.url, "SIGNOFF_LOG_LEVEL": "debug"}
    with Stack(tmp_path, PLAIN, **settings) as stack, Client(locked.url) as stack.client:
        stack.start()
        decision, card = stack.ask("refunds", "refund")
        stack.user(ALICE).click(card, "Approve")
        assert stack.ended(decision).status == "approved"

        locked.kill()
        stack.processes[0].logged("Cannot connect")  # Celery's line, which quotes the URL.
        stack.processes[0].logged("redis is unavailable")
        assert get(stack, "/readyz").status_code == 503
        locked.start()
        until(lambda: get(stack, "/readyz").status_code == 200)
        assert stack.ended(stack.submit("refunds", "credit")).status == "approved"

        stack.processes[0].logged("redis is available again")
        doctor = command(locked.url, "doctor")
        assert "answers at" in doctor.stdout
        assert command(locked.url, "status", "--check").exit_code == 0
        for process in stack.processes:
            process.popen.terminate()
        for process in stack.processes:
            process.popen.wait(60)
        events = {line["event"] for line in log_lines(stack)}
        assert events >= {"worker stopping", "worker stopped"}
        assert "DeprecationWarning" not in stack.logs
        assert_no_password(stack.logs + doctor.stdout + doctor.stderr)


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda redis: redis.untrusted, "certificate verify failed"),
        (lambda redis: redis.url.replace("127.0.0.1", "localhost"), "certificate verify failed"),
        (lambda redis: redis.url.replace("Zq9", "Zq9x"), "refused the password"),
        (lambda redis: redis.url.replace("%2F", "/"), "the Redis URL must look like"),
    ],
    ids=["unknown authority", "another host name", "wrong password", "password not encoded"],
)
def test_a_bad_certificate_or_password_is_refused_without_being_shown(locked, spoil, complaint):
    with pytest.raises(SignoffError, match=complaint) as refusal, Client(spoil(locked)) as client:
        client.submit({"policy": "refunds", "action": {"name": "credit"}})
    assert_no_password(str(refusal.value))


def test_celery_refuses_an_untrusted_certificate_too(locked):
    with (
        closing(Connection(locked.untrusted)) as redis,
        App(redis).connection_for_read() as broker,
        pytest.raises(Exception, match="certificate verify failed"),
    ):
        broker.connect()


def test_celery_logs_in_as_a_named_user_over_a_socket(tmp_path_factory):
    folder, password = tmp_path_factory.mktemp("socket"), "p@:/?#%41"
    users = f"--user default off --user ops on >{password} ~* &* +@all"
    server = RedisServer(folder, "--unixsocket", f"{folder}/r", *users.split()).start()
    url = f"unix://ops:{quote(password, safe='')}@{folder}/r?db=2"
    with ExitStack() as exits:
        exits.callback(server.kill)
        redis = exits.enter_context(closing(Connection(url)))
        until((folder / "r").exists)
        redis.call("LPUSH", "llm", "message")
        broker = exits.enter_context(App(redis).connection_for_read())
        assert broker.default_channel.client.llen("llm") == 1
