"""Celery's own tools see Signoff's workers, and another application's variables change nothing."""

import json
import socket
import threading
from contextlib import ExitStack

import httpx2
import pytest

from tests.support.stack import CELERY, Process, Stack, clean_environment
from tests.support.waiting import free_port, until

CONFIG = """
policies:
  plain: {default_tier: 1}
  model: {chooser: llm, default_tier: 1}
"""
GO = {"action": {"name": "go", "arguments": {}}, "explanation": "Why not."}
THEIRS = {
    "CELERY_BROKER_URL": "redis://127.0.0.1:9/0",
    "CELERY_BROKER_READ_URL": "redis://127.0.0.1:9/0",
    "CELERY_BROKER_WRITE_URL": "redis://127.0.0.1:9/0",
    "CELERY_RESULT_BACKEND": "django-db",
    "CELERY_LOADER": "their.loader:Loader",
    "CELERY_CONFIG_MODULE": "their.settings",
}
NAME = f"celery@{socket.gethostname()}"


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("celery"), CONFIG, slack=False, **THEIRS) as stack:
        stack.env |= THEIRS
        stack.claude.default = GO
        stack.worker("--hostname", "celery@%h", "--concurrency", 2)
        yield stack


def inspect(stack, what):
    done = stack.celery("inspect", what, "--json", "--destination", NAME, "--timeout", "30")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)[NAME]


def test_another_applications_variables_are_ignored(stack):
    assert stack.ended(stack.submit("plain", "go")).status == "approved"
    assert inspect(stack, "active") == []
    assert {json.loads(line)["level"] for line in stack.logs.splitlines()} == {"info"}


def test_the_usual_probe_is_answered_while_every_model_slot_is_busy(stack):
    release = threading.Event()
    stack.claude.script("held", lambda _: release.wait(120) and GO)
    held = [stack.submit("model", options=[{"name": "go"}], goal="held") for _ in range(3)]
    try:
        until(lambda: len(stack.claude.calls("held")) == 2 and stack.redis.llen("llm") == 1)

        assert inspect(stack, "ping") == {"ok": "pong"}
        active = inspect(stack, "active")
        assert stack.ended(stack.submit("plain", "go")).status == "approved"
    finally:
        release.set()

    assert [task["name"] for task in active] == ["signoff.select"] * 2
    assert {task["args"][0] for task in active} < {decision.id for decision in held}
    assert {stack.ended(decision).status for decision in held} == {"approved"}


def test_flower_shows_the_worker_its_queues_and_a_decisions_three_tasks(stack):
    port = free_port()
    command = [*CELERY, "flower", "--address=127.0.0.1", f"--port={port}", "--inspect-timeout=9000"]
    env = clean_environment(**stack.env, FLOWER_UNAUTHENTICATED_API="true")
    with ExitStack() as exits:
        flower = Process(command, stack.folder, "flower", env).start()
        exits.callback(flower.kill)
        api = exits.enter_context(httpx2.Client(base_url=f"http://127.0.0.1:{port}/api"))
        flower.logged("Connected to")

        def three_tasks():
            """Flower turns the workers' events on a few seconds after it starts."""
            decision = stack.ended(stack.submit("model", options=[{"name": "go"}]))
            seen.append(decision.id)
            tasks = api.get("/tasks", params={"state": "SUCCESS"}).json().values()
            found = [[t["name"] for t in tasks if one in (t["args"] or "")] for one in seen]
            return next((sorted(names) for names in found if len(names) == 3), None)

        seen = []
        names = until(three_tasks, timeout=60)
        queues = until(lambda: api.get("/workers").json().get(NAME, {}).get("active_queues"))

    assert names == ["signoff.approve", "signoff.propose", "signoff.select"]
    assert {queue["name"] for queue in queues} == {"propose", "llm", "approve", "notify"}


def test_remote_control_comes_back_after_a_restart_of_redis_even_a_full_one(stack):
    stack.redis_server.kill()
    stack.redis_server.command += ["--maxmemory", "1"]
    stack.redis_server.start()
    until(lambda: stack.redis.pubsub_numpat(), timeout=60)
    stack.redis.config_set("maxmemory", 0)

    assert inspect(stack, "ping") == {"ok": "pong"}
    assert stack.ended(stack.submit("plain", "go")).status == "approved"


def test_celery_starts_no_worker_of_its_own_and_names_a_missing_redis(stack):
    worker = stack.celery("worker")
    lost = stack.celery("inspect", "ping", SIGNOFF_REDIS_URL=None)

    assert (worker.returncode, lost.returncode) == (1, 1)
    assert "Start a worker with `signoff worker`" in worker.stderr
    assert "set SIGNOFF_REDIS_URL" in lost.stderr
    assert "Traceback" not in worker.stderr + lost.stderr


def test_shutdown_ends_a_worker_as_sigterm_does(stack):
    worker = stack.worker("--hostname", "leaving@here", "--queues", "propose")

    until(
        lambda: (
            stack.celery("control", "shutdown", "--destination", "leaving@here")
            and worker.popen.poll() is not None
        ),
        timeout=60,
    )

    assert worker.popen.returncode == 0
    assert "worker stopped" in worker.log
