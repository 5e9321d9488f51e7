"""The stored form of a decision: the decision itself, and the work still owed on it."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal

from pydantic import ConfigDict, Field, ValidationError

from signoff.schemas.base import STORED, Model
from signoff.schemas.decision import Decision
from signoff.schemas.values import encode

FORMAT = 2
"""The newest that this version reads. A record is written in the oldest that can hold it."""
FIRST_OUTLET = "notify"
"""Format 1 has room for one outlet: its job in `notify`, and what it was told in `posting`."""
QUEUES = ("propose", "llm", "approve", FIRST_OUTLET)


class Job(Model):
    """One piece of work owed. Whatever its state, some sweeper will notice if it stalls."""

    queue: str
    """One of QUEUES, an outlet's name, or `clock` for a deadline, which sweepers handle."""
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


class Lane(Model):
    """What an outlet after the first is owed on one decision."""

    model_config = ConfigDict(extra="allow")

    job: Job | None = None
    told: dict[str, Any] = Field(default_factory=dict)
    seen: int = 0
    """How long the audit trail was when its job last moved."""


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
    posting: dict[str, Any] = Field(default_factory=dict)
    chain: Chain = Chain()
    trace: str = ""
    """The `traceparent` under which it was submitted."""
    outlets: dict[str, Lane] = Field(default_factory=dict, exclude=True)
    """Stored beside the record, since a released client drops from it what it does not know."""
    foreign: bool = Field(default=False, exclude=True)
    """Somewhere it holds a field from a later version."""

    @classmethod
    def read(cls, data: dict[str, Any]) -> "Record":
        try:
            return cls.model_validate(data, extra="forbid", context=STORED)
        except ValidationError:
            return cls.model_validate({**data, "foreign": True}, extra="allow", context=STORED)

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

    @property
    def jobs(self) -> list[Job]:
        """One at most in each lane. There is `step`, and a lane named for each outlet."""
        lanes = (lane.job for lane in self.outlets.values())
        return [job for job in (self.step, self.notify, *lanes) if job]

    @property
    def behind(self) -> list[str]:
        """The outlets that have not seen the latest change, and have no job that would."""
        idle = ((name, lane) for name, lane in self.outlets.items() if lane.job is None)
        return [name for name, lane in idle if lane.seen < self.chain.length]

    def followed_by(self, outlets: Sequence[str]) -> "Record":
        new = {name: Lane() for name in outlets if name not in self.outlets}
        return self.model_copy(update={"outlets": self.outlets | new}) if new else self

    def job(self, lane: str) -> Job | None:
        if lane in self.outlets:
            return self.outlets[lane].job
        return self.step if lane == "step" else self.notify if lane == FIRST_OUTLET else None

    def with_job(self, lane: str, job: Job | None) -> "Record":
        if lane in ("step", FIRST_OUTLET):
            return self.model_copy(update={lane: job})
        return self._with_lane(lane, job=job, seen=self.chain.length)

    def told(self, outlet: str) -> dict[str, Any]:
        """Only that outlet knows what it means."""
        return self.posting if outlet == FIRST_OUTLET else self.outlets[outlet].told

    def with_told(self, outlet: str, told: dict[str, Any]) -> "Record":
        if outlet == FIRST_OUTLET:
            return self.model_copy(update={"posting": told})
        return self._with_lane(outlet, told=told)

    def _with_lane(self, name: str, **updates: Any) -> "Record":
        lane = self.outlets[name].model_copy(update=updates)
        return self.model_copy(update={"outlets": {**self.outlets, name: lane}})


def format_for(decision: Decision) -> int:
    """Format 2 has what a reader of format 1 would drop, or fail to enforce, and so must refuse."""
    requirements = decision.requirements
    bars_editors = requirements is not None and not requirements.editor_may_approve
    kept = (
        decision.unmasked or decision.lookups or decision.request.run or decision.request.metadata
    )
    asks_slack = decision.grant is not None and decision.grant.looked_up
    return 2 if kept or decision.stale or decision.revoked or bars_editors or asks_slack else 1


def _put_back(value: object, data: Any) -> None:
    if isinstance(value, Model):
        for name in data.keys() & type(value).model_fields.keys():
            _put_back(getattr(value, name), data[name])
        data.update(value.model_extra or {})
    elif isinstance(value, tuple):
        for item, dumped in zip(value, data, strict=True):
            _put_back(item, dumped)
    elif isinstance(value, dict):
        for name, item in value.items():
            if isinstance(item, Model):
                _put_back(item, data[name])


def lane_of(queue: str) -> str:
    return "step" if queue in ("propose", "llm", "approve", "clock") else queue
