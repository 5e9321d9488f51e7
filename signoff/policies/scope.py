"""Runs expressions on one request, within one budget."""

import math
from collections.abc import Callable, Collection, Sequence
from contextvars import ContextVar
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from time import thread_time
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from signoff.policies.cel import budget, costs, engine, variables
from signoff.policies.cel.engine import Broken
from signoff.policies.cel.syntax import Node
from signoff.policies.cel.templates import bind
from signoff.policies.cel.variables import Given, Path, Wanted
from signoff.policies.expressions import Program, compile_expression
from signoff.policies.known import NOTHING, Known
from signoff.schemas.actions import Action, Option
from signoff.schemas.config import Rule
from signoff.schemas.request import Request
from signoff.schemas.values import encode

if TYPE_CHECKING:
    from cel_expr_python.cel import Activation, Expression

T = TypeVar("T")

_SMALL_BYTES = 2_000
_KEEP_SECONDS = 0.05
_OPTION = Node("call", "_option")
_option: ContextVar[dict[str, Any]] = ContextVar("option")


class _Needs(NamedTuple):
    programs: frozenset[Program]
    wanted: dict[str | int, Wanted]
    indexed: dict[str, Path]


@lru_cache(maxsize=1024)
def _needs(programs: frozenset[Program]) -> _Needs:
    wanted = variables.wanted_by(path for program in programs for path in program.paths)
    indexed = {costs.index_name(path): path for program in programs for path in program.indexed}
    return _Needs(programs, wanted, indexed)


@lru_cache(maxsize=4096)
def _plan(sources: tuple[str, ...], name: str | None) -> tuple[tuple[int, ...], _Needs]:
    programs = {
        index: program
        for index, program in enumerate(map(compile_expression, sources))
        if name is None or program.names is None or name in program.names
    }
    return tuple(programs), _needs(frozenset(programs.values()))


_NOTHING = _needs(frozenset())


class Scope:
    """What expressions can see of one request. Only what they read is handed to the library."""

    _subject: Action | Option
    _unbound: Collection[str | int] = ()

    def __init__(
        self, request: Request, now: datetime | None = None, known: Known = NOTHING
    ) -> None:
        self._request, self._now, self._known = request, now or datetime.now(UTC), known
        self._needs = _NOTHING
        self._activations: list[Activation] = []
        self._is_option = False
        self._spent = 0.0
        self._parsed: dict[tuple[str, ...], dict[str, Any]] = {}
        self._stale_at: float | None = None

    def about(self, subject: Action | Option) -> "Scope":
        """Set `action`. An option has no arguments yet, so whatever reads them is broken."""
        is_option = not isinstance(subject, Action)
        if not (is_option and self._is_option):
            self._activations = []
        self._subject, self._is_option = subject, is_option
        return self

    def expect(self, sources: tuple[str, ...]) -> tuple[int, ...]:
        """Which of them can be true for this action's name. What they read is converted once."""
        places, needs = _plan(sources, None if self._is_option else self._subject.name)
        if not needs.programs <= self._needs.programs:
            self._needs, self._activations = needs, []
        return places

    def possible(self, rules: Sequence[Rule]) -> list[Rule]:
        return [rules[place] for place in self.expect(tuple([rule.when for rule in rules]))]

    def holds(self, source: str) -> bool:
        program = compile_expression(source)
        if program.names is not None and self._subject.name not in program.names:
            return False
        return self._run(program, _truth)

    def text(self, source: str) -> str:
        """The value of an expression that names something. 17, 17.0 and "17" are the same name."""
        return self._run(compile_expression(source), _name)

    def _run(self, program: Program, read: Callable[[object], T]) -> T:
        if not (program.reads_known and (gaps := self._gaps(program))):
            return self._within_budget(program, read)
        # Left unbound, it is an error even under has(). Only a term that is false, or true,
        # whatever it holds can then give an answer.
        self._unbound, self._activations = {path[0] for path in gaps}, []
        try:
            return self._within_budget(program, read)
        except Broken:
            raise Broken("; ".join(dict.fromkeys(gaps.values()))) from None
        finally:
            self._unbound, self._activations = (), []

    def _gaps(self, program: Program) -> dict[Path, str]:
        return {
            gap: why
            for gap, why in self._known.unknown.items()
            if any(path[: len(gap)] == gap[: len(path)] for path in program.paths)
        }

    def _values(self, wanted: dict[str | int, Wanted]) -> dict[str, Any]:
        given = Given(self._request, self._subject, self._now, self._known)
        read = variables.values(wanted, given)
        for name in self._unbound:
            read.pop(str(name), None)
        return read

    def _within_budget(self, program: Program, read: Callable[[object], T]) -> T:
        if program.sees_absence and self._is_option:
            raise Broken("'arguments' is missing")
        if program not in self._needs.programs:
            self._needs, self._activations = _needs(self._needs.programs | {program}), []
        if program.is_simple and not self._is_option:  # Options multiply even that work.
            return self._answer(program, read)
        if self._spent > budget.MAX_SECONDS and not self._reads_little(program):
            raise Broken(budget.OUT_OF_TIME)
        started = thread_time()
        left = max(budget.MAX_SECONDS - self._spent, 0.01)
        budget.current.set(allowed := budget.Budget(started + left, parsed=self._parsed))
        try:
            return self._answer(program, read)
        finally:
            budget.current.set(None)
            self._spent += thread_time() - started
            # What expressions build is freed only with the activation.
            if self._stale_at is None:
                self._stale_at = self._spent + _KEEP_SECONDS
            if self._spent > self._stale_at or allowed.built > budget.MAX_BUILT_BYTES / 8:
                self._activations = []

    def _reads_little(self, program: Program) -> bool:
        wanted = _needs(frozenset([program])).wanted
        return len(encode(self._values(wanted))) < _SMALL_BYTES

    def _answer(self, program: Program, read: Callable[[object], T]) -> T:
        activations = self._activations or self._activate()
        expressions = program.expressions
        if self._is_option:
            expressions = _for_options(program)
            _option.set(variables.readings(self._values({"action": None}))[0]["action"])
        answers: list[T] = []
        for activation in activations:
            result = engine.run(expressions[0], activation, program.source)
            answers.append(read(result))
            if answers[-1] != answers[0]:
                raise Broken("a number has more digits than a rule can compare")
            if len(expressions) > 1 and engine.run(expressions[1], activation) != result:
                raise Broken("a time's own offset and UTC give different answers; name a zone")
        return answers[0]

    def _activate(self) -> list["Activation"]:
        self._stale_at = None
        read = self._values(self._needs.wanted)
        if self._is_option:
            read.pop("action", None)
        for reading in variables.readings(read):
            for name, path in self._needs.indexed.items():
                reading[name] = costs.index_of(reading, path)
            self._activations.append(engine.environment().Activation(reading))
        return self._activations


def _truth(result: object) -> bool:
    if result is not True and result is not False:
        raise Broken("its result is neither true nor false")
    return result


def _name(result: object) -> str:
    if isinstance(result, str) and result:
        return result
    if isinstance(result, bool):
        return str(result).lower()
    if isinstance(result, int | float) and math.isfinite(result):
        return format(Decimal(repr(result + 0)), "f").removesuffix(".0")
    empty = result is None or result == ""
    raise Broken("its value is empty" if empty else "its value is neither text nor a number")


@lru_cache(maxsize=4096)
def _for_options(program: Program) -> tuple["Expression", ...]:
    """An activation cannot change, so `action` comes from a call and one serves every option."""
    try:
        return tuple(engine.build(bind("action", _OPTION, _undotted(t))) for t in program.trees)
    except ValueError as error:
        raise Broken(str(error)) from None


def _undotted(node: Node) -> Node:
    """`.action` looks past every binding."""
    dotted = (node.kind, node.name) == ("name", ".action")
    return _OPTION if dotted else node.having(*map(_undotted, node.parts))


@engine.function("_option()")
def _current_option() -> dict[str, Any]:
    return _option.get()
