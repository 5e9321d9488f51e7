"""The outlet that posts a decision's audit events to one receiver, one call for each."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from signoff.channels.outlet import Call, CallFailed, Note, Noted, Told
from signoff.channels.view import masked_copy, masked_event
from signoff.channels.webhooks_http import post
from signoff.errors import Unavailable
from signoff.logs import log
from signoff.machine.edges import Edge
from signoff.policies.config_webhooks import Receiver, label_of, lane_of
from signoff.schemas.decision import Decision, Event
from signoff.schemas.record import Record
from signoff.schemas.values import decode, encode
from signoff.store import chain, keys
from signoff.store.connection import Connection, clock
from signoff.store.rate_limits import RateLimit, RateLimits
from signoff.store.status import increment
from signoff.store.webhooks import ENTRIES, Entry, Health

PRIORITIES = (0, 1)
"""What has not been tried goes before what has failed, which the receiver may refuse for good."""
_LONGEST_PAUSE = 30


class Sent(Told):
    events: int = 0
    """How many of the trail's events are done with: delivered, not wanted, or given up."""


class _Owed(NamedTuple):
    seq: int
    event: Event
    hash: str


def limit_of(lane: str) -> RateLimit:
    """It sets no pace. Its gate is shut while the receiver is down, so that jobs wait in line."""
    return RateLimit(name=lane, windows=())


class WebhookOutlet:
    told = Sent

    def __init__(self, redis: Connection, receiver: Receiver) -> None:
        self.name = lane_of(receiver.webhook)
        self.patience = receiver.webhook.give_up_after.total_seconds()
        self._redis = redis
        self._receiver = receiver
        self._label = label_of(receiver.webhook)
        self._limit = limit_of(self.name)
        self._health = Health.of(self.name)
        names = receiver.webhook.events or ()
        self._kinds = {*names, *(e.kind for e in Edge if e.reaches.final and e.reaches in names)}

    def next_call(self, record: Record, told: Sent) -> Call[Sent] | None:
        """A call without a limit only moves on, and does not reach the receiver."""
        decision, length = record.decision, record.chain.length
        # Until a worker has applied the policy, nobody knows what must be masked.
        if told.events >= length or not (decision.fingerprint or decision.ended):
            return None
        time, entry, lines, failed_at, streak, shut = self._redis.batch(
            ("TIME",),
            ("HGET", ENTRIES, self.name),
            ("LRANGE", keys.audit(decision.id), told.events, length - 1),
            ("ZSCORE", self._health.failing, decision.id),
            self._health.asking,
            ("EXISTS", self._limit.key("shut")),
        )
        if entry is None:
            raise Unavailable(f"Redis has lost the webhook {self._label}, which is added again")
        now, since = clock(time).timestamp(), Entry.parse(entry).since
        owed = [one for one in self._wanted(lines, told.events) if one.event.at >= since]
        if not owed:
            return Call(lambda _: _done_with(length))
        too_old = [one for one in owed if now - one.event.at.timestamp() > self.patience]
        # An event is dropped untried only if the receiver may not be called just now.
        if too_old and shut and streak and now - float(streak[1]) > self.patience:
            return Call(partial(self._give_up, decision, too_old))
        if failed_at and now - float(failed_at) > self.patience:  # It takes others, but not this.
            return Call(partial(self._give_up, decision, owed[:1]))
        reached = owed[0].seq if owed[1:] else length
        send = partial(self._send, decision, owed[0], reached, Health.down_for(streak, now))
        return Call(send, limit=self._limit, priority=PRIORITIES[told.failures > 0])

    def _wanted(self, lines: list[bytes], before: int) -> Iterator[_Owed]:
        for seq, line in enumerate(lines, before + 1):
            with suppress(ValueError):  # `audit verify` names a damaged line.
                event = Event.model_validate(decode(line))
                if not self._kinds or event.kind in self._kinds:
                    yield _Owed(seq, event, chain.hash_in(line))

    def _send(
        self,
        decision: Decision,
        owed: _Owed,
        reached: int,
        down_for: float | None,
        _: Sequence[Decision],
    ) -> Note[Sent]:
        body = _body(decision, owed)
        self._pause(down_for)  # Already now, so that one call at a time waits for one that hangs.
        try:
            post(self._receiver, f"msg_{owed.hash[:32]}", body)
        except CallFailed as error:
            log.warning("webhook failed", webhook=self._label, error=str(error))
            with suppress(Unavailable):
                now = self._redis.now().timestamp()
                failed = self._health.failed(decision.id, now, str(error))
                count = increment("webhook_errors", self._label)
                streak = self._redis.batch(*failed, count, self._health.asking)[-1]
                self._pause(Health.down_for(streak, now))
            raise
        gate = ("DEL", self._limit.key("shut"), self._limit.key("ramp"))
        reopen = [] if down_for is None else [gate]
        with suppress(Unavailable):
            self._redis.batch(*self._health.succeeded(decision.id), *reopen)
        return _done_with(reached)

    def _pause(self, down_for: float | None) -> None:
        """A receiver that is down gets one call now and then, however many decisions wait."""
        if down_for is not None:
            RateLimits(self._redis).shut(self._limit, min(1 + down_for / 4, _LONGEST_PAUSE))

    def _give_up(self, decision: Decision, lost: list[_Owed], _: Sequence[Decision]) -> Note[Sent]:
        self._redis.batch(
            ("ZREM", self._health.failing, decision.id),
            increment("webhook_given_up", self._label, by=len(lost)),
        )
        log.error("webhook given up", webhook=self._label, kinds=[one.event.kind for one in lost])
        return _done_with(lost[-1].seq)


def _done_with(events: int) -> Note[Sent]:
    return lambda _, told, __: Noted(told.model_copy(update={"events": events}))


def _body(decision: Decision, owed: _Owed) -> bytes:
    data = masked_copy(decision).model_dump()
    event = {
        "seq": owed.seq,
        **masked_event(decision, owed.event).model_dump(exclude_defaults=True),
    }
    return encode(
        {"type": owed.event.kind, "timestamp": owed.event.at, "data": data, "event": event}
    )
