"""The decision, and the audit events that tell its story."""

from datetime import datetime
from enum import StrEnum
from typing import Any, Literal

from pydantic import Field, computed_field

from signoff.schemas.actions import Action, ActionSpace, BlockedAction
from signoff.schemas.base import Model, Output, is_empty, true_regardless
from signoff.schemas.evaluation import Evaluation, LookedUp, Requirements, Terms
from signoff.schemas.request import Rationale, Request

SYSTEM = "signoff"
"""The actor of whatever no person or agent did."""


class Status(StrEnum):
    PROPOSING = "proposing"
    SELECTING = "selecting"
    REVIEWING = "reviewing"
    WAITING = "waiting"
    APPROVED = "approved"
    DENIED = "denied"
    EXPIRED = "expired"
    ABSTAINED = "abstained"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def final(self) -> bool:
        return self not in ("proposing", "selecting", "reviewing", "waiting")


class Usage(Model):
    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            calls=self.calls + other.calls,
            input_tokens=self.input_tokens + other.input_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
        )


class Vote(Model):
    by: str
    at: datetime
    meets: tuple[int, ...]
    """Which of the round's needs it counts towards, by position."""
    vouched: tuple[str, ...] = Field(default=(), exclude_if=is_empty)
    """Their further names, proven or claimed, and the identity provider's groups that it names."""


class GrantUse(Model):
    """The grant that approved a decision, which nobody read."""

    id: str
    looked_up: bool = False
    """Its giver holds the role only through a Slack user group, so a claim must ask Slack again."""


class Change(Model):
    """A person's modification, which ended `round`."""

    round: int
    by: str
    at: datetime
    before: Action
    feedback: str = ""
    """What they asked for in words. Empty if they edited the action themselves."""
    vouched: tuple[str, ...] = Field(default=(), exclude_if=is_empty)
    """As in a vote."""


class Delivery(Model):
    """Whether the current round's card has reached Slack."""

    state: Literal["pending", "retrying", "delivered", "partial", "failed", "off"] = "pending"
    error: str = ""


class Claim(Model):
    at: datetime
    key: str | None = None
    """A digest of the key that it was made with."""


class Outcome(Model):
    success: bool
    detail: str = ""
    by: str
    at: datetime


class Repair(Model):
    reply: str
    error: str


class Selection(Model):
    """The select step's notes between two model calls."""

    repairs: tuple[Repair, ...] = ()
    failures: int = 0
    failing_since: datetime | None = None
    retry_at: datetime | None = None
    unstructured: bool = False


class Decision(Output):
    """The answer to one request. Run `action` only if `approved`: other endings keep it too."""

    id: str
    status: Status
    action: Action | None = None
    tier: int | None = None
    round: int = 1
    reason: str = ""
    instead: str = ""
    """What the person who denied it wants done instead."""
    decided_by: tuple[str, ...] = ()
    """The people who settled it. Empty if rules, the clock or a failure did."""
    grant: GrantUse | None = Field(default=None, exclude_if=is_empty)
    """Set if it was approved unread. `decided_by` and the one vote then name the grant's giver."""
    changes: tuple[Change, ...] = ()
    reasoning: str = ""
    rationale: Rationale | None = None
    model: str | None = None
    usage: Usage = Usage()
    blocked: tuple[BlockedAction, ...] = ()
    """The options that are unusable, or that deny rules ruled out, before anything was chosen."""
    lookups: dict[str, LookedUp] = Field(default_factory=dict, exclude_if=is_empty)
    """What Signoff fetched for the action. It is not sent to an agent's token."""
    evaluation: Evaluation | None = None
    votes: tuple[Vote, ...] = ()
    reminders: int = 0
    escalated: bool = False
    objected: bool = Field(default=False, exclude_if=is_empty)
    """Someone reached for Deny or Modify. It is noted only where a grant could approve it."""
    delivery: Delivery | None = None
    terms: Terms = Terms()
    repeats: str | None = None
    """The earlier decision whose denial this one repeats."""
    claim: Claim | None = None
    outcome: Outcome | None = None
    stale: tuple[str, ...] = ()
    """The critical facts that a claim found changed. With any, it can never be claimed."""
    revoked: str = Field(default="", exclude_if=is_empty)
    """Why a recheck found that the approval no longer holds. If so, it can never be claimed."""
    masked: tuple[str, ...] = ()
    """The names that the policy masks, besides the usual secret ones."""
    unmasked: tuple[str, ...] = ()
    """The names that the policy shows, though they look secret."""
    fingerprint: str | None = None
    """Identifies the content of the policy that last governed it."""
    created_at: datetime
    expires_at: datetime | None = None
    ended_at: datetime | None = None
    selection: Selection | None = Field(default=None, exclude_if=lambda notes: notes is None)
    request: Request

    @computed_field  # type: ignore[prop-decorator]
    @property
    def policy(self) -> str:
        return self.request.policy

    @computed_field  # type: ignore[prop-decorator]
    @property
    def agent(self) -> str:
        return self.request.agent

    @computed_field  # type: ignore[prop-decorator]
    @property
    def key(self) -> str | None:
        return self.request.key

    @computed_field  # type: ignore[prop-decorator]
    @property
    def modified_by(self) -> tuple[str, ...]:
        """Who changed the action from the one first proposed."""
        return tuple(dict.fromkeys(change.by for change in self.changes))

    @computed_field  # type: ignore[prop-decorator]
    @property
    def execution(self) -> Literal["unknown", "succeeded", "failed"] | None:
        """None until it is claimed, and unknown from then until its outcome is recorded."""
        if self.outcome:
            return "succeeded" if self.outcome.success else "failed"
        return "unknown" if self.claim else None

    @property
    def approved(self) -> bool:
        return self.status is Status.APPROVED

    def __bool__(self) -> bool:
        return true_regardless(self.approved, f"this decision is {self.status}", "`.approved`")

    @property
    def ended(self) -> bool:
        return self.status.final

    @property
    def requirements(self) -> Requirements | None:
        return self.evaluation.requirements if self.evaluation is not None else None

    @property
    def space(self) -> ActionSpace:
        """The request's action space, less what deny rules ruled out."""
        space = self.request.space
        if not self.blocked:
            return space
        names = {blocked.name for blocked in self.blocked}
        options = tuple(option for option in space.options if option.name not in names)
        return space.model_copy(
            update={"options": options, "blocked": space.blocked + self.blocked}
        )


class Event(Output):
    """One entry in a decision's audit trail. It holds no masked value."""

    kind: str
    at: datetime
    actor: str
    status: Status
    round: int
    reason: str = ""
    via: str | None = None
    action: Action | None = None
    tier: int | None = None
    rules: tuple[str, ...] = ()
    fingerprint: str | None = None
    model: str | None = None
    usage: Usage | None = None
    details: dict[str, Any] = Field(default_factory=dict)
