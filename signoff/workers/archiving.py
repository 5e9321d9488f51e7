"""Moves ended decisions from Redis to the archive, by the batch, on threads of its own.

Workers take turns, which only saves work: every step is safe to repeat, and to race with.
"""

import math
import random
import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from signoff.errors import ConfigError, SignoffError, Unavailable
from signoff.logs import log
from signoff.machine.recheck import is_live
from signoff.schemas.record import Record
from signoff.store import keys, retention
from signoff.store.archive import moves
from signoff.store.archive.backlog import complaint
from signoff.store.batches import batches
from signoff.store.connection import Command, clock
from signoff.store.decisions import Store
from signoff.store.stored import Stored, Unreadable, parse_record

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from signoff.store.archive.database import Archive, Receipt

_BATCH = 200
_LOOKED_THROUGH = 2000
_MOST_PUT_OFF = 3600
_MOST_TRIED = 5
_EXPIRE_EVERY = 2
# The ids that are due among so many of the ended, from a rank, or else from the first new one.
_DUE = """
local from = tonumber(ARGV[1]) or redis.call('ZCARD', KEYS[2])
local last = math.min(from + ARGV[2], redis.call('ZCOUNT', KEYS[1], '-inf', ARGV[3])) - 1
local due = redis.call('ZRANGEBYSCORE', KEYS[2], '-inf', ARGV[3], 'LIMIT', 0, ARGV[4] / 2)
local ended = from <= last and redis.call('ZRANGE', KEYS[1], from, last) or {}
local passed = 0
for _, id in ipairs(ended) do
  if #due >= tonumber(ARGV[4]) then break end
  if redis.call('ZSCORE', KEYS[2], id) then passed = passed + 1 else due[#due + 1] = id end
end
return {due, passed, #ended}
"""


def _index(connection: "Connection", batch: Sequence[Stored]) -> None:
    from signoff.audit import search  # Only a worker that has a database needs these.
    from signoff.report import summaries

    search.index(connection, batch)
    summaries.index(connection, batch)


INDEXES = (_index,)


class Archiver:
    def __init__(
        self, store: Store, after: timedelta, retention: timedelta | None, lease: float = 8
    ) -> None:
        self._store = store
        self._after = after.total_seconds()
        self._retention = retention
        self._lease = lease
        self._me = secrets.token_hex(8)
        self._problem: str | None = None
        self._rank: int | None = None
        """Where it has got to, while it looks through the ended from the start."""
        self._look_again_at = self._expire_at = -math.inf
        self._expired_to = ""

    def work(self) -> bool:
        """One round. Returns whether there may be more to do. Raises only if Redis is down."""
        store, more, problem = self._store, False, None
        if not store.database_url:
            if not store.call("HEXISTS", keys.ARCHIVE, "name"):
                return self._no_archive()
            problem = "a worker has no SIGNOFF_DATABASE_URL, though history has been archived"
        else:
            store.commit([], [moves.UNBLOCK, ("HSET", keys.ARCHIVE, "after", self._after)])
            try:
                assert store.archive is not None
                more = self._round(store.archive)
            except (Unavailable, ConfigError) as error:
                problem = str(error)
            except Exception as error:
                log.exception("archiving crashed")
                problem = f"archiving crashed with {type(error).__name__}; see the worker's log"
        self._report(problem)
        return more

    def fetch(self) -> bool:
        """Bring back a decision for a client that has only Redis."""
        if self._problem:  # Leave it to a worker that can.
            return False
        if taken := self._store.call("BZPOPMIN", keys.ARCHIVE_WANTED, 1):
            name = taken[1].decode(errors="replace")
            try:
                moves.bring_back(self._store, name)
            except SignoffError as error:
                log.warning("cannot fetch from the archive", decision=name, error=str(error))
        return True

    def _no_archive(self) -> bool:
        """Unless another worker has one, and says so again, it was turned off unused."""
        if self._look_again_at < 0:
            self._store.call("HDEL", keys.ARCHIVE, "after")
            self._look_again_at = 0
        return False

    def _report(self, problem: str | None) -> None:
        store, was = self._store, self._problem
        if problem:
            store.commit([], [moves.UNBLOCK, complaint(problem, store.now().timestamp())])
            if problem != was:
                log.warning("cannot archive", error=problem)
        elif was:
            ours = (was, ("HGET", keys.ARCHIVE, "problem"))
            store.commit([ours], [("HDEL", keys.ARCHIVE, "problem", "problem_until")])
            log.info("archiving again")
        self._problem = problem

    def _round(self, archive: "Archive") -> bool:
        archive.receipt()  # Before taking a turn, which a worker that cannot archive must not do.
        with self._turn() as ours:
            if not ours:
                return False
            moves.catch_up(self._store, archive)
            behind = moves.repeat_removals(self._store, archive)
            now = self._store.now()
            ids, more = self._due(now)
            for batch in batches(self._store, ids, events=True, archived=False):
                self._move(archive, batch)
            if self._retention and (self._expired_to or time.monotonic() > self._expire_at):
                edge, self._expire_at = now - self._retention, time.monotonic() + _EXPIRE_EVERY
                self._expired_to = retention.expire(self._store, archive, edge, self._expired_to)
            return more or behind or bool(self._expired_to)

    @contextmanager
    def _turn(self) -> Iterator[bool]:
        holder: Command = ("GET", keys.ARCHIVE_TURN)
        take = ("SET", keys.ARCHIVE_TURN, self._me, "PX", int(self._lease * 1000) + 1)
        ours = self._store.commit([("", holder)], [moves.UNBLOCK, take])
        try:
            yield ours
        finally:
            if ours:
                with suppress(Unavailable):
                    self._store.commit([], [("RELEASE", keys.ARCHIVE_TURN, self._me)])

    def _due(self, now: datetime) -> tuple[list[str], bool]:
        """One that was saved late can lie among those put off, so now and then all are seen."""
        store = self._store
        if self._rank is None and time.monotonic() > self._look_again_at:
            self._rank = 0
        span = ("", _BATCH) if self._rank is None else (self._rank, _LOOKED_THROUGH)
        args = (*span, now.timestamp() - self._after, _BATCH)
        due, passed, seen = store.evaluate(_DUE, [keys.ENDED, keys.ARCHIVE_LATER], args)
        full = len(due) >= _BATCH // 2
        if self._rank is not None:
            self._rank += passed
            if seen < _LOOKED_THROUGH and not full:
                self._look_again_at = time.monotonic() + 1 + self._rank / 1000
                self._rank = None
        # While decisions only trickle in, waiting makes the next batch larger.
        more = len(due) == _BATCH or (self._rank is not None and seen == _LOOKED_THROUGH)
        return [name.decode(errors="replace") for name in due], more

    def _move(self, archive: "Archive", ids: Sequence[str]) -> None:
        store = self._store
        reads: list[Command] = [("TIME",)]
        for name in ids:  # A full Redis would refuse a transaction, so the version is read twice.
            reads.append(("HMGET", keys.decision(name), "record", "outlets", "written", "version"))
            reads.append(("LRANGE", keys.audit(name), 0, -1))
            reads.append(("HGET", keys.decision(name), "version"))
        replies = iter(store.batch(*reads, lenient=True))
        now, ready = clock(next(replies)), []
        commands: list[Command] = []
        for name, fields, lines, version in zip(ids, replies, replies, replies, strict=True):
            if isinstance(fields, list) and fields[3] != version:
                continue
            try:
                if not isinstance(fields, Exception) and fields[0] is None:  # It has gone.
                    commands.append(("IF", keys.decision(name), "", 2))
                    commands += [("ZREM", key, name) for key in (keys.ENDED, keys.ARCHIVE_LATER)]
                    continue
                record = _whole(name, fields, lines)
            except Unreadable as error:  # Kept for a person, or a later version, to look at.
                log.warning("cannot archive", decision=name, error=str(error))
                commands.append(self._put_off(name, now))
                continue
            if waits := self._waits(record, float(fields[2] or 0), now):
                commands += moves.if_unchanged(record, waits)
            else:
                ready.append(Stored(name, record, lines, now, fields[0]))
        if commands:
            store.commit([], [moves.UNBLOCK, *commands])
        if not ready:
            return
        try:
            receipt = archive.put(ready, INDEXES)
        except Exception:
            archive.receipt()  # If that fails too, the fault is not one decision's.
            if not self._move_singly(archive, ready, now):
                raise
        else:
            self._leave(ready, receipt, now)

    def _move_singly(self, archive: "Archive", ready: Sequence[Stored], now: datetime) -> bool:
        """One that the database will not take must not hold up the rest. False if it takes none."""
        failed: dict[str, Exception] = {}
        for tried, one in enumerate(random.sample(ready, len(ready))):
            if len(failed) == tried == _MOST_TRIED:
                return False
            try:
                receipt = archive.put([one], INDEXES)
            except Exception as error:
                failed[one.id] = error
            else:
                self._leave([one], receipt, now)
        if len(failed) == len(ready):
            return False
        for name, cause in failed.items():
            log.error("not archived", decision=name, error=type(cause).__name__)
            self._store.call(*self._put_off(name, now, self._lease))
        return True

    def _leave(self, ready: Sequence[Stored], receipt: "Receipt", now: datetime) -> None:
        store = self._store
        for name in receipt.refused:
            log.error("not archived: the archive has a different copy", decision=name)
            store.call(*self._put_off(name, now))
        records = (one.record for one in ready if one.id not in receipt.refused)
        moves.leave(store, [one for one in records if isinstance(one, Record)], receipt)

    def _waits(self, record: Record, written: float, now: datetime) -> list[Command]:
        """The commands that put it off, if it must stay for now."""
        decision, trail, outlets = record.decision, record.chain, self._store.outlets
        name, ended = decision.id, decision.ended_at or now
        # Any write calls it up again, but not a released client's, so it is looked at regardless.
        patience = min(max(1, 4 * (now - ended).total_seconds()), _MOST_PUT_OFF)
        if retention.owes(record, outlets):
            return [("ZADD", keys.CHANGED, "NX", 0, name), self._put_off(name, now, patience)]
        unsealed = trail.seal and trail.sealed < trail.length
        if record.step or record.notify or unsealed or decision.execution == "unknown":
            return [self._put_off(name, now, patience)]
        last = decision.outcome.at if decision.outcome else ended
        if is_live(decision, ended):
            last = ended + decision.terms.claim_within
        left = max(last.timestamp(), written) + self._after - now.timestamp()
        return [self._put_off(name, now, min(left, patience))] if left > 0 else []

    def _put_off(self, name: str, now: datetime, seconds: float = _MOST_PUT_OFF) -> Command:
        return ("ZADD", keys.ARCHIVE_LATER, now.timestamp() + seconds - self._after, name)


def _whole(name: str, fields: list[bytes] | Exception, lines: list[bytes] | Exception) -> Record:
    """Its record, if the database can hold it and its trail exactly as they are."""
    if not isinstance(fields, Exception) and not isinstance(lines, Exception):
        record, trail = parse_record(name, fields[0], fields[1]), b" ".join(lines)
        own = (record.decision.id, record.revision.encode()) == (name, fields[3])
        with suppress(UnicodeDecodeError):
            fits = all(lines) and b"\0" not in trail and "\n" not in trail.decode()
            if own and fits and record.decision.ended_at:
                return record
    raise Unreadable(f"the stored record or trail of decision {name} is damaged")
