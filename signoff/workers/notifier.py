"""The notify task: one call to Slack, then a note of how it went."""

import random
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from signoff.channels.slack import digest
from signoff.channels.slack.api import Slack, SlackError
from signoff.channels.slack.calls import Call, as_digest, next_call, shown_in_full
from signoff.logs import log
from signoff.machine.clock import card_arrived
from signoff.machine.edges import Transition, note
from signoff.schemas.decision import Decision, Delivery
from signoff.schemas.record import Job, Posting, Record
from signoff.store.decisions import Write
from signoff.store.jobs import Ticket, issue
from signoff.store.rate_limits import RateLimit, Window
from signoff.workers.leases import Leases, Loaded, persistently

_NOTICES = 3
_MAX_BACKOFF = 30
_GIVE_UP_AFTER_ENDING = timedelta(days=1)


class Notifier:
    def __init__(self, leases: Leases, slack: Slack | None, pace: float) -> None:
        self._pace = pace
        self._leases = leases
        self._slack = slack

    def run(self, queue: str, ticket: Ticket, loaded: Loaded) -> Record | None:
        if self._slack is None:
            return self._leases.change(ticket, _without_slack, loaded)
        if (record := self._leases.take(ticket, loaded)) is None:
            return None
        call = next_call(record.decision, record.posting)
        if call is None:
            return self._leases.change(ticket, lambda latest, _, now: _carry_on(latest, now))
        limit = self._rate_limit(call)
        if not self._leases.enter(limit, ticket, record, _priority(record.decision, call)):
            return None
        others = self._other_notices(limit) if call.notice and not record.posting.brief else {}
        if others:
            call = as_digest(call, [record.decision, *others.values()])
        try:
            reply = self._slack.call(call.method, **call.params)
            note = partial(_succeeded, call=call, reply=reply)
        except SlackError as error:
            log.warning("slack call failed", method=call.method, error=error.code)
            note = partial(_failed, call=call, error=error, round=record.decision.round)
            if error.retry_after:  # It holds for every worker, not only for this call.
                self._leases.rate_limits.shut(limit, error.retry_after)
            others = {}
        for other in others:
            persistently(partial(self._leases.change, other, note))
        return persistently(lambda: self._leases.change(ticket, note))

    def _rate_limit(self, call: Call) -> RateLimit:
        """Slack takes about a post a second in a channel, some hundreds a minute in all, and 50
        updates a minute."""
        if call.method == "chat.update":
            name, limits = "update", {"update": (25, 30.5)}
        else:
            name = f"post:{call.params['channel']}"
            limits = {name: (1, 1.05), "post": (100, 20)}
        windows = (Window(name=n, calls=c, seconds=s / self._pace) for n, (c, s) in limits.items())
        return RateLimit(name=name, windows=tuple(windows))

    def _other_notices(self, limit: RateLimit) -> dict[Ticket, Decision]:
        waiting = self._leases.rate_limits.in_line(limit, _NOTICES, digest.MOST - 1)
        return {ticket: self._leases.store.get(ticket.decision_id) for ticket in waiting}


def _priority(decision: Decision, call: Call) -> int:
    """Tier 4 first, and what asks before what only tells."""
    if call.notice:
        return _NOTICES
    return 0 if decision.tier == 4 else 2 if decision.ended else 1


def _delivery(decision: Decision, now: datetime, state: Any, error: str = "") -> Transition:
    if decision.delivery is None or decision.delivery.state == state:
        return Transition(decision)
    terminal = f"answer with `signoff approve {decision.id} --as NAME`"
    kind, why = {
        "delivered": ("posted", "the card is in Slack"),
        "partial": ("posted", "the card is in Slack, but without all of the arguments"),
        "retrying": ("undelivered", f"the card is not delivered yet: {error}"),
        "failed": ("undelivered", f"the card could not be delivered: {error}"),
        "off": ("undelivered", "Slack is not configured"),
    }[state]
    if state in ("failed", "off") and not decision.ended:
        why += f"; {terminal}"
    done = note(decision, now, kind, why, delivery=Delivery(state=state, error=error))
    return done.then(card_arrived(done.decision, now)) if state == "delivered" else done


def _without_slack(record: Record, job: Job, now: datetime) -> Write:
    pending = record.decision.delivery == Delivery()
    done = _delivery(record.decision, now, "off") if pending else Transition(record.decision)
    return Write(record.model_copy(update={"decision": done.decision, "notify": None}), done.events)


def _carry_on(
    record: Record,
    now: datetime,
    posting: Posting | None = None,
    done: Transition | None = None,
    due: datetime | None = None,
) -> Write:
    """Issue the next job if Slack is owed more, which covers all that changed during the call."""
    posting, done = posting or record.posting, done or Transition(record.decision)
    job = issue(record, "notify", now, due) if next_call(done.decision, posting) else None
    updates = {"decision": done.decision, "posting": posting, "notify": job}
    return Write(record.model_copy(update=updates), done.events)


def _succeeded(
    record: Record, job: Job, now: datetime, *, call: Call, reply: dict[str, Any]
) -> Write:
    posting = call.done(record.posting, reply).model_copy(update={"failures": 0})
    whole = shown_in_full(record.decision, posting)
    state = "delivered" if whole else "partial"
    return _carry_on(
        record, now, posting, None if whole is None else _delivery(record.decision, now, state)
    )


def _failed(
    record: Record, job: Job, now: datetime, *, call: Call, error: SlackError, round: int
) -> Write:
    decision, posting = record.decision, record.posting
    undelivered = call.drop is None and decision.round == round
    if error.passing and now - (decision.ended_at or now) < _GIVE_UP_AFTER_ENDING:
        backoff = min(_MAX_BACKOFF, 2 ** min(posting.failures, 10)) * random.uniform(0.5, 1)
        posting = posting.model_copy(update={"failures": posting.failures + 1})
        done = _delivery(decision, now, "retrying", error.code) if undelivered else None
        return _carry_on(
            record, now, posting, done, now + timedelta(seconds=error.retry_after or backoff)
        )
    left = call.refused(posting, error.code)
    done = _delivery(decision, now, "failed", error.code) if undelivered and not left else None
    return _carry_on(record, now, left, done)
