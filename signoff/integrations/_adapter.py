"""What the adapters share: which tools to guard, a call's key, and what the model is told."""

import hashlib
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, Self

from pydantic import BaseModel, ValidationError

from signoff.client.functions.showing import show
from signoff.client.functions.tool import as_json
from signoff.client.guard import Guard
from signoff.client.run_names import run_name
from signoff.client.steps import Execution, NotApproved
from signoff.errors import ConfigError, Conflict, InvalidAction, SignoffError
from signoff.logs import log
from signoff.schemas.base import dotted, locate
from signoff.schemas.parameters import properties
from signoff.schemas.values import dumps, same

Json = dict[str, Any]
Names = str | Collection[str]

NOT_RUN = "it did not run: the agent stopped it after the approval"


@contextmanager
def needs(extra: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise ImportError(f"this adapter needs the extra signoff[{extra}]: {error}") from error


class Refused(Exception):
    """The tool did not run. The message is for the model."""

    @classmethod
    def because(cls, why: object) -> "Refused":
        if isinstance(why, ValidationError):  # Its own text would quote the values.
            path, problem = locate(why.errors()[0])
            why = f"{dotted(path) or 'the arguments'}: {problem}"
        return cls(f"The call did not run: {why}")


@dataclass
class Call:
    """A tool call, with its `arguments` as the tool would receive them."""

    identity: tuple[object, ...]
    """Equal whenever this call is resumed, and different for any other. Empty if it never is."""
    name: str
    arguments: Json
    description: str = ""
    schema: Json | None = None
    run: object = None
    """The framework's own id for the conversation, which a resume keeps."""
    parsed: bool = True
    """False if the tool has yet to read its arguments, so that a null may mean "left out"."""

    @property
    def request(self) -> tuple[Json, Json]:
        """The action, and the request's other fields."""
        schema = self._allowing_unset() if self.parsed else self.schema
        option = {"name": self.name, "description": self.description, "parameters": schema}
        options = None if self.schema is None else [option]
        key = hashlib.sha256(dumps(as_json(self.identity)).encode()).hexdigest()
        fields = {"key": key if self.identity else None, "options": options}
        return {"name": self.name, "arguments": self.arguments}, fields

    def _allowing_unset(self) -> Json:
        schema = dict(self.schema or {})
        for name, part in schema.get("properties", {}).items():
            # `limit: int = None` is common, and its schema forbids its own default.
            unset = self.arguments.get(name, ...) is None and name not in schema.get("required", ())
            if unset and isinstance(part, dict) and "type" in part:
                optional = {"anyOf": [part, {"type": "null"}]}
                schema["properties"] = {**schema["properties"], name: optional}
        return schema


@dataclass(kw_only=True)
class Permit(Execution):
    """Entering it raises Refused unless the call may run."""

    call: Call

    def __enter__(self) -> Self:
        with _refusing():
            try:
                return super().__enter__()
            except Conflict as error:
                # Told only that it did not run, a model would make the same call again.
                if outcome := self.steps.backend.get(self.decision.id).execution:
                    raise Refused(
                        f"An earlier attempt already started this call (outcome: {outcome}), "
                        "so it was not run again. Do not repeat it."
                    ) from None
                raise Refused.because(error) from None

    @property
    def arguments(self) -> Json:
        return dict(self.decision.action.arguments) if self.decision.action else {}

    @contextmanager
    def checking(self) -> Iterator[None]:
        """Between the claim and the tool, whatever stops the call means that it did not run."""
        self.failure = NOT_RUN
        yield
        self.failure = None

    @property
    def note(self) -> str:
        """What to tell the model after an edit, and otherwise empty."""
        unedited = not (self.call.parsed or self.decision.changes)  # A null may have been dropped.
        if unedited or same(self.arguments, self.call.arguments):
            return ""
        return f"An approver edited this call. It ran with the arguments {dumps(self.arguments)}."

    def restore(self, given: Mapping[str, Any]) -> Json:
        """The approved arguments, taking from `given` each one that nobody edited."""
        asked = self.call.arguments
        return {
            name: given[name] if name in given and same(value, asked.get(name, ...)) else value
            for name, value in self.arguments.items()
        }

    def matches(self, parsed: Json) -> bool:
        return all(same(value, parsed.get(name, ...)) for name, value in self.arguments.items())

    def input(self, given: Json, parse: Callable[[Json], Json]) -> Json:
        """What to hand a tool that parses its own input, so that it gets what was approved."""
        restored = self.restore(given)
        # A default of None may be one that the tool would not accept if it were passed.
        brief = {name: v for name, v in restored.items() if v is not None or name in given}
        for candidate in (brief, restored, self.arguments):
            with suppress(Refused):
                if self.matches(parse(candidate)):
                    return candidate
        raise altered()


def altered() -> Refused:
    return Refused.because("the tool would reject or alter the arguments that were approved")


def forbidden(permit: Permit, why: object) -> Refused:
    edit = f"an approver changed its arguments to {dumps(permit.arguments)}"
    return Refused.because(f"{edit}, and the agent's own checks would reject or alter them: {why}")


def shown(values: object) -> Json:
    """Parsed arguments as the tool will get them, whatever they leave out when serialized."""
    try:
        return dict(show(values, "the input", private=False))
    except InvalidAction as error:
        raise Refused.because(error) from None


def parser(model: type[BaseModel] | None, schema: Json) -> Callable[[Json], Json]:
    """From a tool's input to what it would receive: converted, and with its defaults."""

    def parse(given: Json) -> Json:
        if model is None:
            return dict(as_json(given))
        try:
            parsed = shown(model.model_validate(given))
        except ValidationError as error:
            raise Refused.because(error) from None
        # The schema is what the model is offered, so it leaves out whatever is injected.
        hidden = model.model_fields.keys() - properties(schema).keys()
        return {name: value for name, value in parsed.items() if name not in hidden}

    return parse


class Gate:
    def __init__(self, guard: Guard, only: Names | None, skip: Names) -> None:
        if not isinstance(guard, Guard):
            raise ConfigError("an adapter takes a guard, as made by client.guard(policy)")
        self._guard = guard
        self._only = None if only is None else _names(only)
        self._skip = _names(skip)
        if self._only == set():
            raise ConfigError("only= is empty, so nothing would be guarded; leave it out for all")

    def covers(self, *names: str) -> bool:
        """Whether to guard the tool that goes by these names."""
        chosen = self._only is None or not self._only.isdisjoint(names)
        return chosen and self._skip.isdisjoint(names)

    def skips(self, name: str) -> bool:
        return name in self._skip

    def decide(self, call: Call) -> Permit:
        with _refusing():
            return Permit(**vars(self._guard._decide(*self._request(call))), call=call)

    async def decide_async(self, call: Call) -> Permit:
        with _refusing():
            execution = await self._guard._decide_async(*self._request(call))
            return Permit(**vars(execution), call=call)

    def ask(self, call: Call, timeout: float) -> Permit:
        """For a caller that may `wait` some more, and withdraws the decision itself."""
        steps = self._guard._steps
        with _refusing():
            decision = steps.ask(self._guard._request(*self._request(call)))
        with suppress(SignoffError):  # The caller must learn of it, and its own wait will say why.
            decision = steps.wait(decision, timeout)
        return Permit(steps, decision, call=call)

    async def wait(self, permit: Permit, timeout: float) -> Permit:
        """A copy, with its decision once that has ended, or as it is after so many seconds."""
        with _refusing():
            return replace(permit, decision=await permit.steps.wait_async(permit.decision, timeout))

    def withdraw(self, permit: Permit) -> None:
        with _refusing():
            permit.steps.backend.cancel(permit.decision.id)

    def _request(self, call: Call) -> tuple[Json, Json]:
        action, fields = call.request
        if call.run not in (None, "") and "run" not in self._guard._fields:
            fields["run"] = run_name(call.run)
        return action, fields


def _names(names: Names) -> set[str]:
    found = {names} if isinstance(names, str) else set(names)
    if not all(isinstance(name, str) for name in found):
        raise ConfigError("only= and skip= take the names of tools, not the tools themselves")
    return found


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except NotApproved as error:
        raise Refused(str(error)) from None
    except Conflict:  # The key is taken, by a request that differs from this one.
        raise Refused(
            "An earlier attempt already submitted this call and may have run it, "
            "so it was not run again. Do not repeat it."
        ) from None
    except SignoffError as error:
        log.warning("tool call not run", error=str(error))
        raise Refused.because(error) from None
