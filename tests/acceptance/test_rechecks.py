"""What a new policy means for decisions that are already waiting or approved, on real workers."""

import signal
import subprocess
import sys

import httpx2
import pytest

from signoff import Conflict, Unavailable
from signoff.audit.verify import verify_redis
from signoff.store import keys, rechecks
from tests.release.conftest import released  # noqa: F401
from tests.support.stack import Stack
from tests.support.waiting import until

OLD = """
roles: {ops: [ann, bob, cy]}
policies:
  db:
    approval: {role: ops}
    rules:
      - {name: read, when: 'action.name.startsWith("read")', tier: 1}
      - {name: pair, when: 'action.name == "pair"', quorum: 2}
  lapsing:
    approval: {role: ops, channel: C1, timeout: 3s, on_timeout: approve}
"""
DENY = """    rules:
      - {name: never, when: 'action.name.endsWith("drop")', deny: Never.}
"""
NEW = OLD.replace("bob, ", "").replace("    rules:\n", DENY) + DENY


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("rechecks"), OLD, SIGNOFF_AUDIT_KEY="k") as stack:
        yield stack.start()
        assert verify_redis(stack.url, "k") == []


@pytest.fixture
def stack(running):
    deploy(running, OLD)
    return running


def deploy(stack, config):
    worker = stack.processes[0]
    stack.config_file.write_text(config)
    before = worker.log.count('"reloaded"')
    worker.popen.send_signal(signal.SIGHUP)
    until(lambda: worker.log.count('"reloaded"') > before)
    latest = worker.log.rpartition('"reloaded"')[2]
    until(lambda: stack.redis.hget(keys.FINGERPRINTS, "db").decode() in latest)


def answer(stack, decision, name, verb="approve"):
    headers = {"Authorization": f"Bearer {stack.token(name, kind='approver')}"}
    return httpx2.post(
        f"{stack.http}/v1/decisions/{decision.id}/{verb}", headers=headers, json={}, timeout=30
    )


def test_a_new_deny_rule_ends_what_waits_and_stops_what_is_unclaimed(stack):
    waiting, by_ann, other = (stack.waiting(stack.submit("db", n)) for n in ("drop", "drop", "go"))
    automatic, untouched = (stack.ended(stack.submit("db", n)) for n in ("read_drop", "read"))
    assert answer(stack, by_ann, "ann").status_code == 200
    deploy(stack, NEW)
    assert answer(stack, waiting, "ann").status_code == 409
    assert stack.ended(waiting).reason == "Never. (rule 'never')"
    for decision in (by_ann, automatic):
        with pytest.raises(Conflict, match="revoked, so ask again: Never"):
            stack.client.claim(decision.id, decision.action)
    assert stack.client.claim(untouched.id, untouched.action).claim
    assert answer(stack, other, "ann").status_code == 200
    assert stack.client.claim(other.id, other.action).claim
    deploy(stack, OLD)
    with pytest.raises(Conflict, match="revoked"):
        stack.client.claim(automatic.id, automatic.action)


def test_a_removed_member_loses_their_say_and_their_votes(stack):
    fresh, approved = (stack.waiting(stack.submit("db", "go")) for _ in "12")
    half = stack.waiting(stack.submit("db", "pair"))
    assert {answer(stack, one, "bob").status_code for one in (approved, half)} == {200}
    deploy(stack, NEW)
    for verb in ("approve", "deny"):
        assert answer(stack, fresh, "bob", verb).status_code == 404
    with pytest.raises(Conflict, match="0 of 1 approvals from ops"):
        stack.client.claim(approved.id, approved.action)
    assert answer(stack, half, "ann").json()["status"] == "waiting"
    assert answer(stack, half, "cy").json()["decided_by"] == ["ann", "cy"]


def test_a_decision_that_the_sweep_missed_is_still_rechecked(stack):
    """As one that an older worker was judging at that moment would be."""
    waiting, lapsing = (stack.waiting(stack.submit(p, "drop")) for p in ("db", "lapsing"))
    assert stack.redis.zrem(keys.status("waiting"), waiting.id, lapsing.id) == 2
    deploy(stack, NEW)
    assert stack.status(waiting) == "waiting"
    assert answer(stack, waiting, "ann").status_code == 409
    assert stack.ended(lapsing).reason == "Never. (rule 'never')"


def test_a_client_of_the_first_release_cannot_claim_what_was_revoked(stack, released):  # noqa: F811
    decisions = [stack.ended(stack.submit("db", name)) for name in ("read", "read_drop")]
    deploy(stack, NEW)
    stack.until(decisions[1], lambda d: d.revoked)
    script = """if True:
        import sys, signoff
        client = signoff.Client()
        for id in sys.argv[1:]:
            print(client.claim(id, client.get(id).action).execution)
    """
    done = subprocess.run(
        [sys.executable, "-P", "-c", script, *(one.id for one in decisions)],
        env=stack.env | {"PYTHONPATH": str(released)},
        capture_output=True,
        text=True,
    )
    assert done.stdout == "unknown\n"
    assert "upgrade Signoff" in done.stderr


def test_with_no_worker_only_what_has_not_moved_is_claimed_but_a_person_can_deny(
    stack, monkeypatch
):
    monkeypatch.setattr(rechecks.Wait.cleared, "__kwdefaults__", {"claim": False, "patience": 0.2})
    same, moved = (stack.ended(stack.submit("db", "read")) for _ in "12")
    waiting = stack.waiting(stack.submit("db", "go"))
    worker = stack.processes[0].popen
    worker.send_signal(signal.SIGSTOP)
    try:
        assert stack.client.claim(same.id, same.action).claim
        stack.redis.hset(keys.FINGERPRINTS, "db", "of-a-dead-worker")
        with pytest.raises(Unavailable, match="no worker has done so"):
            stack.client.claim(moved.id, moved.action)
        assert answer(stack, waiting, "ann", "deny").json()["status"] == "denied"
    finally:
        worker.send_signal(signal.SIGCONT)
    # Nobody has that version, so the one that the worker has comes back into force.
    until(lambda: stack.redis.hget(keys.FINGERPRINTS, "db").decode() == moved.fingerprint)
    assert stack.client.claim(moved.id, moved.action).claim


def test_while_workers_differ_the_newest_has_the_last_word(stack):
    waiting = [stack.waiting(stack.submit("db", "drop", {"n": n})) for n in range(8)]
    stack.config_file.write_text(NEW)
    stack.worker("--queues", "approve")
    asked = [stack.ended(stack.submit("db", "read_drop", {"n": n})) for n in range(20)]
    approved = [one for one in asked if one.approved]  # By the old worker.
    assert approved
    for decision in approved:
        with pytest.raises(Conflict, match="revoked"):
            stack.client.claim(decision.id, decision.action)
    assert {stack.ended(one).status for one in waiting} == {"denied"}
