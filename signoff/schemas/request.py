"""What an agent asks, and the gate that every request passes before it is stored."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, FailFast, Field, ValidationError, field_validator, model_validator

from signoff.errors import InvalidRequest
from signoff.schemas.actions import (
    Action,
    ActionSpace,
    AgentSnapshot,
    Option,
    Options,
    require_distinct,
)
from signoff.schemas.base import Input, JsonObject, JsonValue, Name, dotted, is_empty, locate
from signoff.schemas.values import encode

MAX_REQUEST_BYTES = 1_000_000
_NO_OPTIONS = ActionSpace.model_construct()

Notes = Annotated[tuple[JsonValue, ...], FailFast()]
"""Each is a sentence, or an object such as {"option": "credit", "why_not": "…"}."""


class Risk(Input):
    impact: Literal["low", "medium", "high"] = "low"
    reversibility: Literal["full", "partial", "none"] = "full"
    sensitivity: Literal["none", "pii", "phi"] = "none"

    @property
    def tier(self) -> int:
        """The highest floor that applies, so more risk never lowers it."""
        if self.reversibility == "none":
            return 4
        if self.impact == "high" or self.sensitivity != "none":
            return 3
        return 2 if self.impact == "medium" or self.reversibility == "partial" else 1


class Rationale(Input):
    """The case for an action, as its proposer states it. It can raise a tier, never lower it."""

    confidence: Annotated[float, Field(ge=0, le=1, strict=True)] | None = None
    confidence_supports: Notes = ()
    confidence_limits: Notes = ()
    sources: Notes = ()
    alternatives: Notes = ()
    benefits: Notes = ()
    risks: Notes = ()
    mitigations: Notes = ()
    risk: Risk | None = None


class Request(Input):
    """A policy's name, and what to choose from: `options`, an `action_space` or an `action`."""

    policy: Name
    agent: Name = "anonymous"
    key: Name | None = None
    """The same key from the same agent returns the same decision."""
    on_behalf_of: Name | None = None
    """The person whom the agent works for, who therefore cannot approve."""
    goal: str = ""
    options: Options | None = None
    action_space: ActionSpace | None = None
    action: Action | None = None
    reasoning: str = ""
    rationale: Rationale | None = None
    snapshot: AgentSnapshot = AgentSnapshot()
    run: Name | None = Field(default=None, exclude_if=is_empty)
    """Rules see the agent's other decisions with the same run as `earlier`."""
    metadata: JsonObject = Field(default_factory=dict, exclude_if=is_empty)

    @field_validator("options")
    @classmethod
    def _distinct(cls, options: tuple[Option, ...] | None) -> tuple[Option, ...] | None:
        require_distinct(options or ())
        return options

    @model_validator(mode="after")
    def _one_space(self) -> Self:
        if self.options is not None and self.action_space is not None:
            raise ValueError("give options or action_space, not both")
        if self.options is None and self.action_space is None and self.action is None:
            raise ValueError("a request needs one of options, action_space or action")
        return self

    @property
    def space(self) -> ActionSpace:
        if self.action_space is not None:
            return self.action_space
        if self.options is None and self.action is not None:
            return ActionSpace.of(self.action)
        return _NO_OPTIONS.model_copy(update={"options": self.options or ()})  # Already checked.

    @property
    def _came_alone(self) -> bool:
        return self.options is None and self.action_space is None

    def _check(self, action: Action) -> Action:
        """As `space.check`. An action that came alone fits the space that is made from it."""
        return action if action is self.action and self._came_alone else self.space.check(action)


M = TypeVar("M", bound=BaseModel)


def read(model: type[M], data: object) -> M:
    """Validate outside data, or raise InvalidRequest naming the field."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        path, problem = locate(error.errors()[0])
        field = dotted(path)
        place = field or f"the {model.__name__.lower()}"
        raise InvalidRequest(f"{place}: {problem}", field=field or None) from None


def too_large() -> InvalidRequest:
    return InvalidRequest(f"the request is too large: the limit is {MAX_REQUEST_BYTES:,} bytes")


def admit(data: Request | Mapping[str, Any]) -> Request:
    """Read a request, and check its size. A tool with a bad schema passes: it is blocked later."""
    try:
        size = len(encode(data))
    except (TypeError, ValueError, RecursionError):  # `read` says what is wrong, and where.
        size = 0
    if size > MAX_REQUEST_BYTES:  # Reading it first would take seconds.
        raise too_large()
    request = read(Request, data)
    if request._came_alone and 0 < size < MAX_REQUEST_BYTES / 100:  # No translation adds so much.
        return request
    if len(encode(request.model_dump(exclude_defaults=True))) > MAX_REQUEST_BYTES:
        raise too_large()
    return request
