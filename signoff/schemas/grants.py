"""A timed grant, as it is shown and as it is stored."""

from datetime import datetime

from signoff.schemas.base import Model
from signoff.schemas.evaluation import Requirements


class Grant(Model):
    """One person's approval, in advance, of requests like one that they read. It is masked."""

    id: str
    by: str
    decision: str
    """The one that they read. It is not counted as a use."""
    policy: str
    agent: str
    action: str
    role: str
    covers: str
    """In words."""
    given_at: datetime
    ends_at: datetime
    uses: int
    uses_left: int


class GrantList(Model):
    grants: tuple[Grant, ...]


class Held(Model):
    """A grant with what only Signoff reads."""

    grant: Grant
    subject: str
    """A keyed digest of all that must be equal."""
    fingerprint: str
    requirements: Requirements
    """Of the decision that was read."""
    vouched: tuple[str, ...] = ()
    """What the channel had proof of about its giver."""
