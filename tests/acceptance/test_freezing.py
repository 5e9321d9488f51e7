"""A job that hangs is noticed, and takes at most one worker with it."""

import json
import threading

import pytest

from tests.support.stack import Stack
from tests.support.waiting import until

OPTIONS = [{"name": "go"}]
CONFIG = """
policies:
  plain: {default_tier: 1}
  freezes: {chooser: 'theirs:freezes', default_tier: 1}
  lingers: {chooser: 'theirs:lingers', default_tier: 1}
  model: {chooser: llm, default_tier: 1}
  loops: {chooser: 'theirs:loops', default_tier: 1}
  blocks: {chooser: 'theirs:blocks', default_tier: 1}
"""
THEIRS = """
import ctypes, pathlib, threading

def freezes(space, snapshot):
    ctypes.PyDLL(None).sleep(600)  # It keeps the interpreter's lock, as a pattern's search does.

def loops(space, snapshot):
    try:
        while True:
            pass
    finally:
        pathlib.Path("stopped").touch()

def blocks(space, snapshot):
    threading.Event().wait()

def lingers(space, snapshot):
    threading.Event().wait(2)
    return space.actions[0]
"""


@pytest.fixture
def stack(tmp_path):
    (tmp_path / "theirs.py").write_text(THEIRS)
    settings = {"SIGNOFF_LEASE": "2s", "SIGNOFF_STEP_TIMEOUT": "5s"}
    with Stack(tmp_path, CONFIG, slack=False, **settings) as stack:
        yield stack


def test_a_frozen_worker_exits_and_its_job_freezes_no_other(stack):
    first = stack.worker()
    poison = stack.submit("freezes", options=OPTIONS)
    assert first.popen.wait(60) == 1
    assert 'theirs.py", line 5 in freezes' in first.log

    second = stack.worker(SIGNOFF_STEP_TIMEOUT="10s")
    until(lambda: any(event["kind"] == "recovered" for event in stack.events(poison)))
    while not stack.status(poison).final:
        assert stack.ended(stack.submit("plain", "go")).status == "approved"

    ended = stack.ended(poison)
    assert ended.status == "failed"
    assert ended.reason.startswith("its propose step was given up: it ")
    assert second.popen.poll() is None


def test_steps_that_never_end_fail_and_give_their_slots_back(stack):
    worker = stack.worker("--concurrency", 2)
    stuck = [stack.submit(policy, options=OPTIONS) for policy in ("loops", "blocks")]
    behind = stack.submit("plain", "go")

    for decision in stuck:
        ended = stack.ended(decision)
        assert ended.status == "failed"
        assert ended.reason == "its propose step was given up: it did not finish within 5s"
    assert stack.ended(behind).status == "approved"
    until((stack.folder / "stopped").exists)
    worker.popen.terminate()

    assert worker.popen.wait(60) == 0
    said = [line for line in map(json.loads, worker.log.splitlines()) if "stack" in line]
    places = {line["decision"]: " ".join(line["stack"]) for line in said}
    assert [line["event"] for line in said] == ["job stuck"] * 2
    assert "loops" in places[stuck[0].id]
    assert "blocks" in places[stuck[1].id]


def test_a_lost_step_is_decided_by_the_policy_that_its_worker_started_with(stack):
    decision = stack.submit("plain", "go")
    stack.worker("--queues", "propose")
    until(lambda: stack.redis.rpop("approve"))
    stack.worker("--queues", "approve")
    stack.config_file.write_text("policies: {plain: {default_tier: 3}}")

    assert stack.ended(decision).status == "approved"
    assert "recovered" in [event["kind"] for event in stack.events(decision)]


def test_steps_that_share_a_process_with_one_that_freezes_it_do_not_fail(stack):
    first = stack.worker()
    harmless = [stack.submit("lingers", options=OPTIONS) for _ in range(3)]
    until(lambda: stack.redis.llen("propose") == 0)
    poison = stack.submit("freezes", options=OPTIONS)
    assert first.popen.wait(60) == 1

    stack.worker()

    assert stack.client.wait(poison.id, timeout=120).status == "failed"
    assert [stack.client.wait(one.id, timeout=120).status for one in harmless] == ["approved"] * 3


def test_calls_that_have_lost_two_workers_are_still_made_side_by_side(stack):
    release = threading.Event()
    stack.claude.default = lambda _: release.wait(120) and {"action": {"name": "go"}}
    asked = [stack.submit("model", options=OPTIONS) for _ in range(8)]
    try:
        for tries in (1, 2, 3):
            worker = stack.worker(SIGNOFF_STEP_TIMEOUT="2m")
            until(lambda calls=8 * tries: len(stack.claude.requests) == calls, timeout=60)
            if tries < 3:
                worker.kill()
    finally:
        release.set()

    assert all(stack.ended(decision).approved for decision in asked)
