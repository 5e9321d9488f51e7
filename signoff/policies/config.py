"""Reads `signoff.yaml`. Every error names the file, the line, the key and the fix."""

import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, SequenceNode
from ruamel.yaml.reader import ReaderError

from signoff.errors import ConfigError
from signoff.policies.policy import Policy
from signoff.schemas.base import dotted, locate
from signoff.schemas.config import ConfigSpec

_FIXES = {
    "duplicate key": "keep one",
    "'\\t'": "indent with spaces, not tabs",
    "another document": "remove the --- line",
    "end of stream": "close the quote",
    "<block mapping start>": "indent it like the keys beside it",
    "flow": "close the bracket, and quote any text that holds a comma, a colon or a bracket",
}
_USUAL_FIX = "check the indentation, and put the whole value in single quotes"


def load_policies(path: str | Path = "signoff.yaml") -> dict[str, Policy]:
    """The policies in a configuration file, by name. Modules beside it become importable."""
    path = Path(path)
    data = read_yaml(path)
    # Taken as left out, an unfinished `deny:` or `role:` would quietly loosen its rule.
    if place := next(_blanks(data), None):
        problem = "has no value; give it one or remove it (a value that starts with # needs quotes)"
        raise ConfigError(point_at(path, place, problem))
    try:
        spec = ConfigSpec.model_validate(data or {})
    except ValidationError as error:
        raise misconfigured(path, error) from None
    if (folder := str(path.resolve().parent)) not in sys.path:
        sys.path.append(folder)
    policies = {}
    for name, policy in spec.policies.items():
        given = {key: getattr(policy, key) for key in policy.model_fields_set}
        try:
            policies[name] = Policy(**given, name=name, roles=spec.roles, people=spec.people)
        except ValidationError as error:
            raise misconfigured(path, error, "policies", name) from None
    return policies


def read_yaml(path: Path) -> Any:
    try:
        return YAML(typ="safe", pure=True).load(path.read_bytes())
    except FileNotFoundError:
        raise ConfigError(
            f"{path}: no such file; `signoff init` writes one, and SIGNOFF_CONFIG says where it is"
        ) from None
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    except MarkedYAMLError as error:
        raise ConfigError(_syntax_error(path, error)) from None
    except ReaderError as error:
        line = path.read_bytes()[: error.position].count(b"\n") + 1
        raise ConfigError(
            f"{path}, line {line}: a character is unreadable; save the file as plain text in UTF-8"
        ) from None
    except RecursionError:
        raise ConfigError(f"{path}: not valid YAML: it is nested too deeply") from None
    except (YAMLError, ValueError, KeyError, TypeError):
        raise ConfigError(
            f"{path}: not valid YAML: a value looks like a date or has a !! tag, "
            "and cannot be read as one; put it in quotes"
        ) from None


def _syntax_error(path: Path, error: MarkedYAMLError) -> str:
    # The message for a duplicate key goes on to quote both of its values.
    problem = str(error.problem).partition(" with value ")[0].removeprefix("but ")
    context = error.context or ""
    # A quote or a bracket that was left open is noticed only lines later.
    left_open = "quoted scalar" in context or "flow" in context
    mark = (error.context_mark if left_open else None) or error.problem_mark
    number = mark.line if mark else 0
    line = b"".join(path.read_bytes().splitlines()[number : number + 1]).decode(errors="replace")
    key = re.match(r"\W*(\w[\w-]*):", line)
    fix = next((fix for sign, fix in _FIXES.items() if sign in problem + context), _USUAL_FIX)
    place = f"{path}, line {number + 1}: {f'{key[1]}: ' if key else ''}"
    return f"{place}not valid YAML: {problem}; {fix}"


def _blanks(data: Any, place: tuple[str | int, ...] = ()) -> Iterator[tuple[str | int, ...]]:
    """The keys that have no value."""
    if data is None:
        yield place
    elif isinstance(data, dict | list) and len(place) < 8:  # An alias can contain itself.
        for step, child in data.items() if isinstance(data, dict) else enumerate(data):
            yield from _blanks(child, (*place, step))


def misconfigured(path: Path, error: ValidationError, *within: str) -> ConfigError:
    place, problem = locate(error.errors()[0])
    if error.errors()[0]["type"] == "string_type":  # YAML reads a bare 404 or true as no text.
        problem += "; put it in quotes"
    shared = place[:1] == ("people",)
    return ConfigError(point_at(path, place if shared else (*within, *place), problem))


def point_at(path: Path, place: Sequence[str | int], problem: str) -> str:
    """A message about one key of a YAML file, with the line of the nearest key that exists."""
    node, line = YAML(typ="safe", pure=True).compose(path.read_bytes()), 0
    for step in place:
        if isinstance(node, MappingNode):
            found = [pair for pair in node.value if pair[0].value == str(step)]
        elif isinstance(node, SequenceNode) and isinstance(step, int):
            found = [(item, item) for item in node.value[step : step + 1]]
        else:
            found = []
        if not found:
            break
        line, node = found[0][0].start_mark.line, found[0][1]
    return f"{path}, line {line + 1}: {dotted(place) or 'the file'}: {problem}"
