"""What signing in through an identity provider has to remember.

    signoff:sign-on:attempts    stream  browsers that are away at the provider; expires
    signoff:sign-on:names       hash    for each address and subject, the account that first used it

Strangers can begin attempts, so a stream holds them: it drops the oldest, and never fills Redis.
"""

import hashlib
import re
import secrets
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import NamedTuple

from signoff.schemas.values import decode, encode
from signoff.store import operations
from signoff.store.connection import Connection

ATTEMPT_LASTS = timedelta(minutes=10)

_ATTEMPTS, _NAMES = "signoff:sign-on:attempts", "signoff:sign-on:names"
_MOST_ATTEMPTS = 10_000


class Attempt(NamedTuple):
    nonce: str
    verifier: str
    then: str
    """The page that they asked for."""


def _seal(state: str, browser: str) -> bytes:
    return hashlib.sha256(f"{state} {browser}".encode(errors="replace")).hexdigest().encode()


def begin(redis: Connection, browser: str, then: str) -> tuple[str, Attempt]:
    """The `state` by which only that browser can take the attempt up again."""
    random = secrets.token_urlsafe(24)
    attempt = Attempt(secrets.token_urlsafe(24), secrets.token_urlsafe(48), then)
    fields = ("seal", _seal(random, browser), "attempt", encode(list(attempt)))
    place, _ = redis.batch(
        ("XADD", _ATTEMPTS, "MAXLEN", "~", _MOST_ATTEMPTS, "*", *fields),
        ("EXPIRE", _ATTEMPTS, int(ATTEMPT_LASTS.total_seconds())),
    )
    return f"{place.decode()}.{random}", attempt


def take(redis: Connection, browser: str, state: str) -> Attempt | None:
    """Only once. None if it has expired, or if another browser began it."""
    if not (found := re.fullmatch(r"(([0-9]{1,15})-[0-9]{1,9})\.(.+)", state)):
        return None
    place, begun, random = found.groups()
    if int(begun) / 1000 < (redis.now() - ATTEMPT_LASTS).timestamp():
        return None
    for _, fields in redis.call("XRANGE", _ATTEMPTS, place, place):
        if fields[b"seal"] == _seal(random, browser) and redis.call("XDEL", _ATTEMPTS, place):
            return Attempt(*decode(fields[b"attempt"]))
    return None


def bind(redis: Connection, account: str, names: Sequence[str]) -> str | None:
    """Make these names the account's, or else return one that is already another's."""
    while True:
        owners = dict(zip(names, redis.call("HMGET", _NAMES, *names), strict=True))
        for name, owner in owners.items():
            if owner not in (None, account.encode()):
                return name
        if not (free := [name for name, owner in owners.items() if owner is None]):
            return None
        still_free = [("0", ("HEXISTS", _NAMES, name)) for name in free]
        if redis.commit(still_free, [("HSET", _NAMES, name, account) for name in free]):
            return None


def bound_with(redis: Connection, theirs: Callable[[str], bool]) -> list[str]:
    """Every name of each account that has a name that is `theirs`."""
    bound = {name.decode(): account for name, account in redis.call("HGETALL", _NAMES).items()}
    accounts = {account for name, account in bound.items() if theirs(name)}
    return sorted(name for name, account in bound.items() if account in accounts)


def unbind(redis: Connection, names: Sequence[str], *, by: str) -> None:
    if names:
        told = operations.entry("sign_on_forgotten", by, names=list(names))
        operations.commit(redis, [], [("HDEL", _NAMES, *names), told])
