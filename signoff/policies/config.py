"""Reads `signoff.yaml`. Every error names the file, the line, the key and the fix."""

import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.constructor import ConstructorError, SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.reader import ReaderError
from ruamel.yaml.tokens import TagToken

from signoff.errors import ConfigError
from signoff.policies import config_webhooks
from signoff.policies.policy import Policy
from signoff.schemas.base import dotted, locate
from signoff.schemas.config import ConfigSpec, quotable, without_extensions
from signoff.schemas.inheritance import Lineage, resolve
from signoff.schemas.inheritance import Place as Place
from signoff.schemas.inheritance import Problem as Problem

_FIXES = {
    "duplicate key": "keep one",
    " a tag": "put the whole value in single quotes",
    "'\\t'": "indent with spaces, not tabs",
    "'`'": "remove the ``` lines, which are Markdown",
    "another document": "remove the --- line",
    "end of stream": "close the quote",
    "<block mapping start>": "indent it like the keys beside it",
    "flow": "close the bracket, and quote any text that holds a comma, a colon or a bracket",
}
_MERGE = "tag:yaml.org,2002:merge"
_PASTED_SPACE = re.compile(r"[ -]*(\w+:)?\xa0")
_USUAL_FIX = "check the indentation, and put the whole value in single quotes"


@dataclass(frozen=True)
class Finding:
    """Something wrong in a file that a person wrote."""

    file: str
    message: str
    line: int | None = None
    key: str = ""
    level: Literal["error", "warning"] = "error"

    def __str__(self) -> str:
        where = f"{self.file}, line {self.line}" if self.line else self.file
        return ": ".join(filter(None, (where, self.key, self.message)))


class BadFile(ConfigError):
    """Its arguments are the findings, of which the first is its message."""

    def __str__(self) -> str:
        return str(self.args[0])


def load_policies(path: str | Path = "signoff.yaml") -> dict[str, Policy]:
    """The policies in a configuration file, by name. Modules beside it become importable."""
    return policies_in(Path(path), read_spec(Path(path)))


@dataclass(frozen=True)
class Load:
    """A file as it was read. It pickles, and a call builds its policies in any process."""

    path: Path
    spec: ConfigSpec

    def __call__(self) -> dict[str, Policy]:
        return policies_in(self.path, self.spec)

    def check_environment(self) -> None:
        """Raises BadFile unless this process could call every webhook."""
        webhooks = self.spec.webhooks
        problems = [*config_webhooks.unset(webhooks)]
        problems += config_webhooks.mistakes(webhooks, environment=True)
        if problems:
            raise BadFile(*point_at(self.path, problems))


def loader(path: Path) -> Load:
    return Load(path, read_spec(path))


def policies_in(path: Path, spec: ConfigSpec) -> dict[str, Policy]:
    policies, problems = build_policies(path, spec)
    if problems:
        raise BadFile(*point_at(path, spec._lineage.as_written(problems)))
    return policies


def read_spec(path: Path) -> ConfigSpec:
    """The file with its policies whole and its shape checked, but not yet what it refers to."""
    data = read_yaml(path)
    if data is None:
        raise BadFile(Finding(str(path), "the file is empty; it needs at least `policies`"))
    # Taken as left out, an unfinished `deny:` or `role:` would quietly loosen its rule.
    blank = "has no value; give it one or remove it (a value that starts with # needs quotes)"
    data = without_extensions(data) if isinstance(data, dict) else data
    problems = dict.fromkeys(filter(quotable, _blanks(data)), blank)
    lineage, wrong = Lineage(), list[Problem]()
    if isinstance(data, dict) and isinstance(data.get("policies"), dict):
        data["policies"], lineage, wrong = resolve(data["policies"])
    try:
        spec = ConfigSpec.model_validate(data)
        wrong += config_webhooks.mistakes(spec.webhooks, environment=False)
    except ValidationError as error:
        wrong += lineage.as_written(problems_in(error))
    for place, problem in wrong:
        problems.setdefault(place, problem)
    if problems:
        raise BadFile(*point_at(path, problems.items()))
    spec._lineage = lineage
    return spec


def build_policies(path: Path, spec: ConfigSpec) -> tuple[dict[str, Policy], list[Problem]]:
    """The policies that can be built, and the first problem of each that cannot."""
    if (folder := str(path.resolve().parent)) not in sys.path:
        sys.path.append(folder)
    policies: dict[str, Policy] = {}
    problems: list[Problem] = []
    for name, policy in spec.policies.items():
        given = {key: getattr(policy, key) for key in policy.model_fields_set}
        try:
            policies[name] = Policy(**given, name=name, roles=spec.roles, people=spec.people)
        except ValidationError as error:
            for place, problem in problems_in(error):
                shared = place[:1] == ("people",)
                problems.append((place if shared else ("policies", name, *place), problem))
    return policies, problems


def read_yaml(path: Path, constructor: type[SafeConstructor] = SafeConstructor) -> Any:
    yaml, line = YAML(typ="safe", pure=True), None
    yaml.Constructor = constructor
    try:
        text = path.read_bytes()
        _refuse_tags(text)
        _refuse_repeats(yaml.compose(text), set())
        return yaml.load(text)
    except FileNotFoundError:
        problem = "no such file; `signoff init` writes one, and SIGNOFF_CONFIG says where it is"
    except OSError as error:
        problem = str(error.strerror)
    except MarkedYAMLError as error:
        raise BadFile(_syntax_error(path, error)) from None
    except ReaderError as error:
        line = path.read_bytes()[: error.position].count(b"\n") + 1
        problem = "a character is unreadable; save the file as plain text in UTF-8"
    except RecursionError:
        problem = "not valid YAML: it is nested too deeply"
    except (YAMLError, ValueError, KeyError, TypeError):
        problem = (
            "not valid YAML: a value looks like a date or has a !! tag, "
            "and cannot be read as one; put it in quotes"
        )
    raise BadFile(Finding(str(path), problem, line))


def _refuse_tags(text: bytes) -> None:
    """YAML would drop the `!` of `when: ! (…)`, and the rule would mean its opposite."""
    for token in YAML(typ="safe", pure=True).scan(text) if b"!" in text else ():
        if isinstance(token, TagToken):
            handle, name = token.value
            tag = f"tag:yaml.org,2002:{name}" if handle == "!!" else name
            if tag not in SafeConstructor.yaml_constructors and tag != _MERGE:
                problem = "an unquoted ! starts a tag"
                raise ConstructorError(problem=problem, problem_mark=token.start_mark)


def _refuse_repeats(node: Node | None, seen: set[int]) -> None:
    """The library does not look for them in a mapping that merges, or that is only merged."""
    if node is None or isinstance(node, ScalarNode) or id(node) in seen:
        return
    seen.add(id(node))
    keys = set()
    for item in node.value:
        key, child = item if isinstance(node, MappingNode) else (None, item)
        if isinstance(key, ScalarNode):
            if key.value in keys:
                problem = f'found duplicate key "{key.value}"'
                raise ConstructorError(problem=problem, problem_mark=key.start_mark)
            keys.add(key.value)
        _refuse_repeats(child, seen)


def _syntax_error(path: Path, error: MarkedYAMLError) -> Finding:
    # The library's message for a duplicate key goes on to quote both of its values.
    problem = str(error.problem).partition(" with value ")[0].removeprefix("but ")
    context = error.context or ""
    # A quote or a bracket that was left open is noticed only lines later.
    left_open = "quoted scalar" in context or "flow" in context
    mark = (error.context_mark if left_open else None) or error.problem_mark
    number = mark.line if mark else 0
    lines = path.read_bytes().decode(errors="replace").split("\n")
    line = "".join(lines[number : number + 1])
    key = re.match(r"\W*(\w[\w-]*):", line)
    fix = next((fix for sign, fix in _FIXES.items() if sign in problem + context), _USUAL_FIX)
    for earlier in range(max(0, number - 1), min(number + 1, len(lines))):
        if _PASTED_SPACE.match(lines[earlier]):  # It too may be noticed only a line later.
            return Finding(str(path), "has a no-break space; retype its spaces", earlier + 1)
    message = f"not valid YAML: {problem}; {fix}"
    return Finding(str(path), message, number + 1, key[1] if key else "")


def _blanks(data: Any, place: Place = ()) -> Iterator[Place]:
    """The keys that have no value."""
    if data is None:
        yield place
    elif isinstance(data, dict | list) and len(place) < 8:  # An alias can contain itself.
        for step, child in data.items() if isinstance(data, dict) else enumerate(data):
            yield from _blanks(child, (*place, step))


def problems_in(error: ValidationError) -> Iterator[Problem]:
    for details in error.errors():
        place, problem = locate(details)
        if details["type"] == "string_type":  # YAML reads a bare 404 or true as no text.
            problem += "; put it in quotes"
        elif details["type"] in ("int_type", "float_type") and isinstance(details["input"], str):
            problem += "; write a number, without quotes"
        yield place, problem


def point_at(path: Path, problems: Iterable[Problem]) -> list[Finding]:
    """Give each problem the line of its key, or of the nearest key that exists."""
    root = YAML(typ="safe", pure=True).compose(path.read_bytes())
    return [
        Finding(str(path), problem, _line(root, place), dotted(place) or "the file")
        for place, problem in problems
    ]


def _line(node: Node | None, place: Place) -> int:
    line = 0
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
    return line + 1
