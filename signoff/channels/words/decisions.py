"""How the rest of a decision reads: what the action does, how it was governed, who is needed."""

from signoff.channels.words.values import prose
from signoff.policies.masking import Mask
from signoff.policies.people import progress
from signoff.schemas.actions import Option
from signoff.schemas.decision import Decision

TIERS = {1: "approve", 2: "approve and notify", 3: "ask", 4: "escalate"}
FLOW_NOTE = "This is a Tenor flow. Only its first step is described, and it may go on to do more."
_PURPOSE = 240


def dated(heading: str, decision: Decision) -> str:
    """The heading over the proposer's reasons, which say nothing about a person's own edit."""
    edited = decision.changes and not decision.changes[-1].feedback
    return f"{heading}, from before the edit" if edited else heading


def tier(decision: Decision) -> str:
    found = decision.evaluation
    if found is None:
        return ""
    if found.denied:
        return f"Denied by policy: {prose(found.reason)}"
    return f"Tier {found.tier} ({TIERS[found.tier]}): {prose(found.reason)}"


def warnings(decision: Decision, mask: Mask) -> list[str]:
    found = decision.evaluation
    return [prose(mask.text(warning)) for warning in found.warnings] if found is not None else []


def risks(decision: Decision) -> list[str]:
    """What each rule that matched says of the risk, and then what the proposer claims."""
    rules = decision.evaluation.rules if decision.evaluation is not None else ()
    found = [
        prose(f"{rule.detail} (rule {rule.name!r})")
        for rule in rules
        if rule.outcome == "matched" and rule.tier and rule.detail
    ]
    if claimed := decision.rationale.risk if decision.rationale else None:
        levels = ", ".join(f"{part} {level}" for part, level in claimed)
        found.append(f"{levels} ({dated('as claimed', decision)})")
    return found


def passed_checks(decision: Decision) -> str:
    """Their names. Those that failed are among the warnings."""
    checks = decision.evaluation.checks if decision.evaluation is not None else ()
    return prose(", ".join(check.name for check in checks if check.passed))


def quorum(decision: Decision) -> str:
    """Such as `1 of 2 from finance`."""
    text = ", ".join(
        f"{len(voters)} of {need.quorum} from {need.role.name}"
        for need, voters in progress(decision)
    )
    requirements = decision.requirements
    if decision.escalated and requirements and requirements.escalate_to:
        text += f" (escalated: {requirements.escalate_to.name} may answer too)"
    return prose(text)


def _option(decision: Decision) -> Option | None:
    return decision.request.space.option(decision.action.name) if decision.action else None


def is_flow(decision: Decision) -> bool:
    return bool((option := _option(decision)) and option.flow)


def description(decision: Decision, mask: Mask) -> str:
    """What the chosen option says that it does."""
    return prose(mask.text(option.description)) if (option := _option(decision)) else ""


def purpose(decision: Decision, mask: Mask) -> str:
    """The start of the description, since tools' makers write pages for a model to read."""
    text = description(decision, mask)
    if len(text) <= _PURPOSE or is_flow(decision):
        return text
    end = text.rfind(" ", _PURPOSE // 2, _PURPOSE)
    return text[: end if end > 0 else _PURPOSE] + "…"


def execution(decision: Decision) -> str:
    if outcome := decision.outcome:
        return f"It {decision.execution}" + (f": {outcome.detail}" if outcome.detail else "")
    return "Unknown: it is claimed, and no outcome is recorded" if decision.claim else ""
