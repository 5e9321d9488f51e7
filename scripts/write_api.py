"""Rewrites the signatures in docs/api.md from the code. The sentences there are written by hand.

To add a name, give it a `###` heading and a sentence under its module's `##` heading, and run this.
"""

import dataclasses
import enum
import importlib
import inspect
import pkgutil
import re
import textwrap
import typing
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import BaseModel

import signoff
import signoff.integrations

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
_MODULE = re.compile(r"(?m)^## .*`(signoff[\w.]*)`$")
_SPECIAL = ("__call__", "__getitem__")
_MANAGERS = {"__enter__": "with", "__aenter__": "async with"}


class Text(str):
    """Stands in a signature as it is, without quotes."""

    def __repr__(self) -> str:
        return str(self)


def public_names() -> list[str]:
    found = pkgutil.iter_modules(signoff.integrations.__path__, "signoff.integrations.")
    # The packages there are the gateway and the hooks, which are commands.
    adapters = (one.name for one in found if "._" not in one.name and not one.ispkg)
    modules = ["signoff", "signoff.testing", *adapters]
    return sorted(f"{m}.{name}" for m in modules for name in importlib.import_module(m).__all__)


def default(value: object) -> object:
    """Only plain values are spelled out: others' reprs are long, or differ between Pythons."""
    if isinstance(value, enum.Enum):
        return value.value
    plain = value is None or isinstance(value, str | int | float | tuple)
    return value if plain or value is inspect.Parameter.empty else Text("...")


def parameters(function: Any) -> str:
    given = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty, default=default(p.default)) for p in given]
    return str(inspect.Signature([p for p in bare if p.name != "self"]))


def fields(model: type[BaseModel]) -> str:
    """A model's own signature says nothing until the model has been used."""
    named = (
        name if field.is_required() else f"{name}={default(field.default)!r}"
        for name, field in model.model_fields.items()
    )
    return f"(*, {', '.join(named)})"


def call(name: str, function: Any) -> str:
    return "async " * inspect.iscoroutinefunction(function) + name + parameters(function)


def constructor(cls: type) -> str:
    if issubclass(cls, enum.Enum):
        return ": " + ", ".join(f"{one.name}={one.value!r}" for one in cls)
    if issubclass(cls, BaseModel):
        return fields(cls)
    if typing.is_typeddict(cls):
        return f"(*, {', '.join(f'{key}=...' for key in cls.__annotations__)})"
    if typing.Protocol in cls.__bases__:
        return ", a protocol"
    if issubclass(cls, Exception):
        takes = parameters(cls) if inspect.isfunction(cls.__init__) else ""
        return f"{takes}, a kind of {' and '.join(base.__name__ for base in cls.__bases__)}"
    return parameters(cls)


def members(cls: type) -> Iterator[str]:
    """What Signoff's own classes define, inherited or not. Libraries document their bases."""
    ours = [base for base in cls.__mro__ if base.__module__.startswith("signoff")]
    names = dict.fromkeys(name for base in ours for name in vars(base))
    taken = (
        [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    )
    properties = []
    for name in names:
        if name in taken or (name.startswith(("_", "model_")) and name not in _SPECIAL):
            continue
        if isinstance(inspect.getattr_static(cls, name), property | cached_property):
            properties.append(name)
        elif inspect.isroutine(method := getattr(cls, name)):
            yield call(name, method)
    if properties:
        yield f"properties: {', '.join(properties)}"
    yield from (f"works in `{word}`" for name, word in _MANAGERS.items() if name in names)


def wrapped(line: str, indent: int) -> str:
    margins = {"initial_indent": " " * indent, "subsequent_indent": " " * (indent + 8)}
    return textwrap.fill(line, 92, break_on_hyphens=False, **margins) + "\n"


def signature(module: str, name: str) -> str:
    thing = getattr(importlib.import_module(module), name)
    if kinds := typing.get_args(thing):
        return wrapped(f"{name} = {' | '.join(kind.__name__ for kind in kinds)}", 0)
    if thing.__name__ != name:
        return wrapped(f"{name} = {thing.__name__}", 0)
    if not inspect.isclass(thing):
        return wrapped(call(name, thing), 0)
    inside = "".join(wrapped(line, 4) for line in members(thing))
    return wrapped(f"class {name}{constructor(thing)}", 0) + inside


def rewritten(page: str) -> str:
    """Raises ValueError unless the page has exactly the public names, each with its sentence."""
    parts, module, listed = re.split(r"(?m)^(?=###? )", page), "", []
    for place, part in enumerate(parts):
        if heading := _MODULE.match(part):
            module = heading[1]
        elif part.startswith("### "):
            name, _, rest = part.removeprefix("### ").partition("\n")
            if not (words := re.sub(r"(?ms)^```text\n.*?^```\n", "", rest).strip()):
                raise ValueError(f"say in {PAGE.name} what {name} is for")
            listed.append(f"{module}.{name}")
            if listed[-1] in public_names():
                parts[place] = f"### {name}\n\n{words}\n\n```text\n{signature(module, name)}```\n\n"
    if sorted(listed) != public_names():
        missing = [name for name in public_names() if name not in listed]
        extra = [name for name in listed if listed.count(name) > public_names().count(name)]
        raise ValueError(f"{PAGE.name} lacks {missing} and should not have {extra}")
    return "".join(parts).rstrip() + "\n"


if __name__ == "__main__":
    PAGE.write_text(rewritten(PAGE.read_text()))
