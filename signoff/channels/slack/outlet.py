"""Slack as an outlet: a decision's own calls, and those of the burst that it may be in."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from signoff.channels.outlet import Call, Note, Noted
from signoff.channels.slack import bursts, calls, digest
from signoff.channels.slack.api import Slack, SlackError
from signoff.channels.slack.burst_calls import BurstCalls, Means
from signoff.channels.slack.bursts import Burst
from signoff.channels.slack.card import Surroundings
from signoff.channels.slack.delivery import delivery
from signoff.channels.slack.gathering import gather
from signoff.channels.slack.mentions import mentions_for
from signoff.channels.slack.pacing import Pacing
from signoff.channels.slack.posting import Posting
from signoff.logs import log
from signoff.schemas.decision import Decision, Delivery
from signoff.schemas.record import FIRST_OUTLET, Record
from signoff.settings import Settings
from signoff.store.decisions import Store
from signoff.store.jobs import Ticket

_GIVE_UP_AFTER_ENDING = timedelta(days=1)
_LINGER = timedelta(minutes=15)
"""A burst that is over can still tell a late click so, and show an approval being revoked."""


class SlackOutlet:
    name = FIRST_OUTLET
    told = Posting

    def __init__(self, slack: Slack | None, store: Store, settings: Settings) -> None:
        self._slack = slack
        if slack:
            _ = slack.client  # Imported now, so that the first card does not wait for that.
        self._store = store
        self._public_url = settings.public_url
        self._pacing = Pacing(settings.slack_pace)
        linger = min(_LINGER, settings.archive_after, settings.retention or _LINGER)
        self._means = Means(store, self._pacing, self._send, self._around, linger)

    def next_call(self, record: Record, told: Posting) -> Call[Posting] | None:
        decision = record.decision
        if self._slack is None:
            return Call(lambda _: _without_slack) if decision.delivery == Delivery() else None
        burst = self._burst(record, told)
        if not isinstance(burst, Burst):
            return self._own_call(decision, told, after=burst)
        ticket = str(Ticket.of(record, record.notify)) if record.notify else ""
        shared = BurstCalls(self._means, burst, decision, ticket)
        return (
            shared.cession(told)
            or self._own_call(decision, told, covered=shared.covers)
            or shared.next_call()
        )

    def _burst(self, record: Record, told: Posting) -> Burst | datetime | None:
        """The one that it is in, which it may join here, or else when its own card is due."""
        decision = record.decision
        if decision.requirements is None and not decision.changes and not told.in_burst:
            return None
        if burst_id := bursts.joined(self._store, decision.id):
            burst = bursts.find(self._store, burst_id)
            return burst if burst and burst.member(decision.id) else None
        untried = decision.delivery == Delivery() and not (told.cards or told.brief)
        had_its_turn = record.notify is not None and record.notify.released
        return gather(self._store, decision) if untried and not had_its_turn else None

    def _own_call(
        self,
        decision: Decision,
        told: Posting,
        *,
        covered: bool = False,
        after: datetime | None = None,
    ) -> Call[Posting] | None:
        if (call := calls.next_call(decision, told, covered=covered)) is None:
            return None
        if call.method == "chat.update":
            limit = self._pacing.update(answered=call.answered)
        else:
            limit = self._pacing.post(call.channel, call.params["channel"])
        return Call(
            make=partial(self._make, call, decision),
            failed=lambda error: partial(_failed, call=call, error=error, round=decision.round),
            limit=limit,
            # Tier 4 first, and what asks before what only tells.
            priority=3 if call.notice else 0 if decision.tier == 4 else 2 if decision.ended else 1,
            others=digest.MOST - 1 if call.notice and not told.brief else 0,
            after=after,
            late=call.late,
        )

    def _make(
        self, call: calls.Call, decision: Decision, others: Sequence[Decision]
    ) -> Note[Posting]:
        if others:
            call = calls.as_digest(call, [decision, *others])
        params = call.params | (call.dress(self._around(decision)) if call.dress else {})
        return partial(_succeeded, call=call, reply=self._send(call.method, params, call.channel))

    def _around(self, decision: Decision) -> Surroundings:
        assert self._slack is not None
        return Surroundings(self._public_url, mentions_for(self._store, self._slack, decision))

    def _send(self, method: str, params: dict[str, Any], channel: str) -> dict[str, Any]:
        assert self._slack is not None
        try:
            reply = self._slack.call(method, **params)
        except SlackError as error:
            log.warning("slack call failed", method=method, error=error.code)
            raise
        if channel:
            self._pacing.ids[channel] = reply.get("channel", "")
        return reply


def _succeeded(
    decision: Decision, posting: Posting, now: datetime, *, call: calls.Call, reply: dict[str, Any]
) -> Noted[Posting]:
    posting = call.done(posting, reply)
    if (whole := calls.shown_in_full(decision, posting)) is None:
        return Noted(posting)
    return Noted(posting, delivery(decision, now, "delivered" if whole else "partial"))


def _failed(
    decision: Decision,
    posting: Posting,
    now: datetime,
    *,
    call: calls.Call,
    error: SlackError,
    round: int,
) -> Noted[Posting]:
    undelivered = call.drop is None and decision.round == round
    if error.passing and now - (decision.ended_at or now) < _GIVE_UP_AFTER_ENDING:
        done = delivery(decision, now, "retrying", error.code) if undelivered else None
        return Noted(posting, done, retry=True)
    if left := call.refused(posting, error.code):
        return Noted(left)
    return Noted(posting, delivery(decision, now, "failed", error.code) if undelivered else None)


def _without_slack(decision: Decision, posting: Posting, now: datetime) -> Noted[Posting]:
    pending = decision.delivery == Delivery()
    return Noted(posting, delivery(decision, now, "off") if pending else None)
