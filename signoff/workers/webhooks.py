"""Keeps a worker's webhooks in step with its file, and with those of the other workers.

Each webhook has a lane, a queue and slots of its own. Redis lists them, so that every worker notes
changes for all of them, though it calls only those in its own file.
"""

import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from itertools import islice

from signoff.channels.webhooks import PRIORITIES, Sent, WebhookOutlet, limit_of
from signoff.errors import NotFound, Unavailable
from signoff.logs import log
from signoff.policies.config_webhooks import Receiver, label_of, lane_of
from signoff.schemas.config import Webhook
from signoff.schemas.decision import Status
from signoff.schemas.record import Job, Record
from signoff.store import keys, operations, webhooks
from signoff.store.connection import Command
from signoff.store.decisions import Unreadable, Write
from signoff.store.jobs import BAND, Ticket, issue
from signoff.store.messages import contents
from signoff.store.status import Worker, live_workers
from signoff.store.webhooks import Entry, Health
from signoff.workers.assembly import Assembly
from signoff.workers.leases import Loaded
from signoff.workers.outlets import Caller
from signoff.workers.slots import Slots
from signoff.workers.tasks import Task

_LOOK_EVERY = 0.25
_TIDY_EVERY = 1.0
_BATCH = 100
_KNOWN_TO_ALL_AFTER = timedelta(seconds=1)
_GONE_AFTER = 10
"""Seconds for which no worker has had it, for a worker whose file is newer than the webhook."""
_GONE_FOR_AN_OLDER_FILE_AFTER = 600
"""In a deploy, the only worker that has the new file may just be starting again."""


class Webhooks:
    def __init__(self, parts: Assembly, me: Worker, *, calls: bool) -> None:
        """Only a worker that `calls` them needs their secrets, or can find one removed."""
        self.calls = calls
        self._parts = parts
        self._store = parts.store
        self._me = me
        self._fixed = tuple(parts.store.outlets)
        self._lock = threading.RLock()
        self._labels: dict[str, str] = {}
        self._outlets: dict[str, WebhookOutlet] = {}
        self._slots: dict[str, tuple[Slots, threading.Event]] = {}
        self._started = False
        self._stopping = threading.Event()
        self._read_at: datetime | None = None
        self._dropped: set[str] = set()
        self._missed_since: dict[str, float] = {}
        self._looked_at: dict[tuple[str, int], int] = {}

    def adopt(self, listed: Sequence[Webhook]) -> tuple[str, ...]:
        """Take up a file's webhooks. Returns their lanes."""
        labels = {lane_of(webhook): label_of(webhook) for webhook in listed}
        outlets = [WebhookOutlet(self._store, Receiver.of(one)) for one in listed if self.calls]
        with self._lock:
            self._dropped = self._dropped.union(self._labels).difference(labels)
            self._labels, self._read_at = labels, None
            self._outlets = {outlet.name: outlet for outlet in outlets}
            self._store.outlets = tuple(dict.fromkeys((*self._store.outlets, *labels)))
            self._serve()
        return tuple(labels)

    @property
    def labels(self) -> list[str]:
        return sorted(self._labels.values())

    def follow(self) -> dict[str, bytes]:
        """List ours in Redis, and note changes for all that are listed. Returns the list."""
        store = self._store
        with self._lock:
            self._read_at = self._read_at or store.now()
            listed = webhooks.entries(store)
            for lane, label in self._labels.items():
                if lane not in listed or Entry.parse(listed[lane]).state == "removed":
                    new = Entry(label=label, since=store.now())
                    webhooks.replace(store, lane, listed.get(lane, b""), new)
                    listed = webhooks.entries(store)
            kept = (lane for lane, raw in listed.items() if Entry.parse(raw).state != "removed")
            store.outlets = (*self._fixed, *sorted({*kept, *self._labels}))
            return listed

    def start(self) -> None:
        with self._lock:
            self._started = True
            self._serve()
        threading.Thread(target=self._repeat, daemon=True).start()

    def finish(self) -> None:
        """Take no more messages, and wait for the calls that are being made."""
        with self._lock:
            self._started = False
            self._stopping.set()
            self._serve()
        for slots, _ in self._slots.values():
            slots.join()

    def slots(self, lane: str) -> Slots:
        return self._slots[lane][0]

    def _serve(self) -> None:
        wanted = self._outlets.keys() if self._started else set()
        for lane in self._slots.keys() - wanted:
            self._slots[lane][1].set()
        for lane in wanted:
            if lane not in self._slots or self._slots[lane][1].is_set():
                # Not through Celery, whose tasks are fixed once it has started.
                handle = partial(_execute, lane, self._parts.task(lane, self._run))
                ended = threading.Event()
                slots = Slots(self._store, lane, handle, self._me.concurrency, ended)
                self._slots[lane] = slots, ended
                slots.start()

    def _run(self, lane: str, ticket: Ticket, loaded: Loaded) -> Record | None:
        """If it has just been removed here, the job is found lost, and goes to another worker."""
        outlet = self._outlets.get(lane)
        return Caller(self._parts.leases, outlet).run(lane, ticket, loaded) if outlet else None

    def _repeat(self) -> None:
        tidied = 0.0
        while not self._stopping.wait(_LOOK_EVERY):
            try:
                listed = self.follow()
                if listed and time.monotonic() > tidied + _TIDY_EVERY:
                    more = self._tidy(listed)
                    tidied = tidied if more else time.monotonic()
            except Unavailable:  # The sweeper says so. Meanwhile no worker can report what it has.
                self._missed_since.clear()
            except Exception:
                log.exception("sweep crashed")

    def _tidy(self, listed: dict[str, bytes]) -> bool:
        """Returns whether there may be more to do."""
        store, more = self._store, False
        held = {lane for worker in live_workers(store) for lane in worker.webhooks}
        for lane, raw in listed.items():
            if (entry := Entry.parse(raw)).state == "removed":
                more |= self._release(lane)
            elif self._is_gone(lane, entry, held):
                self._remove(lane, raw)
            elif entry.state == "new" and store.now() > entry.since + _KNOWN_TO_ALL_AFTER:
                self._catch_up(entry.since)
                webhooks.replace(store, lane, raw, entry.model_copy(update={"state": "following"}))
            elif outlet := self._outlets.get(lane):
                self._forget_failures(lane)
                for priority in PRIORITIES:
                    more |= self._wake_the_hopeless(outlet, priority)
        return more

    def _catch_up(self, since: datetime) -> None:
        """Give its lane to all that can still change. A client notes only for lanes it finds."""
        store, terms = self._store, [timedelta(hours=1)]
        for policy in self._parts.stages.policies.values():
            terms += [policy.claim_within, policy.remember_denials or timedelta()]
        unsettled = [keys.status(status) for status in Status if not status.final]
        found = store.batch(
            *(("ZRANGE", key, 0, -1) for key in (*unsettled, keys.UNKNOWN)),
            ("ZRANGEBYSCORE", keys.ENDED, (since - max(terms)).timestamp(), "+inf"),
            atomic=True,
        )
        ids = (name for names in found for name in names)
        while page := list(islice(ids, 10 * _BATCH)):
            # Behind fresh changes, whose score is 0.
            store.call("ZADD", keys.CHANGED, "NX", *(w for name in page for w in (1, name)))

    def _is_gone(self, lane: str, entry: Entry, held: set[str]) -> bool:
        if lane in held or lane in self._labels or not (self.calls and self._read_at):
            self._missed_since.pop(lane, None)
            return False
        missed = time.monotonic() - self._missed_since.setdefault(lane, time.monotonic())
        if self._read_at < entry.since:
            return missed > _GONE_FOR_AN_OLDER_FILE_AFTER
        return lane in self._dropped or missed > _GONE_AFTER

    def _remove(self, lane: str, raw: bytes) -> None:
        """Its entry stays, since records that still have its lane may be woken for it."""
        store, entry, limit = self._store, Entry.parse(raw), limit_of(lane)
        owed = store.call("ZCARD", keys.owed(lane))
        if webhooks.replace(
            store,
            lane,
            raw,
            entry.model_copy(update={"state": "removed"}),
            ("DEL", *Health.of(lane), limit.key("shut"), limit.key("ramp")),
            operations.entry("webhook_removed", self._me.name, webhook=entry.label, owed=owed),
        ):
            log.warning("webhook removed", webhook=entry.label, decisions_owed=owed)
        self._dropped.discard(lane)
        self._missed_since.pop(lane, None)

    def _release(self, lane: str) -> bool:
        """Take a removed webhook's lane from the decisions that it is owed."""
        store, owed = self._store, keys.owed(lane)

        def without(record: Record, _: datetime) -> Write:
            lanes = {name: one for name, one in record.outlets.items() if name != lane}
            name = record.decision.id
            last: list[Command] = [
                ("HDEL", keys.decision(name), "outlets"),
                ("ZREM", keys.CHANGED, name),
            ]
            commands = [("ZREM", owed, name), *([] if lanes else last)]
            return Write(record.model_copy(update={"outlets": lanes}), commands=commands)

        ids, queued = store.batch(("ZRANDMEMBER", owed, 5 * _BATCH), ("EXISTS", lane))
        for name in ids:
            try:
                store.update(name.decode(), without)
            except (NotFound, Unreadable):
                store.call("ZREM", owed, name)
        if ids or queued:
            store.commit([("0", ("EXISTS", owed))], [("DEL", lane, keys.turns(lane))])
        return bool(ids)

    def _forget_failures(self, lane: str) -> None:
        """Of decisions that are no longer owed: a call can fail after its job has moved on."""
        failing = Health.of(lane).failing
        for name in self._store.call("ZRANGE", failing, 0, 2):
            not_owed = ("", ("ZSCORE", keys.owed(lane), name))
            self._store.commit([not_owed], [("ZREM", failing, name)])

    def _wake_the_hopeless(self, outlet: WebhookOutlet, priority: int) -> bool:
        """Those in line that are to be given up, since a dead receiver's line hardly moves."""
        store, lane = self._store, outlet.name

        def wake(record: Record, job: Job, now: datetime) -> Write | None:
            call = outlet.next_call(record, Sent.model_validate(record.told(lane)))
            if call and call.limit:
                return None
            return Write(record.with_job(lane, issue(record, lane, now)))

        # A rank is by the decision's age, and an old decision may owe only a recent event.
        start, skipped = priority * BAND, self._looked_at.get((lane, priority), 0)
        span = (start, start + store.now().timestamp() - outlet.patience, "LIMIT", skipped, _BATCH)
        found, woken = store.call("ZRANGEBYSCORE", keys.line(lane), *span), 0
        for member in found:
            with suppress(NotFound, Unreadable):
                woken += bool(self._parts.leases.change(Ticket.parse(member), wake))
        self._looked_at[lane, priority] = skipped + _BATCH - woken if len(found) == _BATCH else 0
        return woken > 0


def _execute(lane: str, task: Task, raw: bytes) -> None:
    try:
        message = contents(raw)
    except (ValueError, KeyError, TypeError):
        log.warning("dropped a message that is not ours", stage=lane)
    else:
        task(*message)
