"""Asks the sentinels which Redis is the primary, and which replicas they might put in its place.

Sentinel promotes a replica without stopping the primary, and without making sure that it has every
write. Another replica's confirmation is then worth nothing, so a write is safe only once each
replica that might be promoted has it.
"""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import redis
from redis.sentinel import (
    MasterNotFoundError,
    SentinelConnectionPool,
    SentinelManagedConnection,
    SentinelManagedSSLConnection,
)

from signoff.store.urls import Address, RedisUrl

_ASK_EVERY = 0.25
_TRUSTED_FOR = 1.0
_TIMEOUT = 1.0
_PING_PERIOD_MS = 1000

State = dict[str, Any]
"""What a sentinel says of one process."""


@dataclass(frozen=True)
class _Report:
    at: float
    primary: Address
    replicas: dict[Address, int]
    """Each with how far it has got, by which Sentinel chooses among them."""
    down: frozenset[Address]
    """Those that no sentinel would promote."""
    former: frozenset[Address]
    """Earlier primaries that are yet to be made replicas."""


class Sentinels:
    def __init__(self, url: RedisUrl) -> None:
        self._url = url
        self._tls = url.options["connection_class"] is redis.SSLConnection
        shared: dict[str, Any] = {
            name: value
            for name, value in url.options.items()
            if name.startswith(("ssl_", "socket_keepalive"))
            or name in ("connection_class", "retry")
        }
        shared |= {"socket_timeout": _TIMEOUT, "socket_connect_timeout": _TIMEOUT, "protocol": 2}
        shared |= url.sentinel_login
        self._clients = [
            redis.Redis.from_pool(redis.ConnectionPool(host=host, port=port, **shared))
            for host, port in url.sentinels
        ]
        self._asking = threading.Lock()
        self._asked_at = -_ASK_EVERY
        self._report: _Report | None = None
        self._trouble = ""
        self._counted: tuple[_Report | None, int] = None, 0

    def pool(self) -> redis.ConnectionPool:
        """Each of its connections is made to the primary of that moment."""
        kind = SentinelManagedSSLConnection if self._tls else SentinelManagedConnection
        options = self._url.options | {"connection_class": kind}
        return SentinelConnectionPool(self._url.name, self, **options)

    @property
    def answered(self) -> bool:
        """Whether any has ever named the primary."""
        return self._report is not None

    def discover_master(self, _name: str = "") -> Address:
        """The primary. redis-py's pool calls it by this name."""
        return self._latest().primary

    def promotable(self, primary: Address, replication: Callable[[], State]) -> int:
        """How many replicas might take this primary's place. `replication` gives its INFO."""
        report = self._latest()
        if report.primary != primary:
            raise redis.ConnectionError("the sentinels have named another primary")
        if time.monotonic() - report.at > _TRUSTED_FOR:  # Any of them may have come back since.
            return len(report.replicas)
        counted_with, count = self._counted
        if counted_with is not report:
            count = len(_candidates(report, replication()))
            self._counted = report, count
        return count

    def _latest(self) -> _Report:
        """While one thread asks, or if no sentinel answers, the last report stands."""
        due = self._report is None or time.monotonic() - self._asked_at > _ASK_EVERY
        if due and self._asking.acquire(blocking=self._report is None):
            try:
                if time.monotonic() - self._asked_at > _ASK_EVERY:
                    self._report = self._ask_any() or self._report
                    self._asked_at = time.monotonic()
            finally:
                self._asking.release()
        if self._report is None:
            raise MasterNotFoundError(f"no sentinel names its primary: {self._trouble}")
        return self._report

    def _ask_any(self) -> _Report | None:
        """The word of one that is in touch with most others, or failing that, of any."""
        found = None
        for client in self._clients:
            try:
                report, in_touch = self._ask(client)
            except redis.AuthenticationError:
                self._trouble = "one refused the sentinel_password in the URL, or wants one"
            except redis.RedisError as error:
                self._trouble = str(error)[:200]
            else:
                if in_touch:
                    self._clients = [client, *(c for c in self._clients if c is not client)]
                    return report
                found = found or report
        return found

    def _ask(self, client: redis.Redis) -> tuple[_Report, bool]:
        name, at = self._url.name, time.monotonic()
        asking = client.pipeline(transaction=False)
        for about in ("MASTER", "REPLICAS", "SENTINELS", "MASTER"):
            asking.execute_command("SENTINEL", about, name)
        first, listed, others, last = asking.execute()
        primary, replicas = _state(first), [_state(one) for one in listed]
        if _address(_state(last)) != _address(primary):
            raise redis.ConnectionError("a failover is under way")
        answering = 1 + sum("s_down" not in _state(other)["flags"] for other in others)
        # One that is cut off from the rest takes for dead the very replica that they promote.
        in_touch = 2 * answering > len(others) + 1
        longest_unlinked = 10 * int(primary["down-after-milliseconds"])  # Sentinel's own rule.
        down = [
            one
            for one in replicas
            # For a whole ping, by when this sentinel has also missed any peer that went with it.
            if int(one.get("s-down-time", 0)) > _PING_PERIOD_MS
            or int(one["master-link-down-time"]) > longest_unlinked
        ]
        # One that has just been promoted also calls itself a primary, but was seen to follow one.
        former = [r for r in replicas if (r["role-reported"], r["master-host"]) == ("master", "?")]
        offsets = {_address(one): int(one["slave-repl-offset"]) for one in replicas}
        sets = (frozenset(map(_address, group if in_touch else [])) for group in (down, former))
        return _Report(at, _address(primary), offsets, *sets), in_touch

    def close(self) -> None:
        for client in self._clients:
            client.close()


def _candidates(report: _Report, replication: State) -> set[Address]:
    listed = (one for one in replication.values() if isinstance(one, dict))
    links = {(str(one["ip"]), one["port"]): one["state"] for one in listed}
    # One that is taking a whole copy cannot confirm, and Sentinel prefers any that has got further.
    # But it keeps the offset of its old history meanwhile, which may be the greatest of all.
    lead = min(max(report.replicas.values(), default=0), replication.get("master_repl_offset", 0))
    copying = {
        replica
        for replica, offset in report.replicas.items()
        if links.get(replica, "online") != "online" and offset < lead
    }
    return report.replicas.keys() - report.down - copying - (report.former - links.keys())


def _state(words: list[bytes]) -> State:
    texts = [word.decode() for word in words]
    return dict(zip(texts[::2], texts[1::2], strict=True))


def _address(state: State) -> Address:
    return state["ip"], int(state["port"])
