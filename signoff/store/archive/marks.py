"""Redis's note of which decisions, and which runs, the archive has, in eight bytes each.

So only they need the database, and an id that never existed is known without it. Redis packs a set
of up to 512 integers. A mark goes into its set at the first level that has room, and each level has
sixteen times as many sets.
"""

import hashlib
from collections.abc import Sequence

from signoff.store import keys
from signoff.store.connection import Command, Connection, Guard

_SETS = (16, 256, 4096, 65536)


def places(name: str) -> tuple[int, list[str]]:
    """Its mark, and the sets that may hold that."""
    digest = hashlib.blake2b(name.encode(errors="replace"), digest_size=8).digest()
    mark = int.from_bytes(digest, signed=True)
    return mark, [f"{keys.MARKS}{level}:{mark % sets:x}" for level, sets in enumerate(_SETS)]


def add(name: str, *, counted: bool) -> Command:
    """`name` is a decision's id, which is `counted`, or a run's digest."""
    mark, sets = places(name)
    return ("MARK", keys.ARCHIVE if counted else "", mark, *sets)


def remove(name: str, *, counted: bool) -> Command:
    return ("UNMARK", *add(name, counted=counted)[1:])


def asking(name: str) -> list[Command]:
    """It is marked if any of their replies is true."""
    mark, sets = places(name)
    return [("SISMEMBER", key, mark) for key in sets]


def absent(name: str) -> list[Guard]:
    return [("0", command) for command in asking(name)]


def among(redis: Connection, names: Sequence[str]) -> list[str]:
    """Those that are marked."""
    replies, each = redis.batch(*(one for name in names for one in asking(name))), len(_SETS)
    return [name for at, name in enumerate(names) if any(replies[at * each : (at + 1) * each])]
