"""Reads `signoff.yaml`. Every error names the file, the line, the key and the fix."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, SequenceNode

from signoff.errors import ConfigError
from signoff.policies.policy import Policy
from signoff.schemas.base import dotted, locate
from signoff.schemas.config import ConfigSpec


def load_policies(path: str | Path = "signoff.yaml") -> dict[str, Policy]:
    """The policies in a configuration file, by name. Modules beside it become importable."""
    path = Path(path)
    try:
        spec = ConfigSpec.model_validate(read_yaml(path) or {})
    except ValidationError as error:
        raise misconfigured(path, error) from None
    if (folder := str(path.resolve().parent)) not in sys.path:
        sys.path.append(folder)
    policies = {}
    for name, policy in spec.policies.items():
        try:
            policies[name] = Policy(**dict(policy), name=name, roles=spec.roles, people=spec.people)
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
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ConfigError(f"{path}{line}: not valid YAML: {error.problem}") from None
    except (YAMLError, ValueError, RecursionError) as error:
        problem = str(error).splitlines()[0]
        raise ConfigError(f"{path}: not readable as YAML in UTF-8: {problem}") from None


def misconfigured(path: Path, error: ValidationError, *within: str) -> ConfigError:
    place, problem = locate(error.errors()[0])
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
