"""Which attributes a method reads of its object, found in its bytecode.

An object also holds counters, caches and histories. Were those shown and held still too, two calls
at once would refuse each other. Wherever the code is not understood, the answer is "all of them".
"""

import dis
from collections.abc import Iterator, Mapping
from enum import Enum
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple
from uuid import UUID


class Key(NamedTuple):
    value: Any
    known: bool = True
    """If not, `value` is the name of the parameter that holds it."""


Path = tuple[Any, ...]
"""`self.bank.pay` is ("bank", "pay"). It may end in the Key that is looked up, or in WRITE."""

WHOLE: frozenset[Path] = frozenset({()})
WRITE = "="
LOOKUPS = ("get", "pop", "setdefault", "discard", "remove")

_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_CONSTANTS = ("LOAD_CONST", "LOAD_SMALL_INT")
_KEYS = (*_CONSTANTS, "LOAD_DEREF", "LOAD_FAST", "LOAD_FAST_BORROW")
_INDIRECT = {"super", "locals", "vars", "eval", "exec"}  # They reach `self` without naming it.


def reads(function: object, given: Mapping[str, Any] | None = None) -> frozenset[Path]:
    """What a function does with its first argument, `given` the others."""
    code = getattr(function, "__code__", None)
    if inner := getattr(function, "__wrapped__", None):
        # A decorator hands the object on, and may read any of the names in its own code.
        return reads(inner) | {(name,) for name in getattr(code, "co_names", ())}
    if not (isinstance(code, CodeType) and code.co_argcount):
        return WHOLE
    keys = {
        Key(name, known=False): Key(value)
        for name, value in (given or {}).items()
        if isinstance(value, str | int | Enum | UUID) and name in code.co_varnames
    }
    return frozenset(tuple(keys.get(step, step) for step in path) for path in _reads(code))


@lru_cache(maxsize=1024)
def _reads(code: CodeType) -> frozenset[Path]:
    return frozenset(_paths(code, code.co_varnames[0]))


def _paths(code: CodeType, name: str) -> Iterator[Path]:
    if _INDIRECT.intersection(code.co_names):
        yield ()
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    # Only these still hold what the caller gave. An inner function's parameters hold anything.
    intact = set(code.co_varnames) - {*code.co_cellvars} if name not in code.co_freevars else set()
    for step in steps:
        if "STORE_FAST" in step.opname:
            intact -= {*step.argval} if isinstance(step.argval, tuple) else {step.argval}
    for index, step in enumerate(steps):
        if step.opcode not in (*dis.haslocal, *dis.hasfree):
            continue
        # Newer Pythons load two variables in one instruction.
        *others, last = step.argval if isinstance(step.argval, tuple) else (step.argval,)
        if name in others:
            yield ()
        if last == name and step.opname not in ("MAKE_CELL", "LOAD_CLOSURE"):
            yield _path(steps, index, intact) if "LOAD_" in step.opname else ()
    for inner in code.co_consts:
        if isinstance(inner, CodeType) and name in inner.co_freevars:
            yield from _paths(inner, name)


def _path(steps: list[dis.Instruction], start: int, intact: set[str]) -> Path:
    path: Path = ()
    index = start + 1
    # Where two branches meet, as in `(a or self).x`, what follows is not only about this one.
    while not (step := steps[index]).is_jump_target:
        if step.opname == "STORE_ATTR":
            return (*path, step.argval, WRITE)
        if (step.opname, step.arg) == ("COPY", 1) and steps[index + 1].opname == "LOAD_ATTR":
            return (*path, steps[index + 1].argval, WRITE)  # self.count += 1
        if step.opname == "CONTAINS_OP" and not steps[start].is_jump_target:
            if isinstance(pair := steps[start].argval, tuple):  # order in self.paid
                return path + _key(step._replace(opname="LOAD_FAST", argval=pair[0]), intact)
            return path + _key(steps[start - 1], intact)
        if step.opname in _KEYS:
            called = bool(path) and path[-1] in LOOKUPS
            return path + _item(steps[index : index + 3], called, intact)
        if step.opname not in _LOADS:
            break
        path, index = (*path, step.argval), index + 1
    return path


def _item(steps: list[dis.Instruction], called: bool, intact: set[str]) -> Path:
    """What is done with a key, which the first of these steps loads."""
    key, then, last = steps[0], steps[1], steps[-1]
    if then.opname == "STORE_SUBSCR" or (then.opname, then.arg) == ("COPY", 2):
        return ("__setitem__",)  # self.paid[order] = amount, or += amount
    found = then.opname in ("BINARY_SUBSCR", "DELETE_SUBSCR") or then.argrepr == "[]"
    default = then.opname in _KEYS or (then.opname.startswith("BUILD_") and not then.arg)
    called = called and (last if default else then).opname in ("PRECALL", "CALL")
    return _key(key, intact) if found or called else ()


def _key(step: dis.Instruction, intact: set[str]) -> Path:
    if step.opname in _CONSTANTS and isinstance(step.argval, str | int):
        return (Key(step.argval),)
    is_parameter = step.opname in _KEYS and step.argval in intact
    return (Key(step.argval, known=False),) if is_parameter else ()
