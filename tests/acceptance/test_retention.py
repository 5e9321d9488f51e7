"""Ended decisions go when their time is up, and leave nothing behind."""

from tests.support.stack import Stack
from tests.support.waiting import until

CONFIG = """
roles: {finance: [U01ALICE]}
policies:
  auto:
    chooser: llm
    default_tier: 2
    limits: [{name: few, max: 100, window: 2s}]
    approval: {channel: C0CARDS}
  asks: {remember_denials: 2s, approval: {channel: C0CARDS, role: finance}}
  brief: {approval: {role: finance, timeout: 1s}}
"""
# What belongs to the installation, and not to any decision.
LASTING = (b"signoff:policies", b"signoff:workers", b"signoff:metrics", b"_kombu.binding")
LASTING += (b"signoff:fingerprints", b"signoff:vouched", b"signoff:texts", b"signoff:operations")
LASTING += (b"signoff:logins:server", b"signoff:directory")


def test_ended_decisions_go_with_every_key_and_open_ones_never_do(tmp_path):
    with Stack(tmp_path, CONFIG, SIGNOFF_RETENTION="5s", SIGNOFF_AUDIT_KEY="a key") as stack:
        kept, _ = stack.start().ask("asks", "stay", key="kept")
        claimed = stack.ended(stack.submit("auto", "go", key="claimed"))
        stack.client.claim(claimed.id, claimed.action)
        _, card = stack.ask("asks", "go", key="denied")
        stack.user("U01ALICE").submit(stack.user("U01ALICE").open(card, "Deny"), {})
        stack.submit("brief", "go")
        stack.submit("auto", options=[{"name": "go"}])
        stack.submit("auto", "go", options=[])

        until(lambda: stack.redis.zrange("signoff:all", 0, -1) == [kept.id.encode()])
        assert stack.status(kept) == "waiting"
        again = stack.submit("auto", "other", agent=claimed.agent, key="claimed")
        assert again.id != claimed.id
        stack.client.cancel(kept.id)

        def leaked():
            return [key for key in stack.redis.scan_iter() if not key.startswith(LASTING)]

        until(lambda: not leaked(), what=lambda: f"these keys to go: {leaked()}")
