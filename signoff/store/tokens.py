"""Bearer tokens. Only a digest is stored; a token has too much entropy to need a slow hash."""

import hashlib
import secrets
from collections.abc import Sequence
from datetime import datetime
from typing import Literal

from signoff.errors import NotFound
from signoff.schemas.base import Model
from signoff.schemas.values import decode
from signoff.store import keys
from signoff.store.connection import Connection

Kind = Literal["agent", "approver"]


class Token(Model):
    id: str
    kind: Kind
    name: str
    policies: tuple[str, ...]
    """An approver's token that names none is good for all."""
    created_at: datetime

    def covers(self, policy: str) -> bool:
        return policy in self.policies or (self.kind == "approver" and not self.policies)


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


def create(redis: Connection, kind: Kind, name: str, policies: Sequence[str]) -> tuple[Token, str]:
    """The token's entry, and its secret, which can never be shown again."""
    secret = f"signoff_{secrets.token_urlsafe(32)}"
    digest = _digest(secret)
    token = Token(
        id=digest[:12], kind=kind, name=name, policies=tuple(policies), created_at=redis.now()
    )
    redis.call("HSET", keys.TOKENS, digest, token.to_json())
    return token, secret


def find(redis: Connection, secret: str) -> Token | None:
    raw = redis.call("HGET", keys.TOKENS, _digest(secret))
    return Token.model_validate(decode(raw)) if raw else None


def every(redis: Connection) -> dict[str, Token]:
    """By digest, oldest first."""
    cursor, stored = redis.call("HSCAN", keys.TOKENS, 0)
    while cursor:
        cursor, more = redis.call("HSCAN", keys.TOKENS, cursor)
        stored |= more
    tokens = {digest.decode(): Token.model_validate(decode(raw)) for digest, raw in stored.items()}
    return dict(sorted(tokens.items(), key=lambda pair: pair[1].created_at))


def revoke(redis: Connection, id_or_secret: str) -> Token:
    for digest, token in every(redis).items():
        if id_or_secret.lower() == token.id or _digest(id_or_secret) == digest:
            redis.call("HDEL", keys.TOKENS, digest)
            return token
    raise NotFound("no such token; `signoff token list` shows their ids")
