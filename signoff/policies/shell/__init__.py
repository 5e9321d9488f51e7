"""What a shell command line runs, reads and writes, for `shell()` in rules."""

from functools import lru_cache
from typing import Any

from signoff.policies.shell.findings import Findings
from signoff.policies.shell.lines import follow
from signoff.policies.shell.words import NotUnderstood

__all__ = ["MAX_LENGTH", "understand"]

MAX_LENGTH = 20_000


def understand(text: str) -> dict[str, Any]:
    """`read_only`, and those of `commands`, `reads` and `writes` that are known in full.

    If one is left out, `why` gives the cause and quotes no data. Text that is not understood has
    none of them, and is not read-only. Text that leaves its files to a glob or to `xargs` has
    `commands`, and there a command that gets more arguments than are written has no `args`.
    """
    found: Findings | str = f"it is over {MAX_LENGTH:,} characters"
    if len(text) <= MAX_LENGTH:
        try:
            found = _examine(text)
        except TimeoutError:  # Not cached, since the time may have gone to collecting garbage.
            found = "it takes too long to parse"
    return {"read_only": False, "why": found} if isinstance(found, str) else found.as_data()


@lru_cache(maxsize=128)
def _examine(text: str) -> Findings | str:
    found = Findings()
    try:
        follow(text, found, ("",), 0)
    except NotUnderstood as error:
        return str(error)
    return found
