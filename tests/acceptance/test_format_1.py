"""Every later version must read what format 1 wrote, and carry on with it.

`fixtures/format-1.jsonl` is a dump of a real Redis, a key a line, made by running Signoff under
`format-1.yaml`. It is never regenerated: if a test here fails, fix the code. A new format gets a
fixture of its own beside it. Left out are Celery's bindings and `signoff:workers`, which names
hosts and is rewritten every few seconds.
"""

import json
from contextlib import closing

import pytest

from signoff import Client
from signoff.audit.verify import verify_redis
from signoff.errors import Conflict
from signoff.schemas.decision import Status
from signoff.schemas.record import FORMAT
from signoff.store import keys
from signoff.store.decisions import Store, Unreadable
from tests.support.dumps import ALICE, BOB, FIXTURES, Dump, as_far_as
from tests.support.waiting import until

DUMP = Dump(1)
EXPECTED = json.loads((FIXTURES / "format-1.expected.json").read_bytes())
IDS, AUDIT_KEY, named = DUMP.ids, DUMP.audit_key, DUMP.named


@pytest.fixture
def stack(tmp_path):
    with DUMP.stack(tmp_path) as stack:
        yield stack


def approve(stack, decision, round):
    DUMP.approve(stack, decision, round)
    assert stack.ended(decision).approved


def test_every_record_reads_whole_and_the_audit_verifies(stack):
    found = DUMP.read_whole(stack)

    assert as_far_as(EXPECTED["decisions"], found) == EXPECTED["decisions"]
    assert {decision["status"] for decision in found.values()} == set(Status)
    assert len(verify_redis(stack.url, "another key")) == len(IDS) - 1  # One awaits its seal.


def test_replay_and_the_report_read_its_history(stack):
    looser = stack.folder / "looser.yaml"
    looser.write_text(stack.config_file.read_text().replace("amount <= 10", "amount <= 1000"))

    [same] = stack.cli("policy", "replay", "--json").rows
    *changes, _ = stack.cli("policy", "replay", "--json", "--config", looser).rows
    report = stack.cli("report", "--json", "--policy", "refunds").rows

    assert (same["replayed"], same["changed"], same["unreadable"]) == (11, 0, 0)
    assert {change["id"]: change["kind"] for change in changes} == {
        IDS["approved-and-claimed"]: "no_longer_asked",
        IDS["denied-by-person"]: "denied_now_approved",
        IDS["cancelled"]: "no_longer_asked",
        IDS["waiting-round-2"]: "edited_now_approved",
    }
    total, policy = report[:2]
    assert (total["decisions"], total["asked"], total["unreadable"]) == (15, 6, 0)
    assert (total["answers"]["edited"], policy["asked_by_no_rule"]) == (1, 1)
    asked = {row["rule"]: row["asked"] for row in report if row["kind"] == "rule"}
    assert asked == {"tiny": 0, "small": 0, "never": 0, "large": 1, None: 4}


def test_work_goes_on_from_where_format_1_left_it(stack):
    action = {"name": "refund", "arguments": {"amount": 5}}
    stack.claude.default = {"action": action, "reasoning": "It is small."}
    stack.start()

    for key in ("proposing", "selecting", "selecting-leased", "reviewing"):
        assert stack.ended(named(stack, key)).status == "approved"

    voted = named(stack, "waiting-with-a-vote")
    approve(stack, voted, round=1)
    assert stack.ended(voted).decided_by == (ALICE, BOB)
    assert "Approved" in stack.ended_card(voted).text

    edited = named(stack, "waiting-round-2")
    approve(stack, edited, round=2)
    with Client(stack.http, EXPECTED["dummy_token"]) as agent:
        assert agent.claim(edited.id, {**action, "arguments": {"amount": 250}}).claim
        claimed = named(stack, "approved-and-claimed")
        assert agent.submit(claimed.request).id == claimed.id
        with pytest.raises(Conflict, match="already been claimed"):
            agent.claim(claimed.id, claimed.action)
        assert agent.outcome(claimed.id, True).execution == "succeeded"

    paused = stack.submit("refunds", action=action, agent="paused")
    over_budget = stack.submit("limited", "refund", {"amount": 60})
    repeated = stack.submit("refunds", "refund", {"amount": 300}, agent="support")
    assert "paused" in stack.waiting(paused).reason
    assert "budget" in stack.waiting(over_budget).reason
    assert stack.ended(repeated).repeats == IDS["denied-by-person"]
    assert verify_redis(stack.url, AUDIT_KEY) == []


def test_a_record_of_a_later_format_is_left_alone_with_a_clear_message(stack, caplog):
    later = IDS["proposing"]
    record = {**json.loads(stack.redis.hget(keys.decision(later), "record")), "format": FORMAT + 1}
    stack.redis.hset(keys.decision(later), "record", json.dumps(record))
    before = stack.redis.hgetall(keys.decision(later))
    advice = f"format {FORMAT + 1}, and this version reads up to {FORMAT}; upgrade Signoff"

    worker = stack.worker("--queues", "propose,approve").logged("cannot sweep")

    assert advice in next(line for line in worker.log.splitlines() if "cannot sweep" in line)
    with pytest.raises(Unreadable, match=advice):
        stack.client.cancel(later)
    until(lambda: named(stack, "reviewing").approved)
    with closing(Store(stack.url)) as store:
        assert {decision.id for decision in store.newest()} == set(IDS.values()) - {later}
    assert advice in caplog.text
    assert stack.redis.hgetall(keys.decision(later)) == before
    assert stack.redis.zcard(keys.sent("propose")) == 1, "a newer worker must still find its job"
