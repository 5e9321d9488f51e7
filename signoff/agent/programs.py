"""Code mode: an executor runs the model's Python, whose every call comes back to the loop."""

import keyword
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol, runtime_checkable

from signoff.agent.calls import QUERY, RUN_CODE, describe, on_own_loop
from signoff.agent.planning import text_option
from signoff.agent.results import IterationResult
from signoff.client.functions.tool import Tool
from signoff.errors import ConfigError, PolicyViolation
from signoff.inline.cases import now
from signoff.machine.steps import submit
from signoff.policies.masking import Mask
from signoff.schemas.actions import Action, AgentSnapshot, Option
from signoff.schemas.request import Request
from signoff.schemas.values import dumps

MAX_CALLS = 100

Answer = Callable[[str, tuple[Any, ...], dict[str, Any]], Any]
"""Serves a call from the code. To raise an exception there, it returns one."""


@runtime_checkable
class CodeExecutor(Protocol):
    """If it has a `description`, the model is told that about how its programs run."""

    def execute(self, code: str, functions: Mapping[str, Callable[..., Any]]) -> Any:
        """Run the model's program, which may call `functions` by name. Each call is governed.

        The planner observes what this returns or raises.
        """


class ProgramFailed(Exception):
    """Its message is all that the planner is told."""


def require_python_names(names: Iterable[str]) -> None:
    for name in names:
        if not name.isidentifier() or keyword.iskeyword(name):
            raise ConfigError(f"in code mode a tool needs a Python name, which {name!r} is not")


def code_option(
    executor: CodeExecutor, tools: Mapping[str, Tool], query: Option | None, mask: Mask
) -> Option:
    runs = getattr(executor, "description", "You observe its result.")
    lines = [
        f"Run a short Python program. {runs} It may call the functions below, without await. They "
        "take and return JSON data. A call that is not approved raises PermissionError."
    ]
    for name, tool in tools.items():
        # Names alone: a default may be a secret, and the schema shows the others.
        given = tool.signature.parameters.values()
        bare = [p.replace(annotation=p.empty, default=p.empty) for p in given]
        schema = dumps(mask.schema(tool.option.parameters))
        signature = tool.signature.replace(parameters=bare)
        lines.append(f"{name}{signature}: {tool.option.description}\nArguments: {schema}")
    if query:
        lines.append(f"{query.name}(prompt): {query.description}")
    return text_option(RUN_CODE, "code", "\n\n".join(lines))


def _query(prompt: str) -> None:
    """Only its signature is used."""


def read_call(
    tool: Tool | None,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    mask: Mask,
    snapshot: AgentSnapshot,
) -> Action:
    """A call to a tool, or else to `llm_query`, with real values for its masked arguments."""
    if tool is None:
        query = Tool.of(_query, QUERY)
        return query.action(query.bind(args, kwargs))
    request = Request(policy="agent", options=(tool.option,), snapshot=snapshot)
    return mask.restore(tool.action(tool.bind(args, kwargs)), submit(request, now()).decision)


class Program:
    """The limits on one program's calls are kept here, so they hold whatever its executor does."""

    def __init__(self, answer: Answer) -> None:
        self._answer = answer
        self._calls = 0
        self._over = False
        self._fatal: BaseException | None = None
        self._one_at_a_time = threading.RLock()

    def run(self, executor: CodeExecutor, action: Action, names: Iterable[str]) -> IterationResult:
        """What `answer` raises ends the program's calls, and is raised again from here."""
        functions = {name: self._function(name) for name in names}
        try:
            result = on_own_loop(executor.execute(action.arguments["code"], functions))
            outcome = IterationResult("ran", action, result)
        except PolicyViolation:
            raise
        except (Exception, SystemExit) as error:
            why = str(error) if isinstance(error, ProgramFailed) else describe(error)
            outcome = IterationResult("error", action, reason=why)
        finally:
            self._over = True
        with self._one_at_a_time:  # A call still in hand on another thread belongs to this step.
            if self._fatal is not None:
                raise self._fatal
        return outcome

    def _function(self, name: str) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            with self._one_at_a_time:
                return self._serve(name, args, kwargs)

        call.__name__ = call.__qualname__ = name  # Monty tells host functions apart by it.
        return call

    def _serve(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._over:
            raise RuntimeError("the program has ended")
        self._calls += 1
        if self._calls > MAX_CALLS:
            raise RuntimeError(f"a program may make at most {MAX_CALLS} calls")
        try:
            value = self._answer(name, args, kwargs)
        except BaseException as error:  # The code could catch it and carry on.
            self._fatal, self._over = error, True
            raise RuntimeError("the run has ended") from None
        if isinstance(value, Exception):
            raise value
        return value
