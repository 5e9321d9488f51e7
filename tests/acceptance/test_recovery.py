"""Workers die, hang, crash, leave and lag behind a deploy, and their work is still done once."""

import signal
import threading
from datetime import timedelta

import pytest

from signoff.audit.verify import verify_redis
from signoff.store import keys
from signoff.store.decisions import Store
from signoff.store.rate_limits import RateLimit, Window, join_line
from signoff.store.status import overview
from signoff.workers.recovery import without_policy
from tests.support.stack import Stack
from tests.support.waiting import until

LEASE = 2
GO = {"action": {"name": "go", "arguments": {}}, "reasoning": "Why not."}
OPTIONS = [{"name": "go"}]
CONFIG = """
policies:
  plain: {default_tier: 1}
  model: {chooser: 'theirs:model', default_tier: 1}
  exits: {chooser: 'theirs:exiting_model', default_tier: 1}
  raises: {chooser: 'theirs:raises', default_tier: 1}
  kills-later: {chooser: 'theirs:killing_model', default_tier: 1}
  kills: {chooser: 'theirs:kills', default_tier: 1}
"""
# The model's client is a user's own, since importing Anthropic's SDK would double each worker's
# start. The fault suite kills workers inside the SDK.
THEIRS = """
import json, os, sys
from urllib.request import Request, urlopen
from signoff.schemas.actions import Option

class Model:
    def complete(self, messages, model):
        turn = {"role": "user", "content": messages[-1].content}
        body = json.dumps({"model": model, "max_tokens": 8192, "messages": [turn]}).encode()
        url = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages"
        with urlopen(Request(url, body, {"x-api-key": "dummy"}), timeout=120) as reply:
            return json.load(reply)["content"][-1]["text"]

class ExitingModel:
    def complete(self, messages, model):
        sys.exit(1)

class KillingModel(Model):
    def complete(self, messages, model):
        super().complete(messages, model)
        os._exit(1)

class Unfillable(Option):
    def fill(self):
        raise RuntimeError

model, exiting_model, killing_model = Model(), ExitingModel(), KillingModel()

def raises(space, snapshot):
    return Unfillable(name="go")

def kills(space, snapshot):
    os._exit(1)
"""


@pytest.fixture
def stack(tmp_path):
    (tmp_path / "theirs.py").write_text(THEIRS)
    with Stack(tmp_path, CONFIG, slack=False, SIGNOFF_LEASE=f"{LEASE}s") as stack:
        stack.claude.default = GO
        yield stack


@pytest.fixture
def store(stack):
    store = Store(stack.url)
    yield store
    store.close()


@pytest.fixture
def release(stack):
    """The first model call lasts until this is set."""
    release = threading.Event()
    stack.claude.script("go", lambda _: release.wait(120) and GO, GO)
    yield release
    release.set()


def recoveries(stack, decision):
    return [event["reason"] for event in stack.events(decision) if event["kind"] == "recovered"]


def test_a_worker_killed_mid_call_has_its_decision_resumed_by_another(stack, release):
    first = stack.spawn("worker")
    decision = stack.submit("model", options=OPTIONS)
    until(lambda: stack.claude.requests, timeout=60)
    first.kill()

    stack.worker()

    assert stack.ended(decision).status == "approved"
    assert len(stack.claude.requests) == 2
    assert "the llm step runs again: its worker stopped answering" in recoveries(stack, decision)


def test_a_call_that_lasts_several_leases_is_made_once_and_outlasts_sigterm(stack, store, release):
    leaving = stack.spawn("worker")
    decision = stack.submit("model", options=OPTIONS)
    until(lambda: stack.claude.requests, timeout=60)
    began = store.now()
    stack.spawn("worker")
    until(lambda: store.now() > began + timedelta(seconds=1.5 * LEASE))

    leaving.popen.terminate()
    leaving.logged('"jobs_in_hand": 1')
    until(lambda: sorted(len(worker.queues) for worker in overview(store).workers) == [0, 4])
    meanwhile = [stack.submit("plain", "go") for _ in range(5)]
    assert {stack.ended(other).status for other in meanwhile} == {"approved"}
    until(lambda: store.now() > began + timedelta(seconds=3 * LEASE))
    assert leaving.popen.poll() is None
    release.set()

    assert leaving.popen.wait(60) == 0
    assert stack.ended(decision).status == "approved"
    assert len(stack.claude.requests) == 1


def test_a_decision_that_crashes_its_step_every_time_fails_and_blocks_nothing(stack):
    worker = stack.worker("--concurrency", 1)
    raising, exiting = (stack.submit(name, options=OPTIONS) for name in ("raises", "exits"))

    assert stack.ended(stack.submit("plain", "go")).status == "approved"

    for decision, error in ((raising, "RuntimeError"), (exiting, "SystemExit")):
        ended = stack.ended(decision)
        assert ended.status == "failed"
        assert f"lost 5 times; the last time, it crashed with {error}" in ended.reason
    assert worker.popen.poll() is None


def test_a_decision_that_kills_its_worker_every_time_fails_and_blocks_nothing(stack):
    poison, behind = stack.submit("kills", options=OPTIONS), stack.submit("plain", "go")
    worker = stack.spawn("worker", "--concurrency", 1, SIGNOFF_LEASE="1s")

    def supervise():
        if worker.popen.poll() is not None:
            worker.start()
        return stack.status(poison).final

    until(supervise, timeout=120)

    assert stack.status(poison) == "failed"
    assert "lost 5 times" in stack.ended(poison).reason
    assert stack.ended(behind).status == "approved"


def test_a_decision_that_kills_its_worker_does_not_fail_its_slow_neighbours(stack, store):
    stack.worker("--queues", "propose,approve", SIGNOFF_LEASE="1s")
    poison = stack.submit("kills-later", options=OPTIONS, goal="poison")
    healthy = [stack.submit("model", options=OPTIONS, goal="slow") for _ in range(3)]

    def once(condition):
        return lambda _: until(lambda: condition(jobs()), timeout=60) and GO

    def jobs():
        return [job for d in (poison, *healthy) if (job := store.load(d.id)[0].step)]

    def alone(jobs):
        return [job.losses >= 2 for job in jobs if job.state == "leased"] == [True]

    def harmless():  # On its last try it waits to be alone, so the others must not wait for it.
        job = store.load(poison.id)[0].step
        return job is None or (job.losses == 4 and job.state != "leased")

    # A call lasts until all four are in hand, and then only the deadly one returns; unless it is
    # a suspect that is being kept apart.
    stack.claude.script("slow", once(lambda jobs: alone(jobs) or harmless()))
    stack.claude.script(
        "poison", once(lambda jobs: alone(jobs) or all(job.state == "leased" for job in jobs))
    )
    worker = stack.spawn("worker", "--queues", "llm", SIGNOFF_LEASE="1s")

    def supervise():
        if worker.popen.poll() is not None:
            worker.start()
        return not jobs()

    until(supervise, timeout=150)

    assert stack.status(poison) == "failed"
    assert [stack.status(decision) for decision in healthy] == ["approved"] * 3
    assert all(len(recoveries(stack, decision)) >= 2 for decision in healthy)


def test_a_second_ctrl_c_ends_a_worker_at_once(stack, release):
    worker = stack.worker()
    stack.submit("model", options=OPTIONS)
    until(lambda: stack.claude.requests, timeout=60)

    worker.popen.send_signal(signal.SIGINT)
    worker.logged("worker stopping")
    worker.popen.send_signal(signal.SIGINT)

    assert worker.popen.wait(60) == -signal.SIGINT


def test_a_call_that_began_before_a_failover_cannot_overwrite_what_came_after(stack, release):
    stack.worker("--queues", "propose,approve")
    decision = stack.submit("model", options=OPTIONS)
    until(lambda: stack.redis.llen("llm"))
    replica = stack.redis.dump(keys.decision(decision.id))
    calling = stack.worker("--queues", "llm")
    until(lambda: stack.claude.requests)

    stack.redis.restore(keys.decision(decision.id), 0, replica, replace=True)  # Without the lease.
    stack.client.cancel(decision.id)  # It gets the version number that the lease had.
    release.set()
    calling.popen.terminate()

    assert calling.popen.wait(60) == 0
    assert stack.status(decision) == "cancelled"
    assert verify_redis(stack.url, None) == []


def test_a_backlog_sends_only_its_lost_messages_again(stack, store, release):
    stack.spawn("worker", "--queues", "propose,approve")
    backlog = [stack.submit("model", options=OPTIONS, goal=f"job-{n:02}") for n in range(30)]
    until(lambda: stack.redis.llen("llm") == len(backlog), timeout=60)
    dropped = stack.redis.lrange("llm", 0, -1)[2::10]
    for message in dropped:
        stack.redis.lrem("llm", 1, message)
    stack.spawn("worker", "--queues", "llm", "--concurrency", 1)
    until(lambda: stack.claude.requests, timeout=60)
    stalled = store.now()
    until(lambda: store.now() > stalled + timedelta(seconds=LEASE))
    release.set()

    assert {stack.ended(decision).status for decision in backlog} == {"approved"}
    resent = [d.id for d in backlog for why in recoveries(stack, d) if "the llm step" in why]
    assert resent == [d.id for d in backlog if d.id.encode() in b"".join(dropped)]
    assert len(resent) == 3
    assert [len(stack.claude.calls(d.request.goal)) for d in backlog] == [1] * len(backlog)


def test_a_worker_that_lacks_a_policy_leaves_it_for_one_that_has_it(stack, store):
    old = stack.folder / "old.yaml"
    old.write_text("policies: {older: {}}")
    stack.spawn("worker", "--queues", "approve")  # It vouches for the policy.
    until(lambda: "plain" in store.policies(), timeout=60)
    stack.spawn("worker", "--queues", "propose", SIGNOFF_CONFIG=old)
    decision = stack.submit("plain", "go")
    until(lambda: store.load(decision.id)[0].step.unclaimed_since, timeout=60)

    stack.spawn("worker", "--queues", "propose")

    assert stack.ended(decision).status == "approved"


@pytest.mark.parametrize(("known", "seconds"), [(["plain"], 300), (["other"], 10)])
def test_a_decision_waits_only_so_long_for_a_worker_with_its_policy(stack, store, known, seconds):
    record, start = store.load(stack.submit("plain", "go").id)
    record = record.model_copy(update={"step": record.step.model_copy(update={"losses": 3})})
    for waited in (0, seconds - 1):
        now = start + timedelta(seconds=waited)
        record = without_policy(record, record.step, now, known=known).record
        # Or one that kills each worker with its policy would be let off by each without.
        assert record.step.losses == 3

    now = start + timedelta(seconds=seconds)
    ended = without_policy(record, record.step, now, known=known).record.decision

    assert ended.status == "failed"
    assert "'plain'" in ended.reason


def test_a_chooser_with_complete_goes_through_the_llm_queue(stack):
    stack.spawn("worker", "--queues", "propose,approve")
    decision = stack.submit("model", options=OPTIONS)
    until(lambda: stack.redis.llen("llm"), timeout=60)
    assert stack.status(decision) == "selecting"

    stack.spawn("worker", "--queues", "llm")

    assert stack.ended(decision).status == "approved"
    assert len(stack.claude.requests) == 1


def test_a_damaged_record_at_the_head_of_a_line_holds_up_nobody(stack, store):
    limit = RateLimit(name="narrow", windows=(Window(name="narrow", calls=1, seconds=1),))
    damaged, behind = stack.submit("plain", "go"), stack.submit("plain", "go")
    for decision in (damaged, behind):
        store.update(decision.id, lambda r, now: join_line(r, r.step, now, limit=limit, priority=1))
    stack.redis.hset(keys.decision(damaged.id), "record", "{")

    stack.spawn("worker")

    assert stack.ended(behind).status == "approved"
    assert [decision.id for decision in store.newest()] == [behind.id]
