"""The connection to Redis, whose every failure becomes one clear error.

If the URL asks for replicas, no reply is returned before they have all that the primary had when it
gave that reply. That holds for reads too, so nobody acts on a write that a failover could undo.
"""

import copy
import hashlib
import math
import time
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from functools import cache
from importlib.resources import files
from typing import Any, Self

import redis
from hiredis import pack_command
from redis.exceptions import NoScriptError

from signoff.errors import Unavailable
from signoff.store import urls
from signoff.store.links import Link, Links
from signoff.store.sentinels import Sentinels

Command = tuple[Any, ...]
Guard = tuple[str, Command]
"""A reply, and the command that must still give it at the moment of writing."""

_CONFIRM_WITHIN = 4.0
_WAIT_MS = 250
# They read no decision, or take a message, which only says which decision to read.
_NEED_NO_CONFIRMING = {"TIME", "INFO", "CONFIG", "DBSIZE", "PING", "BRPOP", "RPOP", "BZPOPMIN"}
_DEMOTED = ("READONLY", "MASTERDOWN", "UNBLOCKED")
_SAID_BY_REPLICAS = ("WAIT cannot be used with replica", "-READONLY")  # With the code ERR.
_SAVE = (files("signoff.store") / "save.lua").read_text()


def clock(reply: Sequence[Any]) -> datetime:
    """The reply to TIME. Redis is the only clock, so that machines need not agree."""
    return datetime.fromtimestamp(int(reply[0]), UTC) + timedelta(microseconds=int(reply[1]))


class Recovering(Unavailable):
    """The address is known to be right, so waiting may mend this."""


class Connection:
    def __init__(self, url: str) -> None:
        where = urls.parse(url)
        self.address, self.replicas = where.address, where.replicas
        self.sentinels = Sentinels(where) if where.sentinels else None
        pool = self.sentinels.pool() if self.sentinels else redis.ConnectionPool(**where.options)
        self.redis = redis.Redis.from_pool(pool)
        """For subscriptions. It follows the primary, but waits for no replica."""
        self.links = Links(pool, self.sentinels, self.address)
        self.in_doubt = False
        """Whether a command has failed since `health` last found all well."""
        self.failed_at = -math.inf
        """When one last did, on the monotonic clock."""

    def unconfirmed(self) -> Self:
        """The same without waiting for replicas, for figures that must be had during an outage."""
        twin = copy.copy(self)
        twin.replicas = 0
        return twin

    def call(self, *command: Any) -> Any:
        if " " in command[0]:  # As in CONFIG GET, whose reply redis-py converts under that name.
            return self._one(self.call(*command[0].split(), *command[1:]), command)
        confirm = self.replicas > 0 and command[0] not in _NEED_NO_CONFIRMING
        return self._one(self._exchange((command,), confirm)[0], command)

    def batch(self, *commands: Command, atomic: bool = False, lenient: bool = False) -> list[Any]:
        """Several commands in one round trip. If `lenient`, a wrong type's error is its reply."""
        if not commands:
            return []
        if atomic:
            *queued, replies = self._exchange((("MULTI",), *commands, ("EXEC",)), self.replicas > 0)
            for reply in (*queued, replies):
                self._one(reply, ("MULTI",))
        else:
            replies = self._exchange(commands, self.replicas > 0)
        return [
            reply if lenient and _code(reply) == "WRONGTYPE" else self._one(reply, command)
            for reply, command in zip(replies, commands, strict=True)
        ]

    def evaluate(self, script: str, keys: Sequence[Any] = (), args: Sequence[Any] = ()) -> Any:
        """Run a Lua script, which is sent only if Redis does not have it."""
        command = ("EVALSHA", _digest(script), len(keys), *keys, *args)
        (reply,) = self._exchange((command,), self.replicas > 0)
        if isinstance(reply, NoScriptError):
            (reply,) = self._exchange((("EVAL", script, *command[2:]),), self.replicas > 0)
        return self._one(reply, command)

    def commit(self, guards: Sequence[Guard], commands: Sequence[Command]) -> bool:
        """Run the commands as one, provided that every guard holds."""
        words: list[str | int | float | bytes] = [len(guards)]
        for expected, command in guards:
            words += (expected, len(command), *command)
        for command in commands:
            words += (len(command), *command)
        return bool(self.evaluate(_SAVE, args=words))

    def now(self) -> datetime:
        return clock(self.call("TIME"))

    def close(self) -> None:
        self.links.close()
        self.redis.close()
        if self.sentinels:
            self.sentinels.close()

    def _one(self, reply: Any, command: Command) -> Any:
        if isinstance(reply, redis.RedisError):
            raise self._unavailable(reply)
        convert = self.redis.response_callbacks.get(command[0])
        return convert(reply) if convert else reply

    def _exchange(
        self, commands: Sequence[Command], confirm: bool, again: bool = True
    ) -> list[Any]:
        """The raw replies, with Redis's refusals among them."""
        link = None
        try:
            link = self.links.take()
            replies = self._confirmed(link, commands) if confirm else _talk(link, commands)
        except BaseException as error:
            if link:  # Replies may be left unread on it.
                link.disconnect()
            if not isinstance(error, redis.RedisError):
                raise
            self.links.close()
            if not isinstance(error, _Demoted):
                raise self._unavailable(error) from None
            # The address may lead to the new primary by now.
            self.links.demotions += 1
            self.redis.connection_pool.disconnect(inuse_connections=False)
            if again and error.untouched:
                return self._exchange(commands, confirm, again=False)
            raise self._unavailable(error) from None
        self.links.give_back(link)
        return replies

    def _confirmed(self, link: Link, commands: Sequence[Command]) -> list[Any]:
        # WAIT covers only what its own connection wrote. A message to nobody is passed to the
        # replicas behind all that came before it, costs no disk, and is taken by a full Redis.
        deadline, wanted = time.monotonic() + _CONFIRM_WITHIN, self._wanted(link)
        mark = ("PUBLISH", "signoff:confirm", "")
        *replies, marked, have = _talk(link, (*commands, mark, ("WAIT", wanted, _WAIT_MS)))
        while True:
            for reply in (marked, have):
                if isinstance(reply, redis.RedisError):
                    raise reply
            if have >= wanted:
                return replies
            if time.monotonic() > deadline:
                self._doubt()
                raise Unavailable(
                    f"Redis at {self.address} has {have} of the {wanted} replicas that must "
                    "confirm each write; check the replicas, or wait for the failover to end"
                )
            wanted = self._wanted(link)
            (have,) = _talk(link, (("WAIT", wanted, _WAIT_MS),))

    def _wanted(self, link: Link) -> int:
        if not self.sentinels:
            return self.replicas

        def replication() -> Any:
            (reply,) = _talk(link, (("INFO", "replication"),))
            return {} if isinstance(reply, redis.RedisError) else self._one(reply, ("INFO",))

        return max(self.replicas, self.sentinels.promotable((link.host, link.port), replication))

    def _doubt(self) -> None:
        self.in_doubt, self.failed_at = True, time.monotonic()

    def _unavailable(self, error: redis.RedisError) -> Unavailable:
        self._doubt()
        if isinstance(error, redis.AuthenticationError):
            return Unavailable(
                f"Redis at {self.address} refused the password; check SIGNOFF_REDIS_URL"
            )
        if isinstance(error, redis.BusyLoadingError):
            return Recovering(f"Redis at {self.address} is still loading its data")
        if isinstance(error, redis.ConnectionError | redis.TimeoutError):
            if self.sentinels and self.sentinels.answered:
                return Recovering(
                    f"cannot reach Redis at {self.address}, though its sentinels have named a "
                    f"primary; wait for the failover to end, or check the primary ({error})"
                )
            return Unavailable(
                f"cannot reach Redis at {self.address}; start it (`signoff up`) or check "
                f"SIGNOFF_REDIS_URL ({error})"
            )
        # Out of memory, read-only, a full disk.
        cause = str(error).rpartition("caused error: ")[2].partition(" script: ")[0][:200]
        return Unavailable(f"Redis at {self.address} refused a command: {cause}")


class _Demoted(redis.RedisError):
    """The socket leads to a replica. `untouched` if it certainly carried out none of the writes."""

    def __init__(self, refusal: Exception, *, untouched: bool) -> None:
        super().__init__(str(refusal))
        self.untouched = untouched


def _talk(link: Link, commands: Sequence[Command]) -> list[Any]:
    link.send_packed_command([b"".join(map(pack_command, commands))], check_health=False)
    replies = []
    for command in commands:
        try:
            replies.append(link.read_response())
        except redis.ResponseError as error:
            if _code(error) in _DEMOTED or any(words in str(error) for words in _SAID_BY_REPLICAS):
                untouched = not replies and command[0] != "WAIT"
                raise _Demoted(error, untouched=untouched) from None
            replies.append(error.with_traceback(None))
    return replies


def _code(reply: object) -> str | None:
    return reply.status_code if isinstance(reply, redis.ResponseError) else None


@cache
def _digest(script: str) -> str:
    return hashlib.sha1(script.encode(), usedforsecurity=False).hexdigest()
