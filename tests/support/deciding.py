"""The steps as plain functions, on a clock that stands still."""

from datetime import UTC, datetime

from signoff.machine import steps
from signoff.schemas.request import admit

NOW = datetime(2030, 1, 1, tzinfo=UTC)


def decide(policy, **request):
    """Take a request as far as it goes without a model or a person."""
    submitted = steps.submit(admit({"policy": policy.name, **request}), NOW).decision
    decision = steps.propose(submitted, policy, NOW).decision
    if decision.status == "reviewing":
        decision = steps.approve(decision, policy, NOW).decision
    return decision


def requiring(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}
