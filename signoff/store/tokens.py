"""Bearer tokens. Only a digest is stored; a token has too much entropy to need a slow hash."""

import hashlib
import secrets
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Literal

from pydantic import Field

from signoff.errors import NotFound, SignoffError
from signoff.schemas.base import Model, is_empty
from signoff.schemas.decision import SYSTEM
from signoff.schemas.values import decode
from signoff.store import keys, operations
from signoff.store.connection import Command, Connection

Kind = Literal["agent", "approver", "auditor"]

LIMITED = "signoff:tokens:limited"
"""Auditors' tokens, and those that expire. The first release would ignore an expiry, so they are
kept where its servers do not look."""


class Token(Model):
    id: str
    kind: Kind
    name: str
    policies: tuple[str, ...]
    """An approver's or an auditor's token that names none is good for all."""
    created_at: datetime
    expires_at: datetime | None = Field(default=None, exclude_if=is_empty)

    def covers(self, policy: str) -> bool:
        return policy in self.policies or (self.kind != "agent" and not self.policies)

    def expired(self, now: datetime) -> bool:
        return self.expires_at is not None and now >= self.expires_at


class Expired(SignoffError):
    """A token's time is up."""


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def _home(token: Token) -> str:
    return LIMITED if token.kind == "auditor" or token.expires_at else keys.TOKENS


def _entry(happened: str, by: str, token: Token) -> Command:
    told = token.model_dump(exclude={"kind", "name", "created_at"})
    return operations.entry(happened, by, **{token.kind: token.name}, **told)


def create(
    redis: Connection,
    kind: Kind,
    name: str,
    policies: Sequence[str],
    *,
    expires: timedelta | None = None,
    by: str = SYSTEM,
) -> tuple[Token, str]:
    """The token's entry, and its secret, which can never be shown again."""
    secret = f"signoff_{secrets.token_urlsafe(32)}"
    digest, now = _digest(secret), redis.now()
    token = Token(
        id=digest[:12],
        kind=kind,
        name=name,
        policies=tuple(policies),
        created_at=now,
        expires_at=now + expires if expires is not None else None,
    )
    stored = ("HSET", _home(token), digest, token.to_json())
    operations.commit(redis, [], [stored, _entry("token_created", by, token)])
    return token, secret


def find(redis: Connection, secret: str) -> Token | None:
    """None if it is unknown or revoked. Raises Expired."""
    digest = _digest(secret)
    if not (raw := redis.call("HGET", keys.TOKENS, digest) or redis.call("HGET", LIMITED, digest)):
        return None
    token = Token.model_validate(decode(raw))
    if token.expires_at and token.expired(redis.now()):
        when = f"{token.expires_at.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
        raise Expired(f"the token expired at {when}; `signoff token create` makes a new one")
    return token


def every(redis: Connection) -> dict[str, Token]:
    """By digest, oldest first. Those that have expired stay until they are revoked."""
    stored: dict[bytes, bytes] = {}
    for home in (keys.TOKENS, LIMITED):
        cursor = None
        while cursor != 0:
            cursor, more = redis.call("HSCAN", home, cursor or 0)
            stored |= more
    tokens = {digest.decode(): Token.model_validate(decode(raw)) for digest, raw in stored.items()}
    return dict(sorted(tokens.items(), key=lambda pair: pair[1].created_at))


def revoke(redis: Connection, id_or_secret: str, *, by: str = SYSTEM) -> Token:
    for digest, token in every(redis).items():
        if id_or_secret.lower() == token.id or _digest(id_or_secret) == digest:
            # Of two who revoke it at once, one is recorded.
            still_there = ("1", ("HEXISTS", _home(token), digest))
            removed = ("HDEL", _home(token), digest)
            operations.commit(redis, [still_there], [removed, _entry("token_revoked", by, token)])
            return token
    raise NotFound("no such token; `signoff token list` shows their ids")
