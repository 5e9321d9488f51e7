"""Which decisions one answer may cover, in bulk or by a grant, and which of them are alike."""

from datetime import datetime

from signoff.machine.permission import not_permitted, untimely
from signoff.policies.names import spelling
from signoff.policies.people import Person
from signoff.schemas.decision import Decision
from signoff.schemas.evaluation import Cause


def singled_out(decision: Decision) -> str | None:
    """Why it needs an approval of its own, whoever gives it. It completes "because …"."""
    found, requirements = decision.evaluation, decision.requirements
    if found is None or requirements is None:
        return "nobody has been asked about it"
    if found.tier != 3:
        return f"it is tier {found.tier}"
    if len(requirements.needs) > 1 or requirements.needs[0].quorum > 1:
        return "it needs more than one person or role"
    broken = any(rule.outcome == "broken" for rule in found.rules)
    if found.warnings or broken or not all(check.passed for check in found.checks):
        return "it has a warning"
    if not requirements.routine:
        return "it may hold sensitive data, or be a spot check"
    # No sample is drawn for what a claimed risk or an earlier round has already raised to tier 3.
    if not any(cause.partition(":")[0] in (Cause.RULE, Cause.DEFAULT) for cause in found.causes):
        return "no rule asks about it as it stands, so it may be a spot check"
    return None


def not_together(decision: Decision, person: Person, now: datetime) -> str | None:
    """What this person is told, if they may not approve it along with others."""
    if why := untimely(decision, person, now) or not_permitted(decision, person, "approve"):
        return why
    because = singled_out(decision)
    return because and on_its_own(because)


def on_its_own(because: str) -> str:
    return f"This request needs an answer of its own, because {because}."


def likeness(decision: Decision) -> tuple[str, ...]:
    """Equal for similar decisions: one policy, agent, person, action name and set of rules."""
    rules = decision.evaluation.rules if decision.evaluation is not None else ()
    return (
        decision.policy,
        decision.agent,
        spelling(decision.request.on_behalf_of or ""),
        decision.action.name if decision.action else "",
        *sorted(rule.name for rule in rules),
    )
