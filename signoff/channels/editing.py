"""Turns what a person types for an argument into a value of the right type."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from signoff.channels import words
from signoff.errors import InvalidAction, InvalidRequest
from signoff.policies import answers
from signoff.policies.masking import MASKED, Mask
from signoff.policies.people import Person
from signoff.policies.transitions import Transition
from signoff.schemas.actions import Action, Option
from signoff.schemas.base import suggest
from signoff.schemas.decision import Decision
from signoff.schemas.parameters import Schema, choices, properties, type_of
from signoff.schemas.values import dumps, is_number, parse, plain, same


@dataclass(frozen=True)
class Argument:
    name: str
    kind: str
    """A JSON type, or `json` where several would do."""
    text: str
    """The present value, masked, as a person would type it. Empty if there is none."""
    choices: list[Any] | None
    description: str
    masked: bool
    nullable: bool

    def spell(self, value: Any) -> str:
        return value if self.kind == "string" and isinstance(value, str) else dumps(value)

    def read(self, text: str) -> Any:
        if self.kind == "string":
            return text
        try:
            value = plain(parse(text.lower() if self.kind == "boolean" else text))
        except (InvalidRequest, ValueError):
            if self.kind == "json" and not text.lstrip().startswith(("{", "[", '"')):
                return text
        else:
            fits = is_number(value) if self.kind == "integer" else type_of(value) == self.kind
            if fits or self.kind == "json" or (value is None and self.nullable):
                return value
        wanted = {
            "number": "a number, such as 49.90",
            "integer": "a whole number",
            "boolean": "true or false",
            "array": 'a JSON list, such as ["a", "b"]',
        }.get(self.kind, 'valid JSON, such as {"a": 1}')
        raise InvalidAction(f"{words.label(self.name)} must be {wanted}", field=self.name)


def _argument(name: str, schema: Schema, shown: dict[str, Any], mask: Mask) -> Argument:
    variants = [v for v in schema.get("anyOf") or [schema] if isinstance(v, dict)]
    listed = [v.get("type", []) for v in variants]
    kinds = {kind for one in listed for kind in ([one] if isinstance(one, str) else one)}
    nullable, allowed, value = "null" in kinds, choices(schema), shown.get(name)
    kinds -= {"null"}
    if not kinds:
        kinds = {type_of(v) for v in allowed or [value] if v is not None}
    kind = kinds.pop() if len(kinds) == 1 else "json"
    if value is not None and type_of(value) != kind.replace("integer", "number"):
        kind = "json"  # It fits a branch that names no type, such as a $ref.
    # 5.0 is the choice 5. A menu that opened blank would remove the argument.
    value = next((choice for choice in allowed or () if same(choice, value)), value)
    return Argument(
        name=name,
        kind=kind,
        text="" if value is None else value if kind == "string" else dumps(value),
        choices=[True, False] if kind == "boolean" and not allowed else mask.data(allowed),
        description=mask.text(str(schema.get("description", ""))),
        masked=mask.hides(name),
        nullable=nullable,
    )


@dataclass(frozen=True)
class Draft:
    """An action being edited. It holds the masked view; `answers.modify` restores the rest."""

    option: Option
    values: dict[str, Any]
    mask: Mask

    @classmethod
    def of(cls, decision: Decision) -> "Draft":
        action = decision.action
        option = decision.request.space.option(action.name) if action else None
        if action is None or option is None:
            raise InvalidAction("there is no action to modify yet")
        mask = Mask.of(decision)
        return cls(option, mask.data(action.arguments), mask)

    @property
    def arguments(self) -> list[Argument]:
        declared = properties(self.option.parameters)
        return [
            _argument(name, declared.get(name, {}), self.values, self.mask)
            for name in {**declared, **self.values}  # In an order that no edit changes.
        ]

    @property
    def action(self) -> Action:
        return Action(name=self.option.name, arguments=self.values, persona=self.option.persona)

    def edited(self, typed: Mapping[str, str]) -> "Draft":
        """Blank text removes an argument. Text left as it was keeps the very same value."""
        known, values = {argument.name: argument for argument in self.arguments}, dict(self.values)
        for name, text in typed.items():
            argument = known.get(name)
            if argument is None and self.option.parameters:
                raise InvalidAction(f"there is no argument {name!r}; {suggest(name, known)}")
            argument = argument or _argument(name, {}, {}, self.mask)
            if argument.masked:
                raise InvalidAction(f"{name} is masked, so it cannot be edited", field=name)
            if text.strip() == argument.text.strip():
                continue
            if text.strip():
                values[name] = argument.read(text)
            elif argument.nullable:
                values[name] = None
            else:
                values.pop(name, None)
        return Draft(self.option, values, self.mask)

    def switched(self, option: Option) -> "Draft":
        """Another option, keeping the arguments that it shares, and with its own defaults."""
        if option.name == self.option.name:
            return self
        values = {}
        for name, schema in properties(option.parameters).items():
            allowed = choices(schema)
            if name in self.values and (allowed is None or self.values[name] in allowed):
                values[name] = self.values[name]
            elif schema.get("default") is not None:
                values[name] = schema["default"]
            elif allowed and len(allowed) == 1:
                values[name] = allowed[0]
            elif self.mask.hides(name) and name in option.parameters.get("required", ()):
                values[name] = MASKED
        return Draft(option, self.mask.data(values), self.mask)


def edit(
    decision: Decision, person: Person, now: datetime, *, to: str | None, typed: Mapping[str, str]
) -> Transition:
    """Modify with typed values, after switching `to` another option if one is named."""
    allowed = answers.begin(decision, person, now, doing="modify")
    if allowed.refusal:
        return allowed
    draft, space = Draft.of(decision), decision.request.space
    if to is not None:
        if (option := space.option(to)) is None:
            known = suggest(to, (option.name for option in decision.space.options))
            raise InvalidAction(f"there is no option {to!r}; {known}")
        draft = draft.switched(option)
    action = draft.edited(typed).action
    return allowed.then(answers.modify(allowed.decision, person, now, action=action))
