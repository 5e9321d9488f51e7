"""Whether Redis can take a durable write, for `/readyz`, `doctor`, `status` and the metrics."""

from signoff.errors import Unavailable
from signoff.store.connection import Connection


def check(redis: Connection) -> None:
    """Raise Unavailable, with the cause, unless a decision could be saved and confirmed.

    It tries a write by the same path, so it needs neither INFO nor a list of what can go wrong.
    With XX on a key that does not exist, Redis judges the write and then stores nothing.
    """
    redis.commit([], [("SET", "signoff:probe", "", "XX")])


def trouble(redis: Connection) -> str | None:
    """Why no decision can be saved, if none can."""
    try:
        check(redis)
    except Unavailable as error:
        return str(error)
    return None
