"""Servers report the state of their Socket Mode, so that any process can tell if clicks arrive."""

from datetime import datetime

from pydantic import ConfigDict

from signoff.schemas.base import Model
from signoff.schemas.values import decode
from signoff.store import keys
from signoff.store.connection import Connection
from signoff.store.status import SILENT_FOR


class Socket(Model):
    """One server's Socket Mode."""

    model_config = ConfigDict(extra="ignore")

    host: str
    pid: int
    connected: bool
    error: str = ""
    """Why it is not connected."""

    @property
    def summary(self) -> str:
        state = "is connected" if self.connected else f"is down: {self.error}"
        return f"Socket Mode on {self.host}:{self.pid} {state}"


def report_socket(redis: Connection, state: Socket | None, last: Socket | None) -> None:
    """Replace a server's `last` report. With None, it is stopping."""
    now = redis.now().timestamp()
    redis.batch(
        ("ZREMRANGEBYSCORE", keys.SOCKETS, "-inf", now - SILENT_FOR),
        *([("ZREM", keys.SOCKETS, last.to_json())] if last else []),
        *([("ZADD", keys.SOCKETS, now, state.to_json())] if state else []),
        ("EXPIRE", keys.SOCKETS, SILENT_FOR),
        atomic=True,
    )


def sockets(redis: Connection, now: datetime) -> tuple[Socket, ...]:
    """One for each running server that uses Socket Mode."""
    reported = redis.call("ZRANGEBYSCORE", keys.SOCKETS, now.timestamp() - SILENT_FOR, "+inf")
    return tuple(Socket.model_validate(decode(raw)) for raw in sorted(reported))
