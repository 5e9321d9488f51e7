"""CEL, the language of rules and checks."""

import re
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from signoff.schemas.actions import Action, Option
from signoff.schemas.base import suggest
from signoff.schemas.request import Request

if TYPE_CHECKING:  # Imported where it is used: it is slow to load, and an agent never needs it.
    import cel

_VARIABLES = ("action", "facts", "entity_states", "agent")
_TYPES = {"int", "uint", "double", "bool", "string", "bytes", "list", "map", "null_type", "type"}
_BOUND = re.compile(r"\.\s*(?:all|exists|exists_one|existsOne|map|filter)\s*\(\s*(\w+)\s*,")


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
    for name in program.variables():
        if name.isidentifier() and name not in {*_VARIABLES, *_TYPES, *_BOUND.findall(source)}:
            raise ValueError(f"unknown variable {name!r}; {suggest(name, _VARIABLES)}")
    return program


class Scope:
    """What expressions can see of one request."""

    def __init__(self, request: Request) -> None:
        import cel

        snapshot = request.snapshot
        self._context = cel.Context(
            {
                "facts": snapshot.facts,
                "entity_states": snapshot.entity_states,
                "agent": request.agent,
            }
        )

    def about(self, subject: Action | Option) -> "Scope":
        """Set `action`. An option has no arguments yet, so whatever reads them is broken."""
        action: dict[str, Any] = {"name": subject.name, "persona": subject.persona}
        if isinstance(subject, Action):
            action["arguments"] = subject.arguments
        self._context.add_variable("action", action)
        return self

    def holds(self, source: str) -> bool:
        try:
            result = compile_expression(source).execute(self._context)
        except KeyError as error:
            raise Broken(f"{str(error)[:80]} is missing") from None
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
