"""Pieces of CEL that take the place of a call: `a` to `d` are its operands, and `op` is itself."""

from collections.abc import Mapping
from functools import cache

from signoff.policies.cel import engine
from signoff.policies.cel.reads import path_of
from signoff.policies.cel.syntax import Node

_parsed = cache(engine.parse)


def apply(template: str, call: Node) -> Node:
    """An operand that takes work is bound to a variable, so that it is evaluated once."""
    operands = dict(zip("abcd", call.parts, strict=False))
    costly = {
        hole: operand
        for hole, operand in operands.items()
        if operand.kind != "literal" and path_of(operand) is None
    }
    names = {hole: Node("name", f"@{hole}") for hole in costly}
    tree = fill(template, operands | names, call)
    for hole, operand in reversed(costly.items()):
        tree = bind(f"@{hole}", operand, tree)
    return tree


def bind(name: str, value: Node, body: Node) -> Node:
    """The library works the value out when it is first read."""
    return fill("cel.bind(x, a, b)", {"a": value, "b": body}, body).renaming("x", name)


def fill(template: str, operands: Mapping[str, Node], call: Node) -> Node:
    def filled(node: Node) -> Node:
        if node.kind == "name":
            return operands.get(node.name or "", node)
        is_op = (node.kind, node.name) == ("call", "op")
        return (call if is_op else node).having(*map(filled, node.parts))

    return filled(_parsed(template))
