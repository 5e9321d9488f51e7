"""A Python function as an option, its calls as actions, and approved actions as calls again."""

import asyncio
import dataclasses
import inspect
import re
import sys
from collections.abc import (
    AsyncGenerator,
    Awaitable,
    Callable,
    Generator,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from inspect import Parameter
from types import SimpleNamespace
from typing import Annotated, Any, Self, get_type_hints

from pydantic import BaseModel, PydanticSchemaGenerationError, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_jsonable_python

from signoff.client.functions.bound import bound_values, unwrap
from signoff.client.functions.reader import DEEPEST, SECRET
from signoff.client.functions.showing import show
from signoff.errors import ConfigError, InvalidAction
from signoff.schemas.actions import Action, Option
from signoff.schemas.base import dotted, locate
from signoff.schemas.request import read
from signoff.schemas.values import dumps, plain, same

Values = dict[str, Any]
"""A call's Python objects by name. `*args` is one list, and `**kwargs` are named one by one."""

_LAZY = (Generator, AsyncGenerator, map, filter, type(iter(int, 0)))
_SECTION = re.compile(r"^(?:(?:Args|Arguments|Parameters):$|:param )", re.MULTILINE)


def as_json(value: Any, _within: tuple[int, ...] = ()) -> Any:
    """Any value as JSON data, as it presents itself. An approver gets `show` instead.

    Decimals stay exact numbers, and what has no JSON form is text.
    """
    if len(_within) < DEEPEST and id(value) not in _within:
        inner = partial(as_json, _within=(*_within, id(value)))
        if isinstance(value, BaseModel):
            return inner(value.model_dump(by_alias=True, round_trip=True, warnings=False))
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return {f.name: inner(getattr(value, f.name)) for f in dataclasses.fields(value)}
        if isinstance(value, Mapping):
            return {str(inner(key)): inner(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [inner(item) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(map(inner, value), key=repr)
        with suppress(ValueError):
            return plain(value)
        if not isinstance(value, Iterator):  # Reading one would use it up.
            with suppress(ValueError):
                return plain(to_jsonable_python(value))
    return (value if isinstance(value, str) else repr(value)).encode(errors="replace").decode()


def finished(result: Any) -> Any:
    """A call's result, unless its work is yet to be done: that would be after its outcome."""
    if isinstance(result, Awaitable) and not asyncio.isfuture(result):
        if inspect.iscoroutine(result):
            result.close()
        raise ConfigError("the call returned a coroutine; guard an `async def` that awaits it")
    return _eager(result)


def _is_lazy(result: Any) -> bool:
    if type(result) in (enumerate, zip):  # Over lists, their work is done.
        return any(map(_is_lazy, result.__reduce__()[1]))
    managed = type(result).__module__ == "contextlib" and hasattr(result, "gen")
    return managed or isinstance(result, _LAZY) or type(result).__module__ == "itertools"


def _eager(result: Any) -> Any:
    if _is_lazy(result):
        raise ConfigError(
            "the call returned a generator, which does its work after it returns; return a list"
        )
    return result


class _Schemas(GenerateJsonSchema):
    def decimal_schema(self, schema: Any) -> Any:
        """Pydantic would also take text, which a rule cannot compare with a limit."""
        return next(s for s in super().decimal_schema(schema)["anyOf"] if s["type"] == "number")

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Any:
        return {}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


@dataclass(frozen=True)
class Tool:
    """To govern a call: `values = bind(args, kwargs)`, decide `action(values)`, and then
    `call(read(decision.action, values))`.
    """

    function: Callable[..., Any]
    option: Option
    signature: inspect.Signature
    _types: dict[str, TypeAdapter[Any]]

    @classmethod
    def of(cls, function: Callable[..., Any], name: str | None = None) -> Self:
        named = function
        while isinstance(named, partial):
            named = named.func
        inner = unwrap(function)
        name = name or str(getattr(named, "__name__", type(named).__name__))
        if not callable(function) or name.startswith("<"):
            raise ConfigError("a tool must be a function with a name; or give tools as a dict")
        given = inspect.signature(function).parameters.values()
        free = (p for p in given if p.name not in inner.keywords)
        parameters = [_resolved(p, inner.function, name) for p in free]
        types = {p.name: _adapter(p.annotation) for p in parameters}
        text = inspect.getdoc(named) or ""
        description = _SECTION.split(text, maxsplit=1)[0]
        schema = _schema(parameters, types, text[len(description) :])
        option = read(
            Option, {"name": name, "description": description.strip(), "parameters": schema}
        )
        # A required Field may follow a default, which only this flag lets a signature say.
        signature = inspect.Signature(parameters, __validate_parameters__=False)
        return cls(function, option, signature, types)

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Values:
        """Name every argument, defaults included. Raises TypeError, as the call itself would."""
        bound = self.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        values = {name: _made(value) for name, value in bound.arguments.items()}
        extra = values.pop(self._rest, {})
        if twice := values.keys() & extra.keys():
            raise TypeError(f"{self.option.name}() got two arguments named {twice.pop()!r}")
        return {**values, **extra}

    def action(self, values: Values) -> Action:
        shown = {name: show(value, name, private=False) for name, value in values.items()}
        return read(Action, {"name": self.option.name, "arguments": shown})

    def bound(self) -> dict[str, Any]:
        """What the function brings with it, as it is now. It is no part of the planner's option."""
        home = getattr(unwrap(self.function).function, "__module__", None)
        return bound_values(self.function, home or "")

    def rebuilds(self, name: str, value: Any, shown: Any) -> bool:
        """Whether what is shown of an argument is enough to make it again, as an edit must."""
        sentinel = type(value) is object
        if sentinel or (same(shown, as_json(value)) and SECRET not in dumps(shown)):
            return True
        with suppress(Exception):  # The user's validators and comparisons may raise anything.
            adapter = self._types.get(name) or self._types[self._rest]
            return bool(adapter.validate_python(shown, strict=False) == value)
        return False

    def read(self, action: Action, given: Values | None = None) -> Values:
        """The action's arguments as their declared types, with defaults, or InvalidAction.

        An argument that still equals its object in `given` is that very object.
        """
        declared = {n: p for n, p in self.signature.parameters.items() if n != self._rest}
        defaults = {n: _made(p.default) for n, p in declared.items() if p.default is not p.empty}
        objects, values = defaults | (given or {}), {}
        for name, value in plain(action.arguments).items():
            if name in objects and any(
                same(value, show(objects[name], name, private=private)) for private in (False, True)
            ):
                values[name] = objects[name]
                continue
            adapter = self._types.get(name if name in declared else self._rest)
            if adapter is None or name in unwrap(self.function).keywords:
                raise InvalidAction(f"{name} is not a known argument", field=name)
            try:
                values[name] = adapter.validate_python(value, strict=False)
            except ValidationError as error:
                path, problem = locate(error.errors()[0])
                raise InvalidAction(f"{dotted([name, *path])}: {problem}", field=name) from None
            # A planner cannot set what a model excludes. An edit can, since it was shown that.
            made = show(values[name], name) if given else as_json(values[name])
            if lost := next(_lost(value, made, [name]), None):
                raise InvalidAction(f"{lost} is not a field that can be set", field=name)
        return values | {name: value for name, value in defaults.items() if name not in values}

    def call(self, values: Values) -> Any:
        """What the function returns, which for an async one is still to be awaited."""
        args, kwargs = [], dict(values)
        for name, parameter in self.signature.parameters.items():
            if parameter.kind is Parameter.VAR_POSITIONAL:
                args.extend(kwargs.pop(name, ()))
            elif parameter.kind < Parameter.VAR_POSITIONAL:
                args.append(kwargs.pop(name))
        return _eager(self.function(*args, **kwargs))

    @property
    def _rest(self) -> str:
        """The name of `**kwargs`, if there is one."""
        parameters = self.signature.parameters.values()
        return next((p.name for p in parameters if p.kind is p.VAR_KEYWORD), "")


def _lost(given: Any, shown: Any, path: list[str | int]) -> Iterator[str]:
    """Fields that conversion hides, as `Field(exclude=True)` does: they would run ungoverned."""
    if isinstance(given, dict) and isinstance(shown, dict):
        for key, item in given.items():
            if key not in shown or (key.startswith("_") and not same(item, shown[key])):
                yield dotted([*path, key])
            else:
                yield from _lost(item, shown[key], [*path, key])
    elif isinstance(given, list) and isinstance(shown, list):
        for index, (item, other) in enumerate(zip(given, shown, strict=False)):
            yield from _lost(item, other, [*path, index])


def _resolved(parameter: Parameter, function: Any, tool: str) -> Parameter:
    """With its real type, and without a default that is only a required pydantic Field."""
    hint = Any if parameter.annotation is parameter.empty else parameter.annotation
    module = sys.modules.get(getattr(function, "__module__", ""))
    names = getattr(function, "__globals__", None) or getattr(module, "__dict__", {})
    try:
        # One at a time, so that a return type imported only for type checkers does no harm.
        holder = SimpleNamespace(__annotations__={"hint": hint})
        hint = get_type_hints(holder, names, include_extras=True)["hint"]
    except NameError as error:
        why = f"the type of {parameter.name} in {tool}() must exist at run time: {error}"
        raise ConfigError(why) from None
    default = parameter.default
    if isinstance(field := default, FieldInfo):
        hint = Annotated[hint, field]
        default = parameter.empty if field.is_required() else field
    if parameter.kind is parameter.VAR_POSITIONAL:
        hint = list[hint]  # type: ignore[valid-type]
    return parameter.replace(annotation=hint, default=default)


def _made(default: Any) -> Any:
    """A Field's factory runs for every call."""
    is_field = isinstance(default, FieldInfo)
    return default.get_default(call_default_factory=True) if is_field else default


def _adapter(hint: Any) -> TypeAdapter[Any]:
    try:
        return TypeAdapter(hint)
    except PydanticSchemaGenerationError:
        return TypeAdapter(hint, config={"arbitrary_types_allowed": True})


def _schema(
    parameters: list[Parameter], types: dict[str, TypeAdapter[Any]], notes: str
) -> dict[str, Any]:
    parts, shared = TypeAdapter.json_schemas(
        [(name, "validation", adapter) for name, adapter in types.items()],
        schema_generator=_Schemas,
    )
    schema = {"type": "object", "properties": {}, "required": [], **shared}
    schema["additionalProperties"] = False
    for parameter in parameters:
        name, part = parameter.name, parts[parameter.name, "validation"]
        if parameter.kind is parameter.VAR_KEYWORD:
            schema["additionalProperties"] = part or True
            continue
        if parameter.default is not parameter.empty:
            default = show(_made(parameter.default), name, private=False)
            try:
                types[name].validate_python(default, strict=False)
            except ValidationError:  # `limit: int = None`, or a sentinel.
                own = {"type": "null"} if default is None else {"const": default}
                part = {"anyOf": [part, own]}
            part["default"] = default
        elif parameter.kind is not parameter.VAR_POSITIONAL:
            schema["required"].append(name)
        # Google's style or Sphinx's, with any lines that are indented further.
        pattern = rf"^( *)(?::param (?:\S+ )?)?\**{name}(?: \(.*?\))?: *(.*(?:\n\1 +\S.*)*)"
        if note := re.search(pattern, notes, re.MULTILINE):
            part.setdefault("description", " ".join(note[2].split()))
        schema["properties"][name] = part
    return schema
