"""The stored form of a decision: the decision itself, and the work still owed on it."""

from datetime import datetime
from typing import Any, Literal

from pydantic import Field, ValidationError

from signoff.schemas.base import Model
from signoff.schemas.decision import Decision
from signoff.schemas.values import encode

FORMAT = 2
"""The newest that this version reads. A record is written in the oldest that can hold it."""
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
    """While it is queued: the rate limit that it waits at, and its rank there."""
    released: bool = False
    """It has waited its turn at a rate limit."""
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
    foreign: bool = Field(default=False, exclude=True)
    """Somewhere it holds a field from a later version."""

    @classmethod
    def read(cls, data: dict[str, Any]) -> "Record":
        try:
            return cls.model_validate(data, extra="forbid")
        except ValidationError:
            return cls.model_validate({**data, "foreign": True}, extra="allow")

    def stored(self) -> bytes:
        """With the fields that it does not know, which no other dump has."""
        data = self.model_dump(exclude_defaults=True, exclude_computed_fields=True)
        data["format"] = max(self.format, format_for(self.decision))
        if self.foreign:
            _put_back(self, data)
        return encode(data)

    @property
    def revision(self) -> str:
        """What the compare-and-set compares."""
        return f"{self.version}{self.nonce}"

    def job(self, lane: Lane) -> Job | None:
        return self.step if lane == "step" else self.notify


def format_for(decision: Decision) -> int:
    """Format 2 has what a reader of format 1 would drop, or fail to enforce, and so must refuse."""
    requirements = decision.requirements
    bars_editors = requirements is not None and not requirements.editor_may_approve
    return 2 if decision.unmasked or decision.stale or bars_editors else 1


def _put_back(value: object, data: Any) -> None:
    if isinstance(value, Model):
        for name in data.keys() & type(value).model_fields.keys():
            _put_back(getattr(value, name), data[name])
        data.update(value.model_extra or {})
    elif isinstance(value, tuple):
        for item, dumped in zip(value, data, strict=True):
            _put_back(item, dumped)


def lane_of(queue: str) -> Lane:
    return "notify" if queue == "notify" else "step"
