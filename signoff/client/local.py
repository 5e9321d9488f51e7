"""How a process on the same machine finds the server of `signoff up`, and gets a token for it."""

import fcntl
import hashlib
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

_SERVER = "server.url"
_LOOPBACK = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}


def url_of(host: str, port: int) -> str:
    """Where this machine reaches a server that listens there."""
    host = _LOOPBACK.get(host, host)
    return f"http://{f'[{host}]' if ':' in host else host}:{port}"


@contextmanager
def announced(folder: Path, host: str, port: int) -> Iterator[None]:
    """The file is locked for as long as it is true: after a kill, the port may be anyone's."""
    with (folder / _SERVER).open("w") as file:
        print(url_of(host, port), file=file, flush=True)
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def server_url(folder: Path) -> str | None:
    with suppress(OSError), (folder / _SERVER).open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return file.read().strip()
    return None


def token(folder: Path, agent: str, policy: str, *, renew: bool = False) -> str:
    """Made once, through Redis, and kept where only this user can read it."""
    name = hashlib.sha256(policy.encode()).hexdigest()[:12]
    path = folder / f"{agent}-{name}.token"
    with os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600), "r+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)  # An agent's first calls come together.
        if (secret := file.read().strip()) and not renew:
            return secret
        from signoff.store import tokens
        from signoff.store.connection import Connection

        with closing(Connection((folder / "redis.url").read_text())) as redis:
            if not (secret and tokens.find(redis, secret)):
                _, secret = tokens.create(redis, "agent", agent, [policy])
                file.seek(0)
                file.truncate()
                file.write(secret)
        return secret
