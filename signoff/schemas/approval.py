"""How a policy that runs in process asks a person, and what it hears back."""

from collections.abc import Awaitable
from contextvars import ContextVar
from dataclasses import KW_ONLY, dataclass
from threading import Event
from typing import Protocol, runtime_checkable

from signoff.schemas.actions import Action, ActionSpace, AgentSnapshot
from signoff.schemas.decision import Decision

_SOMEONE = "approver"


@dataclass(frozen=True, kw_only=True)
class Approved:
    by: str = _SOMEONE


@dataclass(frozen=True)
class Rejected:
    reason: str = ""
    _: KW_ONLY
    instead: str = ""
    by: str = _SOMEONE


@dataclass(frozen=True)
class Substitute:
    """Do this instead. It is checked and governed again, and the channel is asked about it."""

    action: Action
    _: KW_ONLY
    by: str = _SOMEONE


@dataclass(frozen=True)
class Timeout:
    pass


ApprovalResult = Approved | Rejected | Substitute | Timeout


@runtime_checkable
class ApprovalChannel(Protocol):
    def request_approval(
        self, action: Action, action_space: ActionSpace, snapshot: AgentSnapshot
    ) -> ApprovalResult | Awaitable[ApprovalResult]:
        """Ask a person. Secrets in the action and the facts are masked.

        It is called on a thread of its own, and an answer after the deadline is ignored. It may
        be async, and is then cancelled at the deadline.
        """


ASKING: ContextVar[Decision | None] = ContextVar("asking", default=None)
"""The decision behind the current call, for our own channels."""
OVER: ContextVar[Event | None] = ContextVar("over", default=None)
"""Set once nobody waits for the current call: at its deadline, or after an interrupt."""
