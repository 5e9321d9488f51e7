"""Whether Redis can take a durable write, for `/readyz`, `doctor`, `status` and the metrics."""

import itertools
import time
from contextlib import suppress

from signoff.errors import Unavailable
from signoff.logs import log
from signoff.store.connection import Connection, Recovering


def check(redis: Connection) -> None:
    """Raise Unavailable, with the cause, unless a decision could be saved and confirmed.

    It tries a write by the same path, so it needs neither INFO nor a list of what can go wrong.
    With XX on a key that does not exist, Redis judges the write and then stores nothing.
    """
    redis.commit([], [("SET", "signoff:probe", "", "XX")])
    redis.in_doubt = False


def recheck(redis: Connection) -> None:
    """`check`, but only if a command has failed since the last."""
    if redis.in_doubt:
        check(redis)


def refuse_unsupported(redis: Connection) -> None:
    """Raise ConfigError for a Redis that Signoff cannot use. One that is down may yet come up."""
    with suppress(Unavailable):
        redis.now()


def reach(redis: Connection) -> None:
    """Sit out a failover or a restart. Raise Unavailable if the URL itself may be wrong."""
    for attempt in itertools.count():
        try:
            redis.now()
        except Recovering as error:
            if not attempt:
                log.warning("waiting for redis", error=str(error))
            time.sleep(0.25)
        else:
            return


def trouble(redis: Connection) -> str | None:
    """Why no decision can be saved, if none can."""
    try:
        check(redis)
    except Unavailable as error:
        return str(error)
    return None
