"""What an expression reads, as far as its text can tell."""

from collections.abc import Iterator, Set
from typing import NamedTuple

from signoff.policies.cel.engine import NAMESPACES, TYPES
from signoff.policies.cel.syntax import Node
from signoff.policies.cel.variables import Path


class Read(NamedTuple):
    path: Path
    """A variable, and the keys that are spelled out after it. All below them may be read."""
    tested: tuple[bool, ...]
    """For each step, whether it may be absent: under `has`, or after `?`."""


def path_of(node: Node) -> Read | None:
    """If the node is nothing but a name with keys after it."""
    if node.kind == "name":
        return Read((node.name or "",), (False,))
    step: str | int | None = None
    if node.kind == "select":
        step = node.name
    elif node.kind == "call" and node.name in ("_[_]", "_[?_]", "_?._"):
        step = node.parts[1].key
    if step is None or (start := path_of(node.parts[0])) is None:
        return None
    tested = node.is_has or (node.kind == "call" and node.name != "_[_]")
    return Read((*start.path, step), (*start.tested, tested))


def reads(node: Node, bound: Set[str] = frozenset()) -> Iterator[Read]:
    """In the order of the text. The variables of its own macros are left out."""
    if read := path_of(node):
        root = str(read.path[0])
        name = root.removeprefix(".")  # A leading dot looks past the macros' variables.
        if root not in bound and name not in TYPES:
            yield Read((name, *read.path[1:]), read.tested)
        return
    for index, part in enumerate(node.parts):
        if not (index == 0 and node.is_method and part.kind == "name" and part.name in NAMESPACES):
            yield from reads(part, bound | node.binds if index > 1 else bound)


def is_constant(node: Node) -> bool:
    return next(reads(node), None) is None
