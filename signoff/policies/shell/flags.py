"""Reading a program's arguments as getopt would, against an allow-list of its flags.

A list is written like `-abc --all -nm= --lines= --color=? -o=w`. A bare flag takes no value. After
`=` comes what its value is: nothing that matters, `?` the same but only if attached, `r` a file
that is read, `w` one that is written, `d` a folder to work in or copy to, `e` the pattern or
script, `f` a file of patterns, `g` a filter on the names of the files that are read.

A long flag counts only in full. What an abbreviation means depends on flags that are not listed.
"""

import re
from dataclasses import dataclass, field
from functools import cache

from signoff.policies.shell.words import Glob, Pattern


class UnknownFlag(Exception):
    pass


@dataclass
class Arguments:
    flags: set[str] = field(default_factory=set)
    values: list[tuple[str, str]] = field(default_factory=list)
    """What each is, and its text."""
    operands: list[str] = field(default_factory=list)

    def of(self, kinds: str) -> list[str]:
        return [value for kind, value in self.values if kind in kinds]

    def has(self, flags: str) -> bool:
        return not self.flags.isdisjoint(flags.split())


@cache
def _table(allowed: str) -> dict[str, str | None]:
    table: dict[str, str | None] = {}
    for entry in allowed.split():
        flags, takes, kind = entry.partition("=")
        for flag in [flags] if flags.startswith("--") else [f"-{one}" for one in flags[1:]]:
            table[flag] = (kind or "-") if takes else None
    return table


def read(args: list[str], allowed: str, *, in_front: bool = False) -> Arguments:
    """With `in_front`, the flags end at the first operand. Raises UnknownFlag."""
    table, given, rest = _table(allowed), Arguments(), iter(args)
    for word in rest:
        if word == "--":
            given.operands += rest
        elif word == "-" or not word.startswith("-") or isinstance(word, Glob):
            given.operands += [word, *rest] if in_front else [word]
        else:
            for flag, attached in _split(word, table):
                given.flags.add(flag)
                if not (kind := table[flag]) or (kind == "?" and attached is None):
                    continue
                if (value := next(rest, None) if attached is None else attached) is None:
                    raise UnknownFlag
                if attached is None and isinstance(value, Pattern):
                    given.operands.append(value)  # All but its first match are operands.
                wild = isinstance(word, Pattern) and kind != "g"
                given.values.append((kind, Pattern(value) if wild else value))
    return given


def _split(word: str, table: dict[str, str | None]) -> list[tuple[str, str | None]]:
    if word.startswith("--"):
        flag, equals, value = word.partition("=")
        if flag not in table or (equals and table[flag] is None):
            raise UnknownFlag
        return [(flag, value if equals else None)]
    found: list[tuple[str, str | None]] = []
    for letter in re.finditer(".", word[1:], re.DOTALL):
        if (flag := f"-{letter[0]}") not in table:
            raise UnknownFlag
        if table[flag]:
            return [*found, (flag, word[letter.end() + 1 :] or None)]
        found.append((flag, None))
    return found


def might_gain_flags(args: list[str]) -> bool:
    """Whether a word before any `--` could turn out to be a flag."""
    for before, word in zip(["", *args], args, strict=False):
        if word == "--" and not re.fullmatch(r"-[^=]*", before):  # Or it may be that flag's value.
            return False
        if isinstance(word, Glob):
            return True
    return False
