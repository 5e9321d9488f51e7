"""How a decision's standing reads: its status, its tier, and who is needed."""

from signoff.channels.words.values import prose
from signoff.policies.people import progress
from signoff.schemas.decision import Decision, Status
from signoff.schemas.evaluation import Evaluation

FLOW_NOTE = "This is a Tenor flow. Only its first step is described, and it may go on to do more."
_TIERS = {1: "approve", 2: "approve and notify", 3: "ask", 4: "escalate"}
_HEADLINES = {
    Status.ABSTAINED: "No action taken (abstained)",
    Status.SELECTING: "Modified: the model is proposing again",
    Status.REVIEWING: "Modified: being checked again",
}


def headline(decision: Decision) -> str:
    status = decision.status
    if status is Status.WAITING:
        return "Escalation: approval needed" if decision.tier == 4 else "Approval needed"
    if decision.approved and decision.tier == 2:
        return "Approved automatically, for your information"
    if not (decision.ended or decision.changes):
        return "Being decided"
    return _HEADLINES.get(status, status.title())


def edited(decision: Decision) -> bool:
    return bool(decision.changes) and not decision.changes[-1].feedback


def dated(heading: str, edited: bool) -> str:
    """The heading over the proposer's reasons, which say nothing about a person's own edit."""
    return f"{heading}, from before the edit" if edited else heading


def summary(found: Evaluation) -> str:
    return ("" if found.denied else f"{found.tier} ({_TIERS[found.tier]}): ") + prose(found.reason)


def tier(summary: str, denied: bool) -> str:
    return f"Denied by policy: {summary}" if denied else f"Tier {summary}"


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
