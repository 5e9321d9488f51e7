"""The stored form of a decision: the decision itself, and the work still owed on it."""

from datetime import datetime
from typing import Literal

from signoff.schemas.base import Model
from signoff.schemas.decision import Decision

FORMAT = 1
QUEUES = ("propose", "llm", "approve", "notify")

Lane = Literal["step", "notify"]


class Job(Model):
    """One piece of work owed. Whatever its state, some sweeper will notice if it stalls."""

    queue: str
    """One of QUEUES, or `clock` for a deadline, which sweepers handle themselves."""
    ticket: int
    """The version of the record that issued it. A message with another number is stale."""
    state: Literal["sent", "leased", "later", "queued"]
    at: datetime
    """When it was sent, when its first lease ends, or when it is due."""
    line: tuple[str, float] | None = None
    """While it is queued: the gate that it waits at, and its rank there."""
    released: bool = False
    """It has waited its turn at a gate."""
    losses: int = 0
    """How often it has crashed or vanished."""
    unclaimed_since: datetime | None = None
    """Since when it has reached only workers that lack its policy."""


class Card(Model):
    channel: str
    ts: str
    round: int
    drawn: str = ""
    """A digest of the blocks that Slack holds."""
    parts: int = 0
    """How many thread messages with overflowing arguments are posted."""
    dead: bool = False
    """Slack refuses to change it. A click on it tries again."""


class Posting(Model):
    """What Slack has been told so far."""

    cards: tuple[Card, ...] = ()
    nudge: str = ""
    """Marks the last reminder or escalation that was posted."""
    brief: bool = False
    """Slack refused the full card, so one without the details, or Approve, stands in."""
    digested: bool = False
    """Its notice went out in a digest, so it has no card of its own."""
    failures: int = 0


class Chain(Model):
    """Where the audit trail ends, so that cutting it short shows. `store.chain` has the method."""

    length: int = 0
    head: str = ""
    sealed: int = 0
    """How many of its events the seal covers."""
    seal: str = ""
    key_id: str = ""
    wants_seal: bool = True
    """False once a worker without an audit key has handled it."""


class Record(Model):
    """Fields that hold their default are not stored, so to change a default is a new format."""

    format: int
    version: int
    nonce: str = ""
    """New with each write, since a failover that loses writes reuses their version numbers."""
    decision: Decision
    step: Job | None = None
    notify: Job | None = None
    posting: Posting = Posting()
    chain: Chain = Chain()

    @property
    def revision(self) -> str:
        """What the compare-and-set compares."""
        return f"{self.version}{self.nonce}"

    def job(self, lane: Lane) -> Job | None:
        return self.step if lane == "step" else self.notify


def lane_of(queue: str) -> Lane:
    return "notify" if queue == "notify" else "step"
