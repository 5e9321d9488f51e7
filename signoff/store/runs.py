"""Each run's history, kept apart from the records, with a version that guards what was read."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from signoff.policies.runs import MAX_BYTES, MAX_DECISIONS, entry_for
from signoff.schemas.decision import Decision
from signoff.schemas.values import decode, encode
from signoff.store import keys
from signoff.store.connection import Command, Connection, Guard

_READ = """
local sums = redis.call('HMGET', KEYS[1], 'version', 'bytes')
local fits = redis.call('HLEN', KEYS[1]) <= ARGV[1] + 0 and (sums[2] or 0) + 0 <= ARGV[2] + 0
local own = redis.call('HGET', KEYS[2], 'run_writes')
return {sums[1] or '', own or '0', fits and 1 or 0, fits and redis.call('HGETALL', KEYS[1]) or {}}
"""
_SUMS = (b"version", b"bytes")


@dataclass(frozen=True)
class Run:
    """As one decision sees it."""

    others: list[dict[str, Any]] | None
    """None if it is too long to be read."""
    moves: int
    """How often the others have changed it."""
    unmoved: Guard


def key_of(decision: Decision) -> str:
    return keys.run(decision.agent, decision.request.run or "")


def record(old: Decision | None, new: Decision) -> Iterator[Command]:
    """The commands that a change to a decision calls for."""
    if new.request.run is None:
        return
    if old is not None and (old.status, old.execution) == (new.status, new.execution):
        return  # Its action changes only with its status.
    yield ("ENTER", key_of(new), new.id, encode(entry_for(new)))
    yield ("HINCRBY", keys.decision(new.id), "run_writes", 1)


def forget(decision: Decision) -> list[Command]:
    return [("ENTER", key_of(decision), decision.id, "")] if decision.request.run else []


def read(redis: Connection, decision: Decision) -> Run:
    key, most = key_of(decision), MAX_DECISIONS + 1 + len(_SUMS)
    version, own, fits, fields = redis.evaluate(
        _READ, [key, keys.decision(decision.id)], [most, MAX_BYTES]
    )
    skipped = (*_SUMS, decision.id.encode())
    others = [
        _entry(raw)
        for name, raw in zip(fields[::2], fields[1::2], strict=True)
        if name not in skipped
    ]
    return Run(others if fits else None, moves(version, own), unmoved(decision, version))


def moves(version: bytes | None, own: bytes | None) -> int:
    return int(version or 0) - int(own or 0)


def unmoved(decision: Decision, version: bytes | None) -> Guard:
    return (version or b"").decode(), ("HGET", key_of(decision), "version")


def _entry(raw: bytes) -> dict[str, Any]:
    entry: dict[str, Any] = decode(raw)
    return entry | {"created_at": datetime.fromisoformat(entry["created_at"])}
