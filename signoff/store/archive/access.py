"""Whether a reader needs the database, and how it reads decisions that have left Redis.

Always read Redis first. A copy is committed before its decision leaves, and stays if it comes back,
so one that is moving is then met in one store or in both.
"""

import re
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from signoff.errors import Unavailable
from signoff.logs import log
from signoff.store import keys
from signoff.store.archive import marks
from signoff.store.connection import Connection
from signoff.store.stored import Unreadable

if TYPE_CHECKING:
    from signoff.store.archive.database import Archive

_ID = re.compile(r"d[0-9a-f]{19}")
_LEFT_ALONE_FOR = 30


class DatabaseDown(Unavailable):
    """It is the archive that cannot be used, and not Redis."""


class WrongDatabase(DatabaseDown):
    """It answers, but does not hold this Redis's history, or not in a form that can be read."""


class Copy(NamedTuple):
    """An archived decision, as Redis held it."""

    record: bytes
    outlets: bytes | None
    events: list[bytes]


def configured(redis: Connection) -> "Archive | None":
    """A bare connection has no database."""
    return getattr(redis, "archive", None)


def required(redis: Connection) -> "Archive":
    if archive := configured(redis):
        return archive
    raise DatabaseDown(
        "part of the history has moved from Redis to a database, and this process has none; set "
        "SIGNOFF_DATABASE_URL as the workers have it, or run it in the folder of `signoff up`"
    )


def archive_of(redis: Connection) -> "Archive | None":
    """For a list or a scan. None only if Redis holds all of history."""
    return required(redis) if redis.call("HEXISTS", keys.ARCHIVE, "name") else _at_hand(redis)


def _at_hand(redis: Connection) -> "Archive | None":
    """Redis knows of nothing that is wanted in it, but may have been restored from a backup."""
    archive = configured(redis)
    if archive is None or time.monotonic() < archive.failed_at + _LEFT_ALONE_FOR:
        return None
    try:
        with archive.reading():
            return archive
    except WrongDatabase:
        raise
    except Unavailable as error:
        log.warning("reading Redis alone", error=str(error))
        return None


def holding(redis: Connection, ids: Sequence[str]) -> "Archive | None":
    """For ids that Redis has just been found not to hold. None if they are nowhere."""
    if marks.among(redis, ids[:1]) or marks.among(redis, ids[1:]):
        return required(redis)
    return _at_hand(redis) if any(map(_ID.fullmatch, ids)) else None


def copies(
    redis: Connection, ids: Sequence[str], *, events: bool = False
) -> dict[str, Copy | Unreadable]:
    """Of ids that Redis has just been found not to hold. Those that are nowhere are left out."""
    ids = [name for name in ids if _ID.fullmatch(name)]
    if not ids or (archive := holding(redis, ids)) is None:
        return {}
    found: dict[str, Copy | Unreadable] = {**archive.get(ids, events=events)}
    # Retention takes the mark before the row, so these were not removed meanwhile.
    for name in marks.among(redis, [name for name in ids if name not in found]):
        found[name] = Unreadable(
            f"decision {name} was archived, and is missing from the database at {archive.address}"
        )
    return found
