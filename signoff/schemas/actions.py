"""What may be done, what is proposed, and what the agent saw."""

from collections import Counter
from collections.abc import Callable, Sequence
from datetime import datetime
from itertools import accumulate
from operator import itemgetter
from typing import Annotated, Any, Self

from pydantic import (
    BeforeValidator,
    FailFast,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from signoff.errors import InvalidAction
from signoff.schemas import providers, tenor
from signoff.schemas.base import Input, JsonObject, JsonValue, Misplaced, Name, locate, suggest
from signoff.schemas.omissions import with_defaults, without_nulls
from signoff.schemas.parameters import (
    check_arguments,
    choices,
    flaw,
    flaws,
    infer,
    properties,
    resolve,
    standard,
    unusable,
)
from signoff.schemas.values import dumps, encode, same

MAX_OPTIONS = 1_000
BOUND = "bound_values"
"""The fact that holds, by each tool's name, the values that it uses besides its arguments."""


class _FromSdk(Input):
    """An SDK's own object is read as its data."""

    @model_validator(mode="before")
    @classmethod
    def _dumped(cls, data: Any) -> Any:
        return data if type(data) is dict else providers.dumped(data)


class Action(_FromSdk):
    """One concrete call. It is also read as MCP, OpenAI, Anthropic and Tenor write one."""

    name: Name
    arguments: JsonObject = Field(default_factory=dict)
    persona: Name | None = Field(default=None, exclude_if=lambda persona: persona is None)

    @classmethod
    def _respell(cls, data: dict[str, Any]) -> dict[str, Any]:
        return providers.action(tenor.action(data))

    @property
    def flow_id(self) -> str:
        return self.name

    @property
    def instance_bindings(self) -> dict[str, Any]:
        return self.arguments

    def __str__(self) -> str:
        return f"{self.name} {dumps(self.arguments)}"

    def same_as(self, other: "Action") -> bool:
        """Stricter than `==`, for which true is 1."""
        return (self.name, self.persona) == (other.name, other.persona) and same(
            self.arguments, other.arguments
        )


class Option(_FromSdk):
    """Something that may be done. Without `parameters`, a JSON Schema, any arguments fit.

    A tool is also read as MCP, OpenAI and Anthropic write one.
    """

    name: Name
    description: str = ""
    parameters: JsonObject = Field(default_factory=dict)
    persona: Name | None = None
    evidence: JsonValue = None
    flow: bool = False
    """A Tenor flow, whose description covers only its first step."""

    @classmethod
    def _respell(cls, data: dict[str, Any]) -> dict[str, Any]:
        return tenor.option(data) if "flow_id" in data else providers.option(data)

    @field_validator("parameters", mode="wrap")
    @classmethod
    def _spoils_only_itself(cls, given: object, read: Callable[[object], Any]) -> Any:
        try:
            return {} if given is None or given is True else read(given)
        except ValidationError as error:
            return unusable(f"its schema cannot be read: {locate(error.errors()[0])[1]}")

    def fill(self, pick: Callable[[Sequence[Any]], Any] = itemgetter(0)) -> Action | None:
        """An action made of defaults and enum values, or None if those are not enough."""
        if flaw(self.parameters):
            return None
        root = standard(self.parameters)
        required = set(resolve(root, root).get("required", ()))
        arguments = {}
        for name, schema in properties(root).items():
            if "default" in schema and (name in required or schema["default"] is not None):
                arguments[name] = schema["default"]
            elif name in required and (allowed := choices(schema)):
                arguments[name] = pick(allowed)
        # References can repeat one large default for every argument.
        room = 1_000 + 4 * len(encode(self.parameters))
        sizes = accumulate(len(encode(value)) for value in arguments.values())
        if not required <= arguments.keys() or any(size > room for size in sizes):
            return None
        return Action(name=self.name, arguments=arguments, persona=self.persona)


_BLANK = Option.model_construct(name="")
"""Copied for what needs no validation."""

Options = Annotated[
    tuple[Option, ...],
    Field(max_length=MAX_OPTIONS, fail_fast=True),
    BeforeValidator(providers.tools),
]


class BlockedAction(Input):
    name: Name
    reason: str

    @classmethod
    def _respell(cls, data: dict[str, Any]) -> dict[str, Any]:
        return tenor.blocked(data) if "flow_id" in data else data


class ActionSpace(_FromSdk):
    """The options, and the blocked ones with their reasons. Tenor's JSON is read unchanged."""

    options: Options = ()
    # Only the first error is told, and a request has room for half a million.
    blocked: Annotated[tuple[BlockedAction, ...], FailFast()] = ()
    verdicts: Annotated[tuple[JsonObject, ...], FailFast()] = ()

    @classmethod
    def _respell(cls, data: dict[str, Any]) -> dict[str, Any]:
        if "tools" in data and isinstance(listed := providers.tools(data), list):
            return {"options": listed}
        return tenor.space(data) if data.keys() & tenor.SPACE_KEYS else data

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        require_distinct(self.options)
        return self

    @classmethod
    def of(cls, action: Action) -> Self:
        """The space of an action that came alone."""
        known = {"name": action.name, "persona": action.persona}
        option = _BLANK.model_copy(update={**known, "parameters": infer(action.arguments)})
        return cls(options=(option,))

    @property
    def actions(self) -> list[Action]:
        """A ready action for each option that needs nothing but defaults and enum values."""
        return [action for option in self.options if (action := option.fill())]

    def _unusable(self) -> tuple[BlockedAction, ...]:
        """The options whose schemas are invalid, each with the reason."""
        found = flaws([option.parameters for option in self.options])
        return tuple(
            BlockedAction(name=self.options[n].name, reason=why) for n, why in found.items()
        )

    def detached(self) -> "ActionSpace":
        """A deep copy, for code that is not ours. It is quicker than `model_copy(deep=True)`."""
        return ActionSpace.model_validate(self.model_dump(exclude_defaults=True))

    def option(self, name: str) -> Option | None:
        return next((option for option in self.options if option.name == name), None)

    def check(self, action: Action) -> Action:
        """Return the action with its option's persona, or raise InvalidAction.

        A null that means "left out" is taken out. Model picks, agents' proposals and people's
        edits all pass through here.
        """
        option = self.option(action.name)
        reasons = (blocked.reason for blocked in self.blocked if blocked.name == action.name)
        if (reason := next(reasons, option and flaw(option.parameters))) is not None:
            raise InvalidAction(f"{action.name!r} is blocked: {reason}")
        if option is None:
            known = suggest(action.name, (option.name for option in self.options))
            raise InvalidAction(f"there is no option {action.name!r}; {known}")
        if action.persona not in (None, option.persona):
            offered = repr(option.persona) if option.persona else "no persona"
            raise InvalidAction(f"{action.name!r} is offered to {offered}, not {action.persona!r}")
        arguments = action.arguments
        if option.parameters:
            schema = standard(option.parameters)
            arguments = without_nulls(schema, arguments)
            check_arguments(schema, arguments)
            with_defaults(schema, arguments)  # Or rules could not see what will run.
        return action.model_copy(update={"arguments": arguments, "persona": option.persona})


def require_distinct(options: Sequence[Option]) -> None:
    for name, count in Counter(option.name for option in options).items():
        if count > 1:
            raise ValueError(f"duplicate option name {name!r}; each option needs its own")


class AgentSnapshot(Input):
    """What the agent saw. An entity has one state, or a state for each of its instances."""

    facts: JsonObject = Field(default_factory=dict)
    entity_states: dict[str, str | dict[str, str]] = Field(default_factory=dict)
    observed_at: str | None = None

    @classmethod
    def _respell(cls, data: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in data.items() if value is not None}

    @field_validator("entity_states", mode="before")
    @classmethod
    def _flat_or_nested(cls, entities: object) -> object:
        """Pydantic's own error for a union would name only one of the two shapes."""
        for entity, state in entities.items() if isinstance(entities, dict) else ():
            states = state.values() if isinstance(state, dict) else [state]
            if not all(isinstance(one, str) for one in states):
                shapes = "must be a state as text, or an object with one for each instance"
                raise Misplaced([str(entity)], shapes)
        return entities

    @field_validator("observed_at", mode="before")
    @classmethod
    def _as_text(cls, value: object) -> object:
        return value.isoformat() if isinstance(value, datetime) else value
