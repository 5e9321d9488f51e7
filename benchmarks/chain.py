"""Propose, select and approve, against a bare Celery chain of three empty tasks."""

import statistics
import sys
import uuid
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from celery import chain
from redis import Redis

from benchmarks import job
from benchmarks.bare_celery import bare_app
from benchmarks.measuring import compare, subfolder, timed
from tests.support.stack import ROOT, Process, RedisServer, Stack, clean_environment

BATCH, LONE, ROUNDS = 300, 40, 15


def run(folder: Path) -> None:
    for fsync in ("always", "everysec"):
        with ExitStack() as running:
            _compare(running, subfolder(folder, fsync), fsync)


def _signoff(stack: Stack, policy: str, count: int) -> None:
    if count == 1:
        assert stack.client.decide(job.request(policy)).approved
        return
    submitted = [stack.client.submit(job.request(policy, n)) for n in range(count)]
    assert all(stack.client.wait(decision.id).approved for decision in submitted)


def _celery(running: ExitStack, folder: Path, fsync: str, stripped: bool) -> Callable[[int], None]:
    redis = RedisServer(folder, fsync=fsync).start()
    running.callback(redis.kill)
    command = [sys.executable, "-m", "celery", "-A", "benchmarks.bare_celery", "worker"]
    command += ["--pool=threads", "--concurrency=16", "--without-gossip", "--without-mingle"]
    environment = clean_environment(
        BARE_URL=redis.url, BARE_STRIPPED=stripped or None, PYTHONPATH=ROOT
    )
    running.callback(
        Process([*command, "--without-heartbeat"], folder, "bare", environment).start().kill
    )
    app = running.enter_context(bare_app(redis.url, stripped))
    # Straight from the result backend: `AsyncResult.get` is slower, and can miss its wake-up.
    results = running.enter_context(Redis.from_url(redis.url).pubsub())
    results.psubscribe("celery-task-meta-last-*")
    results.get_message(timeout=10)

    def go(count: int) -> None:
        for _ in range(count):
            last = app.signature("last", options={"task_id": f"last-{uuid.uuid4()}"})
            chain(app.signature("empty"), app.signature("empty"), last, app=app)()
        for _ in range(count):
            assert b"SUCCESS" in results.get_message(timeout=60)["data"]

    return go


def _compare(running: ExitStack, folder: Path, fsync: str) -> None:
    def stack(name: str) -> Stack:
        made = Stack(subfolder(folder, name), job.CONFIG, slack=False, fsync=fsync)
        return running.enter_context(made)

    single, split = stack("single"), stack("split")
    single.claude.default = job.REPLY
    single.worker("--concurrency", 16)
    for queues in ("propose,approve,notify", "llm"):  # As in docker-compose.yml.
        split.worker("--queues", queues, "--concurrency", 16, SIGNOFF_AUDIT_KEY="k" * 32)

    sides = {
        "Signoff, instant model": partial(_signoff, single, "instant"),
        "Signoff, a model worker apart and an audit key": partial(_signoff, split, "instant"),
        "Signoff, real SDK on loopback": partial(_signoff, single, "sdk"),
        "Celery chain, stripped": _celery(running, subfolder(folder, "stripped"), fsync, True),
        "Celery chain": _celery(running, subfolder(folder, "bare"), fsync, False),
    }
    rates = {name: lambda go=go: BATCH / timed(lambda: go(BATCH)) for name, go in sides.items()}
    compare(f"decisions a second, fsync {fsync}", rates, "/s", rounds=ROUNDS, digits=0)
    lone = {
        name: lambda go=go: 1000 * statistics.median(timed(lambda: go(1)) for _ in range(LONE))
        for name, go in sides.items()
    }
    compare(f"a lone decision's median latency, fsync {fsync}", lone, " ms", rounds=ROUNDS)
