"""A decision in words, the same for every channel: masked, and with nothing hidden in the text."""

import regex

from signoff.policies.masking import Mask
from signoff.policies.people import progress
from signoff.schemas.actions import Action
from signoff.schemas.decision import Decision
from signoff.schemas.values import dumps, same

TIERS = {1: "approve", 2: "approve and notify", 3: "ask", 4: "escalate"}
FLOW_NOTE = "This is a Tenor flow. Only its first step is described, and it may go on to do more."
_CONTEXT = 30

# Controls, direction marks, zero-width and look-alike spaces: all that can make text lie.
_UNSEEN = regex.compile(r"[[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]--[ ]]", regex.V1)


def visible(text: str) -> str:
    """Spell out each character that would not show as itself, such as \\u202e."""
    return _UNSEEN.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def prose(text: str) -> str:
    """Someone's sentences on one line, so that they cannot pose as our own layout."""
    return visible(regex.sub(r"[\r\n\t]+", " ", text).strip())


def literal(value: object) -> str:
    """A value as JSON, so that "5" and 5 differ, and text has a start and an end."""
    return visible(dumps(value))


def label(name: str) -> str:
    return name if regex.fullmatch(r"[A-Za-z0-9_.\-]+", name) else literal(name)


def title(action: Action) -> str:
    return label(action.name) + (f" as {label(action.persona)}" if action.persona else "")


def arguments(action: Action, mask: Mask) -> dict[str, str]:
    """One line for each argument, by its label."""
    shown = mask.data(action.arguments)
    return {
        label(name): f"{label(name)}: {value if mask.hides(name) else literal(value)}"
        for name, value in shown.items()
    }


def differences(before: Action, after: Action, mask: Mask) -> list[str]:
    lines = []
    old, new = mask.data(before.arguments), mask.data(after.arguments)
    for name in {**old, **new}:
        if name not in old or name not in new or not same(old[name], new[name]):
            was, now = (literal(side[name]) if name in side else "(none)" for side in (old, new))
            lines.append(f"{label(name)}: {_unlike(was, now)} → {_unlike(now, was)}")
    swapped = [f"action: {title(before)} → {title(after)}"] if before.name != after.name else []
    return swapped + sorted(lines, key=len)  # So that a long one cannot push the others off a card.


def _unlike(text: str, other: str) -> str:
    """A long text without the start and end that it shares with the other, but for some context."""
    if len(text) <= 4 * _CONTEXT:
        return text
    start = _shared(text, other)
    shared_end = _shared(text[start:][::-1], other[start:][::-1])
    start, stop = max(0, start - _CONTEXT), len(text) - shared_end + _CONTEXT
    return ("…" if start else "") + text[start:stop] + ("…" if stop < len(text) else "")


def _shared(text: str, other: str) -> int:
    differing = (i for i, (a, b) in enumerate(zip(text, other, strict=False)) if a != b)
    return next(differing, min(len(text), len(other)))


def dated(heading: str, decision: Decision) -> str:
    """The heading over the proposer's reasons, which say nothing about a person's own edit."""
    edited = decision.changes and not decision.changes[-1].feedback
    return f"{heading}, from before the edit" if edited else heading


def last_change(decision: Decision, mask: Mask) -> list[str]:
    """What the latest modification asked for, and what came of it."""
    if not decision.changes:
        return []
    change = decision.changes[-1]
    lines = [f"Asked for: {prose(mask.text(change.feedback))}"] if change.feedback else []
    if decision.action and not decision.selection:
        lines += differences(change.before, decision.action, mask) or ["The action is unchanged."]
    return lines


def tier(decision: Decision) -> str:
    found = decision.evaluation
    if found is None:
        return ""
    if found.denied:
        return f"Denied by policy: {prose(found.reason)}"
    return f"Tier {found.tier} ({TIERS[found.tier]}): {prose(found.reason)}"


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


def is_flow(decision: Decision) -> bool:
    space, action = decision.request.action_space, decision.action
    option = space.option(action.name) if space and action else None
    return bool(option and option.flow)


def execution(decision: Decision) -> str:
    if outcome := decision.outcome:
        return f"It {decision.execution}" + (f": {outcome.detail}" if outcome.detail else "")
    return "Unknown: it is claimed, and no outcome is recorded" if decision.claim else ""
