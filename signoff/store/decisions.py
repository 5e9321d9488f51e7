"""Decisions. The record in Redis is the truth, and one compare-and-set makes every change."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, partial
from time import time_ns
from typing import TYPE_CHECKING, Any

from signoff import tracing
from signoff.errors import Conflict, InvalidRequest, NotFound, TooManyOpen
from signoff.logs import log
from signoff.machine import answers, execution, steps
from signoff.machine.edges import Transition
from signoff.schemas.base import suggest
from signoff.schemas.bodies import ClaimBody, OutcomeBody
from signoff.schemas.decision import Decision, Event, Status
from signoff.schemas.record import FIRST_OUTLET, Record
from signoff.schemas.request import Request
from signoff.schemas.values import same
from signoff.store import chain, history, keys, operations, precedents, shares, twins
from signoff.store.archive import access, moves
from signoff.store.archive.access import Copy
from signoff.store.batches import batches
from signoff.store.connection import Command, Connection, Guard, clock
from signoff.store.consequences import consequences
from signoff.store.jobs import follow, issue
from signoff.store.pauses_and_limits import read_shared
from signoff.store.rechecks import Wait
from signoff.store.retention import Purge
from signoff.store.sealing import Sealer
from signoff.store.shares import Share
from signoff.store.stored import Unreadable as Unreadable
from signoff.store.stored import parse_events, stored_outlets
from signoff.store.stored import parse_record as parse_record

if TYPE_CHECKING:
    from signoff.store.archive.database import Archive

_LOAD = "return {redis.call('HMGET', KEYS[1], 'record', 'outlets'), redis.call('TIME')}"


@dataclass(frozen=True)
class Write:
    record: Record
    events: Sequence[Event] = ()
    guards: Sequence[Guard] = ()
    commands: Sequence[Command] = ()
    share: Share | None = None
    """What a new record must fit into."""


class Store(Connection):
    def __init__(
        self,
        url: str,
        *,
        audit_key: str | None = None,
        old_keys: Sequence[str] = (),
        database_url: str | None = None,
        worker: bool = False,
        outlets: Sequence[str] = (),
    ) -> None:
        """A worker names its `outlets` after the first, and all that it saves is then theirs."""
        super().__init__(url)
        self.outlets = outlets
        self.database_url = database_url
        self.sealer = Sealer(audit_key, old_keys, worker=worker)

    @cached_property
    def archive(self) -> "Archive | None":
        """None without a database. It connects only when it is used."""
        if not self.database_url:
            return None
        from signoff.store.archive.database import Archive

        return Archive(self.database_url, self)

    def close(self) -> None:
        super().close()
        if archive := vars(self).get("archive"):
            archive.close()

    def submit(
        self, request: Request, *, max_open: int | None = None, max_stored: int | None = None
    ) -> Decision:
        """Store an admitted request, or return the decision that its key already has."""
        key = keys.idempotency(request.agent, request.key or "")
        count_open = ("ZCARD", keys.open_for(request.agent))
        guards: list[Guard] = [("", ("GET", key))] if request.key else []
        if max_open:
            guards.append((f"<{max_open}", count_open))
        while True:
            time, policies, existing, open_now, stored = self.batch(
                ("TIME",),
                ("ZRANGE", keys.POLICIES, 0, -1),
                ("GET", key),
                count_open,
                Share.asking(request.agent),
            )
            if existing:
                return self._repeat(self.get(existing.decode()), request)
            known = sorted(name.decode() for name in policies)
            if known and request.policy not in known:
                raise InvalidRequest(no_policy(request.policy, known), field="policy")
            if max_open and open_now >= max_open:
                raise TooManyOpen(
                    f"the agent {request.agent!r} has {open_now} open decisions, and the limit is "
                    f"{max_open}; wait for some to end, or cancel them"
                )
            now = clock(time)
            first = steps.submit(request, now)
            blank = Record(format=1, version=0, decision=first.decision, trace=tracing.parent())
            write = Write(
                follow(blank, first.decision, now, stepped=True),
                first.events,
                guards,
                commands=[("SET", key, first.decision.id)] if request.key else [],
                share=Share.read(request.agent, stored, max_stored),
            )
            if self.save(None, write):
                return first.decision

    @staticmethod
    def _repeat(decision: Decision, request: Request) -> Decision:
        then, now = (
            one.model_dump(exclude={"run", "metadata"}) for one in (decision.request, request)
        )
        if not same(then, now):
            raise Conflict(
                f"conflict: the key {request.key!r} belongs to decision {decision.id}, whose "
                "request was different; send the same request, or use a new key"
            )
        return decision

    def policies(self) -> list[str]:
        """The names that workers have vouched for lately."""
        return sorted(name.decode() for name in self.call("ZRANGE", keys.POLICIES, 0, -1))

    def load(self, decision_id: str) -> tuple[Record, datetime]:
        """The record, ready to be written to, and the time. An archived one is brought back."""
        while (loaded := self.live(decision_id)) is None:
            if not self._bring_back(decision_id):
                raise _not_found(decision_id)
        return loaded

    def live(self, decision_id: str) -> tuple[Record, datetime] | None:
        """The same, but None unless it is in Redis."""
        (raw, outlets), time = self.evaluate(_LOAD, [keys.decision(decision_id)])
        if raw is None:
            return None
        self._about_to_read(len(raw))
        return parse_record(decision_id, raw, outlets), clock(time)

    def _bring_back(self, decision_id: str) -> bool:
        return (moves.bring_back if self.database_url else moves.ask_for)(self, decision_id)

    def _copy(self, decision_id: str, *, events: bool = False) -> Copy | None:
        copy = access.copies(self, [decision_id], events=events).get(decision_id)
        if isinstance(copy, Unreadable):
            raise copy
        return copy

    def _about_to_read(self, size: int) -> None:
        """For the server and workers, which put off reading a large record until its turn."""

    def _about_to_save(self, record: Record, size: int) -> None:
        """For workers, whose next step may have its message before this save has its reply."""

    def get(self, decision_id: str) -> Decision:
        if not self.database_url:
            return self.load(decision_id)[0].decision
        if loaded := self.live(decision_id):
            return loaded[0].decision
        if (copy := self._copy(decision_id)) is None:
            raise _not_found(decision_id)
        self._about_to_read(len(copy.record))
        return parse_record(decision_id, copy.record).decision

    def find(self, decision_id: str) -> Decision | None:
        """None if it is gone, or cannot be read."""
        with suppress(NotFound, Unreadable):
            return self.get(decision_id)
        return None

    def events(self, decision_id: str) -> list[Event]:
        trail = ("LRANGE", keys.audit(decision_id), 0, -1)
        if not (lines := self.call(*trail)):
            if self.database_url:
                lines = copy.events if (copy := self._copy(decision_id, events=True)) else []
            elif moves.ask_for(self, decision_id):
                lines = self.call(*trail)
        return parse_events(decision_id, lines)

    def newest(
        self, index: str = keys.ALL, *, before: str | None = None, page: int = 100
    ) -> Iterator[Decision]:
        """The decisions in an index, newest first, fetched a page at a time."""
        while ids := self.ids(index, before, page):
            for batch in batches(self, ids):
                yield from self.readable(batch)
            before = ids[-1]

    def ids(self, index: str, before: str | None, most: int) -> list[str]:
        """Newest first."""
        return history.newest_ids(self, index, before, most)

    def readable(self, ids: Sequence[str], *, archived: bool = True) -> Iterator[Decision]:
        """Those that are there and can be read: one that cannot must not hide all the others."""
        raws = self.batch(*(("HGET", keys.decision(name), "record") for name in ids))
        found = dict(zip(ids, raws, strict=True))
        away = [name for name, raw in found.items() if archived and raw is None]
        for name, copy in access.copies(self, away).items():
            found[name] = copy if isinstance(copy, Unreadable) else copy.record
        for name, raw in found.items():
            try:
                if isinstance(raw, Unreadable):
                    raise raw
                if raw is not None:
                    yield parse_record(name, raw).decision
            except Unreadable as error:
                log.warning(f"left out of the list: {error}", decision=name)

    def apply(
        self, decision_id: str, step: Callable[[Decision, datetime], Transition]
    ) -> Transition:
        """Run a step of the state machine against the latest version of a decision."""
        while True:
            record, now = self.load(decision_id)
            done = step(record.decision, now)
            if not done.events or self.save(
                record, Write(follow(record, done.decision, now), done.events)
            ):
                return done

    def deny_twin(self, record: Record, judged: Decision) -> bool:
        """Deny it as the twin of a denial that `judged` matches. False if it has changed since."""
        done = answers.deny_twin(record.decision, now := self.now(), twins.denial_of(self, judged))
        return bool(self.save(record, Write(follow(record, done.decision, now), done.events)))

    def cancel(self, decision_id: str, by: str | None = None) -> Decision:
        return self.apply(decision_id, partial(steps.cancel, by=by)).decision

    def claim(self, decision_id: str, body: ClaimBody) -> Decision:
        wait = Wait(self)
        return wait.until_done(partial(self.try_claim, decision_id, body, wait))

    def try_claim(self, decision_id: str, body: ClaimBody, wait: Wait) -> Decision:
        """Raises Pending while a worker judges it again."""
        while True:
            record, now = self.load(decision_id)
            decision = record.decision
            reading = read_shared(self, decision, now)
            done = execution.claim(decision, now, body=body, pause=reading.shared.pause)
            guards: list[Guard] = []
            if done.events and not done.refusal:
                guards, problem = wait.cleared(decision, now, claim=True)
                if problem:
                    why = f"it cannot be judged again just now: {problem}"
                    done = execution.claim(decision, now, body=body, pause=why)
            write = Write(follow(record, done.decision, now), done.events, reading.guards + guards)
            if not done.events or self.save(record, write):
                return _taken(done)

    def outcome(self, decision_id: str, body: OutcomeBody, by: str | None = None) -> Decision:
        return _taken(self.apply(decision_id, partial(execution.report, body=body, by=by)))

    def lift(self, decision_id: str, by: str, reason: str = "") -> Decision:
        """Stop repeating a person's denial. Takes that decision, or one that repeated it."""

        def lifted(record: Record, now: datetime) -> Write:
            decision = record.decision
            if not (commands := precedents.forget(self, decision, now)):
                raise Conflict(
                    f"{decision.id} is {decision.status}, and has no denial by a person that is "
                    "still being repeated"
                )
            commands.append(operations.entry("lifted", by, decision=decision.id))
            return Write(record, steps.lift(decision, now, by, reason).events, commands=commands)

        first = self.get(decision_id).repeats or decision_id
        self.update(first, lifted)
        operations.catch_up(self)
        return self.get(first)

    def update(
        self,
        decision_id: str,
        change: Callable[[Record, datetime], Write | None],
        loaded: tuple[Record, datetime] | None = None,
    ) -> Record | None:
        """Save what `change` makes of the latest version, if anything. It may run many times."""
        while True:
            record, now = loaded or self.load(decision_id)
            if (write := change(record, now)) is None:
                return None
            if saved := self.save(record, write):
                return saved
            loaded = None

    def save(self, old: Record | None, write: Write) -> Record | None:
        """Write the record and all that follows from it, unless it has changed since `old`.

        If a person has denied its twin, it is denied instead, which is such a change.
        """
        if old and self._only_fills_the_trail(old, write):
            return old
        undenied = twins.undenied(old.decision, write.record.decision) if old else []
        record = write.record.followed_by(self.outlets)
        lines, hashes = chain.extend(record.chain, record.decision, write.events)
        trail = self.sealer.sealed(self, record, hashes)
        updates: dict[str, Any] = {
            "version": old.version + 1 if old else 1,
            "nonce": f"-{time_ns() % 2**48:012x}",  # Random bytes would give up the GIL.
            "chain": trail,
        }
        expected = record.notify or (record.step and record.step.queue != "clock")
        keyless = record.outlets and not trail.seal  # Then `wants_seal` is for released clients.
        if lines and trail.wants_seal and trail.sealed < trail.length and not (expected or keyless):
            # Any worker that saves it will seal it, but none is due to.
            updates["notify"] = issue(record, FIRST_OUTLET, write.events[-1].at)
        new = record.model_copy(update=updates)
        key, stored = keys.decision(new.decision.id), new.stored()
        room = write.share.admit(stored) if write.share else []
        commands = [("HSET", key, "version", new.revision, "record", stored), *write.commands]
        if new.outlets and new.outlets != (old and old.outlets):
            commands.append(("HSET", key, "outlets", stored_outlets(new)))
        if lines:
            commands.append(("RPUSH", keys.audit(new.decision.id), *lines))
            commands.append(shares.count(new.decision, stored, lines))
        commands += consequences(old, new)
        unchanged = (old.revision if old else "", ("HGET", key, "version"))
        self._about_to_save(new, len(stored))
        if not self.commit([unchanged, *write.guards, *undenied, *room], commands):
            if old and undenied and not self.commit(undenied, []):
                judged = old if old.decision.status is Status.WAITING else new
                self.deny_twin(old, judged.decision)
            return None
        if new.trace:
            tracing.saved(old, new, write.events)
        return new

    def _only_fills_the_trail(self, old: Record, write: Write) -> bool:
        """Whether it is one refused claim or outcome too many, and changes nothing else."""
        tried = {event.details.get("tried") for event in write.events}
        if not tried or tried - {"claim", "outcome"} or write.record.decision != old.decision:
            return False
        if old.chain.length >= chain.AGENTS_REFUSALS_AFTER:
            return True
        agent, trail = old.decision.agent, keys.audit(old.decision.id)
        stored, last = self.batch(Share.asking(agent), ("LINDEX", trail, -1))
        return Share.read(agent, stored).spent and b'"kind":"refused"' in (last or b"")

    def purge(self, decision_id: str) -> bool:
        """Remove every trace of an ended decision, unless one of our outlets is still owed it."""
        batch = Purge(self, self.outlets)
        return batch.add(self.load(decision_id)[0]) and batch.commit()


def _not_found(decision_id: str) -> NotFound:
    return NotFound(f"no decision {decision_id[:80]!r}")


def _taken(done: Transition) -> Decision:
    if done.refusal:
        raise Conflict(done.refusal)
    return done.decision


def no_policy(name: str, known: Sequence[str]) -> str:
    return f"no policy {name!r} in the workers' configuration; {suggest(name, known)}"
