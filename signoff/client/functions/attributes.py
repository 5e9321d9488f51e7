"""Which attributes a method reads of its object, found in its bytecode.

An object also holds counters, caches and histories. Were those shown and held still too, two calls
at once would refuse each other. Wherever the code is not understood, the answer is "all of them".
"""

import dis
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType

Path = tuple[str, ...]
"""`self.bank.pay` is ("bank", "pay"). One that ends in WRITE only assigns."""

WHOLE: frozenset[Path] = frozenset({()})
WRITE = "="

_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_KEYS = ("LOAD_CONST", "LOAD_DEREF", "LOAD_FAST", "LOAD_FAST_BORROW")
_INDIRECT = {"super", "locals", "vars", "eval", "exec"}  # They reach `self` without naming it.


def reads(function: object) -> frozenset[Path]:
    """What a function does with its first argument."""
    code = getattr(function, "__code__", None)
    if inner := getattr(function, "__wrapped__", None):
        # A decorator hands the object on, and may read any of the names in its own code.
        return reads(inner) | {(name,) for name in getattr(code, "co_names", ())}
    return _reads(code) if isinstance(code, CodeType) and code.co_argcount else WHOLE


@lru_cache(maxsize=1024)
def _reads(code: CodeType) -> frozenset[Path]:
    return frozenset(_paths(code, code.co_varnames[0]))


def _paths(code: CodeType, name: str) -> Iterator[Path]:
    if _INDIRECT.intersection(code.co_names):
        yield ()
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for index, step in enumerate(steps):
        if step.opcode not in (*dis.haslocal, *dis.hasfree):
            continue
        # Newer Pythons load two variables in one instruction.
        *others, last = step.argval if isinstance(step.argval, tuple) else (step.argval,)
        if name in others:
            yield ()
        if last == name and step.opname not in ("MAKE_CELL", "LOAD_CLOSURE"):
            yield _path(steps, index + 1) if "LOAD_" in step.opname else ()
    for inner in code.co_consts:
        if isinstance(inner, CodeType) and name in inner.co_freevars:
            yield from _paths(inner, name)


def _path(steps: list[dis.Instruction], index: int) -> Path:
    path: Path = ()
    # Where two branches meet, as in `(a or self).x`, what follows is not only about this one.
    while not (step := steps[index]).is_jump_target:
        if step.opname == "STORE_ATTR":
            return (*path, step.argval, WRITE)
        if (step.opname, step.arg) == ("COPY", 1) and steps[index + 1].opname == "LOAD_ATTR":
            return (*path, steps[index + 1].argval, WRITE)  # self.count += 1
        if step.opname in _KEYS and steps[index + 1].opname == "STORE_SUBSCR":
            return (*path, "__setitem__")  # self.paid[order] = amount
        if step.opname not in _LOADS:
            break
        path, index = (*path, step.argval), index + 1
    return path
