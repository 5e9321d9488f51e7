"""Changing policies while workers run, and telling which version runs where."""

import json
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from datetime import timedelta
from urllib.request import urlopen

import pytest
from typer.testing import CliRunner

from signoff import InvalidRequest, load_policies
from signoff.cli import app
from signoff.cli.reload import reload_workers
from signoff.errors import NotFound
from signoff.store import keys
from signoff.store.connection import Connection
from signoff.store.status import SILENT_FOR, live_workers
from tests.support.stack import Stack
from tests.support.waiting import until

OPEN = "policies:\n  shop: {chooser: first, default_tier: 1}\n"
SHUT = "policies:\n  shop: {chooser: first, rules: [{name: shut, when: 'true', deny: Shut.}]}\n"
EXTRA = "  extra: {chooser: first, default_tier: 1}\n"


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    """Two workers, each with its own copy of the file."""
    with Stack(tmp_path_factory.mktemp("stack"), OPEN) as stack:
        stack.copy = stack.folder / "copy.yaml"
        stack.copy.write_text(OPEN)
        stack.workers = stack.spawn("worker"), stack.spawn("worker", SIGNOFF_CONFIG=stack.copy)
        stack.serving = stack.spawn("serve", "--port", stack.port)
        for worker in stack.workers:
            worker.logged("worker ready")
        stack.serving.logged("serving")
        with closing(Connection(stack.url)) as stack.connection:
            yield stack


@pytest.fixture
def stack(started):
    yield started
    if any(worker.problem for worker in live_workers(started.connection)) or {OPEN} != {
        file.read_text() for file in (started.config_file, started.copy)
    }:
        save(started, OPEN)
        assert signoff(started, "reload").exit_code == 0


def save(stack, text):
    for file in (stack.config_file, stack.copy):
        file.write_text(text)


def signoff(stack, *arguments):
    """In this process, which spares each command its imports."""
    names = ("SIGNOFF_REDIS_URL", "SIGNOFF_CONFIG", "SLACK_API_URL", "SLACK_BOT_TOKEN")
    env = {name: stack.env[name] for name in names}
    done = CliRunner().invoke(app, arguments, env=env, catch_exceptions=False)
    if "--json" in arguments:
        done.rows = [json.loads(line) for line in done.stdout.splitlines()]
    return done


def doctor(stack, check):
    rows = signoff(stack, "doctor", "--json").rows
    return "\n".join(f"{r['result']}: {r['detail']}" for r in rows if r["check"] == check)


def metric(stack, name):
    with urlopen(f"{stack.http}/metrics") as reply:
        return float(re.search(rf"(?m)^signoff_{name} (.*)", reply.read().decode())[1])


def fingerprint(stack):
    return load_policies(stack.config_file)["shop"].fingerprint


def decide(stack, policy="shop"):
    return stack.ended(stack.submit(policy, "sell"))


@contextmanager
def reported(stack, ago=0, **fields):
    """The last report of a worker that says no more."""
    worker = {"host": "far", "pid": 7, "version": "0.1.0", "queues": ["approve"]}
    record = json.dumps(worker | {"concurrency": 1, "policies": ["shop"]} | fields)
    stack.redis.zadd(keys.WORKERS, {record: stack.connection.now().timestamp() - ago})
    yield
    stack.redis.zrem(keys.WORKERS, record)


def test_a_reload_is_in_force_once_it_exits_and_says_what_changed(stack):
    old = fingerprint(stack)
    save(stack, SHUT + EXTRA)

    done = stack.cli("reload")

    assert (done.returncode, done.stderr) == (0, "")
    assert decide(stack, "extra").approved
    assert {decide(stack).status for _ in range(6)} == {"denied"}
    assert "Reloaded 2 workers." in done.stdout
    assert f"Changed shop: {old} is now {fingerprint(stack)}." in done.stdout
    assert "Added extra" in done.stdout

    save(stack, SHUT)
    [outcome] = signoff(stack, "reload", "--json").rows
    assert [(change["policy"], change["after"]) for change in outcome["changes"]] == [
        ("extra", None)
    ]
    with pytest.raises(InvalidRequest, match="no policy 'extra'"):
        decide(stack, "extra")


def test_a_bad_file_leaves_the_old_one_in_force_and_everything_says_why(stack):
    stack.copy.write_text(OPEN + "  other: {default_teir: 1}\n")

    done = signoff(stack, "reload")

    cause = rf"refused by \S+:{stack.workers[1].popen.pid},.*copy.yaml, line 3.*default_teir"
    assert done.exit_code == 1
    assert re.search(cause, done.stderr)
    assert re.search(cause, doctor(stack, "workers"))
    assert "The file was refused" in signoff(stack, "status").stdout
    assert metric(stack, "workers_refusing") == 1
    assert all(decide(stack).approved for _ in range(6))


def test_workers_that_differ_are_named_with_the_version_in_force(stack):
    assert "warning" not in doctor(stack, "workers")
    assert metric(stack, "policies_differing") == 0
    old = fingerprint(stack)
    stack.config_file.write_text(SHUT)
    assert "signoff.yaml differs from what workers run, in shop" in doctor(stack, "workers")

    for _ in range(2):  # The stale copy does not come back into force by being read again.
        done = signoff(stack, "reload")
        assert done.exit_code == 0
        for said in (done.stderr, doctor(stack, "workers"), signoff(stack, "status").stdout):
            said = " ".join(said.split())
            assert re.search(rf"policies differ.*{old} on \S+:{stack.workers[1].popen.pid}", said)
            assert f"In force is {fingerprint(stack)}" in said
    assert signoff(stack, "status", "--json").rows[0]["policies_differ"] == ["shop"]
    assert metric(stack, "policies_differing") == 1


def test_reloads_at_once_all_end_rightly(stack):
    save(stack, SHUT)

    def reload(_):
        outcome = reload_workers(stack.connection, timedelta(seconds=20))
        return outcome.errors, {w.fingerprints["shop"] for w in live_workers(stack.connection)}

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(reload, range(4))) == [((), {fingerprint(stack)})] * 4


def test_a_worker_that_cannot_answer_fails_it_until_it_counts_as_gone(stack):
    with reported(stack):
        done = signoff(stack, "reload")
    assert done.exit_code == 1
    assert re.search("first release.*far:7", done.stderr)

    fingerprints = {"shop": fingerprint(stack)}
    with reported(stack, fingerprints=fingerprints):
        done = signoff(stack, "reload", "--timeout", "0.3s")
    assert done.exit_code == 1
    assert re.search("No answer within 0.3s from .*far:7", done.stderr)

    with reported(stack, ago=SILENT_FOR - 1, fingerprints=fingerprints):
        assert signoff(stack, "reload").exit_code == 0


def test_with_no_worker_a_reload_fails(stack):
    done = stack.cli("reload", SIGNOFF_REDIS_URL=stack.url.removesuffix("0") + "1")
    assert done.returncode == 1
    assert "No worker is running" in done.stderr


def test_sighup_reloads_workers_and_leaves_the_server_alone(stack):
    save(stack, OPEN.replace("shop", "renamed"))
    for process in (stack.serving, *stack.workers):
        process.popen.send_signal(signal.SIGHUP)

    until(lambda: stack.redis.zrange(keys.POLICIES, 0, -1) == [b"renamed"], timeout=15)
    assert decide(stack, "renamed").approved
    assert metric(stack, "workers") == 2


def test_sighup_does_not_kill_a_worker_that_is_still_starting(stack):
    (stack.folder / "early.py").write_text(
        "import os, signal\nos.kill(os.getpid(), signal.SIGHUP)\ndef fine(action): return True\n"
    )
    config = stack.folder / "early.yaml"
    config.write_text("policies: {early: {checks: {custom: [{name: a, call: 'early:fine'}]}}}")
    elsewhere = stack.url.removesuffix("0") + "2"

    worker = stack.worker("--queues", "approve", SIGNOFF_CONFIG=config, SIGNOFF_REDIS_URL=elsewhere)

    worker.logged("reloaded").kill()


def test_doctor_checks_the_variables_of_lookups_and_the_channels_of_rules(stack):
    stack.config_file.write_text(
        "policies:\n  shop:\n    lookups: {order: {get: '${NO_SUCH_SHOP}/orders'}}\n"
        "    rules: [{name: large, when: 'true', tier: 3, channel: C0LARGE}]\n"
    )
    assert re.search("warning: .*shop.*NO_SUCH_SHOP", doctor(stack, "configuration"))
    assert "C0LARGE" in doctor(stack, "slack")


def test_policy_show_finds_a_version_by_fingerprint_prefix_name_or_decision(stack, tmp_path):
    decision, old = decide(stack), fingerprint(stack)
    save(stack, SHUT.replace("Shut.", r'"Shut \e[2J \u202e \x9b \U000e0041 på"'))
    assert signoff(stack, "reload").exit_code == 0

    for given in (old, old[:6].upper(), decision.id):
        [shown] = signoff(stack, "policy", "show", given, "--json").rows
        assert (shown["policy"], shown["fingerprint"], shown["in_force"]) == ("shop", old, False)
    text = signoff(stack, "policy", "show", "shop").stdout
    assert text.replace("\n", "").isprintable()
    assert "på" in text
    (tmp_path / "shown.yaml").write_text(text)
    assert load_policies(tmp_path / "shown.yaml")["shop"].fingerprint == fingerprint(stack)

    with pytest.raises(NotFound, match="did you mean 'shop'"):
        signoff(stack, "policy", "show", "shpo")
    stack.redis.hset(keys.TEXTS, old[:8] + "0" * 8, "")
    with pytest.raises(InvalidRequest, match="give more of it"):
        signoff(stack, "policy", "show", old[:8])
    stack.redis.hdel(keys.TEXTS, old, old[:8] + "0" * 8)
    with pytest.raises(NotFound, match="first release"):
        signoff(stack, "policy", "show", decision.id)
