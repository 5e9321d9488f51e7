"""An action being edited: what a person types, applied to the masked view."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any

from signoff.channels.arguments import LEFT_OUT, Argument
from signoff.errors import InvalidAction
from signoff.machine import answers
from signoff.machine.edges import Transition
from signoff.policies.masking import MASKED, Mask
from signoff.policies.people import Person
from signoff.schemas.actions import Action, Option
from signoff.schemas.base import suggest
from signoff.schemas.decision import Decision
from signoff.schemas.parameters import choices, properties, resolve
from signoff.schemas.values import same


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
        return cls(option, mask.action(action).arguments, mask)

    @cached_property
    def arguments(self) -> list[Argument]:
        return Argument.of(self.option.parameters, self.values, self.mask)

    @property
    def action(self) -> Action:
        return Action(name=self.option.name, arguments=self.values, persona=self.option.persona)

    def edited(self, typed: Mapping[str, str]) -> "Draft":
        """Apply the text typed for each argument, or for a part such as `draft.subject`."""
        known = {argument.name: argument for argument in self.arguments}
        return self.filled((known.get(key) or self._field(key), typed[key]) for key in typed)

    def filled(self, fields: Iterable[tuple[Argument, str]]) -> "Draft":
        """The whole of an argument is set before its parts."""
        values = self.values
        for field, text in sorted(fields, key=lambda pair: len(pair[0].within)):
            if field.masked:
                raise InvalidAction(
                    f"{field.place} is masked, so it cannot be edited", field=field.name
                )
            values = _put(values, (field.name, *field.within), field, field.read(text))
        return Draft(self.option, values, self.mask)

    def _field(self, place: str) -> Argument:
        fields = self.arguments
        while outer := next((one for one in fields if _leads_to(one.place, place)), None):
            if outer.place == place:
                return outer
            if not (parts := list(outer.parts())):
                break
            fields = parts
        if self.option.parameters:
            known = suggest(place, (field.place for field in fields))
            raise InvalidAction(f"there is no argument {place!r}; {known}")
        return Argument.of({}, {place: None}, self.mask)[0]

    def switched(self, option: Option) -> "Draft":
        """Another option, keeping the arguments that it shares, and with its own defaults."""
        if option.name == self.option.name:
            return self
        declared, kept, own = properties(option.parameters), {}, {}
        required = resolve(option.parameters, option.parameters).get("required", ())
        for name, schema in declared.items():
            allowed = choices(schema)
            if name in self.values and (allowed is None or self.values[name] in allowed):
                kept[name] = self.values[name]
            elif schema.get("default") is not None:
                own[name] = schema["default"]
            elif allowed and len(allowed) == 1:
                own[name] = allowed[0]
            elif self.mask.hides(name) and name in required:
                own[name] = MASKED
        values = kept | self.mask.action(Action(name=option.name, arguments=own)).arguments
        return Draft(option, {name: values[name] for name in declared if name in values}, self.mask)


def _leads_to(outer: str, place: str) -> bool:
    return place == outer or place.startswith((f"{outer}.", f"{outer}["))


def _put(holder: Any, keys: Sequence[str | int], field: Argument, value: Any) -> Any:
    """A copy with the field set, unless an edit of the whole has moved or changed it."""
    if not keys:
        if same(holder, field.value) or same(holder, value):
            return value
    elif isinstance(key := keys[0], str) and isinstance(holder, dict):
        edited = {**holder, key: _put(holder.get(key), keys[1:], field, value)}
        return {name: item for name, item in edited.items() if item is not LEFT_OUT}
    elif isinstance(key, int) and isinstance(holder, list) and key < len(holder):
        return [*holder[:key], _put(holder[key], keys[1:], field, value), *holder[key + 1 :]]
    raise InvalidAction(
        f"{field.place} is changed in two places, by itself and in what holds it; keep one",
        field=field.place,
    )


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
