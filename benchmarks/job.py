"""The decision that the benchmarks make over and over."""

from collections.abc import Sequence
from typing import Any

from signoff import Message

REPLY = '{"action": {"name": "refund", "arguments": {"amount": 50}}, "reasoning": "It was lost."}'
_RULES = """
    rules:
      - {name: no-purge, when: 'action.name == "purge"', deny: Never.}
      - {name: refund, when: 'action.name == "refund"', tier: 1}
      - {name: large, when: 'action.name == "refund" && action.arguments.amount > 100', tier: 3}"""
CONFIG = f"""
roles: {{finance: [U01ALICE]}}
policies:
  instant:
    chooser: benchmarks.job:InstantModel{_RULES}
  sdk:
    chooser: llm{_RULES}
  asks:
    chooser: benchmarks.job:InstantModel
    rules: [{{name: refund, when: 'action.name == "refund"', tier: 3}}]
    approval: {{role: finance, timeout: 1d}}
  carded:
    chooser: benchmarks.job:InstantModel
    rules: [{{name: refund, when: 'action.name == "refund"', tier: 3}}]
    approval: {{channel: C0CARDS, role: finance, timeout: 1d}}
  brief: {{approval: {{channel: C0BRIEF, role: finance, timeout: 5s}}}}
"""


class InstantModel:
    def complete(self, messages: Sequence[Message], model: str) -> str:
        return REPLY


def request(policy: str, number: int = 0) -> dict[str, Any]:
    """About 1 kB as JSON."""
    amount = {
        "type": "object",
        "properties": {"amount": {"type": "number"}},
        "required": ["amount"],
    }
    return {
        "policy": policy,
        "agent": f"agent-{number % 200}",
        "goal": f"Resolve ticket {number}",
        "options": [
            {"name": "refund", "description": "Pay the customer back", "parameters": amount},
            {"name": "credit", "description": "Give store credit", "parameters": amount},
        ],
        "snapshot": {"facts": {"ticket": number, "paid": 50, "message": "It never came. " * 37}},
    }
