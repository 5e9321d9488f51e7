"""Explain more: all that the record holds on why. What it lacks is left out, never made up."""

from collections.abc import Iterable
from typing import Any

from signoff.channels import entries, lookups, words
from signoff.policies.masking import Mask
from signoff.schemas.decision import Decision
from signoff.schemas.request import Rationale


def explain(decision: Decision, mask: Mask) -> dict[str, list[str]]:
    """Lines of masked text under each heading."""
    if decision.fingerprint is None:  # Until a worker has seen it, nobody knows what to mask.
        return {"Status": [words.prose(decision.reason)]}
    space, snapshot = decision.space, decision.request.snapshot
    case = decision.rationale or Rationale()
    found, edited = decision.evaluation, words.edited(decision)
    chosen = decision.request.space.option(decision.action.name) if decision.action else None

    def say(text: str) -> str:
        return words.prose(mask.text(text))

    def notes(items: Iterable[Any]) -> list[str]:
        return [_note(item) for item in mask.data(list(items))]

    def values(data: dict[str, Any]) -> list[str]:
        return [entries.named(name, value, mask) for name, value in mask.data(data).items()]

    evidence, reasoning = chosen.evidence if chosen else None, say(decision.reasoning)
    sections = {
        words.dated("Justification", edited): [reasoning] if reasoning else [],
        "What the action does": [does] if chosen and (does := say(chosen.description)) else [],
        "Tier": [words.tier(words.summary(found), found.denied)] if found is not None else [],
        "Rules that applied": [
            say(
                f"{rule.name}: "
                + ("could not be evaluated, so " if rule.outcome == "broken" else "")
                + (f"tier {rule.tier}" if rule.tier else "denies it")
                + (f" ({rule.detail})" if rule.detail else "")
                + (f". {rule.description}" if rule.description else "")
            )
            for rule in (found.rules if found is not None else ())
        ],
        "Shadow rules": shadows(decision),
        "Checks": [
            say(f"{check.name}: {'passed' if check.passed else 'FAILED: ' + check.detail}")
            for check in (found.checks if found is not None else ())
        ],
        "Benefits": notes(case.benefits),
        "Risks": notes([*case.risks, *([case.risk.model_dump()] if case.risk else [])]),
        "Mitigations": notes(case.mitigations),
        words.dated("Confidence", edited): []
        if case.confidence is None
        else [f"{case.confidence:.0%}, as claimed"],
        "Supports the confidence": notes(case.confidence_supports),
        "Limits the confidence": notes(case.confidence_limits),
        "Alternatives considered": notes(case.alternatives),
        "Other options": [
            say(f"{option.name}: {option.description}" if option.description else option.name)
            for option in space.options
            if not (chosen and option.name == chosen.name)
        ],
        "Blocked actions": entries.blocked(space, mask),
        "Sources": notes(case.sources),
        words.LOOKED_UP: lookups.in_full(decision, mask),
        "Facts": values(snapshot.facts),
        "Entity states": values(snapshot.entity_states),
        "Observed at": [say(snapshot.observed_at)] if snapshot.observed_at else [],
        "Evidence": (
            values(evidence)
            if isinstance(evidence, dict)
            else notes(evidence if isinstance(evidence, list) else filter(None, [evidence]))
        ),
        "Verdicts": notes(space.verdicts),
        "Run": [say(decision.request.run)] if decision.request.run else [],
        "Metadata": values(decision.request.metadata),
    }
    return {heading: lines for heading, lines in sections.items() if lines}


def shadows(decision: Decision) -> list[str]:
    found = (
        decision.evaluation.shadows if decision.ended and decision.evaluation is not None else ()
    )
    return [words.shadow(one.name, one.outcome, one.would) for one in found]


def _note(item: Any) -> str:
    if isinstance(item, dict):
        return "; ".join(f"{words.label(key)}: {_note(part)}" for key, part in item.items())
    return words.prose(item) if isinstance(item, str) else words.literal(item)
