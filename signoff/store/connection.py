"""The connection to Redis, whose every failure becomes one clear error."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from importlib.resources import files
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from signoff.errors import ConfigError, Unavailable

Command = tuple[Any, ...]
Guard = tuple[str, Command]
"""A reply, and the command that must still give it at the moment of writing."""


def clock(reply: Sequence[Any]) -> datetime:
    """The reply to TIME. Redis is the only clock, so that machines need not agree."""
    return datetime.fromtimestamp(int(reply[0]), UTC) + timedelta(microseconds=int(reply[1]))


class Connection:
    def __init__(self, url: str) -> None:
        try:
            # No automatic retries: a write whose reply was lost must not be sent again blindly.
            self.redis = redis.Redis.from_url(
                url,
                socket_connect_timeout=2,
                socket_timeout=5,
                retry=Retry(NoBackoff(), 0),
                max_connections=10_000,
                protocol=2,
            )
            pool = self.redis.connection_pool
            where = pool.connection_kwargs
            pool.connection_class(**where)  # Opens nothing, and refuses an unknown ?option.
        except (ValueError, TypeError):
            raise ConfigError(
                "the Redis URL must look like redis://host:6379/0, rediss://… or unix:///path"
            ) from None
        host, port = where.get("host", "localhost"), where.get("port", 6379)
        self.address: str = where.get("path") or f"{host}:{port}"
        self._save = self.redis.register_script((files("signoff.store") / "save.lua").read_text())

    @contextmanager
    def reachable(self) -> Iterator[None]:
        try:
            yield
        except redis.AuthenticationError:
            raise Unavailable(
                f"Redis at {self.address} refused the password; check SIGNOFF_REDIS_URL"
            ) from None
        except (redis.ConnectionError, redis.TimeoutError) as error:
            raise Unavailable(
                f"cannot reach Redis at {self.address}; start it (`signoff up`) or check "
                f"SIGNOFF_REDIS_URL ({error})"
            ) from None
        except redis.RedisError as error:  # Out of memory, read-only, a full disk.
            cause = str(error).rpartition("caused error: ")[2][:200]
            raise Unavailable(f"Redis at {self.address} refused a command: {cause}") from None

    def call(self, *command: Any) -> Any:
        with self.reachable():
            return self.redis.execute_command(*command)  # type: ignore[no-untyped-call]

    def batch(self, *commands: Command, atomic: bool = False) -> list[Any]:
        """Several commands in one round trip."""
        with self.reachable():
            pipeline = self.redis.pipeline(transaction=atomic)
            for command in commands:
                pipeline.execute_command(*command)  # type: ignore[no-untyped-call]
            return pipeline.execute()

    def commit(self, guards: Sequence[Guard], commands: Sequence[Command]) -> bool:
        """Run the commands as one, provided that every guard holds."""
        words: list[str | int | float | bytes] = [len(guards)]
        for expected, command in guards:
            words += (expected, len(command), *command)
        for command in commands:
            words += (len(command), *command)
        with self.reachable():
            return bool(self._save(args=words))

    def now(self) -> datetime:
        return clock(self.call("TIME"))

    def close(self) -> None:
        self.redis.close()
