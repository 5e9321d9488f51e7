"""The bound on the time that reading a schema, or checking a value against it, may take."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from time import monotonic, thread_time

_deadline: ContextVar[tuple[float, float]] = ContextVar("deadline", default=(float("inf"),) * 2)


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Counted in this thread's processor time, so that a busy machine refuses nothing more."""
    token = _deadline.set((monotonic() + seconds, thread_time() + seconds))
    try:
        yield
    finally:
        _deadline.reset(token)


def require_time() -> None:
    """Raises TimeoutError once the `time_limit` has passed."""
    on_the_wall, on_the_processor = _deadline.get()
    # The wall clock is never the slower of the two, and is much cheaper to read.
    if monotonic() > on_the_wall and thread_time() > on_the_processor:
        raise TimeoutError("it takes too long")
