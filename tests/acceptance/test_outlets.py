"""A second outlet works beside Slack, and neither can hold up the other or lose its calls."""

import json
import subprocess
import sys
import threading
from collections import defaultdict
from contextlib import closing
from datetime import timedelta

import pytest

from signoff.schemas.record import Job, Record
from signoff.store import keys
from signoff.store.decisions import Store, Write
from signoff.store.jobs import fan_out
from signoff.store.status import counters
from signoff.workers.recovery import lost
from tests.acceptance.test_retention import LASTING
from tests.release.conftest import released  # noqa: F401
from tests.support.loopback import LoopbackServer, Response
from tests.support.second_outlet import LIMIT, SLOTS
from tests.support.stack import Process, Stack
from tests.support.waiting import until

CONFIG = """
roles: {finance: [ann]}
policies:
  auto: {default_tier: 1}
  asks: {remember_denials: off, approval: {channel: C0CARDS, role: finance}}
"""
OK = Response(200, {"ok": True})


class Receiver:
    """The second outlet's other end. `faults` answer in its place, by the request's goal."""

    def __init__(self):
        self.tries, self.taken, self.faults = defaultdict(list), defaultdict(dict), {}
        self.server = LoopbackServer(self._respond)

    def _respond(self, verb, path, headers, body):
        event = json.loads(body)
        self.tries[event["id"]].append(event["index"])
        response = self.faults.get(event["goal"], lambda: OK)()
        if response is OK:
            self.taken[event["id"]][event["index"]] = event["kind"]
        return response


class Installation(Stack):
    def relay_worker(self, **environment):
        command = [sys.executable, "-m", "tests.support.second_outlet", self.receiver.server.url]
        name = f"relay-{len(self.processes)}"
        self.relay = Process(command, self.folder, name, self.env | environment).start()
        self.processes.append(self.relay)
        self.relay.logged("worker ready")

    def relayed(self, decision):
        """The kinds of its events, once every one has arrived, in order."""
        taken = self.receiver.taken[decision.id]
        until(lambda: [*taken.values()] == [e["kind"] for e in self.events(decision)], what=taken)
        return [*taken.values()]

    def settled(self):
        lanes = ("notify", "relay")
        owed = (keys.CHANGED, keys.owed("relay"), *map(keys.sent, lanes))
        until(lambda: not self.redis.exists(*owed))


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Installation(tmp_path_factory.mktemp("stack"), CONFIG, SIGNOFF_LEASE="2s") as stack:
        stack.receiver = Receiver()
        with closing(Store(stack.url)) as stack.store:
            stack.relay_worker()
            yield stack
        stack.receiver.server.stop()


@pytest.fixture
def release(stack):
    """A call that waits for this lasts until it is set."""
    release = threading.Event()
    yield release
    release.set()
    stack.receiver.faults.clear()
    stack.slack.heal()


def test_it_hears_of_every_event_once_and_in_order_whoever_wrote_it(stack):
    decision = stack.ended(stack.submit("auto", "go"))
    stack.relayed(decision)
    stack.settled()

    stack.client.claim(decision.id, decision.action)
    stack.client.outcome(decision.id, True)

    kinds = stack.relayed(decision)
    assert kinds[:4] == ["submitted", "proposed", "approved", "claimed"]
    assert stack.receiver.tries[decision.id] == [0, 1, 2, 3, 4]


def test_slack_goes_on_while_every_call_of_the_other_hangs(stack, release):
    stack.receiver.faults["hang"] = lambda: release.wait(60) and OK
    stuck = [stack.submit("asks", "go", goal="hang") for _ in range(SLOTS + 1)]
    until(lambda: sum(bool(stack.receiver.tries[one.id]) for one in stuck) == SLOTS)

    for decision in stuck:
        stack.card(decision)
        stack.client.cancel(decision.id)
        stack.ended_card(decision)

    assert not any(stack.receiver.taken[one.id] for one in stuck)
    release.set()
    assert all("cancelled" in stack.relayed(one) for one in stuck)


def test_it_goes_on_while_every_call_to_slack_hangs(stack, release):
    asked = [stack.ask("asks", "go")[0] for _ in range(SLOTS + 1)]
    for decision in asked:
        stack.until(decision, lambda latest: latest.delivery.state == "delivered")
    stack.slack.fail("chat.update", lambda _: release.wait(60) and None, times=None)

    for decision in asked:
        stack.client.cancel(decision.id)
        assert stack.relayed(decision)[-1] == "cancelled"

    assert all(stack.slack.cards(one.id)[0].buttons for one in asked)
    release.set()
    assert all(stack.ended_card(one) for one in asked)


def test_it_goes_on_while_slack_waits_to_retry(stack, release):
    stack.slack.fail("chat.postMessage", 503, times=None)
    decision = stack.submit("asks", "go")
    until(lambda: (job := stack.store.load(decision.id)[0].notify) and job.state == "later")

    stack.client.cancel(decision.id)

    assert stack.relayed(decision)[-2:] == ["undelivered", "cancelled"]


@pytest.mark.parametrize(
    "fault",
    [Response(503, {}), Response(429, {}, {"Retry-After": 1}), Response(200, {"ok": False})],
    ids=["down", "rate-limited", "crashing"],
)
def test_its_failures_are_retried_and_touch_neither_slack_nor_the_trail(stack, release, fault):
    stack.receiver.faults["fail"] = lambda: fault
    decision, _ = stack.ask("asks", "go", goal="fail")
    if fault.status == 429:
        until(lambda: stack.redis.exists(keys.rate_limit(LIMIT.name, "shut")))
    stack.client.cancel(decision.id)
    stack.ended_card(decision)
    until(lambda: len(stack.receiver.tries[decision.id]) > 1)
    assert not stack.receiver.taken[decision.id]

    stack.receiver.faults.clear()

    assert "recovered" not in stack.relayed(decision)
    if fault.status == 200:
        until(lambda: counters(stack.store).get(("jobs_lost", "relay")))


def test_its_job_is_not_given_up_however_often_it_is_lost(stack):
    decision = stack.ended(stack.submit("auto", "go"))
    record, now = stack.store.load(decision.id)
    record = Record(format=1, version=1, decision=record.decision).followed_by(["relay"])
    job = {"queue": "relay", "ticket": 1, "state": "leased", "at": now, "losses": 500}

    again = lost(record, Job(**job), now, cause="it crashed").record.job("relay")

    assert again.at < now + timedelta(minutes=1)


def test_a_released_client_spoils_nothing_of_it_and_is_heard(stack, release, released):  # noqa: F811
    stack.receiver.faults["hang"] = lambda: release.wait(60) and OK
    idle = stack.ended(stack.submit("auto", "go"))
    stack.relayed(idle)
    stack.settled()
    busy, _ = stack.ask("asks", "go", goal="hang")
    until(lambda: stack.receiver.tries[busy.id])
    assert stack.cli("approve", busy.id, "--as", "ann").returncode == 0
    program = f"""
import signoff
assert signoff.__file__.startswith({str(released)!r})
client = signoff.Client({stack.url!r})
for name in {idle.id, busy.id}:
    client.claim(name, client.get(name).action)
    client.outcome(name, True)
"""

    subprocess.run([sys.executable, "-c", program], cwd=released, check=True, timeout=60)

    assert stack.relayed(idle)[-2] == "claimed"
    stack.slack.card(busy.id, text="succeeded")
    release.set()
    kinds = stack.relayed(busy)
    assert kinds[-2] == "claimed"
    assert stack.receiver.tries[busy.id] == [*range(len(kinds))]
    assert stack.store.load(busy.id)[0].format == 1


def test_a_lost_message_and_a_killed_workers_call_are_made_good(stack, release):
    stack.receiver.faults["hang"] = lambda: release.wait(60) and OK
    decisions = [stack.submit("auto", "go", goal="hang") for _ in range(SLOTS + 1)]
    until(lambda: sum(bool(stack.receiver.tries[one.id]) for one in decisions) == SLOTS)
    until(lambda: stack.redis.delete("relay"))
    stack.relay.kill()
    stack.receiver.faults.clear()
    stack.redis.lpush("relay", "not a message")

    stack.relay_worker()

    assert all("approved" in stack.relayed(one) for one in decisions)
    assert sorted(stack.receiver.tries[one.id].count(0) for one in decisions) == [1] + [2] * SLOTS


def test_retention_waits_for_it_and_then_leaves_no_key(stack, release):
    stack.receiver.faults["fail"] = lambda: Response(429, {}, {"Retry-After": 1})
    owed = stack.ended(stack.submit("auto", "go", goal="fail"))
    stack.relay.popen.terminate()
    assert stack.relay.popen.wait(60) == 0
    later = stack.submit("auto", "go")

    stack.relay_worker(SIGNOFF_RETENTION="1s")

    score = stack.redis.zscore
    until(lambda: score(keys.ENDED, owed.id) > owed.ended_at.timestamp() + 0.001)  # Passed over.
    stack.receiver.faults.clear()
    until(lambda: all(key.startswith(LASTING) for key in stack.redis.scan_iter()))
    for decision in (owed, later):
        assert [*stack.receiver.taken[decision.id].values()][-1] == "approved"


def test_slack_alone_adds_nothing_to_an_automatic_decision(tmp_path):
    with Stack(tmp_path, CONFIG) as stack:
        stack.worker()
        decision = stack.ended(stack.submit("auto", "go"))
        stack.client.claim(decision.id, decision.action)

        stored = stack.redis.hgetall(keys.decision(decision.id))
        record = json.loads(stored[b"record"])
        assert stored.keys() - {b"written"} == {b"version", b"record", b"size", b"trail", b"coming"}
        assert record.keys() == {"format", "version", "nonce", "decision", "chain"}
        assert record["version"] == 4
        assert stack.redis.info("commandstats")["cmdstat_lpush"]["calls"] == 2
        assert not stack.redis.exists(keys.CHANGED)


def test_retention_leaves_nothing_of_an_outlet_that_was_taken_away(tmp_path):
    with Stack(tmp_path, CONFIG) as stack, closing(Store(stack.url)) as without:
        decision = stack.submit("auto", "go")
        with closing(Store(stack.url, worker=True, outlets=["relay"])) as store:
            store.cancel(decision.id)
            store.update(decision.id, lambda record, now: Write(fan_out(record, now)))
            assert not store.purge(decision.id)
        assert stack.redis.llen("relay") == 1

        assert without.purge(decision.id)

        left = {*stack.redis.keys()} - {b"signoff:operations:removed"}
        assert left == {b"propose", keys.METRICS.encode()}


@pytest.mark.parametrize(("queues", "needed"), [("propose,approve", False), ("notify", True)])
def test_a_worker_imports_an_sdk_only_if_it_has_use_for_it(stack, queues, needed):
    worker = stack.worker("--queues", queues, PYTHONPROFILEIMPORTTIME=1)
    worker.kill()

    assert ("| slack_sdk" in " ".join(worker.log.split())) == needed
    assert "anthropic" not in worker.log
