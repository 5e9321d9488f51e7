"""Lists all that is public in whichever Signoff is imported, a line for each thing.

    python -m tests.release.surface REDIS_URL > tests/fixtures/surface-COMMIT.txt

A line may be added by a later version, and may never go.
"""

import asyncio
import enum
import importlib
import inspect
import pkgutil
import sys
from contextlib import closing
from inspect import Parameter

import httpx2
from prometheus_client.parser import text_string_to_metric_families
from pydantic import BaseModel
from typer.main import get_command

import signoff
import signoff.integrations
from signoff.api.server import create_app
from signoff.cli import app
from signoff.schemas.config import ConfigSpec
from signoff.schemas.record import QUEUES
from signoff.settings import Settings
from signoff.store.messages import task_name

_PROTOCOLS = ("__call__", "__enter__", "__aenter__", "__iter__", "__len__", "__getitem__")


def _parameters(path, function):
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # A built-in exception's.
        return
    yield f"call {path}{' awaited' * inspect.iscoroutinefunction(function)}"
    for place, one in enumerate(p for p in parameters if p.name not in ("self", "cls")):
        if one.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
            yield f"takes {path}({one.kind.description})"
            continue
        if one.kind is not Parameter.KEYWORD_ONLY:
            yield f"takes {path}({one.name} in place {place})"
        if one.kind is not Parameter.POSITIONAL_ONLY:
            yield f"takes {path}({one.name}=)"
        if one.default is one.empty:
            yield f"needs {path}({one.name})"


def _members(path, cls):
    for base in cls.__mro__[1:]:
        if base.__name__ in signoff.__all__ or issubclass(base, BaseException):
            yield f"base {path} {base.__name__}"
    if issubclass(cls, enum.Enum):
        yield from (f"member {path}.{one.name} {one.value}" for one in cls)
    elif issubclass(cls, BaseModel):  # Its signature says nothing until it has been used.
        yield f"call {path}"
        for name, field in cls.model_fields.items():
            yield from (f"name {path}.{name}", *[f"needs {path}({name})"] * field.is_required())
    else:
        yield from _parameters(path, cls)
    for base in cls.__mro__:
        for name in vars(base) if base.__module__.startswith("signoff") else ():
            if name in _PROTOCOLS or not name.startswith(("_", "model_")):
                yield f"name {path}.{name}"
                if inspect.isroutine(member := getattr(cls, name, None)) and callable(member):
                    yield from _parameters(f"{path}.{name}", member)


def names():
    adapters = pkgutil.iter_modules(signoff.integrations.__path__, "signoff.integrations.")
    public = [one.name for one in adapters if "._" not in one.name]
    for module in map(importlib.import_module, ["signoff", "signoff.testing", *public]):
        for name in getattr(module, "__all__", ()):
            path, thing = f"{module.__name__}.{name}", getattr(module, name)
            yield f"name {path}"
            if inspect.isclass(thing):
                yield from _members(path, thing)
            elif inspect.isfunction(thing):
                yield from _parameters(path, thing)


def commands(command=None, path="signoff"):
    command = command or get_command(app)
    yield f"command {path}"
    arguments = [one for one in command.params if one.param_type_name == "argument"]
    for one in command.params:
        words = [f"#{arguments.index(one)}"] if one in arguments else one.opts + one.secondary_opts
        yield from (f"flag {path}({word})" for word in words)
        if one.required:
            yield f"needs {path}({words[0]})"
    for name in command.list_commands(None) if hasattr(command, "list_commands") else ():
        yield from commands(command.get_command(None, name), f"{path} {name}")


def _keys(schema, root, path):
    if "$ref" in schema:
        schema = root["$defs"][schema["$ref"].rpartition("/")[2]]
    for name, part in schema.get("properties", {}).items():
        yield f"key {path}.{name}"
        yield from _keys(part, root, f"{path}.{name}")
    yield from (f"value {path} {value}" for value in schema.get("enum", ()))
    for part in (*schema.get("anyOf", ()), schema.get("items"), schema.get("additionalProperties")):
        if isinstance(part, dict):
            yield from _keys(part, root, path)


def configuration():
    schema = ConfigSpec.model_json_schema()
    yield from _keys(schema, schema, "signoff.yaml")
    for name, field in Settings.model_fields.items():
        yield f"variable {field.validation_alias or f'SIGNOFF_{name.upper()}'}"


async def _metrics(server):
    transport = httpx2.ASGITransport(server)
    async with httpx2.AsyncClient(transport=transport, base_url="http://127.0.0.1") as http:
        return (await http.get("/metrics")).text


def metrics(server):
    for family in text_string_to_metric_families(asyncio.run(_metrics(server))):
        yield f"metric {family.name} {family.type}"
        yield from (f"label {one.name} {label}" for one in family.samples for label in one.labels)


def routes(server):
    described = server.openapi()
    for path, methods in described["paths"].items():
        for method, route in methods.items():
            yield f"route {method.upper()} {path}"
            yield from (f"query {path} {one['name']}" for one in route.get("parameters", ()))
    for name, model in described["components"]["schemas"].items():
        if name.endswith("Body"):
            yield from (f"body {name}.{key}" for key in model["properties"])


def surface(redis_url):
    server = create_app(Settings(redis_url=redis_url))
    tasks = (f"task {task_name(queue)} on {queue}" for queue in QUEUES)
    with closing(server.state.store):
        served = [*routes(server), *metrics(server)]
    return sorted({*names(), *commands(), *configuration(), *served, *tasks})


def broken(pinned, today):
    """What has gone, and what a released call would have to start passing."""
    gone = [line for line in pinned if line not in today and not line.startswith("needs ")]
    known = {line.split(" ", 1)[1].removesuffix(" awaited") for line in pinned}
    demands = (line for line in today if line.startswith("needs ") and line not in pinned)
    return gone + [line for line in demands if line[6:].partition("(")[0] in known]


if __name__ == "__main__":
    print("\n".join(surface(sys.argv[1])))
