"""Code mode: the model's Python runs in Monty, which can only call back into this process."""

import keyword
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from signoff.agent.calls import QUERY, RUN_CODE
from signoff.agent.planning import text_option
from signoff.agent.results import IterationResult
from signoff.errors import ConfigError
from signoff.policies.inline import now
from signoff.policies.masking import Mask
from signoff.policies.steps import submit
from signoff.policies.tools import Tool
from signoff.schemas.actions import Action, AgentSnapshot, Option
from signoff.schemas.request import Request
from signoff.schemas.values import dumps

MAX_CALLS = 100
_MAX_PRINTED = 1_000_000

Answer = Callable[[str, tuple[Any, ...], dict[str, Any]], Any]
"""Serves a call from the code. To raise an exception there, it returns one."""


def require_sandbox(names: Iterable[str]) -> None:
    try:
        import pydantic_monty  # noqa: F401
    except ImportError:
        raise ConfigError("code mode needs the extra signoff[code]") from None
    for name in names:
        if not name.isidentifier() or keyword.iskeyword(name):
            raise ConfigError(f"in code mode a tool needs a Python name, which {name!r} is not")


def code_option(tools: Mapping[str, Tool], query: Option | None, mask: Mask) -> Option:
    lines = [
        "Run a short Python program, and observe what it prints and its last expression. No "
        "variable is kept for the next program. It has no files, network or environment, and "
        "only part of the standard library. It may call the functions below, without await. They "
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


@dataclass(frozen=True)
class Sandbox:
    seconds: float
    """Counted only while the code itself runs, so not while a call waits for a person."""
    memory: int

    def run(self, action: Action, names: Iterable[str], answer: Answer) -> IterationResult:
        """What `answer` raises ends the program's calls, and is raised again from here."""
        import pydantic_monty as monty

        fatal: list[BaseException] = []
        calls = 0

        def serve(name: str, /, *args: Any, **kwargs: Any) -> Any:
            nonlocal calls
            calls += 1
            if calls > MAX_CALLS:
                raise RuntimeError(f"a program may make at most {MAX_CALLS} calls")
            try:
                value = None if fatal else answer(name, args, kwargs)
            except BaseException as error:  # The code could catch it and carry on.
                fatal.append(error)
            if fatal:
                raise RuntimeError("the run has ended")
            if isinstance(value, Exception):
                raise value
            return value

        printed = monty.CollectString(_MAX_PRINTED)
        limits = monty.ResourceLimits(max_feed_duration_secs=self.seconds, max_memory=self.memory)
        try:
            with (
                monty.Monty(max_processes=1) as pool,
                pool.checkout(limits=limits, os_policy={"sleep": "zero"}) as session,
            ):
                # As inputs too, since a name that is only looked up would lose to a builtin.
                functions = {name: _named(partial(serve, name), name) for name in names}
                code = action.arguments["code"]
                value = session.feed_run(
                    code, inputs=functions, external_lookup=functions, print_callback=printed
                )
            result = {"value": value, "printed": printed.output}
            outcome = IterationResult("ran", action, result)
        except monty.MontyError as error:
            before = f"\nBefore that it printed: {printed.output}" if printed.output else ""
            kind = "SyntaxError: " if isinstance(error, monty.MontySyntaxError) else ""
            outcome = IterationResult("error", action, reason=f"{kind}{error}{before}")
        if fatal:
            raise fatal[0]
        return outcome


def _named(function: Any, name: str) -> Any:
    function.__name__ = name  # Monty tells host functions apart by it.
    return function
