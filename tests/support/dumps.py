"""The dumps of a real Redis in `fixtures/`, one for each stored format, a key a line."""

import json
from contextlib import closing, contextmanager

from signoff.audit.verify import verify_redis
from signoff.store.decisions import Store
from tests.support.slack_surfaces import Message
from tests.support.stack import ROOT, Stack

FIXTURES = ROOT / "tests" / "fixtures"
ALICE, BOB = "U01ALICE", "U02BOB"


class Dump:
    def __init__(self, format):
        self.config_file = FIXTURES / f"format-{format}.yaml"
        self.audit_key = f"dummy-audit-key-of-format-{format}"
        lines = (FIXTURES / f"format-{format}.jsonl").read_bytes().splitlines()
        self.rows = [json.loads(line) for line in lines]
        self.records = [
            json.loads(row["value"]["record"]) for row in self.rows if ":decision:" in row["key"]
        ]
        self.ids = {r["decision"]["request"]["key"]: r["decision"]["id"] for r in self.records}

    def restore(self, redis):
        for row in self.rows:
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
                case other:
                    raise AssertionError(f"{key} is a {other}")
            if "ttl_ms" in row:
                redis.pexpire(key, row["ttl_ms"])

    @contextmanager
    def stack(self, folder):
        environment = {
            "SIGNOFF_AUDIT_KEY": self.audit_key,
            "SIGNOFF_RETENTION": "off",  # The dump only gets older.
            "SIGNOFF_LEASE": "2s",
        }
        with Stack(folder, self.config_file.read_text(), **environment) as stack:
            self.restore(stack.redis)
            for record in self.records:
                for card in record.get("posting", {}).get("cards", ()):
                    stack.slack.messages.append(Message(card["channel"], card["ts"], [], ""))
            yield stack

    def named(self, stack, key):
        return stack.client.get(self.ids[key])

    def approve(self, stack, decision, round, by=BOB):
        """Click Approve on the card that was posted back then."""
        record = next(record for record in self.records if record["decision"]["id"] == decision.id)
        card = next(card for card in record["posting"]["cards"] if card["round"] == round)
        button = {"type": "button", "action_id": "approve", "value": f"{decision.id}:{round}"}
        buttons = [{**button, "text": {"type": "plain_text", "text": "Approve"}}]
        blocks = [{"type": "actions", "block_id": "answers", "elements": buttons}]
        stack.user(by).click(Message(card["channel"], card["ts"], blocks, ""), "Approve")

    def read_whole(self, stack):
        """Each decision by its key, having checked that nothing is lost and the audit verifies."""
        with closing(Store(stack.url)) as store:
            for stored in self.records:
                record, _ = store.load(stored["decision"]["id"])
                rest = json.loads(record.to_json())
                for part in stored.keys() - {"format"}:
                    assert as_far_as(stored[part], rest[part]) == stored[part]
                assert len(store.events(record.decision.id)) == record.chain.length
            assert verify_redis(stack.url, self.audit_key) == []
            return {decision.key: json.loads(decision.to_json()) for decision in store.newest()}


def as_far_as(expected, found):
    """`found`, less the fields that later versions have added."""
    if isinstance(expected, dict) and isinstance(found, dict):
        return {name: as_far_as(expected[name], found[name]) for name in expected if name in found}
    if isinstance(expected, list) and isinstance(found, list) and len(expected) == len(found):
        return list(map(as_far_as, expected, found))
    return found
