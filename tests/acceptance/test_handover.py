"""A worker may reuse the record that it has just saved, but never to anyone's cost."""

from contextlib import closing
from datetime import timedelta

import pytest

from signoff import Policy
from signoff.machine import steps
from signoff.schemas.request import admit
from signoff.schemas.values import decode
from signoff.store import keys
from signoff.store.decisions import Store
from signoff.store.jobs import Ticket
from signoff.workers.handover import Handover
from signoff.workers.leases import Leases
from signoff.workers.stages import Stages
from tests.support.stack import RedisServer


class Bench:
    """A worker's parts, with the test in Celery's place."""

    def __init__(self, store):
        self.store, self.handover = store, Handover(store, most=2)
        policies = {"plain": Policy(default_tier=1)}
        self.stages = Stages(Leases(store, timedelta(seconds=10)), policies, None, "", None)

    def submit(self):
        return self.store.submit(admit({"policy": "plain", "action": {"name": "go"}})).id

    def pop(self, queue):
        return decode(self.store.call("RPOP", queue))["headers"]["id"]

    def run(self, queue, decision_id):
        loaded = self.handover.load(decision_id, self.pop(queue))
        return self.stages.run(queue, Ticket(decision_id, "step", loaded[0].version), loaded)

    def propose(self, decision_id):
        saved = self.run("propose", decision_id)
        self.handover.keep(saved)
        return saved


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.setattr("signoff.workers.handover._CARRY_TIME_FOR", 600)  # For a busy machine.
    redis = RedisServer(tmp_path).start()
    with closing(Store(redis.url, worker=True)) as store:
        yield Bench(store)
    redis.kill()


def test_a_saved_record_is_reused_once_with_a_time_that_redis_has_reached(bench):
    saved = bench.propose(bench.submit())
    message = bench.pop("approve")

    record, now = bench.handover.load(saved.decision.id, message)

    assert record is saved
    assert saved.step.at <= now <= bench.store.now()
    again, _ = bench.handover.load(saved.decision.id, message)
    assert again is not saved
    assert again == saved


def test_a_decision_cancelled_between_two_steps_stays_cancelled(bench):
    decision_id = bench.propose(bench.submit()).decision.id
    bench.store.apply(decision_id, steps.cancel)

    assert bench.run("approve", decision_id) is None
    assert bench.store.get(decision_id).status == "cancelled"


def test_a_record_that_a_failover_lost_is_not_reused_for_the_same_ticket(bench):
    decision_id = bench.submit()
    owned = ("propose", keys.decision(decision_id), keys.audit(decision_id))
    replica = {key: bench.store.call("DUMP", key) for key in owned}
    lost = bench.propose(decision_id)
    bench.store.call("DEL", "approve")
    for key, dump in replica.items():
        bench.store.call("RESTORE", key, 0, dump, "REPLACE")
    redone = bench.run("propose", decision_id)  # As another worker would.

    record, _ = bench.handover.load(decision_id, bench.pop("approve"))

    assert redone.version == lost.version
    assert record == redone != lost


def test_only_the_latest_few_are_kept(bench):
    saved = [bench.propose(bench.submit()) for _ in range(3)]

    loaded = [bench.handover.load(r.decision.id, bench.pop("approve"))[0] for r in saved]

    assert [a is b for a, b in zip(saved, loaded, strict=True)] == [False, True, True]
