"""How `signoff up` and its workers follow the configuration file as it is saved."""

import pickle
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from signoff.channels.words import prose
from signoff.cli.hangups import hangups
from signoff.cli.output import err
from signoff.cli.reload import TIMEOUT, reload_workers
from signoff.errors import SignoffError, Unavailable
from signoff.policies.config import Load, loader
from signoff.policies.directory import Directory
from signoff.store.connection import Connection

_STILL_FOR = 1.0
_LOOK_EVERY = 0.25

_Stamp = tuple[float, int, int, int] | None


def _stamp(path: Path) -> _Stamp:
    """Of whatever has that name now, since many editors save by renaming."""
    try:
        found = path.stat()
    except OSError:
        return None
    return found.st_ctime, found.st_mtime_ns, found.st_size, found.st_ino


def _once_still(path: Path) -> _Stamp:
    while True:
        stamp = _stamp(path)
        age = max(0, time.time() - stamp[0]) if stamp else 0
        time.sleep(max(0, _STILL_FOR - age))
        if _stamp(path) == stamp:
            return stamp


def read_once_still(path: Path) -> Load:
    """Half of a file can be valid, and lack the rule that denies."""
    while True:
        stamp = _once_still(path)
        try:
            load = loader(path)
        except SignoffError:
            if _stamp(path) == stamp:
                raise
        else:
            if _stamp(path) == stamp:
                return load


def say(text: str, style: str = "") -> None:
    with suppress(OSError):  # A disowned `up` outlives its terminal.
        err.print(prose(text), style=style, soft_wrap=True)


class WatchedFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._seen = _stamp(path)
        self._load = loader(path)
        self._load.check_environment()
        self.names = list(self._load())
        """Of the policies that it began with."""
        self.directory = Directory.of(self._load.spec)

    def last_good(self) -> bytes:
        """What a worker starts from, whatever state the file is in."""
        return pickle.dumps(self._load)

    @contextmanager
    def followed(self, redis: Connection) -> Iterator[None]:
        """On a thread, since a reload may wait for a worker that has to be started again."""
        stopping = threading.Event()
        threading.Thread(target=self._follow, args=(redis, stopping), daemon=True).start()
        try:
            yield
        finally:
            stopping.set()

    def _follow(self, redis: Connection, stopping: threading.Event) -> None:
        owed = False
        while not stopping.wait(_LOOK_EVERY):
            if new := hangups().take() or _stamp(self._path) != self._seen:
                self._read()
            if not (new or owed):
                continue
            try:
                outcome, owed = reload_workers(redis, TIMEOUT), False
            except Unavailable as error:
                if not owed:
                    say(f"{self._path} will be reloaded once Redis is back: {error}", "yellow")
                owed = True
                continue
            for line, style in () if stopping.is_set() else outcome.lines():
                say(line, style)

    def _read(self) -> None:
        self._seen = _once_still(self._path)
        with suppress(Exception, SystemExit):  # The workers will say what is wrong with it.
            load = read_once_still(self._path)
            load()
            load.check_environment()
            self._load = load
