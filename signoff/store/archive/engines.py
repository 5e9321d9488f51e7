"""Connects to SQLite or PostgreSQL, so that no call waits for ever."""

import os
import re
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError

from signoff.errors import ConfigError

_patience: ContextVar[float] = ContextVar("patience", default=60)
_CONNECT_WITHIN = 3
_LOCKED_FOR = 20


@contextmanager
def patience(seconds: float) -> Iterator[None]:
    """How long PostgreSQL has for each reply meanwhile."""
    token = _patience.set(seconds)
    try:
        yield
    finally:
        _patience.reset(token)


def parse(text: str) -> URL:
    """Its errors never quote the text, which may hold a password."""
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        url = URL.create("")
    kind = url.get_backend_name().lower()
    if kind in ("postgresql", "postgres"):
        # What follows a bare @ would be taken for the host, which messages name.
        rest = text.partition("://")[2].partition(":")[2] if url.password is not None else ""
        if "@" in f"{url.host}{url.database}" or re.search(r"(@|[?&]password=).*@", rest):
            raise ConfigError("SIGNOFF_DATABASE_URL: write an @ in the password as %40")
        return url.set(drivername="postgresql+psycopg")
    if kind == "sqlite" and url.database not in (None, "", ":memory:") and not url.host:
        return URL.create("sqlite", database=str(Path(url.database or "").absolute()))
    raise ConfigError(
        "SIGNOFF_DATABASE_URL: must be postgresql://USER:PASSWORD@HOST/NAME or sqlite:///FILE"
    )


def address(url: URL) -> str:
    """For messages. A password can be in the query, too."""
    if url.drivername == "sqlite":
        return str(url.database)
    host = url.host or url.query.get("host") or "localhost"
    return f"{host}:{url.port or url.query.get('port') or 5432}/{url.database or ''}"


def engine_for(url: URL) -> Engine:
    """Connects only when it is used. The execution option `writes` takes SQLite's lock at once."""
    options: dict[str, Any] = {"hide_parameters": True, "pool_timeout": _CONNECT_WITHIN}
    if url.drivername == "sqlite":
        engine = create_engine(url, creator=lambda: _sqlite(Path(str(url.database))), **options)
        event.listen(engine, "begin", _begin)
    else:
        engine = create_engine(url, pool_pre_ping=True, **options)
        event.listen(engine, "do_connect", _postgresql)
    return engine


def _sqlite(path: Path) -> sqlite3.Connection:
    if not path.exists():  # It holds unmasked requests, as Redis does.
        os.close(os.open(path, os.O_CREAT, 0o600))
    connection = sqlite3.connect(
        path, timeout=_LOCKED_FOR, isolation_level=None, check_same_thread=False
    )
    deadline = time.monotonic() + _LOCKED_FOR
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            connection.execute("PRAGMA synchronous = FULL")  # Redis's copy goes after a commit.
            return connection
        except sqlite3.Error as error:  # Changing the journal's mode ignores the time-out.
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                connection.close()
                raise
            time.sleep(0.05)


def _begin(connection: Connection) -> None:
    """A transaction that has read, and then writes, would fail at once if another has written."""
    writes = connection.get_execution_options().get("writes")
    connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")


def _postgresql(dialect: object, record: object, args: list[Any], options: dict[str, Any]) -> Any:
    import psycopg
    from psycopg.errors import _WaitTimeout

    class Impatient(psycopg.Connection[Any]):
        """A frozen server's kernel keeps the socket alive, so no setting of libpq's would do."""

        def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
            try:
                return super().wait(gen, interval, timeout or _patience.get())
            except _WaitTimeout:
                self.pgconn.finish()
                raise psycopg.OperationalError("it did not answer in time") from None

    defaults: dict[str, Any] = {"connect_timeout": _CONNECT_WITHIN, "application_name": "signoff"}
    # Prepared statements would get one plan for any span, and do not survive a pooler.
    fixed: dict[str, Any] = {"client_encoding": "utf8", "prepare_threshold": None}
    return Impatient.connect(*args, **defaults | options | fixed)
