"""Slack as an outlet: how its calls are paced, and what each means for a decision's delivery."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from signoff.channels.outlet import Call, Note, Noted
from signoff.channels.slack import calls, digest
from signoff.channels.slack.api import Slack, SlackError
from signoff.channels.slack.posting import Posting
from signoff.logs import log
from signoff.machine.clock import card_arrived
from signoff.machine.edges import Transition, note
from signoff.machine.events import Reason
from signoff.schemas.decision import Decision, Delivery
from signoff.schemas.record import FIRST_OUTLET, Record
from signoff.store.rate_limits import RateLimit, Window

_GIVE_UP_AFTER_ENDING = timedelta(days=1)


class SlackOutlet:
    name = FIRST_OUTLET
    told = Posting

    def __init__(self, slack: Slack | None, pace: float) -> None:
        self._slack = slack
        self._pace = pace
        self._ids: dict[str, str] = {}
        """Of the channels that policies name, as Slack's replies give them."""

    def next_call(self, record: Record, told: Posting) -> Call[Posting] | None:
        decision = record.decision
        if self._slack is None:
            return Call(lambda _: _without_slack) if decision.delivery == Delivery() else None
        if (call := calls.next_call(decision, told)) is None:
            return None
        return Call(
            make=partial(self._make, self._slack, call, decision),
            failed=lambda error: partial(_failed, call=call, error=error, round=decision.round),
            limit=self._rate_limit(call),
            # Tier 4 first, and what asks before what only tells.
            priority=3 if call.notice else 0 if decision.tier == 4 else 2 if decision.ended else 1,
            others=digest.MOST - 1 if call.notice and not told.brief else 0,
        )

    def _rate_limit(self, call: calls.Call) -> RateLimit:
        """Slack takes about a post a second in a channel, some hundreds a minute in all, and 50
        updates a minute. A 429 may be for any of these, so it shuts the whole method."""
        if call.method != "chat.update":
            # A name and an id may be one channel, so a call counts under each that is known.
            spellings = (call.channel, self._ids.get(call.channel), call.params["channel"])
            name, gate = f"post:{call.channel}", "post"
            limits = {f"post:{one}": (1, 1.05) for one in spellings if one} | {gate: (100, 20)}
        elif call.answered:
            name, gate, limits = "answered", "update", {"update": (25, 30.5)}
        else:  # It leaves room in the same window, so that no backlog makes a person wait.
            name, gate, limits = "update", "update", {"update": (20, 30.5)}
        windows = (Window(name=n, calls=c, seconds=s / self._pace) for n, (c, s) in limits.items())
        return RateLimit(name=name, windows=tuple(windows), gate=gate)

    def _make(
        self, slack: Slack, call: calls.Call, decision: Decision, others: Sequence[Decision]
    ) -> Note[Posting]:
        if others:
            call = calls.as_digest(call, [decision, *others])
        try:
            reply = slack.call(call.method, **call.params)
        except SlackError as error:
            log.warning("slack call failed", method=call.method, error=error.code)
            raise
        if call.channel:
            self._ids[call.channel] = reply.get("channel", "")
        return partial(_succeeded, call=call, reply=reply)


def _succeeded(
    decision: Decision, posting: Posting, now: datetime, *, call: calls.Call, reply: dict[str, Any]
) -> Noted[Posting]:
    posting = call.done(posting, reply)
    if (whole := calls.shown_in_full(decision, posting)) is None:
        return Noted(posting)
    return Noted(posting, _delivery(decision, now, "delivered" if whole else "partial"))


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
        done = _delivery(decision, now, "retrying", error.code) if undelivered else None
        return Noted(posting, done, retry=True)
    if left := call.refused(posting, error.code):
        return Noted(left)
    return Noted(posting, _delivery(decision, now, "failed", error.code) if undelivered else None)


def _without_slack(decision: Decision, posting: Posting, now: datetime) -> Noted[Posting]:
    pending = decision.delivery == Delivery()
    return Noted(posting, _delivery(decision, now, "off") if pending else None)


def _delivery(decision: Decision, now: datetime, state: Any, error: str = "") -> Transition:
    if decision.delivery is None or decision.delivery.state == state:
        return Transition(decision)
    terminal = f"answer with `signoff approve {decision.id} --as NAME`"
    kind, why = {
        "delivered": ("posted", "the card is in Slack"),
        "partial": ("posted", "the card is in Slack, but without all of the arguments"),
        "retrying": ("undelivered", "the card is not delivered yet"),
        "failed": ("undelivered", "the card could not be delivered"),
        "off": ("undelivered", "Slack is not configured"),
    }[state]
    advice = f"; {terminal}" if state in ("failed", "off") and not decision.ended else ""
    quotes = state in ("retrying", "failed")
    reason = Reason(why, error + advice) if quotes else Reason(why + advice)
    done = note(decision, now, kind, reason, delivery=Delivery(state=state, error=error))
    return done.then(card_arrived(done.decision, now)) if state == "delivered" else done
