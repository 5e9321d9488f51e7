"""Whether `signoff up` archives in its data folder. A shared Redis's history must not go there."""

import fcntl
import os
import socket
from contextlib import ExitStack, closing, suppress

from signoff.cli.processes import make_data_folder
from signoff.errors import Unavailable
from signoff.settings import Settings
from signoff.store import keys
from signoff.store.connection import Connection
from signoff.store.status import Worker, live_workers


def turn_on(settings: Settings, redis: Connection, running: ExitStack) -> str | None:
    """Leaves it where `Settings.find_database` looks, or returns why not."""
    try:
        if settings.has_other_redis:
            make_data_folder(settings.data_dir)
            note = running.enter_context(settings.local_database_note.open("a"))
            try:
                fcntl.flock(note, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:  # Another `signoff up` in this folder has decided.
                return settings.local_database_note.read_text() or None
            why = _shared(settings, redis)
            note.truncate(0)
            if why:
                print(why, end="", file=note, flush=True)
                return why
        with suppress(FileExistsError):
            settings.local_database.touch(0o600, exist_ok=False)
    except OSError as error:
        return f"{settings.data_dir} cannot be written ({error.strerror})"
    return None


def _shared(settings: Settings, redis: Connection) -> str | None:
    if name := redis.call("HGET", keys.ARCHIVE, "name"):
        return (
            None if _is_ours(settings, name.decode()) else "this Redis relies on another database"
        )
    if not all(map(_has_died, live_workers(redis))):
        return "other workers use this Redis"
    return None


def _is_ours(settings: Settings, name: str) -> bool:
    if not settings.local_database.exists():
        return False
    from signoff.store.archive.database import Archive

    with suppress(Unavailable), closing(Archive(settings.local_database_url)) as archive:
        return archive.receipt().name == name
    return True  # Workers will say what is wrong with it.


def _has_died(worker: Worker) -> bool:
    """One that was killed, as with the last `signoff up`, is listed for a few seconds more."""
    if worker.host == socket.gethostname():
        try:
            os.getpgid(worker.pid)
        except OSError as error:
            return isinstance(error, ProcessLookupError)
    return False
