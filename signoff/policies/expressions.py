"""CEL, the language of rules and checks."""

import math
import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import lru_cache
from itertools import product
from typing import TYPE_CHECKING, Any

from signoff.schemas.actions import Action, Option
from signoff.schemas.base import suggest
from signoff.schemas.request import Request

if TYPE_CHECKING:  # Imported where it is used: it is slow to load, and an agent never needs it.
    import cel

_VARIABLES = ("action", "facts", "entity_states", "agent")
_TYPES = {"int", "uint", "double", "bool", "string", "bytes", "list", "map", "null_type", "type"}
_BOUND = re.compile(r"\.\s*(?:all|exists|exists_one|existsOne|map|filter)\s*\(\s*(\w+)\s*,")
_FIELDS = ("name", "arguments", "persona")
_FIELD = re.compile(r"(?<![\w.])action\s*\.\s*(\w+)\b(?!\s*\()")
_TEXT = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|//.*""")
_CALL = re.compile(r"(\.?)\s*\b([A-Za-z_]\w*)\s*\(")
_STEP = re.compile(r"""\s*(?:\.\s*(\w+)\b(?!\s*\()|\[(?:"([^"\\]+)"|'([^'\\]+)'|(\d+))\])""")
_PATH = re.compile(rf"{_TEXT.pattern}|(?<![\w.])({'|'.join(_VARIABLES)})\b((?:{_STEP.pattern})*)")
_USUAL_FUNCTIONS = (
    *("contains", "startsWith", "endsWith", "matches", "size", "has", "all", "exists"),
    *("filter", "map", "int", "double", "string", "timestamp", "duration"),
)
# These notice that an option has no arguments yet, where other expressions break on it.
_SEES_ABSENCE = re.compile(
    r"has\s*\(\s*action\s*\.\s*arguments\s*\)"
    r"|(?<![\w.])action\b(?!\s*(?:\[|\.\s*(?:name|persona|arguments)\b))"
)


class Broken(Exception):
    """An expression gave neither true nor false."""


@lru_cache(maxsize=4096)
def compile_expression(source: str) -> "cel.Program":
    """Raises ValueError for bad syntax or a variable that will never exist."""
    import cel

    try:
        program = cel.compile(source)
    except ValueError as error:
        found = re.search(r"<input>:\d+:(\d+): (.*?)(?: expecting|\n|$)", str(error))
        detail = f" at column {found[1]} ({found[2]})" if found else ""
        raise ValueError(
            f"not valid CEL{detail}; write it like "
            """'action.name == "refund" && action.arguments.amount > 100'"""
        ) from None
    bound = _BOUND.findall(source)
    for name in program.variables():
        if name.isidentifier() and name not in {*_VARIABLES, *_TYPES, *bound}:
            known = suggest(name, _VARIABLES)
            raise ValueError(f"unknown variable {name!r}; {known}; text goes in quotes")
    for name in _FIELD.findall(_code(source)):
        if name not in _FIELDS and "action" not in bound:
            raise ValueError(f"an action has no {name!r}; {suggest(name, _FIELDS)}")
    return program


def unknown_calls(source: str) -> Iterator[str]:
    """A complaint about each call in a valid expression that can never work."""
    called = compile_expression(source).functions()
    for dot, name in dict.fromkeys(_CALL.findall(_code(source))):
        if name not in called or _exists(name, method=bool(dot)):  # Macros are not among them.
            continue
        if _exists(name, method=not dot):
            yield f"write {name}(x), not x.{name}()" if dot else f"write x.{name}(…), not {name}(x)"
        else:
            yield f"CEL has no function {name!r}; {suggest(name, _USUAL_FUNCTIONS)}"


@lru_cache(maxsize=256)
def _exists(name: str, *, method: bool) -> bool:
    """The library lists no functions, and calls one undefined even if only its types are wrong.

    So try it on every combination of the types that a rule can meet, with up to three operands.
    """
    import cel

    samples = ["1", 1, 1.0, True, b"1", None, [1], {"a": 1}, datetime.now(UTC), timedelta(1)]
    for count in range(method, 4):
        operands = "abc"[:count]
        call = cel.compile(f"{'a.' * method}{name}({', '.join(operands[method:])})")
        for values in product(samples, repeat=count):
            try:
                call.execute(dict(zip(operands, values, strict=True)))
            except Exception as error:
                if str(error).startswith("Undefined variable or function"):
                    continue
            return True
    return False


def paths_in(source: str) -> list[tuple[str | int, ...]]:
    """The values that an expression spells out, such as ("facts", "items", 0, "price")."""
    paths = (
        (found[1], *(a or b or c or int(d) for a, b, c, d in _STEP.findall(found[2])))
        for found in _PATH.finditer(source)
        if found[1]
    )
    return list(dict.fromkeys(paths))


def _code(source: str) -> str:
    return _TEXT.sub('""', source)


def _rounded(value: Any, toward: float) -> Any:
    """The value with each number that CEL cannot hold moved to the next double on one side."""
    if isinstance(value, dict):
        return {key: _rounded(item, toward) for key, item in value.items()}
    if isinstance(value, list):
        return [_rounded(item, toward) for item in value]
    if isinstance(value, Decimal) or (isinstance(value, int) and not -(2**63) <= value < 2**64):
        near = float(value)
        written = Decimal(repr(near))
        on_that_side = written >= value if toward > 0 else written <= value
        return near if on_that_side else math.nextafter(near, toward)
    return value


def _readings(value: dict[str, Any]) -> list[dict[str, Any]]:
    """Nearly always one. With two, an expression has an answer only if they agree."""
    low, high = _rounded(value, -math.inf), _rounded(value, math.inf)
    return [low] if low == high else [low, high]


class Scope:
    """What expressions can see of one request."""

    def __init__(self, request: Request) -> None:
        import cel

        known = {"entity_states": request.snapshot.entity_states, "agent": request.agent}
        self._contexts = [
            cel.Context({**known, "facts": facts}) for facts in _readings(request.snapshot.facts)
        ]
        self._actions: list[dict[str, Any]] = [{}]

    def about(self, subject: Action | Option) -> "Scope":
        """Set `action`. An option has no arguments yet, so whatever reads them is broken."""
        action: dict[str, Any] = {"name": subject.name, "persona": subject.persona}
        if isinstance(subject, Action):
            action["arguments"] = subject.arguments
        self._actions = _readings(action)
        for context in self._contexts:
            context.add_variable("action", self._actions[0])
        return self

    def holds(self, source: str) -> bool:
        if "arguments" not in self._actions[0] and _SEES_ABSENCE.search(_code(source)):
            raise Broken("'arguments' is missing")
        results = set()
        for context in self._contexts:
            for action in self._actions:
                if len(self._actions) > 1:
                    context.add_variable("action", action)
                results.add(_execute(source, context))
        if len(results) > 1:
            raise Broken("a number has more digits than a rule can compare")
        return results.pop()


def _execute(source: str, context: "cel.Context") -> bool:
    try:
        result = compile_expression(source).execute(context)
    except KeyError as error:
        # A key that the expression does not spell out came from the data, and may be a secret.
        spelled = error.args and str(error.args[0]) in source
        raise Broken(f"{str(error)[:80] if spelled else 'a key'} is missing") from None
    except TypeError:
        raise Broken("a value has the wrong type for its operation") from None
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # A panic in the Rust library is no Exception.
        unknown = re.match(r"Undefined variable or function: '\w+'", str(error))
        # Other messages may quote a value.
        raise Broken(unknown[0] if unknown else f"it raised {type(error).__name__}") from None
    if not isinstance(result, bool):
        raise Broken("its result is neither true nor false")
    return result
