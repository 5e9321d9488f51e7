"""The next call that a burst is owed. Any member's job makes it, for all of them.

Each member keeps its own job until the card shows it as it stands, so nobody's question depends on
another's record or worker.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import partial

from signoff.channels.outlet import Call, Made, Note, Noted
from signoff.channels.slack import bursts, calls
from signoff.channels.slack.api import SlackError
from signoff.channels.slack.burst_card import Layout
from signoff.channels.slack.bursts import ALONE, WAITING, Burst, Row
from signoff.channels.slack.card import Surroundings
from signoff.channels.slack.delivery import delivery
from signoff.channels.slack.gathering import HOLD
from signoff.channels.slack.pacing import Pacing
from signoff.channels.slack.posting import Card, Posting
from signoff.schemas.decision import Decision, Delivery
from signoff.store import keys
from signoff.store.decisions import Store

_MOST_CARDS_LOST = 3
_LOOK_AGAIN = timedelta(seconds=0.5)


@dataclass(frozen=True)
class Means:
    store: Store
    pacing: Pacing
    send: Callable[[str, dict[str, object], str], dict[str, str]]
    """Given a method, its parameters, and the channel that it posts to, if it does."""
    around: Callable[[Decision], Surroundings]
    linger: timedelta
    """For how long a burst is kept once it is over."""


class BurstCalls:
    """As one member's job sees them."""

    def __init__(self, means: Means, burst: Burst, decision: Decision, ticket: str) -> None:
        self._means, self._store = means, means.store
        self._burst, self._decision, self._ticket = burst, decision, ticket
        self._row = bursts.row_of(burst, decision)
        self._channel = (decision.requirements.channel if decision.requirements else "") or ""

    @property
    def covers(self) -> bool:
        """Whether the burst's card stands for the member's own."""
        return self._row.decision is not None

    def cession(self, posting: Posting) -> Call[Posting] | None:
        """Its card becomes the burst's. Only its own job knows that no call on it is in hand."""
        burst = self._burst
        wanted = burst.place is None and not burst.cards_lost and self._row.fate == WAITING
        for card in posting.cards:
            if card.place == burst.place or (wanted and not card.dead and not self._busy(burst)):
                return Call(partial(self._cede, card))
        return None

    def next_call(self) -> Call[Posting] | None:
        burst, row, decision = self._burst, self._row, self._decision
        waits, pacing = row.fate == WAITING, self._means.pacing
        behind = burst.members[row.position].shown != row.mark or burst.asked != burst.served
        draw = Call(self._draw, self._failed, priority=1, after=burst.formed_at + HOLD)
        if burst.place is None:
            if not (waits or behind):
                return None
            limit = pacing.post(self._channel, self._channel) if waits else None
            return self._in_turn(replace(draw, limit=limit))
        if behind:
            answered = bool(decision.decided_by) and not decision.grant
            return replace(draw, limit=pacing.redraw(burst.id, decision.agent, answered=answered))
        if waits and decision.delivery != Delivery(state="delivered"):
            return Call(lambda _: partial(_delivered, ids={decision.id}))
        if waits and _unannounced(burst, decision):
            limit = pacing.post(self._channel, burst.place[0])
            return self._in_turn(Call(self._nudge, limit=limit, priority=1))
        return None

    def _busy(self, burst: Burst) -> bool:
        """Whether another member's job is calling Slack. A lease that lapses ends that."""
        other = burst.caller not in ("", self._ticket)
        return other and self._store.call("ZSCORE", keys.DUE, burst.caller) is not None

    def _in_turn(self, call: Call[Posting]) -> Call[Posting]:
        """So that it does not use up the channel's turn only to find another at work."""
        return (
            replace(call, after=self._store.now() + _LOOK_AGAIN)
            if self._busy(self._burst)
            else call
        )

    def _change(self, edit: Callable[[Burst], Burst | None]) -> Burst | None:
        return bursts.change(self._store, self._burst.id, edit)

    def _begin(self) -> Burst | None:
        """Two updates at once could land in either order, and two posts would make two cards."""
        return self._change(lambda now: None if self._busy(now) else now.but(caller=self._ticket))

    def _end(self, edit: Callable[[Burst], Burst]) -> list[str]:
        """Note how a call went. Returns the members, whose jobs may have nothing left to do."""
        now = self._store.now()

        def ended(burst: Burst) -> Burst:
            if burst.caller != self._ticket:  # Our lease lapsed, so we may have drawn over another.
                return burst.but(drawn="", asked=burst.asked + 1)
            burst = edit(burst).but(caller="")
            return burst.but(kept_until=now + self._means.linger) if burst.over else burst

        if (burst := self._change(ended)) is None:
            return []
        if burst.asked != burst.served:
            bursts.wake(self._store, [self._decision.id])
        return [member.id for member in burst.members]

    def _cede(self, card: Card, _: Sequence[Decision]) -> Made[Posting]:
        def take(burst: Burst) -> Burst | None:
            free = burst.place == card.place or (burst.place is None and not self._busy(burst))
            return burst.but(place=card.place) if free else None

        if (burst := self._change(take)) is None:
            return Made(_nothing)

        def note(_: Decision, posting: Posting, __: datetime) -> Noted[Posting]:
            ceded = {"cards": tuple(posting.besides(card)), "ceded": card.place}
            return Noted(posting.model_copy(update=ceded) if posting.find(card) else posting)

        return Made(note, lambda: [member.id for member in burst.members])

    def _draw(self, _: Sequence[Decision]) -> Made[Posting]:
        if (burst := self._begin()) is None:
            return Made(_nothing)
        layout = Layout(bursts.rows(self._store, burst))
        first = layout.waiting[0].decision if layout.waiting else None
        around = self._means.around(self._decision if first is None else first)
        blocks = layout.draw(burst, around)
        asked = burst.asked + self._release(burst, layout.rows)
        place, drawn, rows = burst.place, calls.hash_of(blocks), layout.rows
        params: dict[str, object] = {"blocks": blocks, "text": layout.fallback(around)}
        try:
            if place and drawn != burst.drawn:
                params |= {"channel": place[0], "ts": place[1], "parse": "none"}
                self._change(lambda now: now.but(drawn=""))  # It may land and not be answered.
                self._means.send("chat.update", params, "")
            elif not place and layout.waiting and self._has_turn_to_post:
                params |= {"channel": self._channel, **calls.QUIET}
                reply = self._means.send("chat.postMessage", params, self._channel)
                place = (reply["channel"], reply["ts"])
        except SlackError as error:
            if error.passing:
                raise
            return Made(_nothing, partial(self._refused, error.code, layout.waiting))
        if place is None:  # Those who wait have yet to post it.
            bursts.wake(self._store, [row.id for row in layout.waiting[:1]])
            rows, drawn = [row for row in rows if row.fate != WAITING], ""
        marks = {row.id: row.mark for row in rows}

        def shown(burst: Burst) -> Burst:
            members = (
                m.model_copy(update={"shown": marks.get(m.id, m.shown)}) for m in burst.members
            )
            return burst.but(members=tuple(members), place=place, drawn=drawn, served=asked)

        on_card = {row.id for row in rows if row.fate == WAITING}
        return Made(partial(_delivered, ids=on_card), partial(self._end, shown))

    @property
    def _has_turn_to_post(self) -> bool:
        return self._burst.place is None and self._row.fate == WAITING

    def _release(self, burst: Burst, rows: Sequence[Row]) -> bool:
        """Those that leave get a job before the card drops them. Returns whether any is new."""
        leaving = [r for r in rows if r.fate == ALONE and burst.members[r.position].shown != ALONE]
        if new := [row.id for row in leaving if not burst.members[row.position].alone]:
            self._change(lambda now: now.without(new))
        bursts.wake(self._store, [row.id for row in leaving])
        return bool(new)

    def _refused(self, code: str, waiting: Sequence[Row]) -> list[str]:
        """A card that is gone is posted again. If that cannot help, each gets its own."""
        ids = [row.id for row in waiting]

        def edit(burst: Burst) -> Burst:
            if burst.place is None or (code in calls.BAD_BLOCKS and ids):
                return burst.without(ids)
            burst = burst.but(place=None, drawn="", cards_lost=burst.cards_lost + 1)
            burst = burst.but(asked=burst.asked + 1)
            return burst.without(ids) if burst.cards_lost >= _MOST_CARDS_LOST else burst

        self._end(edit)
        bursts.wake(self._store, ids)
        return []

    def _failed(self, error: SlackError) -> Note[Posting]:
        def note(decision: Decision, posting: Posting, now: datetime) -> Noted[Posting]:
            burst = self._burst
            seen = burst.place and (burst.members[self._row.position].shown or posting.ceded)
            if seen or posting.cards or bursts.kind_of(decision) is None:
                return Noted(posting, retry=True)
            posting = posting.model_copy(update={"in_burst": True})
            return Noted(posting, delivery(decision, now, "retrying", error.code), retry=True)

        return note

    def _nudge(self, _: Sequence[Decision]) -> Made[Posting]:
        if (burst := self._begin()) is None:
            return Made(_nothing)
        decision = self._decision
        if burst.place is None or not _unannounced(burst, decision):
            return Made(_nothing, partial(self._end, lambda burst: burst))
        count = sum(row.fate == WAITING for row in bursts.rows(self._store, burst))
        escalating = decision.escalated and not burst.escalated
        mentions = self._means.around(decision).mentions
        said = calls.nudge(decision, escalating=escalating, count=count, ids=mentions)
        thread = {"channel": burst.place[0], "thread_ts": burst.place[1], **calls.QUIET}
        try:
            self._means.send("chat.postMessage", thread | said, self._channel)
        except SlackError as error:
            if error.passing:
                raise
        told = {
            "reminders": max(burst.reminders, decision.reminders),
            "escalated": burst.escalated or decision.escalated,
        }
        return Made(_nothing, partial(self._end, lambda burst: burst.but(**told)))


def _unannounced(burst: Burst, decision: Decision) -> bool:
    return decision.reminders > burst.reminders or (decision.escalated and not burst.escalated)


def _nothing(_: Decision, posting: Posting, __: datetime) -> Noted[Posting]:
    return Noted(posting)


def _delivered(
    decision: Decision, posting: Posting, now: datetime, *, ids: set[str]
) -> Noted[Posting]:
    if decision.id not in ids or decision.round != bursts.ROUND:
        return Noted(posting)
    posting = posting.model_copy(update={"in_burst": True})
    return Noted(posting, delivery(decision, now, "delivered"))
