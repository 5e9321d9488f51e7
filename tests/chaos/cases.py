"""The plan for each decision, and a ledger of all that was sent about it and heard back."""

import random
from dataclasses import dataclass, field
from itertools import cycle
from typing import NamedTuple

APPROVERS = ALICE, BOB, CAROL = "U01ALICE", "U02BOB", "U03CAROL"
STRANGER = "U09MALLORY"
AUTOMATIC_UP_TO = 20
ONE_APPROVER_UP_TO = 1000
BRIEF_SECONDS = 2
GRANT_USES = 2

CONFIG = f"""
roles: {{finance: [{", ".join(APPROVERS)}]}}
policies:
  patient:
    chooser: llm
    rules: &rules
      - {{name: never, when: 'action.arguments.amount < 0', deny: Never allowed.}}
      - {{name: tiny, when: 'action.arguments.amount <= 10', tier: 1}}
      - {{name: small, when: 'action.arguments.amount in [15, {AUTOMATIC_UP_TO}]', tier: 2}}
      - {{name: large, when: 'action.arguments.amount > {ONE_APPROVER_UP_TO}', quorum: 2}}
    approval: {{channel: C0PATIENT, role: finance, timeout: 1h}}
  brief:
    chooser: llm
    rules: *rules
    approval: {{channel: C0BRIEF, role: finance, timeout: {BRIEF_SECONDS}s}}
  generous:
    extend: patient
    grants: {{up_to: 1h, uses: {GRANT_USES}, same: [amount]}}
"""

STORIES = {
    "automatic": (5, 10, 15, 20),
    "forbidden": (-1,),
    "approved": (21, 1000),
    "granted": (100,),
    "quorum": (1001, 5000),
    "short_of_quorum": (1001, 5000),
    "contested": (100,),
    "edited": (100, 5000),
    "edited_and_left": (100,),
    "last_moment": (100,),
    "ignored": (100,),
    "unoffered": (5,),
    "abstained": (5,),
}
"""What happens to a decision, and the amounts that it may be about."""

MODEL_FAULTS = (
    *("worker killed mid-call", "worker frozen past its lease"),
    *("model 429", "model 5xx", "model garbage", "model nonsense", "model hang"),
)
PROCESS_FAULTS = ("redis killed", "server killed", "worker killed")
DATABASE_FAULTS = ("database killed", "database killed mid-commit", "worker killed mid-commit")
FAILOVER_FAULTS = ("planned failover", "forced failover", "replica killed", "sentinel killed")


class Approval(NamedTuple):
    by: str
    round: int
    amount: int
    """What this person was looking at."""
    sent_at: float


@dataclass
class Case:
    name: str
    story: str
    amount: int
    by_model: bool
    over_http: bool
    rng: random.Random
    model_fault: str | None = None
    process_fault: str | None = None

    ids: set[str] = field(default_factory=set)
    approvals: list[Approval] = field(default_factory=list)
    grant_sent: bool = False
    edited_to: int | None = None
    deadline: float | None = None
    denial_sent: bool = False
    cancel_sent: bool = False
    endings_heard: set[str] = field(default_factory=set)
    claims_won: list[int] = field(default_factory=list)
    """The amount of each claim that was granted."""
    outcome_sent: bool = False
    trail_seen: list = field(default_factory=list)
    """Its events at some time after it had ended."""
    trouble: str | None = None

    @property
    def id(self):
        return min(self.ids)

    @property
    def policy(self):
        if self.story == "granted":
            return "generous"
        return "brief" if self.story in ("last_moment", "ignored") else "patient"

    def may_be_archived(self, ended):
        """An approval stays in Redis while it can be claimed, or its outcome is unknown."""
        return self.outcome_sent or not ended.approved

    def action(self, amount=None):
        return {
            "name": "refund",
            "arguments": {"order": self.name, "amount": amount or self.amount},
        }

    @property
    def request(self):
        properties = {"order": {"type": "string"}, "amount": {"type": "integer"}}
        schema = {"type": "object", "properties": properties, "required": list(properties)}
        return {
            "policy": self.policy,
            "agent": "agent",
            "key": self.name,
            "goal": f"Settle {self.name}",
            "options": [{"name": "refund", "parameters": schema}],
            **({} if self.by_model else {"action": self.action()}),
        }

    @property
    def model_reply(self):
        odd = {"unoffered": {**self.action(), "name": "wire_money"}, "abstained": None}
        return {"action": odd.get(self.story, self.action()), "reasoning": "As planned."}


def plan(count, seed, failovers):
    """The seed fixes the cases and their faults. How they interleave is up to the machine."""
    rng, cases = random.Random(seed), []
    for number, story in zip(range(count), cycle(STORIES)):
        by_model = story in ("unoffered", "abstained") or number % 5 < 3
        amount, over_http = rng.choice(STORIES[story]), rng.random() < 0.5
        own = random.Random(rng.random())
        cases.append(Case(f"case-{number:06}", story, amount, by_model, over_http, own))
    rng.shuffle(cases)

    # Dealt rather than drawn, so that even a short run has every kind.
    modelled = [case for case in cases if case.by_model]
    faults = MODEL_FAULTS[:2] * max(1, count // 200) + MODEL_FAULTS[2:] * max(1, count // 40)
    for case, fault in zip(rng.sample(modelled, len(faults)), faults, strict=True):
        case.model_fault = fault
    faults = (PROCESS_FAULTS + DATABASE_FAULTS) * max(1, count // 200)
    if failovers:
        faults += FAILOVER_FAULTS * max(1, count // 500)
    for case, fault in zip(rng.sample(cases[count // 4 :], len(faults)), faults, strict=True):
        case.process_fault = fault
    return cases
