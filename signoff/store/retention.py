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
    guards, heard = moves.last_removal(redis)
    if archive.removed_after(heard, 1):  # `repeat_removals` must go first.
        return ""
    found = archive.ended_by(edge, after, _BATCH)
    if rows := moves.not_in_redis(redis, found):
        at = max(heard + 1, int(redis.now().timestamp() * 10**6))
        if not moves.forget(redis, archive, rows, at, guards):
            return ""
        archive.remove([row.id for row in rows], at)
    return found[-1].id if len(found) == _BATCH else ""
