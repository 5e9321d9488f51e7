"""Runs expressions on one request, within one budget."""

from collections.abc import Sequence
from contextvars import ContextVar
from functools import lru_cache
from time import thread_time
from typing import TYPE_CHECKING, Any, NamedTuple

from signoff.policies.cel import budget, costs, engine, variables
from signoff.policies.cel.engine import Broken
from signoff.policies.cel.syntax import Node
from signoff.policies.cel.templates import bind
from signoff.policies.cel.variables import Path, Wanted
from signoff.policies.expressions import Program, compile_expression
from signoff.schemas.actions import Action, Option
from signoff.schemas.config import Rule
from signoff.schemas.request import Request
from signoff.schemas.values import encode

if TYPE_CHECKING:
    from cel_expr_python.cel import Activation, Expression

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

    def __init__(self, request: Request) -> None:
        self._request = request
        self._needs = _NOTHING
        self._activations: list[Activation] = []
        self._is_option = False
        self._spent = 0.0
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
        if program.sees_absence and self._is_option:
            raise Broken("'arguments' is missing")
        if program not in self._needs.programs:
            self._needs, self._activations = _needs(self._needs.programs | {program}), []
        if program.is_simple and not self._is_option:  # Options multiply even that work.
            return self._answer(program)
        if self._spent > budget.MAX_SECONDS and not self._reads_little(program):
            raise Broken(budget.OUT_OF_TIME)
        started = thread_time()
        left = max(budget.MAX_SECONDS - self._spent, 0.01)
        budget.current.set(allowed := budget.Budget(started + left))
        try:
            return self._answer(program)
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
        return len(encode(variables.values(wanted, self._request, self._subject))) < _SMALL_BYTES

    def _answer(self, program: Program) -> bool:
        activations = self._activations or self._activate()
        expressions = program.expressions
        if self._is_option:
            expressions = _for_options(program)
            read = variables.values({"action": None}, self._request, self._subject)
            _option.set(variables.readings(read)[0]["action"])
        answer = None
        for activation in activations:
            result = engine.run(expressions[0], activation, program.source)
            if result is not True and result is not False:
                raise Broken("its result is neither true nor false")
            if answer is not None and result is not answer:
                raise Broken("a number has more digits than a rule can compare")
            if len(expressions) > 1 and engine.run(expressions[1], activation) is not result:
                raise Broken("a time's own offset and UTC give different answers; name a zone")
            answer = result
        return bool(answer)

    def _activate(self) -> list["Activation"]:
        self._stale_at = None
        read = variables.values(self._needs.wanted, self._request, self._subject)
        if self._is_option:
            read.pop("action", None)
        for reading in variables.readings(read):
            for name, path in self._needs.indexed.items():
                reading[name] = costs.index_of(reading, path)
            self._activations.append(engine.environment().Activation(reading))
        return self._activations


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
