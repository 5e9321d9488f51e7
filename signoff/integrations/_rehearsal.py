"""Takes an edited call through the agent's own layers, and stops it just short of the tool.

They run before Signoff, so they have only seen the call as the model made it.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

_ARRIVED: ContextVar[tuple[object, list[Any]] | None] = ContextVar("arrived", default=None)


class _Stop(BaseException):
    """Not an Exception, which a layer might retry, cache or turn into a result."""


@contextmanager
def rehearsal(gate: object) -> Iterator[list[Any]]:
    """Gives a list, which holds the call's arguments afterwards if it got as far as the gate."""
    arrived: list[Any] = []
    token = _ARRIVED.set((gate, arrived))
    try:
        with suppress(_Stop):
            yield arrived
    finally:
        _ARRIVED.reset(token)


def stop_if_rehearsed(gate: object, arguments: object) -> None:
    if (current := _ARRIVED.get()) and current[0] is gate:
        current[1].append(arguments)
        raise _Stop
