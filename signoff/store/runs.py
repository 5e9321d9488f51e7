"""Each run's history, kept apart from the records, with a version that guards what was read."""

import heapq
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any

from signoff.errors import Unavailable
from signoff.policies.runs import MAX_BYTES, MAX_DECISIONS, entry_for
from signoff.schemas.decision import Decision
from signoff.schemas.values import decode, encode
from signoff.store import keys
from signoff.store.archive import access, marks
from signoff.store.connection import Command, Connection, Guard

if TYPE_CHECKING:
    from signoff.store.archive.database import Archive

_READ = """
local sums = redis.call('HMGET', KEYS[1], 'version', 'bytes')
local fits = redis.call('HLEN', KEYS[1]) <= ARGV[1] + 0 and (sums[2] or 0) + 0 <= ARGV[2] + 0
local own = redis.call('HGET', KEYS[2], 'run_writes')
local entries, marked = fits and redis.call('HGETALL', KEYS[1]) or {}, 0
for at = 3, #KEYS do
  marked = marked + redis.call('SISMEMBER', KEYS[at], ARGV[3])
end
return {sums[1] or '', own or '0', fits and 1 or 0, entries, marked}
"""
_SUMS = (b"version", b"bytes")
_Entries = dict[str, bytes] | None
Archived = Callable[[Callable[["Archive"], _Entries]], _Entries]
"""Runs a reading of the archive, or raises Unavailable."""


@dataclass(frozen=True)
class Run:
    """As one decision sees it."""

    others: list[dict[str, Any]] | None
    """None if it cannot be read."""
    moves: int
    """How often the others have changed it."""
    unmoved: Guard
    problem: str = ""
    """Why it cannot be read, if that is not its length."""


def key_of(decision: Decision) -> str:
    return keys.run(decision.agent, decision.request.run or "")


def digest_of(decision: Decision) -> str | None:
    return decision.request.run and keys.digest(decision.agent, decision.request.run)


def record(old: Decision | None, new: Decision) -> Iterator[Command]:
    """The commands that a change to a decision calls for."""
    if new.request.run is None:
        return
    if old is not None and (old.status, old.execution) == (new.status, new.execution):
        return  # Its action changes only with its status.
    yield ("ENTER", key_of(new), new.id, encode(entry_for(new)))
    yield ("HINCRBY", keys.decision(new.id), "run_writes", 1)


def forget(digest: str | None, decision_id: str) -> list[Command]:
    return [("ENTER", keys.RUN + digest, decision_id, "")] if digest else []


def hand_over(decision: Decision) -> list[Command]:
    """To the archive. Rules see the same as before, so the run's version stays."""
    return [("ENTER", key_of(decision), decision.id, "", 0)] if decision.request.run else []


def read(redis: Connection, decision: Decision, archived: Archived) -> Run:
    key, most = key_of(decision), MAX_DECISIONS + 1
    digest, problem = key.removeprefix(keys.RUN), ""
    mark, sets = marks.places(digest)
    version, own, fits, fields, marked = redis.evaluate(
        _READ, [key, keys.decision(decision.id), *sets], [most + len(_SUMS), MAX_BYTES, mark]
    )
    pairs = zip(fields[::2], fields[1::2], strict=True)
    entries = {name.decode(): raw for name, raw in pairs if name not in _SUMS}
    if fits and marked:
        try:
            older = archived(lambda archive: archive.run(digest, most, MAX_BYTES))
        except Unavailable:
            older, problem = None, "part of the run is in the archive, which cannot be read now"
        entries = (older or {}) | entries
        size = sum(map(len, entries.values()))
        fits = older is not None and len(entries) <= most and size <= MAX_BYTES
    others = [_entry(raw) for name, raw in entries.items() if name != decision.id] if fits else None
    return Run(others, moves(version, own), unmoved(decision, version), problem)


def oldest(redis: Connection, decision: Decision, most: int) -> list[str]:
    """The first ids in a decision's run, wherever they lie."""
    key, cursor = key_of(decision), None
    found: set[str] = set()
    while cursor != 0:
        cursor, fields = redis.call("HSCAN", key, cursor or 0, "COUNT", 1000)
        found |= {name.decode() for name in fields if name not in _SUMS}
        found = set(heapq.nsmallest(most, found))
    if archive := access.archive_of(redis):
        found.update(archive.ids(most, run=digest_of(decision)))
    return sorted(found)[:most]


def moves(version: bytes | None, own: bytes | None) -> int:
    return int(version or 0) - int(own or 0)


def unmoved(decision: Decision, version: bytes | None) -> Guard:
    return (version or b"").decode(), ("HGET", key_of(decision), "version")


def _entry(raw: bytes) -> dict[str, Any]:
    entry: dict[str, Any] = decode(raw)
    return entry | {"created_at": datetime.fromisoformat(entry["created_at"])}
