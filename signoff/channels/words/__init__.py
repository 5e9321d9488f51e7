"""How text reads, the same in every channel, with nothing hidden in it. It does no masking."""

from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import regex

from signoff.channels.words import diffs
from signoff.channels.words.characters import visible
from signoff.policies.people import progress
from signoff.schemas.actions import Action
from signoff.schemas.decision import Decision, Status
from signoff.schemas.evaluation import Evaluation
from signoff.schemas.values import JSON_STRING, dumps
from signoff.schemas.view import Mark

GUTTER = "│ "
"""Starts each line of a value, so that none can pass for an argument."""
CONTINUED = "┆ "
"""Starts the rest of such a line, wherever it has to be broken."""
MAX_PATH = 120
"""Each row repeats its path, so what lies under a longer one is not taken apart."""
FLOW_NOTE = "This is a Tenor flow. Only its first step is described, and it may go on to do more."
FOLDER = "Working folder"
DIFF = "The change"
LOOKED_UP = "Looked up by Signoff"
SPOT_CHECK = "The rules would approve this without asking. It was sampled, for a person to check."

_TOKEN = regex.compile(rf"{JSON_STRING}|-?[0-9.]++(?P<exponent>[eE][-+]?[0-9]++)?")
_HAS_EXPONENT = regex.compile(r"[0-9][eE][-+]?[0-9]")
# So many blanks would push what follows to the start of the screen's next line, past the gutter.
_PUSHED = regex.compile(r"(?<=\S)(?:[ ]|(?P<wide>[\t\u3000]))++(?=\S)")
_WIDEST_GAP = 48
_MOST_NAMES = 5
_SIMPLE_NAME = regex.compile(r"[A-Za-z0-9_.\-]+")

_TIERS = {1: "approve", 2: "approve and notify", 3: "ask", 4: "escalate"}
_AGENTS_WORD = ("Facts", "Entity states", "Observed at", "Evidence", "Verdicts", "Run", "Metadata")
_HEADLINES = {
    Status.ABSTAINED: "No action taken (abstained)",
    Status.SELECTING: "Modified: the model is proposing again",
    Status.REVIEWING: "Modified: being checked again",
}


def prose(text: str) -> str:
    """Someone's sentences on one line, so that they cannot pose as our own layout."""
    return visible(regex.sub(r"[\r\n\t]+", " ", text).strip())


def as_json(value: object) -> str:
    """JSON with its numbers in plain digits: 149.90e1 is ten times what it seems."""
    text = dumps(value)
    if not _HAS_EXPONENT.search(text):
        return text
    return _TOKEN.sub(lambda found: _digits(found[0]) if found["exponent"] else found[0], text)


def _digits(number: str) -> str:
    exact = Decimal(number)
    text = f"{exact:f}" if exact else "0"  # Only a zero's exponent has no limit.
    return text.rstrip("0").rstrip(".") if "." in text else text


def literal(value: object) -> str:
    """A value as JSON on one line, so that "5" and 5 differ, and text has a start and an end."""
    return visible(as_json(value))


def label(name: str) -> str:
    return name if _SIMPLE_NAME.fullmatch(name) else literal(name)


def path(parent: str, key: str | int) -> str:
    """Such as `edits[0].text`. A name with a dot in it is quoted, so no two places read alike."""
    if isinstance(key, int):
        return f"{parent}[{key}]"
    name = literal(key) if "." in key else label(key)
    return f"{parent}.{name}" if parent else name


def inside(value: object) -> Iterator[tuple[str | int, Any]]:
    """An object's members, or a list's items by position."""
    if isinstance(value, dict):
        yield from value.items()
    elif isinstance(value, list | tuple):
        yield from enumerate(value)


def title(action: Action) -> str:
    return label(action.name) + (f" as {label(action.persona)}" if action.persona else "")


def lines_of(text: str) -> tuple[list[str], str]:
    """The lines as people see them, and a note on how they end, if that is not as usual."""
    all_crlf = 0 < text.count("\r\n") == text.count("\n")
    lines = text.split("\r\n") if all_crlf else text.replace("\r\n", "␍\n").split("\n")
    return [visible(line, keep="\t") for line in lines], ", ending in CRLF" if all_crlf else ""


def quoted(line: str) -> str:
    """One of a value's lines, behind the gutter."""

    def gap(found: regex.Match[str]) -> str:
        width = len(found[0]) + 3 * len(found.captures("wide"))
        return f"{found[0]}\n{CONTINUED}" if width > _WIDEST_GAP else found[0]

    return GUTTER + (_PUSHED.sub(gap, line) if len(line) > _WIDEST_GAP // 4 else line)


def in_lines(text: str, *, default: bool = False) -> tuple[str, list[tuple[str, Mark]]]:
    """Text of several lines: a note such as `(3 lines)`, and each line behind the gutter."""
    lines, ending = lines_of(text)
    ending += ", default" if default else ""
    if not diffs.is_diff(text):
        return f"({len(lines)} lines{ending})", [(quoted(line), "") for line in lines]
    if lines[-1]:
        ending += ", with no line feed after the last"
    else:
        lines.pop()
    marks = diffs.marks(lines)
    counts = f"{marks.count('added')} added and {marks.count('removed')} removed"
    note = f"(a diff of {len(lines)} lines, {counts}{ending})"
    return note, list(zip(map(quoted, lines), marks, strict=True))


def headline(decision: Decision) -> str:
    status = decision.status
    if status is Status.WAITING:
        return "Escalation: approval needed" if decision.tier == 4 else "Approval needed"
    if state := withdrawal(decision):
        return f"Approved, but now {state}"
    if decision.approved and decision.tier == 2:
        return "Approved automatically, for your information"
    if not (decision.ended or decision.changes):
        return "Being decided"
    return _HEADLINES.get(status, status.title())


def withdrawal(decision: Decision) -> str:
    """The word for an approval that can never be claimed, though its status stays."""
    return "revoked" if decision.revoked else "stale" if decision.stale else ""


def heading(key: str) -> str:
    """Over a part of the explanation. The keys stay as they are, since programs read them."""
    return claimed(key) if key in _AGENTS_WORD else key


def claimed(text: str) -> str:
    return f"{text} (the agent's word)"


def rules_heading(waiting: bool) -> str:
    return "Why you are asked" if waiting else "Rules that applied"


def no_value(name: str, problem: str) -> str:
    return f"{label(name)} has no value: {prose(problem)}"


def more_looked_up(names: list[str]) -> str:
    """Such as `Not shown in full: booking.`"""
    rest = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    return f"Not shown in full: {', '.join(names[:_MOST_NAMES])}{rest}."


def edited(decision: Decision) -> bool:
    return bool(decision.changes) and not decision.changes[-1].feedback


def dated(heading: str, edited: bool) -> str:
    """The heading over the proposer's reasons, which say nothing about a person's own edit."""
    return f"{heading}, from before the edit" if edited else heading


def summary(found: Evaluation) -> str:
    return ("" if found.denied else f"{found.tier} ({_TIERS[found.tier]}): ") + prose(found.reason)


def tier(summary: str, denied: bool) -> str:
    return f"Denied by policy: {summary}" if denied else f"Tier {summary}"


def shadow(name: str, outcome: str, would: str) -> str:
    how = "could not be evaluated" if outcome == "broken" else "matched"
    result = {"approve": "approved", "ask": "put to a person", "deny": "denied"}.get(would, would)
    return prose(f"{name} {how}: with it in force, the action would have been {result}")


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
