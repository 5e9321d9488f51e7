"""How much time and memory expressions may take."""

from contextvars import ContextVar
from dataclasses import dataclass, field
from time import thread_time
from typing import Any

from signoff.policies.cel.engine import Refusal

MAX_SECONDS = 1.0
"""For all the expressions that judge one action, or one list of options. It is the thread's
processor time, so that a busy machine makes no rule ask."""
MAX_BUILT_BYTES = 64_000_000
"""For one expression. The library frees nothing until it is done."""
OUT_OF_TIME = f"the rules took more than {MAX_SECONDS:g} s of processor time together"


@dataclass(slots=True)
class Budget:
    deadline: float = float("inf")
    built: int = 0
    parsed: dict[tuple[str, ...], dict[str, Any]] = field(default_factory=dict)
    """What `shell()` and `sql()` have made of each text. It ends with the request's scope."""


current: ContextVar[Budget | None] = ContextVar("budget", default=None)
"""That of the expression which is running."""


def spend(size: int = 0) -> bool:
    """Raises Refusal once time is up, or if `size` more bytes would be too many."""
    budget = current.get() or Budget()
    budget.built += size
    if budget.built > MAX_BUILT_BYTES:
        raise Refusal(f"it would build more than {MAX_BUILT_BYTES // 10**6} MB of text and lists")
    if thread_time() > budget.deadline:
        raise Refusal(OUT_OF_TIME)
    return True
