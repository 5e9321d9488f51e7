"""An outlet is something that is told about decisions. It names calls, and workers make them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Generic, Protocol, TypeVar

from pydantic import ConfigDict

from signoff.errors import SignoffError
from signoff.machine.edges import Transition
from signoff.schemas.base import Model
from signoff.schemas.decision import Decision
from signoff.schemas.record import Record
from signoff.store.rate_limits import RateLimit


class Told(Model):
    """What an outlet has been told of one decision. Each adds its own fields, with defaults."""

    model_config = ConfigDict(extra="allow")  # A later version's fields survive a save.

    failures: int = 0
    """In a row. Workers count them, and wait longer after each."""

    def stored(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_defaults=True)


T = TypeVar("T", bound=Told)


class CallFailed(SignoffError):
    """`retry_after` is in seconds, and holds for every call under the same rate limit."""

    retry_after: float = 0


@dataclass(frozen=True)
class Noted(Generic[T]):
    """What to save once a call has been made."""

    told: T
    done: Transition | None = None
    """What the call changes in the decision, or adds to its trail."""
    retry: bool = False
    """The call failed, and is worth making again after a pause."""


Note = Callable[[Decision, T, datetime], Noted[T]]
"""Given the latest decision, which may have changed during the call. It may run many times."""


@dataclass(frozen=True)
class Made(Generic[T]):
    """For a call that serves several decisions, of which the outlet keeps track itself."""

    note: Note[T]
    keep: Callable[[], Sequence[str]] = tuple
    """Saves what they share, and returns their ids. Those whose jobs are waiting get the note."""


@dataclass(frozen=True)
class Call(Generic[T]):
    """It is made at least once: again if its worker dies, even after it has arrived."""

    make: Callable[[Sequence[Decision]], Note[T] | Made[T]]
    """Given the `others`. It raises CallFailed, and must have a time-out of its own."""
    failed: Callable[[Any], Note[T]] = lambda _: lambda _, told, __: Noted(told, retry=True)
    """Given the CallFailed. By default, the call is never given up."""
    limit: RateLimit | None = None
    priority: int = 0
    """In the line at that limit, the lowest goes first."""
    others: int = 0
    """For how many more decisions, in that line with that priority, this one call can do."""
    after: datetime | None = None
    """It is not made sooner."""
    late: Callable[[T], T] | None = None
    """Notes that it may have undone a later call, since its lease lapsed while it was in hand."""


class Outlet(Protocol[T]):
    name: str
    """Of its lane and its queue, so it has no colon and is none of the steps' queues."""
    told: type[T]

    def next_call(self, record: Record, told: T) -> Call[T] | None:
        """Makes no call itself. One decision's calls are made one at a time, in this order."""
