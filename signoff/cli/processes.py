"""The child processes of `signoff up` and `signoff demo`, Redis among them."""

import fcntl
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from signoff.errors import ConfigError, SignoffError, Unavailable
from signoff.store.connection import Connection

_SOCKET_PATH_LIMIT = 100
_STOP_WITHIN = 20


class Child:
    """Runs inside a `with` block, and is gone after it."""

    def __init__(self, name: str, command: Sequence[str], **options: Any) -> None:
        self.name = name
        self.restarted = False
        self.feed: Callable[[], bytes] = bytes
        """Gives its standard input, each time that it starts."""
        self._command = command
        self._options = options
        self._asked = False

    def start(self) -> None:
        with tempfile.TemporaryFile() as stdin:
            stdin.write(self.feed())
            stdin.seek(0)
            # In its own session, so that Ctrl-C reaches only us, and we can stop Redis last.
            self._process = subprocess.Popen(
                self._command, stdin=stdin, start_new_session=True, **self._options
            )
        # If we are killed outright, this pipe closes, and the shell stops the child for us.
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", f"read _; kill {self._process.pid}"],
            stdin=subprocess.PIPE,
            start_new_session=True,
        )
        self.started = time.monotonic()

    def restart(self) -> None:
        self.kill()
        self.start()
        self.restarted = True

    def kill(self) -> None:
        with self._process, self._guard:
            self._guard.kill()
            self._process.kill()

    @property
    def exit_code(self) -> int | None:
        return self._process.poll()

    def __enter__(self) -> "Child":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.terminate()
        try:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_STOP_WITHIN)
        finally:  # Also on a second Ctrl-C. Whatever it had in hand is recovered later.
            self.kill()

    def terminate(self) -> None:
        if not self._asked:  # Once: to some programs a second signal means "drop your work".
            self._asked = True
            self._process.terminate()

    def wait_until(self, ready: Callable[[], object]) -> None:
        while not ready():
            if self.exit_code is not None:
                raise SignoffError(f"{self.name} stopped unexpectedly (exit {self.exit_code})")
            time.sleep(0.05)


def signoff(name: str, *arguments: str, **environment: str) -> Child:
    command = [sys.executable, "-P", "-m", "signoff", *arguments]
    return Child(name, command, env={**os.environ, **environment}, stdout=subprocess.DEVNULL)


def stop_on_signals() -> None:
    """Unwind on SIGTERM and a closed terminal as on Ctrl-C, so that clean-up runs."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:  # Not under nohup, nor with `hangups`.
        signal.signal(signal.SIGHUP, signal.default_int_handler)


def find_redis_server() -> str | None:
    return shutil.which("redis-server") or shutil.which("valkey-server")


def install_command() -> str:
    if sys.platform == "darwin":
        return "brew install redis"
    if Path("/etc/debian_version").exists():
        return "sudo apt-get install redis-server"
    return "conda install -c conda-forge redis-server"


def make_data_folder(folder: Path) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    (folder / ".gitignore").write_text("*\n")


@contextmanager
def local_redis(server: str, folder: Path) -> Iterator[tuple[str, Child]]:
    """A Redis on a private socket that writes every change to disk before it answers."""
    with ExitStack() as stack:
        try:
            make_data_folder(folder)
            lock = stack.enter_context((folder / "lock").open("w"))
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ConfigError(
                f"a Redis is already using {folder}: stop the other `signoff up`, or the "
                f"process named in {folder / 'redis.pid'}"
            ) from None
        except OSError as error:
            raise ConfigError(f"{folder}: {error.strerror}; set SIGNOFF_DATA_DIR") from None
        folder = folder.resolve()
        socket = folder / "redis.sock"
        if len(bytes(socket)) > _SOCKET_PATH_LIMIT:
            socket = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "redis.sock"
        options = {
            "port": 0,
            "unixsocket": socket,
            "unixsocketperm": 600,
            "dir": folder,
            "appendonly": "yes",
            "appendfsync": "always",
            "maxmemory-policy": "noeviction",
            "logfile": "redis.log",
            "pidfile": "redis.pid",
        }
        command = [server, *(word for k, v in options.items() for word in (f"--{k}", str(v)))]
        # It inherits the lock, so even an orphan keeps a second server away from these files.
        name = f"Redis (its log is {folder / 'redis.log'})"
        child = stack.enter_context(Child(name, command, pass_fds=[lock.fileno()]))
        url = socket.as_uri().replace("file://", "unix://")
        child.wait_until(lambda: _answers(url))
        yield url, child


def _answers(url: str) -> bool:
    with suppress(Unavailable), closing(Connection(url)) as connection:
        return connection.call("DBSIZE") is not None  # Refused while it loads its data.
    return False
