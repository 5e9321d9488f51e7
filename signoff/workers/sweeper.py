"""Every worker sweeps what is due or lost, so there is no scheduler whose death would matter."""

import random
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial

from signoff.errors import NotFound, Unavailable
from signoff.logs import log
from signoff.machine.clock import tick
from signoff.policies.limits import takes_room
from signoff.schemas.record import QUEUES, Job, Record
from signoff.store import answering, grants, health, keys, operations, rechecks, shares, twins
from signoff.store.connection import clock
from signoff.store.decisions import Unreadable, Write
from signoff.store.jobs import Ticket, fan_out, issue
from signoff.store.messages import stamp_of
from signoff.store.pauses_and_limits import read_shared
from signoff.store.precedents import any_precedent
from signoff.store.retention import Purge
from signoff.store.status import SILENT_FOR
from signoff.workers.archiving import Archiver
from signoff.workers.configuration import Configuration
from signoff.workers.leases import Leases
from signoff.workers.recovery import lost, stepped

_EVERY = 0.25
_BATCH = 100
_FORGET_POLICIES_AFTER = 30
_SET_ASIDE_FOR = 60
_WAIT_FOR_A_RECHECK = timedelta(seconds=rechecks.PATIENCE)


class Sweeper:
    def __init__(
        self,
        leases: Leases,
        configuration: Configuration,
        retention: timedelta | None,
        max_stored: int | None,
        archive_after: timedelta,
    ) -> None:
        self._cap = [shares.cap(max_stored, _FORGET_POLICIES_AFTER)] if max_stored else []
        self._retention = retention
        self._leases = leases
        self._store = leases.store
        self._configuration = configuration
        self._me = configuration.me
        """As it was last reported."""
        self._retired = False
        self._lease = leases.lease.total_seconds()
        self._archiver = Archiver(self._store, archive_after, retention, self._lease)
        self._marks: deque[tuple[float, dict[str, float]]] = deque()
        self._connected_at: float | None = None
        self._failing: set[object] = set()
        self._reporting = threading.Lock()
        self._stopping = threading.Event()

    def start(self) -> None:
        """Leases have a thread of their own, so that a long sweep cannot let one lapse."""
        health.reach(self._store)
        with suppress(Unavailable):  # A full Redis refuses this, and needs us to purge it.
            self._beat()
        chores: dict[Callable[[], bool | None], float] = {
            self._beat: min(2, self._lease / 4),
            self._sweep: _EVERY,
            self._reload: _EVERY,
            self._fan_out: _EVERY,
            self._deny_twins: 0.5,
            self._revive_backlogs: 2,
            self._purge: 2,
            self._archiver.work: 1,
            partial(operations.settle, self._store): 1,
            self._leases.tally.flush: 1,
        }
        if self._store.database_url:
            chores[self._archiver.fetch] = _EVERY
        for work, pause in chores.items():
            threading.Thread(target=self._repeat, args=(work, pause), daemon=True).start()

    def retire(self) -> None:
        """Go on renewing leases, but no longer claim to serve any queue."""
        with self._reporting, suppress(Unavailable):
            self._retired = True
            self._store.call("ZREM", keys.WORKERS, self._me.to_json())

    def stop(self) -> None:
        self._stopping.set()
        with suppress(Unavailable):
            self._leases.tally.flush()
            self._store.call("ZREM", keys.WORKERS, self._me.to_json())

    def _repeat(self, work: Callable[[], bool | None], pause: float) -> None:
        more, down = False, False
        while not self._stopping.wait(0 if more else min(pause, _EVERY) if down else pause):
            try:
                more, down = bool(work()), False
                if work in self._failing:
                    self._failing.discard(work)
                    if not self._failing:
                        log.info("redis is available again")
            except Unavailable as error:
                if not self._failing:
                    log.warning("redis is unavailable", error=str(error))
                self._failing.add(work)
                more, down, self._connected_at = False, True, None
            except Exception:
                log.exception("sweep crashed")
                more = False

    def _beat(self) -> None:
        now = self._store.now()
        self._leases.renew(now)
        at = now.timestamp()
        with self._reporting:
            me = (
                self._me.model_copy(update={"queues": ()})
                if self._retired
                else self._configuration.publish(now)
            )
            names = [word for name in me.policies for word in (at, name)]
            self._store.batch(
                ("ZADD", keys.WORKERS, at, me.to_json()),
                *([("ZREM", keys.WORKERS, self._me.to_json())] if me != self._me else []),
                ("ZREMRANGEBYSCORE", keys.WORKERS, "-inf", at - SILENT_FOR),
                ("ZADD", keys.POLICIES, *names),
                ("ZREMRANGEBYSCORE", keys.POLICIES, "-inf", at - _FORGET_POLICIES_AFTER),
                *self._cap,
            )
            self._me = me

    def _reload(self) -> None:
        if self._configuration.reload_if_asked():
            self._beat()

    def _fan_out(self) -> bool:
        def wake(record: Record, now: datetime) -> Write:
            return Write(fan_out(record.followed_by(self._store.outlets), now))

        if not self._store.outlets:  # A reload may add one.
            return False
        now = self._store.now().timestamp()
        return self._each(keys.CHANGED, now, partial(self._store.update, change=wake), self._lease)

    def _deny_twins(self) -> bool:
        return self._overdue(twins.DOOMED, 0, partial(answering.deny_doomed, self._store))

    def _revive_backlogs(self) -> bool:
        return self._overdue(grants.BACKLOGS, self._lease, partial(grants.ask_again, self._store))

    def _overdue(self, key: str, seconds: float, work: Callable[[str], object]) -> bool:
        """`_each`, for a key that is seldom there."""
        if not self._store.call("EXISTS", key):
            return False
        return self._each(key, self._store.now().timestamp() - seconds, work, self._lease)

    def _purge(self) -> bool:
        if self._retention is None:
            return False
        edge = (self._store.now() - self._retention).timestamp()
        batch = Purge(self._store, self._store.outlets)
        more = self._each(keys.ENDED, edge, lambda id: batch.add(self._store.load(id)[0]), 86400)
        batch.commit()
        return more

    def _each(self, key: str, top: float, work: Callable[[str], object], aside: float) -> bool:
        """Work on a batch of the ids up to `top`, and return whether there may be more.

        One for which `work` says no is left for a lease, and an unreadable one for `aside` seconds.
        """
        found = self._store.call("ZRANGEBYSCORE", key, "-inf", top, "LIMIT", 0, _BATCH)
        for decision_id in random.sample([name.decode() for name in found], len(found)):
            try:
                if not work(decision_id):
                    self._set_aside(key, decision_id, top + self._lease)
            except NotFound:
                self._store.call("ZREM", key, decision_id)
            except Unreadable as error:  # Kept for a person, or a later version, to look at.
                log.warning("cannot sweep", decision=decision_id, error=str(error))
                self._set_aside(key, decision_id, top + aside)
        return len(found) == _BATCH

    def _sweep(self) -> bool:
        """Returns whether there is more to do at once."""
        queues = (*QUEUES, *self._store.outlets)
        time_, lines, backlogs, *fronts = self._store.batch(
            ("TIME",),
            ("HVALS", keys.LINES),
            ("EXISTS", *map(keys.turns, queues)),
            *(("LINDEX", q, -1) for q in queues),
            atomic=True,
        )
        now = clock(time_).timestamp()
        self._connected_at = self._connected_at or time.monotonic()
        ranges = {keys.DUE: now}
        # Stamps never fall along a queue, so a message with one below the front's has been
        # taken. If that was so a while ago and its job has not moved since, it was lost. A message
        # that is merely stuck in a backlog is never sent again.
        stamps = (stamp_of(raw) if raw else now for raw in fronts)
        self._marks.append((now, dict(zip(map(keys.sent, queues), stamps, strict=True))))
        while self._marks[0][0] <= now - self._lease / 2:
            ranges |= self._marks.popleft()[1]
        found = self._store.batch(
            *(
                ("ZRANGEBYSCORE", k, "-inf", f"({top}", "LIMIT", 0, _BATCH)
                for k, top in ranges.items()
            )
        )
        moved = 0
        for key, members in zip(ranges, found, strict=True):
            random.shuffle(members)  # So that several sweepers seldom reach for the same one.
            moved += sum(self._handle(key, member, ranges[key]) for member in members)
        for line, member in self._leases.rate_limits.releasable(lines):
            self._handle(line, member, now)
        for queue, front in zip(queues, fronts, strict=True):
            if backlogs and not front:
                self._store.commit([("0", ("EXISTS", queue))], [("DEL", keys.turns(queue))])
        return moved > 0 and any(len(members) == _BATCH for members in found)

    def _handle(self, key: str, member: bytes, overdue: float) -> bool:
        ticket = Ticket.parse(member)
        try:
            loaded = self._store.load(ticket.decision_id)
            if ticket.job_in(loaded[0]) is None:
                raise NotFound
            wake = partial(self._wake, key=key, ticket=ticket, overdue=overdue)
            saved = self._leases.change(ticket, wake, loaded)
        except NotFound:  # Done by someone else, which removed the entry, or deleted by hand.
            self._store.call("ZREM", key, member)
            return True
        except Unavailable:
            raise
        except Unreadable as error:  # Not for long: a newer worker may be there to take it.
            log.warning("cannot sweep", decision=ticket.decision_id, error=str(error))
            self._set_aside(key, member, overdue + self._lease)
            return True
        except Exception:
            log.exception("cannot sweep", decision=ticket.decision_id)
            self._set_aside(key, member, overdue + _SET_ASIDE_FOR)
            return True
        if saved and ticket.lane == "step" and saved.decision.ended:
            decision = saved.decision
            log.info(
                "ended", decision=decision.id, round=decision.round, status=decision.status.value
            )
        return saved is not None

    def _set_aside(self, key: str, member: bytes | str, until: float) -> None:
        """One bad record must not hold up the rest."""
        if key.startswith((keys.line(""), keys.PART)):  # These go by rank, so it would stay first.
            self._store.commit([], [("ZREM", key, member), ("ZADD", keys.DUE, until, member)])
        else:
            self._store.call("ZADD", key, "XX", until, member)

    def _wake(
        self, record: Record, job: Job, now: datetime, *, key: str, ticket: Ticket, overdue: float
    ) -> Write | None:
        if job.queue == "clock":
            return self._tick(record, now)
        if job.state in ("later", "queued"):
            again = issue(
                record,
                job.queue,
                now,
                losses=job.losses,
                unclaimed_since=job.unclaimed_since,
                released=job.state == "queued",
            )
            return Write(record.with_job(ticket.lane, again))
        # After an outage every lease has lapsed, so give their holders time to speak up.
        if time.monotonic() - (self._connected_at or time.monotonic()) < self._lease / 4:
            return None
        score = self._store.call("ZSCORE", key, str(ticket))
        if score is None or score >= overdue:  # Leased or renewed since it was found.
            return None
        log.warning("job lost", decision=ticket.decision_id, stage=job.queue)
        cause = "its worker stopped answering" if job.state == "leased" else "its message was lost"
        return lost(record, job, now, cause=cause)

    def _tick(self, record: Record, now: datetime) -> Write | None:
        decision = record.decision
        if not takes_room(decision):  # Only a time-out that could approve cares about pauses.
            return stepped(record, tick(decision, now), now)
        reading = read_shared(self._store, decision, now)
        earlier, guards = any_precedent(self._store, decision, now)
        done = tick(decision, now, held=earlier or bool(reading.shared.pause))
        if done.decision.approved:
            standing = rechecks.standing(self._store, decision)
            guards += standing.guards
            if standing.moved and now < (decision.expires_at or now) + _WAIT_FOR_A_RECHECK:
                self._store.batch(
                    *rechecks.request(decision.policy, [decision.id], now.timestamp())
                )
                return None
            done = tick(decision, now, held=standing.moved)
        return replace(stepped(record, done, now), guards=reading.guards + guards)
