"""The directory that workers publish, for processes that have no configuration.

    signoff:directory   hash   its `content`; when that was `loaded`; when it was last `seen` in use

The one that was loaded last holds, even once its worker has stopped: to go back to an older one
would let in again whoever was removed.
"""

from functools import lru_cache

from signoff.policies.directory import Directory
from signoff.schemas.values import decode, encode
from signoff.store.connection import Connection, Guard
from signoff.store.status import SILENT_FOR

KEY = "signoff:directory"


def read(redis: Connection) -> Directory:
    """It is empty until a worker has published one."""
    return _parsed(redis.call("HGET", KEY, "content") or b"{}")


@lru_cache(maxsize=4)
def _parsed(content: bytes) -> Directory:
    return Directory.model_validate(decode(content))


class Publisher:
    """One worker's copy."""

    def __init__(self) -> None:
        self._content = b""
        self._loaded: float | None = None
        self._read_again = False

    def adopt(self, directory: Directory) -> None:
        # A stale file is no newer for being read again.
        if (content := encode(directory.model_dump())) != self._content:
            self._content, self._loaded = content, None
        self._read_again = True

    def publish(self, redis: Connection, at: float) -> None:
        while self._content:
            content, loaded, seen = redis.call("HMGET", KEY, "content", "loaded", "seen")
            theirs = float(loaded or 0)
            # After a rollback, a reload finds the file unchanged and nobody with the newer one.
            abandoned = self._read_again and float(seen or 0) < at - SILENT_FOR
            mine = max(at, theirs + 0.001) if self._loaded is None or abandoned else self._loaded
            if content == self._content or mine > theirs:
                mine = max(mine, theirs)
                same: Guard = ((loaded or b"").decode(), ("HGET", KEY, "loaded"))
                fields = ("content", self._content) if content != self._content else ()
                write = ("HSET", KEY, *fields, "loaded", repr(mine), "seen", at)
                if not redis.commit([same], [write]):
                    continue
            self._loaded, self._read_again = mine, False
            return
