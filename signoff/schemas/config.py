"""The shape of `signoff.yaml`."""

import re
from datetime import timedelta
from decimal import Decimal
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    PrivateAttr,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from signoff.schemas.base import (
    Count,
    Duration,
    DurationOrOff,
    Input,
    Misplaced,
    Name,
    Tier,
    suggest,
)
from signoff.schemas.evaluation import Terms
from signoff.schemas.inheritance import SPELLINGS, Lineage, Merger, base_in
from signoff.schemas.request import Risk

NOT_A_SWITCH = "takes the reason, as in `deny: Never allowed.`; remove it to allow"

_CALLABLE = {"type": "string", "pattern": r"^[\w.]+:[\w.]+$"}
_PER = {"anyOf": [{"enum": ["agent", "policy"]}, {"type": "string", "minLength": 1}]}
_CHOOSER = {
    "anyOf": [
        {"enum": ["llm", "first", "random"]},
        _CALLABLE,
        {
            "type": "object",
            "properties": {"random": {"type": "integer", "description": "The seed."}},
            "required": ["random"],
            "additionalProperties": False,
        },
        {
            "type": "object",
            "properties": {
                "priority": {"type": "array", "items": {"type": "string"}},
                "fallback": {"type": "boolean"},
            },
            "required": ["priority"],
            "additionalProperties": False,
        },
    ]
}


class Rule(Input):
    """When `when`, a CEL expression, is true: deny, or set a floor for the tier."""

    name: Name
    when: str
    deny: Annotated[str, Field(min_length=1)] | None = None
    tier: Tier | None = None
    risk: Risk | None = None
    role: Name | None = None
    quorum: Count | None = None
    description: Annotated[str, Field(max_length=500)] = ""
    channel: Name | None = None
    shadow: bool = False
    sample: Annotated[float, Field(ge=0, le=1, strict=True)] | None = None

    @field_validator("deny", mode="before")
    @classmethod
    def _not_a_switch(cls, deny: object) -> object:
        if isinstance(deny, bool):  # The usual advice, to quote it, would make `false` deny.
            raise ValueError(NOT_A_SWITCH)
        return deny

    @model_validator(mode="after")
    def _has_one_effect(self) -> Self:
        graded = self.tier or self.risk or self.role or self.quorum
        if bool(self.deny) == bool(graded):
            raise ValueError("a rule needs either deny, or some of tier, risk, role and quorum")
        if (self.role or self.quorum) and self.tier in (1, 2):
            raise ValueError("nobody is asked below tier 3; raise the tier or drop role and quorum")
        if self.sample is not None and self.floor > 2:
            raise ValueError("sample is for a rule that approves, at tier 1 or 2; remove it")
        if self.deny and self.channel:
            raise ValueError("a denial is posted nowhere; remove channel")
        return self

    @property
    def floor(self) -> int:
        if self.deny:
            return 4
        asks = 3 if self.role or self.quorum else 1
        return max(asks, self.tier or 1, self.risk.tier if self.risk else 1)


class Approval(Input):
    """Who is asked, where, and for how long. Without a role, nobody can approve."""

    channel: Name | None = None
    role: Name | None = None
    timeout: Duration = timedelta(minutes=15)
    quorum: Count = 1
    on_timeout: Literal["expire", "approve"] = "expire"
    override_role: Name | None = None
    editor_may_approve: bool = True
    remind_every: Duration | None = None
    escalate_after: Duration | None = None
    escalate_to: Name | None = None

    @model_validator(mode="after")
    def _escalates_in_time(self) -> Self:
        if (self.escalate_after is None) != (self.escalate_to is None):
            raise ValueError("escalate_after and escalate_to go together; give both or neither")
        if self.escalate_after and self.escalate_after >= self.timeout:
            raise ValueError("escalate_after must be shorter than timeout")
        return self


class Check(Input):
    """Your own check: `require`, a CEL expression, or `call`, a function, must give true."""

    name: Name
    require: str | None = None
    call: Annotated[Any, WithJsonSchema(_CALLABLE)] = None
    message: str = ""

    @model_validator(mode="after")
    def _one_test(self) -> Self:
        if (self.require is None) == (self.call is None):
            raise ValueError("a check needs either require (CEL) or call (package.module:function)")
        return self


class Checks(Input):
    """Each is off until it is set. Once set, an absent value fails it."""

    required_facts: tuple[Name, ...] = ()
    required_arguments: dict[Name, tuple[Name, ...]] = Field(default_factory=dict)
    match_facts: dict[Name, Name] = Field(default_factory=dict)
    max_snapshot_age: Duration | None = None
    quality: bool = False
    min_confidence: Annotated[float, Field(ge=0, le=1, strict=True)] | None = None
    custom: tuple[Check, ...] = ()


class Limit(Input):
    """At most `max` automatic approvals in a `window`, or of the `sum` of one argument."""

    name: Name
    when: str | None = None
    sum: Name | None = None
    max: Annotated[Decimal, Field(ge=0), WithJsonSchema({"type": "number", "minimum": 0})]
    window: Duration
    per: Annotated[str, Field(min_length=1), WithJsonSchema(_PER)] = "policy"
    """`policy`, `agent`, or a CEL expression, each of whose values has an allowance."""

    @property
    def per_expression(self) -> str | None:
        return None if self.per in ("policy", "agent") else self.per


class Lookup(Input):
    """A fact that Signoff fetches itself: the JSON at `get`, or what the function `call` gives."""

    when: str | None = None
    get: str | None = None
    headers: dict[Name, str] = Field(default_factory=dict)
    call: Annotated[Any, WithJsonSchema(_CALLABLE)] = None
    timeout: Duration = timedelta(seconds=5)
    critical: tuple[Name, ...] = ()

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.get is None) == (self.call is None):
            raise ValueError("a lookup needs either get (a URL) or call (package.module:function)")
        if self.headers and self.get is None:
            raise ValueError("headers are sent only with get; remove them")
        if self.timeout > timedelta(seconds=30):
            raise Misplaced(["timeout"], "must be at most 30s")
        return self


class GrantLimits(Input):
    """Lets an approver also approve what is similar, for a while and up to a count."""

    up_to: Duration
    uses: Annotated[int, Field(ge=1, le=10_000, strict=True)] = 50
    same: tuple[Name, ...] | None = None

    @model_validator(mode="after")
    def _is_brief(self) -> Self:
        if self.up_to > timedelta(days=7):
            raise Misplaced(["up_to"], "must be at most 7d; for longer than that, write a rule")
        return self


class PolicySpec(Input):
    extend: Annotated[Any, WithJsonSchema({"type": "string"})] = Field(default=None, exclude=True)
    """A policy to build on. It is merged in at once, so this always reads None."""
    chooser: Annotated[Any, WithJsonSchema(_CHOOSER)] = None
    instructions: str = ""
    model: Name | None = None
    max_retries: Annotated[int, Field(ge=0, le=20, strict=True)] = 2
    retry_for: Duration = timedelta(minutes=10)
    max_tokens: Count | None = None
    effort: Literal["low", "medium", "high", "xhigh", "max"] | None = None
    reply_schema: bool = True
    prompt_cache: bool = True
    default_tier: Tier = 3
    lookups: dict[Name, Lookup] = Field(default_factory=dict)
    rules: tuple[Rule, ...] = ()
    checks: Checks = Checks()
    mask: tuple[Name, ...] = ()
    unmask: tuple[Name, ...] = ()
    require_on_behalf_of: bool = False
    approval: Approval = Approval()
    escalation: Approval | None = None
    max_rounds: Annotated[int, Field(ge=1, le=20, strict=True)] = 3
    limits: tuple[Limit, ...] = ()
    remember_denials: DurationOrOff = Terms().remember_denials
    claim_within: Duration = Terms().claim_within
    critical_facts: tuple[Name, ...] = ()
    grants: GrantLimits | None = None

    @field_validator("grants", mode="before")
    @classmethod
    def _may_be_off(cls, grants: object) -> object:
        """So that a policy can do without those of its base."""
        return None if grants is False or grants == "off" else grants

    @classmethod
    def _respell(cls, data: dict[str, Any]) -> dict[str, Any]:
        """In a file, where the base is a name, the loader has done this already."""
        if not data.keys() & SPELLINGS:
            return data
        key, base = base_in(data)
        del data[key]
        if base is None:
            return data
        if not isinstance(base, PolicySpec):
            raise Misplaced([key], "in Python it takes a Policy, such as load_policies()[name]")
        inherited = {key: getattr(base, key) for key in base.model_fields_set - {"name"}}
        merger = Merger("its base")
        whole: dict[str, Any] = merger.merged(inherited, data)
        if merger.clashes:
            raise Misplaced(*merger.clashes[0])
        return whole


EVENT_KINDS = (
    *("submitted", "proposed", "selected", "retrying", "repairing", "recovered"),
    *("asked", "posted", "undelivered", "reminded", "escalated", "objected", "late"),
    *("voted", "modified", "approved", "override", "timeout"),
    *("denied", "expired", "abstained", "failed", "cancelled"),
    *("rechecked", "revoked", "claimed", "outcome", "refused", "lifted"),
)
"""Every kind that a decision's audit trail can hold."""


def _is_a_word(text: object) -> bool:
    """A slip in the punctuation can make a key or an event of a URL or a secret."""
    return bool(re.fullmatch(r"(?!whsec)[A-Za-z_.-]{1,20}", str(text)))


def _known_kind(kind: str) -> str:
    if kind not in EVENT_KINDS:
        what = f"no event {kind!r}" if _is_a_word(kind) else "no such event"
        raise ValueError(f"{what}; {suggest(kind, EVENT_KINDS)}")
    return kind


_Kind = Annotated[str, AfterValidator(_known_kind), WithJsonSchema({"enum": list(EVENT_KINDS)})]


class Webhook(Input):
    """A receiver of decisions' audit events, signed as Standard Webhooks."""

    url: Annotated[str, Field(repr=False)]
    secret: Annotated[str, Field(repr=False)]
    events: tuple[_Kind, ...] | None = None
    name: Name | None = None
    timeout: Duration = timedelta(seconds=10)
    give_up_after: Duration = timedelta(days=3)

    @classmethod
    def _respell(cls, data: dict[str, Any]) -> dict[str, Any]:
        if not all(map(_is_a_word, data)):
            raise ValueError(f"it has an unknown key; known: {', '.join(cls.model_fields)}")
        return data

    @model_validator(mode="after")
    def _can_work(self) -> Self:
        if self.events == ():
            raise Misplaced(["events"], "must not be empty; leave it out to be sent every event")
        if self.timeout > timedelta(seconds=30):
            raise Misplaced(["timeout"], "must be at most 30s")
        return self


def quotable(place: tuple[str | int, ...]) -> bool:
    """Whether a message may name this place in the file."""
    keys = (step for step in place if isinstance(step, str))
    return place[:1] != ("webhooks",) or all(map(_is_a_word, keys))


Groups = dict[Name, tuple[Name, ...]]


def without_extensions(data: dict[str, Any]) -> dict[str, Any]:
    """A file's top-level `x-` keys are only there to hold anchors."""
    return {key: value for key, value in data.items() if not str(key).startswith("x-")}


class ConfigSpec(Input):
    roles: Groups = Field(default_factory=dict)
    people: Groups = Field(default_factory=dict)
    policies: dict[Name, PolicySpec] = Field(min_length=1)
    auditors: tuple[Name, ...] = ()
    operators: tuple[Name, ...] = ()
    webhooks: tuple[Webhook, ...] = ()
    _lineage: Lineage = PrivateAttr(default_factory=Lineage)

    @classmethod
    def _respell(cls, data: dict[str, Any]) -> dict[str, Any]:
        return without_extensions(data)
