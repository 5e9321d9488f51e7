"""Removes old decisions from either store, frees their keys, and enters what it removed."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING

from signoff.schemas.record import Record
from signoff.store import keys, operations, runs
from signoff.store.archive import marks, moves
from signoff.store.connection import Command, Connection, Guard

if TYPE_CHECKING:
    from signoff.store.archive.database import Archive

_BATCH = 200


def owes(record: Record, outlets: Sequence[str]) -> bool:
    """Whether one of these outlets has a job on it, or has yet to look at it."""
    record = record.followed_by(outlets)
    return any(record.job(name) or name in record.behind for name in outlets)


@dataclass
class Purge:
    """A batch of decisions in Redis, which go together or not at all."""

    redis: Connection
    outlets: Sequence[str]
    heads: dict[str, str] = field(default_factory=dict)
    guards: list[Guard] = field(default_factory=list)
    commands: list[Command] = field(default_factory=list)
    strangers: set[str] = field(default_factory=set)
    """Outlets that we do not have."""

    def add(self, record: Record) -> bool:
        decision, name = record.decision, record.decision.id
        if owes(record, self.outlets):
            self.redis.call("ZADD", keys.CHANGED, "NX", 0, name)
            return False
        if not decision.ended or marks.among(self.redis, [name]):
            return False  # One that has a copy leaves for the archive again, and goes from there.
        self.heads[name] = record.chain.head
        self.guards += [(record.revision, ("HGET", keys.decision(name), "version"))]
        self.guards += marks.absent(name)
        self.commands += [*moves.removal(record), *runs.forget(runs.digest_of(decision), name)]
        if decision.key:
            self.commands.append(("RELEASE", keys.idempotency(decision.agent, decision.key), name))
        self.strangers |= record.outlets.keys() - self.outlets
        return True

    def commit(self) -> bool:
        if not self.heads:
            return False
        done = self.redis.commit(self.guards, [*self.commands, operations.removed(self.heads)])
        for name in self.strangers:  # Nobody may be left to empty its queue.
            self.redis.commit([("0", ("EXISTS", keys.owed(name)))], [("DEL", name)])
        return done


def expire(redis: Connection, archive: "Archive", edge: datetime, after: str = "") -> str:
    """Remove a batch of those that ended by `edge`. Returns the id to go on after, if any.

    Redis goes first. If the rows then stay, the next try finds no marks, and enters nothing again.
    """
    guard = moves.unmoved(redis)
    found = archive.ended_by(edge, after, _BATCH)
    back = redis.batch(*(("EXISTS", keys.decision(row.id)) for row in found))
    rows = [row for row, there in zip(found, back, strict=True) if not there]
    if ids := [row.id for row in rows]:
        marked = set(marks.among(redis, ids))
        commands = [moves.UNBLOCK, moves.MOVED]
        for row in rows:
            commands += [marks.remove(row.id, counted=True), *runs.forget(row.run_digest, row.id)]
            if row.key_digest:
                commands.append(("RELEASE", keys.KEY + row.key_digest, row.id))
        whole = archive.runs_within({row.run_digest for row in rows} - {None}, ids)
        commands += [marks.remove(digest, counted=False) for digest in whole]
        if heads := {row.id: row.head for row in rows if row.id in marked}:
            commands.append(operations.removed(heads))
        away = ("0", ("EXISTS", *map(keys.decision, ids)))
        if not redis.commit([guard, away], commands):
            return ""
        archive.remove(ids)
    return found[-1].id if len(found) == _BATCH else ""
