"""Who is signed in to the web inbox. Of a link's or a cookie's secret, only a digest is stored.

signoff:login:link:DIGEST       string  whom a link signs in; expires
signoff:login:DIGEST            string  whom a cookie stands for; expires
signoff:login:DIGEST:notices    list    what their next page is to say; expires
signoff:logins                  zset    the keys of links and logins, by when they expire
signoff:logins:server           string  the address of the server that started last
"""

import hashlib
import secrets
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from signoff.errors import Unavailable
from signoff.schemas.base import Model
from signoff.schemas.values import decode, encode
from signoff.store import operations
from signoff.store.connection import Command, Connection, Guard

LINK_LASTS = timedelta(minutes=15)
LINK_PATH = "/inbox/sign-in"

_INDEX, _SERVER = "signoff:logins", "signoff:logins:server"
_LINK, _LOGIN = "signoff:login:link:", "signoff:login:"
_NOTICES_LAST, _MOST_NOTICES = 300, 5


class Login(Model):
    name: str
    vouched: tuple[str, ...] = ()
    """What the identity provider said of them when they signed in."""
    subject: str | None = None
    """Their id there. None if they came by a link."""
    email: str | None = None
    unverified: str | None = None
    too_many_groups: bool = False


class Link(NamedTuple):
    url: str
    expires_at: datetime


class Ended(NamedTuple):
    logins: int
    links: int


def _key(kind: str, secret: str) -> str:
    return kind + hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def _read(raw: bytes | None) -> Login | None:
    return Login.model_validate(decode(raw)) if raw else None


def _kept(key: str, login: Login, now: datetime, lasting: timedelta) -> list[Command]:
    return [
        ("SET", key, login.to_json(), "PX", max(1, lasting // timedelta(milliseconds=1))),
        ("ZREMRANGEBYSCORE", _INDEX, "-inf", (now - timedelta(minutes=1)).timestamp()),
        ("ZADD", _INDEX, (now + lasting).timestamp(), key),
    ]


def _removed(*keys: str) -> list[Command]:
    return [("DEL", *keys), ("ZREM", _INDEX, *keys)]


def note_server(redis: Connection, url: str) -> None:
    """For links, where no setting gives an address."""
    with suppress(Unavailable):
        redis.unconfirmed().call("SET", _SERVER, url)


def last_server(redis: Connection) -> str | None:
    return url.decode() if (url := redis.call("GET", _SERVER)) else None


def create_link(
    redis: Connection, server: str, name: str, *, by: str, lasting: timedelta = LINK_LASTS
) -> Link:
    """It signs `name` in, once, at the server with that address."""
    secret, now = secrets.token_urlsafe(32), redis.now()
    told = operations.entry("login_link_created", by, person=name, expires_at=now + lasting)
    kept = _kept(_key(_LINK, secret), Login(name=name), now, lasting)
    operations.commit(redis, [], [*kept, told])
    return Link(f"{server.rstrip('/')}{LINK_PATH}/{secret}", now + lasting)


def read_link(redis: Connection, link: str) -> Login | None:
    return _read(redis.call("GET", _key(_LINK, link)))


def use_link(redis: Connection, link: str, lasting: timedelta) -> str | None:
    """The new login's secret. Of all who try one link, only one gets it."""
    if (login := read_link(redis, link)) is None:
        return None
    key, secret = _key(_LINK, link), secrets.token_urlsafe(32)
    unused: Guard = ("1", ("EXISTS", key))
    commands = [*_removed(key), *_begun(secret, login, redis.now(), lasting)]
    return secret if operations.commit(redis, [unused], commands) else None


def begin(redis: Connection, login: Login, lasting: timedelta) -> str:
    """The new login's secret, for someone whom the identity provider has vouched for."""
    secret = secrets.token_urlsafe(32)
    operations.commit(redis, [], _begun(secret, login, redis.now(), lasting))
    return secret


def _begun(secret: str, login: Login, now: datetime, lasting: timedelta) -> list[Command]:
    how = {"via": "oidc", "subject": login.subject} if login.subject else {"via": "link"}
    told = operations.entry("signed_in", login.name, **how)
    return [*_kept(_key(_LOGIN, secret), login, now, lasting), told]


def find(redis: Connection, secret: str) -> Login | None:
    """None if it is unknown, has expired or was ended."""
    return _read(redis.call("GET", _key(_LOGIN, secret)))


def end(redis: Connection, secret: str) -> None:
    if login := find(redis, secret):
        key = _key(_LOGIN, secret)
        told = operations.entry("signed_out", login.name, person=login.name, logins=1, links=0)
        operations.commit(redis, [("1", ("EXISTS", key))], [*_removed(key), told])


def end_all(redis: Connection, name: str, theirs: Callable[[Login], bool], *, by: str) -> Ended:
    """Every login and unused link that is `theirs`."""
    seen: set[str] = set()
    logins = links = 0
    # A link that is used meanwhile becomes a login, which the next pass finds.
    while keys := sorted({key.decode() for key in redis.call("ZRANGE", _INDEX, 0, -1)} - seen):
        seen.update(keys)
        stored = map(_read, redis.call("MGET", *keys))
        found = [key for key, login in zip(keys, stored, strict=True) if login and theirs(login)]
        if found:
            unused = sum(key.startswith(_LINK) for key in found)
            counts = Ended(len(found) - unused, unused)
            told = operations.entry("signed_out", by, person=name, **counts._asdict())
            operations.commit(redis, [], [*(c for key in found for c in _removed(key)), told])
            logins, links = logins + counts.logins, links + counts.links
    return Ended(logins, links)


def leave_notice(redis: Connection, secret: str, notice: Sequence[str]) -> None:
    key = f"{_key(_LOGIN, secret)}:notices"
    redis.batch(
        ("RPUSH", key, encode(notice)),
        ("LTRIM", key, -_MOST_NOTICES, -1),
        ("EXPIRE", key, _NOTICES_LAST),
        atomic=True,
    )


def take_notices(redis: Connection, secret: str) -> list[Any]:
    key = f"{_key(_LOGIN, secret)}:notices"
    return [decode(raw) for raw in redis.call("LPOP", key, _MOST_NOTICES) or ()]
