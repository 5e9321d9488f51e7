"""An expression's syntax tree.

The library shows its tree only as a serialized `cel.expr.ParsedExpr`, and ships no Python classes
for it. The field numbers here are those of the specification's `syntax.proto`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

_PARSED = b"type.googleapis.com/cel.expr.ParsedExpr"
_KINDS = {3: "literal", 4: "name", 5: "select", 6: "call", 7: "list", 8: "map", 9: "loop"}
_NUMBERS = {kind: number for number, kind in _KINDS.items()}
_NAME_FIELD = {"literal": 6, "name": 1, "select": 2, "call": 2, "loop": 1}
_PART_FIELDS = {
    "select": (1,),
    "call": (1, 3),
    "list": (1,),
    "map": (2,),
    "entry": (3, 4),
    "loop": (2, 4, 5, 6, 7),
}
_LITERALS = {1: "null", 2: "bool", 3: "int", 4: "uint", 5: "double", 6: "string", 7: "bytes"}


@dataclass(frozen=True)
class Node:
    """Operators are calls, such as `_==_`. Macros have become loops."""

    kind: str
    name: str | None = None
    """Of the variable, field, function or loop's item; or a literal's text."""
    parts: tuple["Node", ...] = ()
    """A method's receiver comes first. A loop has its range, start, condition, step and result."""
    slots: tuple[int, ...] = ()
    """The field that each part is written to."""
    rest: tuple[tuple[int, int, int | bytes], ...] = ()
    """The other fields, each with its wire type."""

    @property
    def is_method(self) -> bool:
        return self.kind == "call" and 1 in self.slots

    @property
    def is_has(self) -> bool:
        return self.kind == "select" and bool(self.rest)

    @property
    def literal_type(self) -> str | None:
        if self.kind != "literal":
            return None
        return "string" if self.name is not None else _LITERALS[self.rest[0][0]]

    @property
    def key(self) -> str | int | None:
        """The value of a literal that can pick an item."""
        if self.literal_type == "int":
            return int(self.rest[0][2])
        return self.name if self.kind == "literal" else None

    @property
    def binds(self) -> set[str]:
        """The variables of a loop: its item and its result so far."""
        if self.kind != "loop":
            return set()
        others = (value.decode() for _, _, value in self.rest if isinstance(value, bytes))
        return {self.name or "", *others}

    def having(self, *parts: "Node") -> "Node":
        return replace(self, parts=parts)

    def renaming(self, old: str, new: str) -> "Node":
        """A loop with another name for one of its variables. Its parts stay as they are."""
        rest = tuple((n, w, new.encode() if v == old.encode() else v) for n, w, v in self.rest)
        return replace(self, name=new if self.name == old else self.name, rest=rest)

    def walk(self) -> Iterator["Node"]:
        yield self
        for part in self.parts:
            yield from part.walk()


def decode(serialized: bytes) -> Node:
    return _expression(_field(_field(serialized, 2), 2))


def encode(tree: Node) -> bytes:
    return delimited(1, _PARSED) + delimited(2, delimited(2, _write(tree)))


def delimited(number: int, content: bytes) -> bytes:
    """One field of a protobuf message."""
    return _varint(number << 3 | 2) + _varint(len(content)) + content


def _expression(message: bytes) -> Node:
    number = next(number for number, _, _ in _fields(message) if number in _KINDS)
    return _node(_KINDS[number], _field(message, number))


def _node(kind: str, message: bytes) -> Node:
    name, parts, slots, rest = None, [], [], []
    for number, wire, value in _fields(message):
        if isinstance(value, bytes) and number == _NAME_FIELD.get(kind):
            name = value.decode()
        elif isinstance(value, bytes) and number in _PART_FIELDS.get(kind, ()):
            parts.append(_node("entry", value) if kind == "map" else _expression(value))
            slots.append(number)
        else:
            rest.append((number, wire, value))
    return Node(kind, name, tuple(parts), tuple(slots), tuple(rest))


def _write(node: Node) -> bytes:
    fields = [] if node.name is None else [delimited(_NAME_FIELD[node.kind], node.name.encode())]
    fields += map(delimited, node.slots, map(_write, node.parts))
    for number, wire, value in node.rest:
        content = _varint(value) if isinstance(value, int) else value
        whole = delimited(number, content) if wire == 2 else _varint(number << 3 | wire) + content
        fields.append(whole)
    message = b"".join(fields)
    return message if node.kind == "entry" else delimited(_NUMBERS[node.kind], message)


def _field(message: bytes, wanted: int) -> bytes:
    return next(v for number, _, v in _fields(message) if number == wanted and isinstance(v, bytes))


def _fields(message: bytes) -> Iterator[tuple[int, int, int | bytes]]:
    at = 0
    while at < len(message):
        tag, at = _read_varint(message, at)
        number, wire = divmod(tag, 8)
        value, at = (8, at) if wire == 1 else _read_varint(message, at)
        if wire == 0:
            yield number, wire, value
        else:
            yield number, wire, message[at : at + value]
            at += value


def _read_varint(message: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while True:
        value |= (message[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
        if message[at - 1] < 0x80:
            return value, at


def _varint(value: int) -> bytes:
    written = bytearray()
    while value > 0x7F:
        written.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*written, value])
