"""The bound on the time that checking a value against a schema may take."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_deadline: ContextVar[float] = ContextVar("deadline")


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Counted in this thread's processor time, so that a busy machine refuses nothing more."""
    token = _deadline.set(time.thread_time() + seconds)
    try:
        yield
    finally:
        _deadline.reset(token)


def time_left() -> float:
    """Raises TimeoutError once the `time_limit` has passed."""
    left = _deadline.get(float("inf")) - time.thread_time()
    if left <= 0:
        raise TimeoutError
    return left
