"""Code mode's own executor: Monty, whose programs can only call back into this process."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from signoff.agent.programs import ProgramFailed
from signoff.errors import ConfigError

_MAX_PRINTED = 1_000_000


def require_monty() -> None:
    try:
        import pydantic_monty  # noqa: F401
    except ImportError:
        raise ConfigError("code mode needs the extra signoff[code], or an executor") from None


@dataclass(frozen=True)
class Sandbox:
    seconds: float
    """Counted only while the code itself runs, so not while a call waits for a person."""
    memory: int

    description = (
        "You observe what it prints and its last expression. No variable is kept for the next "
        "program. It has no files, network or environment, and only part of the standard library."
    )

    def execute(self, code: str, functions: Mapping[str, Callable[..., Any]]) -> dict[str, Any]:
        import pydantic_monty as monty

        printed, named = monty.CollectString(_MAX_PRINTED), dict(functions)
        limits = monty.ResourceLimits(max_feed_duration_secs=self.seconds, max_memory=self.memory)
        try:
            with (
                monty.Monty(max_processes=1) as pool,
                pool.checkout(limits=limits, os_policy={"sleep": "zero"}) as session,
            ):
                # As inputs too, since a name that is only looked up would lose to a builtin.
                value = session.feed_run(
                    code, inputs=named, external_lookup=named, print_callback=printed
                )
        except monty.MontyError as error:
            before = f"\nBefore that it printed: {printed.output}" if printed.output else ""
            kind = "SyntaxError: " if isinstance(error, monty.MontySyntaxError) else ""
            raise ProgramFailed(f"{kind}{error}{before}") from None
        return {"value": value, "printed": printed.output}
