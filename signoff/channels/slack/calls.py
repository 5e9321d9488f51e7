"""The next call that Slack is owed, found by comparing a decision with what was posted of it."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from signoff.channels.slack import blocks as b
from signoff.channels.slack import digest
from signoff.channels.slack.card import Layout, Surroundings, draw, fallback, lay_out, superseded
from signoff.channels.slack.posting import Card, Posting
from signoff.policies.names import is_group
from signoff.policies.people import progress
from signoff.schemas.decision import Decision, Status
from signoff.schemas.values import encode
from signoff.store.jobs import answers

QUIET = {"parse": "none", "unfurl_links": False, "unfurl_media": False}  # Unfurling fetches links.
BAD_BLOCKS = ("invalid_blocks", "invalid_blocks_format", "msg_too_long", "msg_blocks_too_long")
_IN_DOUBT = "?"
"""Goes before a card's `drawn`, once for each update that may have landed after a later one."""


@dataclass(frozen=True)
class Call:
    method: str
    params: dict[str, Any]
    done: Callable[[Posting, dict[str, Any]], Posting]
    """Notes Slack's reply."""
    drop: Callable[[Posting], Posting] | None = None
    """Gives it up for good. None for a call without which the decision is not delivered."""

    notice: bool = False
    """It posts a tier 2 notice, which a digest could do as well."""
    channel: str = ""
    """Where it posts, as the policy spells that."""
    answered: bool = False
    """It redraws a card that does not show a person's answer yet."""
    dress: Callable[[Surroundings], dict[str, Any]] | None = None
    """The parameters that differ once the card's surroundings are known, which takes look-ups."""
    late: Callable[[Posting], Posting] | None = None

    def refused(self, posting: Posting, code: str) -> Posting | None:
        """What is left to do after a lasting refusal, or None if delivery has failed."""
        if code in BAD_BLOCKS and not posting.brief:
            return posting.model_copy(update={"brief": True})
        return self.drop(posting) if self.drop else None


def hash_of(blocks: list[b.Block]) -> str:
    return hashlib.sha256(encode(blocks)).hexdigest()[:12]


def _drawn(blocks: list[b.Block], layout: Layout) -> str:
    """Notes the card's blocks, and the thread that they count on."""
    return hash_of(blocks) + _thread(layout)


def _thread(layout: Layout) -> str:
    return f":{hash_of([block for part in layout.parts for block in part])}" if layout.parts else ""


def parts_posted(card: Card, layout: Layout) -> int:
    """How many of this layout's parts are in the thread. An upgrade can lay them out anew."""
    return card.parts if not card.drawn or card.drawn.endswith(_thread(layout)) else 0


def _noted(card: Card, posting: Posting, _reply: object = None, **updates: Any) -> Posting:
    cards = [c.model_copy(update=updates) if c.place == card.place else c for c in posting.cards]
    return posting.model_copy(update={"cards": tuple(cards)})


def _redrawn(card: Card, posting: Posting, _reply: object, **updates: Any) -> Posting:
    """A doubt that arose during this update outlasts it."""
    known = posting.find(card) or card
    doubted = known.drawn != card.drawn and known.drawn.startswith(_IN_DOUBT)
    return posting if doubted else _noted(card, posting, **updates)


def _doubted(card: Card, posting: Posting) -> Posting:
    return _noted(card, posting, drawn=_IN_DOUBT + (posting.find(card) or card).drawn)


def shown_in_full(decision: Decision, posting: Posting) -> bool | None:
    """Whether a card of this round shows every argument. None if there is no such card."""
    if posting.digested:
        return True
    if not (cards := [card for card in posting.cards if card.round == decision.round]):
        return None
    layout = lay_out(decision, brief=posting.brief)
    return any(layout.complete(parts_posted(card, layout)) for card in cards)


def next_call(decision: Decision, posting: Posting, *, covered: bool = False) -> Call | None:
    """If it is `covered`, a burst asks and reminds, but a card that it has is kept up to date."""
    if covered and not posting.cards:
        return None
    return next(_calls(decision, posting, covered), None)


def _card(decision: Decision, layout: Layout, parts: int, around: Surroundings) -> dict[str, Any]:
    return {"blocks": draw(layout, parts, around=around), "text": fallback(decision, around=around)}


def _calls(decision: Decision, posting: Posting, covered: bool) -> Iterator[Call]:
    layout = lay_out(decision, brief=posting.brief)
    waiting = decision.status is Status.WAITING
    latest = decision.round if waiting else max((c.round for c in posting.cards), default=0)
    newest = next((card.channel for card in posting.cards if card.round == latest), "")
    for card in posting.cards:  # Stale buttons go before anything new is posted.
        parts = parts_posted(card, layout) if card.round == decision.round else 0
        if card.round >= latest:
            blocks = draw(layout, parts)
        else:
            blocks = superseded(decision, card.round, "" if newest == card.channel else newest)
        drawn = _drawn(blocks, layout) if card.round >= latest else hash_of(blocks)
        if not card.dead and card.drawn != drawn:
            text = fallback(decision) if card.round >= latest else "Modified"
            yield Call(
                "chat.update",
                {
                    "channel": card.channel,
                    "ts": card.ts,
                    "blocks": blocks,
                    "text": text,
                    "parse": "none",
                },
                done=partial(_redrawn, card, drawn=drawn, parts=parts, answers=answers(decision)),
                drop=partial(_noted, card, dead=True),
                late=partial(_doubted, card),
                answered=not card.drawn or card.answers != answers(decision),
                dress=partial(_card, decision, layout, parts) if card.round >= latest else None,
            )

    found, delivery = decision.evaluation, decision.delivery
    if found is None or not delivery or delivery.state in ("failed", "off") or posting.digested:
        return
    if not (waiting or (decision.approved and found.notice_channel)):
        return  # It ended before it was posted, so there is nothing to ask.
    cards = [card for card in posting.cards if card.round == decision.round]
    channel = (found.requirements.channel if found.requirements else found.notice_channel) or ""
    if not cards:
        yield _post(decision, layout, channel)
        return
    thread = {"channel": cards[0].channel, "thread_ts": cards[0].ts, **QUIET}
    if (posted := cards[0].parts) < len(layout.parts):
        yield Call(
            "chat.postMessage",
            {**thread, "blocks": layout.parts[posted], "text": "The arguments in full"},
            done=partial(_noted, cards[0], parts=posted + 1),
            channel=channel,
        )
    mark = f"{decision.round}:{decision.escalated:d}:{decision.reminders}"
    due = waiting and not covered and (decision.reminders or decision.escalated)
    if due and posting.nudge != mark:
        announced = posting.nudge.startswith(f"{decision.round}:1:")
        say = partial(nudge, decision, escalating=decision.escalated and not announced)

        def nudged(posting: Posting, _reply: object = None) -> Posting:
            return posting.model_copy(update={"nudge": mark})

        yield Call(
            "chat.postMessage",
            {**thread, **say()},
            done=nudged,
            drop=nudged,
            channel=channel,
            dress=lambda around: say(ids=around.mentions),
        )


def _post(decision: Decision, layout: Layout, channel: str) -> Call:
    blocks = draw(layout)

    def done(posting: Posting, reply: dict[str, Any]) -> Posting:
        # Only the reply has the channel's id, and chat.update takes nothing else.
        drawn = _drawn(blocks, layout)
        place = {"channel": reply["channel"], "ts": reply["ts"]}
        card = Card(**place, round=decision.round, drawn=drawn, answers=answers(decision))
        # A quick click may have brought it in already.
        return posting.model_copy(update={"cards": (card, *posting.besides(card))})

    params = {"channel": channel, "blocks": blocks, "text": fallback(decision), **QUIET}
    dress = partial(_card, decision, layout, 0)
    return Call(
        "chat.postMessage", params, done, notice=decision.ended, channel=channel, dress=dress
    )


def as_digest(call: Call, decisions: Sequence[Decision]) -> Call:
    params = {**call.params, "blocks": digest.digest(decisions), "text": digest.title(decisions)}
    return replace(
        call,
        params=params,
        dress=None,
        done=lambda posting, _: posting.model_copy(update={"digested": True}),
    )


def nudge(
    decision: Decision, *, escalating: bool, count: int = 1, ids: Sequence[str] = ()
) -> dict[str, Any]:
    """About `count` requests. `ids` are of all who are needed, however their roles name them."""
    requirements = decision.requirements
    assert requirements is not None
    assert decision.expires_at is not None
    roles = [need.role for need, voters in progress(decision) if len(voters) < need.quorum]
    if decision.escalated and requirements.escalate_to:
        roles = [requirements.escalate_to, *([] if escalating else roles)]
    excused = {decision.request.on_behalf_of, *(vote.by for vote in decision.votes)}
    asked = [name for role in roles for name in role.members if name not in excused]
    asked.sort(key=is_group, reverse=True)
    if ids and not all(b.mention(name).startswith("<") for name in asked):
        asked = list(ids)  # An address, say, would notify nobody.
    what = "this is" if count == 1 else f"{count} requests are"
    lead = (
        f"Escalated: {what} still unanswered" if escalating else f"Reminder: {what} still waiting"
    )
    text = f"{lead}, until {b.when(decision.expires_at)}. {b.mentions(asked, 30)}"
    return {"blocks": [b.section(b.markup(text))], "text": text}
