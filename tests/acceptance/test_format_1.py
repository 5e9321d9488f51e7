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
from tests.support.slack_surfaces import Message
from tests.support.stack import ROOT, Stack
from tests.support.waiting import until

FIXTURES = ROOT / "tests" / "fixtures"
DUMP = [json.loads(line) for line in (FIXTURES / "format-1.jsonl").read_bytes().splitlines()]
RECORDS = [json.loads(row["value"]["record"]) for row in DUMP if ":decision:" in row["key"]]
EXPECTED = json.loads((FIXTURES / "format-1.expected.json").read_bytes())
IDS = {key: decision["id"] for key, decision in EXPECTED["decisions"].items()}
AUDIT_KEY = "dummy-audit-key-of-format-1"
ALICE, BOB = "U01ALICE", "U02BOB"


def restore(redis):
    for row in DUMP:
        key, value = row["key"], row["value"]
        match row["type"]:
            case "string":
                redis.set(key, value)
            case "list":
                redis.rpush(key, *value)
            case "hash":
                redis.hset(key, mapping=value)
            case "zset":
                redis.zadd(key, value)
        if "ttl_ms" in row:
            redis.pexpire(key, row["ttl_ms"])


@pytest.fixture
def stack(tmp_path):
    environment = {
        "SIGNOFF_AUDIT_KEY": AUDIT_KEY,
        "SIGNOFF_RETENTION": "off",  # The dump only gets older.
        "SIGNOFF_LEASE": "2s",
    }
    with Stack(tmp_path, (FIXTURES / "format-1.yaml").read_text(), **environment) as stack:
        restore(stack.redis)
        for record in RECORDS:
            for card in record.get("posting", {}).get("cards", ()):
                stack.slack.messages.append(Message(card["channel"], card["ts"], [], ""))
        yield stack


def named(stack, key):
    return stack.client.get(IDS[key])


def approve(stack, decision, round):
    """Click Approve on the card that was posted back then."""
    record = next(record for record in RECORDS if record["decision"]["id"] == decision.id)
    card = next(card for card in record["posting"]["cards"] if card["round"] == round)
    button = {"type": "button", "action_id": "approve", "value": f"{decision.id}:{round}"}
    buttons = [{**button, "text": {"type": "plain_text", "text": "Approve"}}]
    blocks = [{"type": "actions", "block_id": "answers", "elements": buttons}]
    stack.user(BOB).click(Message(card["channel"], card["ts"], blocks, ""), "Approve")
    assert stack.ended(decision).approved


def as_far_as(expected, found):
    """`found`, less the fields that later versions have added."""
    if isinstance(expected, dict) and isinstance(found, dict):
        return {name: as_far_as(expected[name], found[name]) for name in expected if name in found}
    if isinstance(expected, list) and isinstance(found, list) and len(expected) == len(found):
        return list(map(as_far_as, expected, found))
    return found


def test_every_record_reads_whole_and_the_audit_verifies(stack):
    with closing(Store(stack.url)) as store:
        found = {decision.key: json.loads(decision.to_json()) for decision in store.newest()}
        for stored in RECORDS:
            record, _ = store.load(stored["decision"]["id"])
            rest = json.loads(record.to_json())
            for part in ("version", "nonce", "step", "notify", "posting", "chain"):
                assert part not in stored or as_far_as(stored[part], rest[part]) == stored[part]
            assert len(store.events(record.decision.id)) == record.chain.length

    assert as_far_as(EXPECTED["decisions"], found) == EXPECTED["decisions"]
    assert {decision["status"] for decision in found.values()} == set(Status)
    assert verify_redis(stack.url, AUDIT_KEY) == []
    assert len(verify_redis(stack.url, "another key")) == len(IDS) - 1  # One awaits its seal.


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
