"""What Slack has been told of a decision. It is stored, so no field's default may change."""

from datetime import datetime

from pydantic import ConfigDict

from signoff.channels.outlet import Told
from signoff.channels.slack import bursts
from signoff.schemas.base import Model
from signoff.schemas.record import FIRST_OUTLET, Record
from signoff.store.decisions import Store, Write
from signoff.store.jobs import issue


class Card(Model):
    model_config = ConfigDict(extra="allow")

    channel: str
    ts: str
    round: int
    drawn: str = ""
    """A digest of the blocks that Slack holds."""
    parts: int = 0
    """How many thread messages with overflowing arguments are posted."""
    answers: tuple[int, int, int] = (1, 0, 0)
    """The round, votes and deciders that it shows."""
    dead: bool = False
    """Slack refuses to change it. A click on it tries again."""

    @property
    def place(self) -> tuple[str, str]:
        return self.channel, self.ts


class Posting(Told):
    cards: tuple[Card, ...] = ()
    nudge: str = ""
    """Marks the last reminder or escalation that was posted."""
    brief: bool = False
    """Slack refused the full card, so one without the details, or Approve, stands in."""
    digested: bool = False
    """Its notice went out in a digest, so it has no card of its own."""
    in_burst: bool = False
    """It was on a burst's card. Without anything told, a later change would wake no job."""
    ceded: tuple[str, str] | None = None
    """The place of a card that was its own, and became its burst's."""

    def find(self, card: Card) -> Card | None:
        return next((known for known in self.cards if known.place == card.place), None)

    def besides(self, card: Card) -> list[Card]:
        return [known for known in self.cards if known.place != card.place]


def posting_of(store: Store, decision_id: str) -> Posting:
    return Posting.model_validate(store.load(decision_id)[0].told(FIRST_OUTLET))


def adopt(store: Store, decision_id: str, card: Card, *, refused: bool) -> None:
    """Take on a card that was clicked. It may be a duplicate that we never knew had landed."""

    def change(record: Record, now: datetime) -> Write | None:
        decision, posting = record.decision, Posting.model_validate(record.told(FIRST_OUTLET))
        burst = bursts.find(store, bursts.joined(store, decision_id))
        if card.place in (posting.ceded, burst and burst.place):  # Seen on a screen that is behind.
            return None
        known = posting.find(card)
        # Its buttons should be gone by now, so whatever we noted, Slack shows something else.
        stale = decision.ended or card.round < decision.round
        if known and not (known.dead or (stale and refused)):
            return None
        adopted = card.model_copy(update={"parts": known.parts}) if known else card
        posting = posting.model_copy(update={"cards": (*posting.besides(card), adopted)})
        job = record.job(FIRST_OUTLET) or issue(record, FIRST_OUTLET, now)
        return Write(record.with_told(FIRST_OUTLET, posting.stored()).with_job(FIRST_OUTLET, job))

    store.update(decision_id, change)
