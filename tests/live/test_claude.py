"""The real Claude, through a real worker. It spends tokens, so it has a variable of its own."""

import json

from tests.support.stack import ROOT, Stack

ADDRESS = "https://api.anthropic.com"
CONFIG = "policies: {escrow: {chooser: llm, default_tier: 1, retry_for: 30s}}"


def test_claude_pays_the_seller_whose_sale_was_accepted(tmp_path, live_anthropic_key):
    request = json.loads((ROOT / "tests" / "live" / "escrow.json").read_text())
    key = live_anthropic_key.get_secret_value()
    live = {"ANTHROPIC_API_KEY": key, "ANTHROPIC_BASE_URL": ADDRESS}
    with Stack(tmp_path, CONFIG, slack=False, **live) as stack:
        stack.worker()
        decision = stack.client.decide(request, timeout=150)
        story = [event["reason"] for event in stack.events(decision)]

    assert decision.approved, decision.reason
    assert decision.action.model_dump() == {
        "name": "pay_seller",
        "arguments": {"Deposit": "dep-piano"},
        "persona": "escrow_officer",
    }
    assert decision.reasoning
    assert decision.usage.input_tokens > 0
    assert decision.usage.output_tokens > 0
    assert not any("without a schema" in step for step in story), story
