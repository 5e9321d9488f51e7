"""A decision as a person sees it. `channels.view` makes it, and every channel only draws it."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from signoff.schemas.decision import Status

Mark = Literal["", "file", "hunk", "added", "removed"]
"""What a line is in a diff."""
Place = tuple[str | int, ...]
"""The keys and positions that lead to a part of a value. Empty for the value itself."""


@dataclass(frozen=True)
class Entry:
    """An argument as it will run."""

    label: str
    value: Any
    """Masked. Unlike `text`, it may hold characters that do not show."""
    text: str
    """The label and the value, on as many lines as they need, with defaults marked."""
    marks: tuple[Mark, ...] = ()
    """One for each line of `text`, if it holds a diff."""
    defaults: frozenset[Place] = frozenset()
    """The outermost parts of `value` that the agent left out."""


@dataclass(frozen=True)
class Lookups:
    """What Signoff fetched itself, in short. The explanation has all of it."""

    lines: list[str]
    """Failures, critical values and then small answers, so a channel may cut from the end."""
    shortened: list[str]
    """The names of those that the lines do not show whole."""


@dataclass(frozen=True)
class Ruling:
    """What governance concluded."""

    summary: str
    """Such as `3 (ask): rule 'large'`, or why the action is denied."""
    denied: bool
    is_reason: bool
    """Whether it is why the decision has its status, so that `View.reason` says it too."""
    risks: list[str]
    passed_checks: str
    descriptions: list[str]
    """What the rules that applied say of themselves, the strictest first."""
    spot_check: bool
    """Whether a person is asked only because the action was sampled."""
    shadows: list[str]
    """Empty until it has ended, or they would sway the answer that they are measured against."""
    reasons: tuple[str, ...] = ()
    """Why a person is asked or told, each said once, but for what a warning says."""
    levels: tuple[str, ...] = ()
    """The risks, without the names of the rules that state them."""


@dataclass(frozen=True)
class Question:
    """Who is needed, and what they may do."""

    quorum: str
    voters: tuple[str, ...]
    answers: list[str]
    """Approve and deny, then modify and override where those are allowed."""
    expires_at: datetime
    approves_on_timeout: bool


@dataclass(frozen=True)
class View:
    """Its text is masked, has no markup, and is empty where there is nothing to say.

    People are named as they answered, so that a channel can mention them.
    """

    id: str
    status: Status
    round: int
    tier: int | None
    headline: str
    warnings: list[str]
    policy: str
    agent: str
    """With the person whom it works for."""
    goal: str

    action: str
    description: str
    purpose: str
    """The start of the description."""
    flow: bool
    enabling_verdicts: str
    arguments: list[Entry]
    folder: str
    """Where the agent says that the action runs, in quotes."""
    lookups: Lookups | None
    changed_by: str | None
    changes: list[str]
    """What the latest modification asked for, and what came of it."""
    reasoning: str
    confidence: float | None
    edited: bool
    """Whether a person has edited the action since the reasoning and the confidence were given."""

    ruling: Ruling | None
    question: Question | None
    """Set while it waits."""
    reason: str
    decided_by: tuple[str, ...]
    overridden: bool
    why: str
    """The reason or, where people decided, only their own words."""
    instead: str
    repeats: str | None
    withdrawn: str
    """Why an approval that is revoked or stale can never be claimed."""
    outcome: str
    explanation: dict[str, list[str]] | None
    """Lines under keys, which `words.heading` makes headings. None unless it was asked for."""
    grant: str | None = None
    """The grant that approved it unread. `decided_by` is then its giver."""
