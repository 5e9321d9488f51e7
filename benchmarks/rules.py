"""Ten rules, against PolicyEngine of Microsoft's agent-governance-toolkit-core.

Each side gets plain dictionaries, and no two actions are the same. The other engine's language has
no functions or lists, so the rules use none. It also checks no request and names no approvers.
"""

import os
import random
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.measuring import compare
from signoff import Governance, Policy

BATCH = 2_000
RULES = [
    ("deny", "action.name == 'purge'"),
    ("deny", "facts.country in ['KP', 'IR']"),
    ("deny", "action.name == 'deploy' && facts.frozen"),
    ("deny", "action.name == 'wire' && action.arguments.amount > 900"),
    ("require_approval", "action.name == 'refund' && action.arguments.amount > 500"),
    ("require_approval", "action.name == 'wire' && action.arguments.currency != 'EUR'"),
    ("require_approval", "action.name == 'deploy' && action.arguments.target == 'production'"),
    ("require_approval", "facts.risk > 90"),
    ("warn", "action.name in ['email', 'refund'] && facts.plan == 'enterprise'"),
    ("allow", "action.name in ['search', 'read']"),
]
EFFECTS = {
    "allow": {"tier": 1},
    "warn": {"tier": 2},
    "require_approval": {"tier": 3},
    "deny": {"deny": "Not allowed."},
}
"""By the other engine's names, the weakest first."""

Json = dict[str, Any]


def _case(draw: random.Random) -> Json:
    id, amount = f"{draw.getrandbits(48):x}", draw.randrange(100_000) / 100
    calls = {
        "purge": {"table": id},
        "refund": {"order": id, "amount": amount},
        "wire": {"account": id, "amount": amount, "currency": draw.choice(["EUR", "USD"])},
        "deploy": {"commit": id, "target": draw.choice(["staging", "production"])},
        "email": {"to": f"{id}@example.com", "subject": "Your order"},
        "search": {"query": id},
        "read": {"path": f"orders/{id}"},
    }
    name = draw.choice(list(calls))
    facts = {
        "country": draw.choices(["NO", "US", "KP"], [10, 10, 1])[0],
        "frozen": draw.random() < 0.2,
        "risk": draw.randrange(100),
        "plan": draw.choice(["free", "enterprise"]),
    }
    return {"action": {"name": name, "arguments": calls[name]}, "facts": facts}


def _ours() -> Callable[[Json], str]:
    rules = [
        {"name": f"rule-{number}", "when": when, **EFFECTS[effect]}
        for number, (effect, when) in enumerate(RULES)
    ]
    people = {"approval": {"role": "finance"}, "roles": {"finance": ["alice"]}}
    evaluate = Governance(Policy(rules=rules, default_tier=1, **people)).evaluate
    by_tier = dict(enumerate(EFFECTS, 1))

    def verdict(case: Json) -> str:
        found = evaluate({"action": case["action"], "snapshot": {"facts": case["facts"]}})
        return "deny" if found.denied else by_tier[min(found.tier, 3)]

    return verdict


def _theirs() -> Callable[[Json], str]:
    os.environ["OTEL_SDK_DISABLED"] = "true"
    from agentmesh.governance import policy

    rules = [
        policy.PolicyRule(
            name=f"rule-{number}",
            condition=when.replace("&&", "and"),
            action=effect,
            priority=list(EFFECTS).index(effect),
            approvers=["alice"] if effect == "require_approval" else [],
        )
        for number, (effect, when) in enumerate(RULES)
    ]
    engine = policy.PolicyEngine()
    engine.load_policy(policy.Policy(name="ten", agents=["*"], rules=rules, default_action="allow"))

    def verdict(case: Json) -> str:
        return engine.evaluate("bot", {"action": case["action"], "facts": case["facts"]}).action

    return verdict


def _microseconds(verdict: Callable[[Json], str], draw: random.Random, given: list[str]) -> float:
    cases = [_case(draw) for _ in range(BATCH)]
    started = time.process_time()
    given += map(verdict, cases)
    return (time.process_time() - started) / BATCH * 1e6


def run(folder: Path) -> None:
    ours, theirs = [], []
    sides = {
        "Signoff": partial(_microseconds, _ours(), random.Random(1), ours),
        "agent-governance-toolkit": partial(_microseconds, _theirs(), random.Random(1), theirs),
    }
    compare("processor time for one action", sides, " µs", rounds=15)
    assert ours == theirs, "the two engines disagree"
    print(f"  both gave the same {len(ours):,} verdicts: {dict(Counter(ours))}")
