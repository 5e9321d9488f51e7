"""What operators and workers do to the installation itself, in a chained trail of its own.

    signoff:operations:due      stream  entries that are yet to be chained
    signoff:operations:removed  stream  the same for retention, which are summed up first
    signoff:operations:trail    list    the chained entries, oldest first
    signoff:operations:chain    string  where that chain ends, and its seal

Redis has no SHA-256, so a change is written together with a bare entry, which its stream dates by
Redis's clock. Chaining it is a second write, which anyone can make, and only one of them will.
"""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from signoff.errors import Unavailable
from signoff.schemas.base import Model
from signoff.schemas.record import Chain
from signoff.schemas.values import decode, encode
from signoff.store import chain, keys
from signoff.store.connection import Command, Connection, Guard, clock
from signoff.store.sealing import Sealer

NAME = "operations"
"""It stands where a decision's trail has its id."""
TRAIL = "signoff:operations:trail"
CHAIN = "signoff:operations:chain"
REMOVED = "signoff:operations:removed"

_AT_ONCE = 500
_REMOVALS_AT_ONCE = 5000
_REMOVALS_WAIT = timedelta(hours=1)
"""Retention works every few seconds, and the trail is kept for ever."""
_KEYLESS = Sealer(None, (), worker=False)

_Due = tuple[bytes, dict[bytes, bytes]]


class Removal(Model):
    """The details of a `removed` entry. Its size does not depend on how many went."""

    count: int
    first: str
    last: str
    """The lowest and highest ids. Others between them may have stayed."""
    digest: str
    """The sum of SHA-256(id + last hash), so that those of two removals add up."""

    @classmethod
    def total(cls, parts: Sequence["Removal"]) -> "Removal":
        return cls(
            count=sum(part.count for part in parts),
            first=min(part.first for part in parts),
            last=max(part.last for part in parts),
            digest=_sum(part.digest for part in parts),
        )


def _sum(digests: Iterable[str]) -> str:
    return f"{sum(int(digest, 16) for digest in digests) % 2**256:064x}"


class Trail(NamedTuple):
    chain: Chain | None
    """None if it is damaged."""
    lines: list[bytes]
    at: datetime
    """When it was read, by Redis's clock."""


def entry(kind: str, by: str, **details: object) -> Command:
    """To be written together with the change that it tells of. Retention uses `removed`."""
    told = encode({"kind": kind, "actor": by, "details": details})
    return ("XADD", keys.OPERATIONS_DUE, "*", "entry", told)


def removed(heads: Mapping[str, str]) -> Command:
    """The entry for one or more decisions that retention removes, given each id's last hash."""
    each = (hashlib.sha256((name + head).encode()).hexdigest() for name, head in heads.items())
    told = {"count": len(heads), "first": min(heads), "last": max(heads), "digest": _sum(each)}
    return ("XADD", REMOVED, "*", "entry", encode(told))


def commit(redis: Connection, guards: Sequence[Guard], commands: Sequence[Command]) -> bool:
    """Write a change with its `entry`, and chain that at once, since no worker may be running."""
    if done := redis.commit(guards, commands):
        catch_up(redis)
    return done


def catch_up(redis: Connection) -> None:
    """Chain what has been entered. A failure leaves that to the next writer, and undoes nothing."""
    with suppress(Unavailable):
        while settle(redis):
            pass


def settle(store: Connection) -> bool:
    """Chain what has been entered, sealed if `store` can. Returns whether there may be more."""
    return _settle(store, getattr(store, "sealer", _KEYLESS), _REMOVALS_WAIT)


def flush(redis: Connection) -> None:
    """Chain all that waits, removals too. For a reader, and so it vouches for none of it."""
    while _settle(redis, _KEYLESS, timedelta.min):
        pass


def _settle(redis: Connection, sealer: Sealer, patience: timedelta) -> bool:
    replies = redis.batch(
        ("TIME",),
        ("GET", CHAIN),
        ("LLEN", TRAIL),
        ("XRANGE", keys.OPERATIONS_DUE, "-", "+", "COUNT", _AT_ONCE),
        ("XRANGE", REMOVED, "-", "+", "COUNT", 1),
        ("XLEN", REMOVED),
        atomic=True,
        lenient=True,
    )
    if any(isinstance(reply, Exception) for reply in replies):
        return False  # Verifying names the damage. To a worker it must not look like an outage.
    time, raw, _, due, oldest, waiting = replies
    now, events, removals = clock(time), [_event(one) for one in due], []
    if oldest and (waiting >= _REMOVALS_AT_ONCE or now - _entered_at(oldest[0]) >= patience):
        removals = redis.call("XRANGE", REMOVED, "-", "+", "COUNT", _REMOVALS_AT_ONCE)
        events += _summed(removals, now)
    # After damage the numbers start again, so verifying still fails, and no entry is held up.
    old = _chain(raw) or Chain()
    lines, hashes = chain.link(old.head or chain.first_hash(NAME, "", ""), old.length, events)
    new = sealer.extended(redis, TRAIL, sealer.renewed(redis, TRAIL, old), hashes)
    if new == old:
        return False
    # A full Redis runs a script only if its first write frees memory.
    commands = [_trim(keys.OPERATIONS_DUE, due), _trim(REMOVED, removals)]
    commands.append(("SET", CHAIN, encode(new.model_dump(exclude_defaults=True))))
    commands += [("RPUSH", TRAIL, *lines)] if lines else []
    won = redis.commit([(raw or "", ("GET", CHAIN))], commands)
    return not won or len(due) == _AT_ONCE or len(removals) == _REMOVALS_AT_ONCE


def _trim(stream: str, taken: Sequence[_Due]) -> Command:
    time, place = map(int, taken[-1][0].split(b"-")) if taken else (0, 0)
    return ("XTRIM", stream, "MINID", f"{time}-{place + 1}")


def _entered_at(due: _Due) -> datetime:
    with suppress(OverflowError):
        return datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=int(due[0].split(b"-")[0]))
    return datetime.fromtimestamp(0, UTC)


def _event(due: _Due) -> dict[str, Any]:
    with suppress(ValueError, KeyError, TypeError, RecursionError):
        told = decode(due[1][b"entry"])
        said = {"actor": told["actor"], "details": told["details"]}
        return {"kind": told["kind"], "at": _entered_at(due), **said}
    return {"kind": "damaged", "at": _entered_at(due), "actor": "", "details": {}}


def _summed(removals: Sequence[_Due], now: datetime) -> list[dict[str, Any]]:
    """One entry for them all, dated now so that it has the usual time in which to be sealed."""
    if not removals:
        return []
    said = {"at": now, "actor": "signoff"}
    try:
        total = Removal.total([Removal(**decode(fields[b"entry"])) for _, fields in removals])
    except (ValueError, KeyError, TypeError, RecursionError):
        return [{"kind": "damaged", **said, "details": {}}]
    period = {"since": _entered_at(removals[0]), "until": _entered_at(removals[-1])}
    return [{"kind": "removed", **said, "details": total.model_dump() | period}]


def _chain(raw: object) -> Chain | None:
    with suppress(ValueError, RecursionError):
        if isinstance(raw, bytes):
            return Chain.model_validate(decode(raw))
    return Chain() if raw is None else None


def read(redis: Connection) -> Trail:
    """All that is chained, as it was at one instant."""
    time, raw, length, *streams = redis.batch(
        ("TIME",),
        ("GET", CHAIN),
        ("LLEN", TRAIL),
        *(("XLEN", stream) for stream in (keys.OPERATIONS_DUE, REMOVED)),
        atomic=True,
        lenient=True,
    )
    if any(isinstance(reply, Exception) for reply in (length, *streams)):
        return Trail(None, [], clock(time))
    lines: list[bytes] = []
    for start in range(0, length, _AT_ONCE):
        lines += redis.call("LRANGE", TRAIL, start, min(start + _AT_ONCE, length) - 1)
    return Trail(_chain(raw), lines, clock(time))


def entries(redis: Connection) -> list[dict[str, Any]]:
    """Every entry that can be read, oldest first and unverified. Those that wait have no `seq`."""
    replies = redis.batch(
        ("TIME",),
        ("LRANGE", TRAIL, 0, -1),
        ("XRANGE", keys.OPERATIONS_DUE, "-", "+"),
        ("XRANGE", REMOVED, "-", "+"),
        atomic=True,
        lenient=True,
    )
    sound: list[Any] = [[] if isinstance(reply, Exception) else reply for reply in replies]
    time, lines, due, removals = sound
    waiting = map(encode, [*map(_event, due), *_summed(removals, clock(time))])
    return [found for line in (*lines, *waiting) if (found := chain.event_in(line))]
