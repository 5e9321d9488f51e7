"""Redis's side of a move: a decision leaves for the archive, or comes back from it."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from signoff.schemas.record import Record
from signoff.store import keys, operations, runs, shares, twins
from signoff.store.archive import access, marks
from signoff.store.archive.backlog import backlog
from signoff.store.connection import Command, Connection, Guard, clock
from signoff.store.jobs import entries
from signoff.store.stored import Unreadable, parse_record

if TYPE_CHECKING:
    from signoff.store.archive.database import Archive, Receipt

UNBLOCK: Command = ("DEL", "signoff:probe")
"""A full Redis runs a script only if its first write is of a kind that frees memory."""
MOVED: Command = ("HINCRBY", keys.ARCHIVE, "moves", 1)

_PATIENCE = 5.0
_ASK_EVERY = 1.0
_STAYS_FOR = 3
"""Seconds, unless it is written to: long enough for whoever wanted it to read it."""
_PAGE = 500


def unmoved(redis: Connection) -> Guard:
    """Holds until decisions next leave Redis or the archive. Take it before reading either."""
    moves: Command = ("HGET", keys.ARCHIVE, "moves")
    return (redis.call(*moves) or b"").decode(), moves


def removal(record: Record) -> list[Command]:
    """Takes a decision's own keys and index entries out of Redis."""
    name = record.decision.id
    listed = [*entries(record), (keys.CHANGED, name), (keys.ARCHIVE_LATER, name)]
    return [
        *(("ZREM", *entry) for entry in listed),
        *(twins.leave(name) if record.decision.requirements else ()),
        shares.give_back(record.decision),
        ("DEL", keys.decision(name), keys.audit(name)),
    ]


def if_unchanged(record: Record, commands: Sequence[Command]) -> list[Command]:
    """Within a commit, these are skipped if the record has changed, and the others still run."""
    return [("IF", keys.decision(record.decision.id), record.revision, len(commands)), *commands]


def leave(redis: Connection, records: Sequence[Record], receipt: "Receipt") -> bool:
    """Once their copies are committed. False if Redis must first `catch_up` with other writes."""
    commands = [UNBLOCK, MOVED, _bound(receipt.name, receipt.writes)]
    for record in records:
        decision = record.decision
        noted = list(_marks(decision.id, runs.digest_of(decision)))
        # One that has changed has a copy too. One that retention has just removed must stay so.
        commands += [("IF", keys.decision(decision.id), "*", len(noted)), *noted]
        commands += if_unchanged(record, [*runs.hand_over(decision), *removal(record)])
    name, writes = redis.call("HMGET", keys.ARCHIVE, "name", "writes")
    if name not in (None, receipt.name.encode()) or int(writes or 0) < receipt.follows:
        return False
    return redis.commit([_bound_to(name)], commands)


def catch_up(redis: Connection, archive: "Archive") -> None:
    """Note the copies that Redis has not heard of: a worker was killed, or Redis was restored."""
    guard = unmoved(redis)
    name, writes = redis.call("HMGET", keys.ARCHIVE, "name", "writes")
    found, done = archive.receipt(), int(writes or 0)
    while done < found.writes:
        rows, done = archive.written_after(done, _PAGE, found.writes)
        commands = [UNBLOCK, _bound(found.name, done)]
        for row in rows:
            commands += _marks(row.id, row.run_digest)
            if row.key_digest:
                commands.append(("SET", keys.KEY + row.key_digest, row.id, "NX"))
        if not redis.commit([guard, _bound_to(name)], commands):
            return  # Another worker is at it.
        name = found.name.encode()


def repeat_removals(redis: Connection, archive: "Archive") -> bool:
    """Those of retention that Redis has lost in a crash or a restore. True if there may be more."""
    guards, heard = last_removal(redis)
    if found := archive.removed_after(heard, _PAGE):
        forget(redis, archive, not_in_redis(redis, found), found[-1].at, guards)
    return bool(found)


def last_removal(redis: Connection) -> tuple[list[Guard], int]:
    """The time of the last removal that Redis knows of."""
    guard, asking = unmoved(redis), ("HGET", keys.ARCHIVE, "expired")
    heard = (redis.call(*asking) or b"").decode()
    return [guard, (heard, asking)], int(heard or 0)


def not_in_redis(redis: Connection, rows: Sequence[Any]) -> list[Any]:
    back = redis.batch(*(("EXISTS", keys.decision(row.id)) for row in rows))
    return [row for row, there in zip(rows, back, strict=True) if not there]


def forget(
    redis: Connection, archive: "Archive", rows: Sequence[Any], at: int, guards: list[Guard]
) -> bool:
    """Redis's side of removing archived decisions for good."""
    ids = [row.id for row in rows]
    marked = set(marks.among(redis, ids))
    commands = [UNBLOCK, MOVED, ("HSET", keys.ARCHIVE, "expired", at)]
    for row in rows:
        commands.append(marks.remove(row.id, counted=True))
        if row.id in marked:
            commands += runs.forget(row.run_digest, row.id)
        if row.key_digest:
            commands.append(("RELEASE", keys.KEY + row.key_digest, row.id))
    whole = archive.runs_within({row.run_digest for row in rows} - {None}, ids)
    commands += [marks.remove(digest, counted=False) for digest in whole]
    if heads := {row.id: row.head for row in rows if row.id in marked}:
        commands.append(operations.removed(heads))
    away = [("0", ("EXISTS", *map(keys.decision, ids)))] if ids else []
    return redis.commit([*guards, *away], commands)


def _marks(decision_id: str, run_digest: str | None) -> Iterator[Command]:
    yield marks.add(decision_id, counted=True)
    if run_digest:
        yield marks.add(run_digest, counted=False)


def _bound(name: str, writes: int) -> Command:
    return ("BIND", keys.ARCHIVE, name, writes)


def _bound_to(name: bytes | None) -> Guard:
    return (name or b"").decode(), ("HGET", keys.ARCHIVE, "name")


def bring_back(redis: Connection, decision_id: str) -> bool:
    """Put an archived decision into Redis again, to be written to. False if there is none."""
    key = keys.decision(decision_id)
    while not redis.call("HEXISTS", key, "record"):
        # Or it might come back, change and leave again while we hold the copy from before that.
        guard = unmoved(redis)
        if (copy := access.copies(redis, [decision_id], events=True).get(decision_id)) is None:
            return False
        if isinstance(copy, Unreadable):
            raise copy
        if _expired(redis, decision_id):
            return False
        record = parse_record(decision_id, copy.record, copy.outlets)
        now, after = redis.batch(("TIME",), ("HGET", keys.ARCHIVE, "after"))
        quiet_since = clock(now).timestamp() - float(after or 0) + _STAYS_FOR
        commands: list[Command] = [
            ("HSET", key, "version", record.revision, "record", copy.record),
            *([("HSET", key, "outlets", copy.outlets)] if copy.outlets else []),
            ("DEL", keys.audit(decision_id)),
            *(("RPUSH", keys.audit(decision_id), line) for line in copy.events),
            shares.count(record.decision, copy.record, copy.events),
            *(("ZADD", index, score, member) for (index, member), score in entries(record).items()),
            ("ZADD", keys.ARCHIVE_LATER, quiet_since, decision_id),
        ]
        redis.commit([guard, ("0", ("HEXISTS", key, "record"))], commands)
    return True


def _expired(redis: Connection, decision_id: str) -> bool:
    """Whether retention has taken its mark. A Redis that has yet to hear of it has none either."""
    heard, *marked = redis.batch(("HGET", keys.ARCHIVE, "writes"), *marks.asking(decision_id))
    return not any(marked) and access.required(redis).written(decision_id) <= int(heard or 0)


def ask_for(redis: Connection, decision_id: str) -> bool:
    """`bring_back` for a process without the database, which asks a worker and waits."""
    began, asked, pause = time.monotonic(), -_ASK_EVERY, 0.002
    while True:
        there, *marked = redis.batch(
            ("HEXISTS", keys.decision(decision_id), "record"), *marks.asking(decision_id)
        )
        if there or not any(marked):
            return bool(there)
        if (waited := time.monotonic() - began) > _PATIENCE:
            found = backlog(redis)
            why = (found and found.problem) or "see that a worker has SIGNOFF_DATABASE_URL"
            raise access.DatabaseDown(
                f"decision {decision_id} is in the archive, and no worker has fetched it within "
                f"{_PATIENCE:g} s: {why}"
            )
        if waited - asked >= _ASK_EVERY:
            wanted, asked = keys.ARCHIVE_WANTED, waited
            redis.batch(("ZADD", wanted, "NX", time.time(), decision_id), ("EXPIRE", wanted, 10))
        time.sleep(pause := min(pause * 1.5, 0.1))


def accept(redis: Connection, archive: "Archive", by: str) -> int:
    """Rely on this database from now on, whatever it lacks. Returns how many decisions that is."""
    found, filled = archive.as_it_is()
    redis.commit([], [MOVED, ("HSET", keys.ARCHIVE, "name", found.name, "writes", 0)])
    with suppress(access.WrongDatabase):  # It is empty, and retention does not explain that.
        while repeat_removals(redis, archive):
            pass
    lost = 0 if filled else int(redis.call("HGET", keys.ARCHIVE, "held") or 0)
    redis.commit([], [MOVED, ("HINCRBY", keys.ARCHIVE, "held", -lost)])
    while True:
        catch_up(redis, archive)
        guard = unmoved(redis)
        held, writes = (int(n or 0) for n in redis.call("HMGET", keys.ARCHIVE, "held", "writes"))
        more = max(0, held - archive.count())
        told = operations.entry("archive_accepted", by, database=archive.address, lost=lost + more)
        commands = [("HINCRBY", keys.ARCHIVE, "held", -more), told]
        if writes >= found.writes and operations.commit(redis, [guard], commands):
            return lost + more
