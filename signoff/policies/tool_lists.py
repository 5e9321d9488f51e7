"""Reads a file of tools, in any spelling that a request's options may have."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from pydantic import ValidationError

from signoff.errors import InvalidRequest
from signoff.policies.config import Finding
from signoff.schemas.actions import ActionSpace, Option
from signoff.schemas.base import dotted, locate
from signoff.schemas.parameters import flaw
from signoff.schemas.values import parse

_SHAPES = 'give a JSON list of tools, or an object that has one under "tools"'


def read_tools(path: Path) -> list[Option]:
    try:
        data = parse(path.read_text(encoding="utf-8"))
    except OSError as error:
        raise InvalidRequest(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InvalidRequest(f"{path}: this is not UTF-8 text; save the file as UTF-8") from None
    except InvalidRequest as error:
        raise InvalidRequest(f"{path}: {error}; {_SHAPES}") from None
    if isinstance(data, dict):  # An MCP server's whole reply, or a request to a model or to us.
        data = data.get("result") or data.get("action_space") or data
    if isinstance(data, dict):
        data = data.get("tools", data.get("options", data))
    try:
        space = ActionSpace.model_validate({"options": data} if isinstance(data, list) else data)
    except ValidationError as error:
        place, problem = locate(error.errors()[0])
        if isinstance(data, list):
            problem = f"{dotted(('tools', *place[1:]))}: {problem}"
        raise InvalidRequest(f"{path}: {problem if isinstance(data, list) else _SHAPES}") from None
    offered = {option.name for option in space.options}
    blocked = [Option(name=one.name) for one in space.blocked if one.name not in offered]
    if not (offered or blocked):
        raise InvalidRequest(f"{path} lists no tools; {_SHAPES}")
    return [*space.options, *blocked]


def unchecked(path: Path, tools: Sequence[Option]) -> Iterator[Finding]:
    for tool in tools:
        if why := flaw(tool.parameters):
            message = f"this tool would be blocked, and its arguments are not checked: {why}"
            yield Finding(str(path), message, key=tool.name, level="warning")
