"""Open sockets to the primary, each lent to one thread at a time.

redis-py's own pool costs as much for each command as the command does, and would hand out a socket
that a firewall has forgotten.
"""

import os
import time
import weakref
from contextlib import suppress
from typing import Any

import redis

from signoff.errors import ConfigError
from signoff.store.sentinels import Sentinels

Link = redis.Connection

_MAY_BE_CLOSED_AFTER = 0.005
_MAY_BE_FORGOTTEN_AFTER = 1.0
_PING_TIMEOUT = 0.5
_UNSUPPORTED = {
    "cluster": "is a Cluster node, and Signoff changes many keys in one script; "
    "use a single primary, with Sentinel for failover",
    "sentinel": "is a sentinel; write the URL as sentinel://host:26379/NAME/0",
}


class Links:
    def __init__(self, pool: redis.ConnectionPool, sentinels: Sentinels | None, name: str) -> None:
        self._pool, self._sentinels, self._name = pool, sentinels, name
        self._idle: list[tuple[Link, float]] = []
        # For a store that is dropped unclosed: the collector might come to its sockets first.
        weakref.finalize(self, _close_all, self._idle)
        self._pid = os.getpid()
        self._vetted = False
        self._closed = False
        self.demotions = 0
        """How often a socket has turned out to lead to a replica."""

    def take(self) -> Link:
        self._closed = False
        if self._pid != os.getpid():  # After a fork, they are the parent's.
            self._idle.clear()
            self._pid = os.getpid()
        try:
            link, since = self._idle.pop()
        except IndexError:
            return self._open()
        idle = time.monotonic() - since
        if self.leads_to_primary(link) and (idle < _MAY_BE_CLOSED_AFTER or _alive(link, idle)):
            return link
        link.disconnect()
        _close_all(self._idle)  # The others have been idle for longer still.
        return self._open()

    def give_back(self, link: Link) -> None:
        self._idle.append((link, time.monotonic()))
        if self._closed:  # While it was lent, as to a look-up on a thread of its own.
            _close_all(self._idle)

    def leads_to_primary(self, link: Link | None) -> bool:
        if not self._sentinels:
            return True
        return link is not None and self._sentinels.discover_master() == (link.host, link.port)

    def close(self) -> None:
        """The next command opens another."""
        self._closed = True
        _close_all(self._idle)

    def _open(self) -> Link:
        link: Link = self._pool.connection_class(**self._pool.connection_kwargs)
        try:
            link.connect()
        except redis.ResponseError as error:
            if "cluster mode" in str(error):  # It has only database 0.
                raise ConfigError(f"Redis at {self._name} {_UNSUPPORTED['cluster']}") from None
            raise
        if not self._vetted:
            if objection := _objection(link):
                link.disconnect()
                raise ConfigError(f"Redis at {self._name} {objection}")
            self._vetted = True
        return link


def _close_all(idle: list[tuple[Link, float]]) -> None:
    with suppress(IndexError):
        while True:
            idle.pop()[0].disconnect()


def _alive(link: Link, idle: float) -> bool:
    try:
        if idle < _MAY_BE_FORGOTTEN_AFTER:
            return not link.can_read()
        link.send_command("PING")
        link.read_response(timeout=_PING_TIMEOUT)
    except redis.RedisError as error:
        return isinstance(error, redis.ResponseError) and link.is_connected  # It did answer.
    return True


def _objection(link: Link) -> str | None:
    """Why Signoff cannot work on this server. Unlike INFO, HELLO is open to every user."""
    words = _reply(link, "HELLO", link.protocol) or []
    said = words if isinstance(words, dict) else dict(zip(words[::2], words[1::2], strict=True))
    if unsupported := _UNSUPPORTED.get(said.get(b"mode", b"").decode()):
        return unsupported
    # Other servers number their versions in their own ways, so this looks for a command of 6.2.
    if _reply(link, "COMMAND", "INFO", "zmscore") == [None]:
        return "is older than 6.2; use Redis 7 or later"
    return None


def _reply(link: Link, *command: Any) -> Any:
    link.send_command(*command)
    with suppress(redis.ResponseError):  # A proxy may not pass it on.
        return link.read_response()
    return None
