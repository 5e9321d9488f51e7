"""Signoff decides what AI agents may do. `__all__` is the public API; the rest may change."""

from signoff.client import Client
from signoff.errors import (
    ConfigError,
    Conflict,
    InvalidAction,
    InvalidRequest,
    NotFound,
    SignoffError,
    Unavailable,
)
from signoff.schemas.actions import Action, ActionSpace, AgentSnapshot, BlockedAction, Option
from signoff.schemas.decision import Decision, Status
from signoff.schemas.request import Rationale, Request, Risk

__all__ = [
    "Action",
    "ActionSpace",
    "AgentSnapshot",
    "BlockedAction",
    "Client",
    "ConfigError",
    "Conflict",
    "Decision",
    "InvalidAction",
    "InvalidRequest",
    "NotFound",
    "Option",
    "Rationale",
    "Request",
    "Risk",
    "SignoffError",
    "Status",
    "Unavailable",
]
