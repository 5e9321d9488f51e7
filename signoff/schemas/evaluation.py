"""What governance concludes about one action."""

from datetime import timedelta
from enum import StrEnum
from typing import Any, Literal

from pydantic import Field

from signoff.schemas.base import Duration, DurationOrOff, Model, is_empty, true_regardless


class RuleResult(Model):
    name: str
    outcome: Literal["matched", "unmatched", "broken"]
    tier: int | None = None
    detail: str = ""
    description: str = Field(default="", exclude_if=is_empty)


class ShadowResult(RuleResult):
    would: Literal["approve", "ask", "deny"]
    """What would have become of the action, had this rule been in force beside the others."""


class LookedUp(Model):
    """What one lookup gave, with its secrets masked."""

    value: Any = None
    problem: str = ""
    """Why there is no value."""
    critical: dict[str, str] = Field(default_factory=dict)
    """A keyed digest of what stood at each critical path. It is empty if there is no value."""


class CheckResult(Model):
    name: str
    passed: bool
    detail: str = ""

    def __bool__(self) -> bool:
        return true_regardless(self.passed, "this check failed", "`.passed`")


class Role(Model):
    name: str
    members: tuple[str, ...] = ()
    """Slack user ids, Slack user groups and names. Empty means nobody."""


class Need(Model):
    """So many distinct people from one role."""

    role: Role
    quorum: int = 1


class Grants(Model):
    """The most that an approver may grant."""

    up_to: Duration
    uses: int
    same: tuple[str, ...] | None = None
    """The arguments that must be equal. None stands for all of them."""


class Requirements(Model):
    """Who must answer, where and how. A decision keeps the ones it was parked with."""

    channel: str | None = None
    timeout: Duration
    on_timeout: Literal["expire", "approve"] = "expire"
    needs: tuple[Need, ...]
    """The tier's own role comes first, then those that rules add. All must be met."""
    can_modify: bool = False
    can_replan: bool = False
    """Whether free text goes back to the model, and not to the agent."""
    editor_may_approve: bool = True
    override: Role | None = None
    remind_every: Duration | None = None
    escalate_after: Duration | None = None
    escalate_to: Role | None = None
    people: dict[str, str] = Field(default_factory=dict)
    """Each alias, case-folded, and whose it is."""
    routine: bool = Field(default=False, exclude_if=is_empty)
    """Nothing was sensitive, sampled or warned of. A released client drops it, which is safe."""
    grants: Grants | None = Field(default=None, exclude_if=is_empty)


class Terms(Model):
    """What the policy said of the time after the ending, kept for those who have no policy."""

    claim_within: Duration = timedelta(minutes=15)
    critical_facts: tuple[str, ...] = ()
    remember_denials: DurationOrOff = timedelta(hours=1)


class Cause(StrEnum):
    """The codes in `Evaluation.causes`. They are stored, and so are never reworded."""

    # Listed only if they set the tier.
    RULE = "rule"
    DEFAULT = "default"
    CLAIMED = "claimed"
    EARLIER = "earlier"
    # Listed whenever they apply.
    BROKEN = "broken"
    CHECK = "check"
    PAUSE = "pause"
    DENIED_BEFORE = "denied_before"
    LIMIT = "limit"
    UNMEASURED = "unmeasured"
    LOOKUP = "lookup"
    SAMPLE = "sample"

    def of(self, name: str) -> str:
        """The code for one rule, check, limit or lookup."""
        return f"{self}:{name}"


class Evaluation(Model):
    tier: int
    reason: str
    """What set the tier, or why the action is denied."""
    causes: tuple[str, ...] = ()
    """Whatever set the tier, and any trouble below it, as the codes of `Cause`."""
    denied: bool = False
    rules: tuple[RuleResult, ...] = ()
    """The rules that matched or could not be evaluated."""
    checks: tuple[CheckResult, ...] = ()
    warnings: tuple[str, ...] = ()
    """What an approver must see first, such as failed checks and broken rules."""
    requirements: Requirements | None = None
    """Set when a person must answer, or had to until a recheck denied it."""
    notice_channel: str | None = None
    """Where a tier 2 approval is announced."""
    shadows: tuple[ShadowResult, ...] = Field(default=(), exclude_if=is_empty)
    """The shadow rules that matched or could not be evaluated. They changed nothing."""

    @property
    def needs_approval(self) -> bool:
        return self.requirements is not None and not self.denied

    def __bool__(self) -> bool:
        what = "this action is denied" if self.denied else "this action needs approval"
        clear = not (self.denied or self.needs_approval)
        return true_regardless(clear, what, "`.denied` and `.needs_approval`")
