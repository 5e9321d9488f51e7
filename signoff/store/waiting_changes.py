"""Finds out which waiting decisions have changed, for a server that keeps a list of them.

A save notes the id in a short stream, which exists only while some server reads it. The stream is
only the quick way. Released clients and workers note nothing and a failover can undo a write, so
each look also compares the versions of a share of all that wait.
"""

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec import Struct

from signoff.schemas.decision import Decision, Status
from signoff.schemas.values import decoder
from signoff.store import keys
from signoff.store.connection import Command, Connection, clock

STREAM = "signoff:waiting:changes"

_WAITING = keys.status(Status.WAITING)
_AT_ONCE = 1000
# The entries from the last one seen. A full Redis makes no stream, which is like losing one.
_NEWS = """
if redis.call('EXISTS', KEYS[1]) == 0 then redis.pcall('XADD', KEYS[1], '*', 'id', '') end
if redis.call('TTL', KEYS[1]) < 30 then redis.call('EXPIRE', KEYS[1], 60) end
local entries = redis.call('XRANGE', KEYS[1], ARGV[1], '+')
local unbroken, ids = entries[1] and entries[1][1] == ARGV[1], {}
for at = 2, unbroken and #entries or 0 do ids[at - 1] = entries[at][2][2] end
local last = entries[#entries] and entries[#entries][1] or '0-0'
return {unbroken and 1 or 0, last, ids, redis.call('ZCARD', KEYS[2]), redis.call('TIME')}
"""
# Each id with its version, or '' for a key of the wrong type. It is a range, or those named.
_VERSIONS = """
local ids, found = {}, {}
if ARGV[2] ~= '' then
  ids = redis.call('ZRANGEBYLEX', KEYS[1], ARGV[2], '+', 'LIMIT', 0, ARGV[3])
else
  for at = 3, #ARGV do
    ids[#ids + 1] = redis.call('ZSCORE', KEYS[1], ARGV[at]) and ARGV[at] or nil
  end
end
for _, id in ipairs(ids) do
  local version = redis.pcall('HGET', ARGV[1] .. id, 'version')
  found[#found + 1] = id .. ' ' .. (type(version) == 'string' and version or '')
end
return table.concat(found, ',')
"""


def note(old: Decision | None, new: Decision) -> Iterator[Command]:
    """What a save adds: nothing, unless the decision has changed and waits, or did."""
    if old is not new and Status.WAITING in (new.status, old.status if old is not None else None):
        yield ("XADD", STREAM, "NOMKSTREAM", "MAXLEN", "~", _AT_ONCE, "*", "id", new.id)


class News(NamedTuple):
    changed: list[str]
    """Those that wait, and are new or have been saved again."""
    gone: list[str]
    at: datetime


class Changes:
    """For one thread. The first look reports all that wait."""

    def __init__(self, redis: Connection) -> None:
        self._redis = redis
        self._known: dict[str, str] = {}
        self._last, self._compared_to = b"0-0", ""

    def look(self) -> News:
        """If it raises, the next look reports what this one would have."""
        unbroken, last, noted, count, time = self._redis.evaluate(
            _NEWS, [STREAM, _WAITING], [self._last]
        )
        known, ids = self._known, {name.decode() for name in noted}
        found = self._versions("", *ids) if ids else {}
        gone = {name for name in ids - found.keys() if name in known}
        expected = len(known) + sum(name not in known for name in found) - len(gone)
        everything = not unbroken or count != expected
        start = end = "" if everything else self._compared_to
        compared: dict[str, str] = {}
        while True:
            share = self._versions(f"({end}", _AT_ONCE)
            compared |= share
            end = max(share) if len(share) == _AT_ONCE else ""
            if not (end and everything):
                break
        within = (name for name in (*known, *found) if name > start and (not end or name <= end))
        gone = (gone | set(within)) - compared.keys()
        found |= compared
        changed = [n for n, version in found.items() if known.get(n) != version and n not in gone]
        known.update(found)
        for name in gone:
            del known[name]
        self._last, self._compared_to = last, end
        return News(changed, list(gone), clock(time))

    def _versions(self, start: str, *rest: object) -> dict[str, str]:
        reply = self._redis.evaluate(_VERSIONS, [_WAITING], [keys.decision(""), start, *rest])
        pairs = (one.partition(" ") for one in reply.decode(errors="replace").split(",") if one)
        return {name: version for name, _, version in pairs}


def versions(redis: Connection, ids: Iterable[str]) -> list[object]:
    """Each differs after any save, whatever the decision's status."""
    replies = redis.batch(*(("HGET", keys.decision(name), "version") for name in ids), lenient=True)
    return [reply if isinstance(reply, bytes) else None for reply in replies]


def sizes(redis: Connection, ids: Sequence[str]) -> Iterator[tuple[str, int]]:
    for some in _shares(ids, _AT_ONCE):
        asked = (("HSTRLEN", keys.decision(name), "record") for name in some)
        for name, size in zip(some, redis.batch(*asked, lenient=True), strict=True):
            yield name, size if isinstance(size, int) else 0


class _Deadline(Struct):
    expires_at: datetime


class _Record(Struct):
    decision: _Deadline


_decode = decoder(_Record)


def deadlines(redis: Connection, ids: Sequence[str]) -> Iterator[tuple[str, datetime]]:
    """For small records. It takes a small part of the time that reading them does."""
    for some in _shares(ids, 200):
        raws = redis.batch(*(("HGET", keys.decision(n), "record") for n in some), lenient=True)
        for name, raw in zip(some, raws, strict=True):
            try:
                yield name, _decode(raw).decision.expires_at
            except (ValueError, TypeError):
                yield name, datetime.max.replace(tzinfo=UTC)


def _shares(ids: Sequence[str], most: int) -> Iterator[Sequence[str]]:
    return (ids[start : start + most] for start in range(0, len(ids), most))
