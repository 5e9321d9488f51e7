"""The CEL library, set up. It is imported at first use: it is large, and agents never need it."""

import re
from collections.abc import Callable
from datetime import datetime
from functools import cache
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, TypeVar

from signoff.policies.cel.syntax import Node, decode, delimited, encode

if TYPE_CHECKING:
    from cel_expr_python.cel import Env, Expression

TYPES = frozenset(
    {"int", "uint", "double", "bool", "string", "bytes", "list", "map", "null_type", "type"}
    | {"optional_type", "google"}  # As in google.protobuf.Timestamp.
)
NAMESPACES = frozenset({"math", "strings", "lists", "optional", "base64"})

_OURS = "signoff: "
_TOO_DEEP = "it is nested too deeply; group its terms in brackets, or use several rules"
_COMPLAINT = re.compile(r"<input>:(-?\d+):(-?\d+): (.*)")
_functions: dict[str, Callable[..., Any]] = {}
_Function = TypeVar("_Function", bound=Callable[..., Any])


class Broken(Exception):
    """An expression gave neither true nor false. The message never quotes data."""


class Refusal(ValueError):
    """Raised by a `function` that has no answer. Only this exception's words are shown."""

    def __init__(self, why: str) -> None:
        super().__init__(_OURS + why)


def function(signature: str) -> Callable[[_Function], _Function]:
    """Let expressions call a Python function, such as `size(string)`, once its module is imported.

    No value matches a parameter of type `dyn`. Text that is returned must go through `whole`.
    """

    def add(implementation: _Function) -> _Function:
        _functions[signature] = implementation
        environment.cache_clear()
        return implementation

    return add


@cache
def environment(declared: tuple[str, ...] = ()) -> "Env":
    """Only the checker needs variables to be `declared`."""
    from cel_expr_python import cel
    from cel_expr_python.ext import (
        ext_bindings,
        ext_encoders,
        ext_lists,
        ext_math,
        ext_optional,
        ext_strings,
    )

    return cel.NewEnv(
        variables=dict.fromkeys(declared, cel.Type.DYN),
        extensions=[
            ext_bindings.ExtBindings(),
            ext_encoders.ExtEncoders(),
            ext_lists.ExtLists(),
            ext_math.ExtMath(),
            ext_optional.ExtOptional(),
            ext_strings.ExtStrings(),
        ],
        functions=[
            cel.FunctionDecl(
                signature.partition("(")[0],
                [cel.Overload(signature=signature, return_type=cel.Type.DYN, impl=implementation)],
            )
            for signature, implementation in _functions.items()
        ],
    )


def parse(source: str) -> Node:
    """Types are not checked, since the checker refuses much that runs, such as `size(x) > 1.5`."""
    try:
        return decode(environment().compile(source, disable_check=True).serialize())
    except RuntimeError as error:
        if "recursion limit" in str(error).lower():
            raise ValueError(_TOO_DEEP) from None
        found = _COMPLAINT.search(str(error))
        detail = f" at column {found[2]} ({found[3].partition(' expecting')[0]})" if found else ""
        raise ValueError(
            f"not valid CEL{detail}; write it like "
            """'action.name == "refund" && action.arguments.amount > 100'"""
        ) from None


def build(tree: Node) -> "Expression":
    if any("@result" in node.binds for node in tree.walk()):
        # A macro that stops early leaves its item in its slot, and the next cel.bind to be given
        # that slot takes it for its own value. Within a binding's value, no slot is used twice.
        outer = parse("cel.bind(whole, 0, whole)")
        tree = outer.having(outer.parts[0], tree, *outer.parts[2:])
    try:
        return environment().deserialize(encode(tree))
    except RuntimeError:
        raise ValueError(_TOO_DEEP) from None


def complaints(source: str, variables: tuple[str, ...]) -> list[str]:
    """What the library's checker has against an expression."""
    try:
        environment(variables).compile(source)
    except RuntimeError as error:
        return [found[3] for found in _COMPLAINT.finditer(str(error))]
    return []


def run(expression: "Expression", activation: Any, source: str = "") -> Any:
    """The expression's value. A key is named in an error only if `source` spells it out."""
    try:
        result = expression.eval(activation)
        value = result.plain_value()
    except Exception as error:
        raise Broken(_why(str(error), source)) from None
    if type(value) is str and result.type().name() == "ERROR":
        raise Broken(_why(value, source))
    return value


def _why(error: str, source: str) -> str:
    """The library's own words may quote a secret."""
    said = error.partition(": ")[2]
    if said.startswith(_OURS):
        return said.removeprefix(_OURS)
    if said.startswith("Key not found"):
        key = said.partition(" : ")[2].strip("\"'")
        spelled = key and re.search(rf"(?<!\w){re.escape(key[:81])}(?!\w)", source)
        return f"{key!r} is missing" if spelled and len(key) <= 80 else "a key is missing"
    if said.startswith("Iteration budget"):
        return "its macros took more than 10,000 steps"
    if said.startswith(("No matching overload", "Applying SELECT")):
        return "a value has the wrong type for its operation, or there is no such function"
    if said.startswith("Index error"):
        return "a list has no such item"
    return "a value is not valid for its operation"


class _Whole:
    """Text that passes for a protobuf message, which the library reads to its end."""

    DESCRIPTOR = SimpleNamespace(full_name="google.protobuf.StringValue")

    def __init__(self, text: str) -> None:
        self._message = delimited(1, text.encode())

    def SerializePartialToString(self) -> bytes:
        return self._message


class Moment(datetime):
    """The library takes a time only if it says that it is one."""

    DESCRIPTOR = SimpleNamespace(full_name="google.protobuf.Timestamp")


def whole(text: str) -> object:
    """Text for the library, which would cut a Python string at its first NUL."""
    return _Whole(text) if "\0" in text else str.__str__(text)
