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
from signoff.policies.config import load_policies
from signoff.policies.governance import Governance
from signoff.policies.policy import Policy
from signoff.schemas.actions import Action, ActionSpace, AgentSnapshot, BlockedAction, Option
from signoff.schemas.decision import Decision, Status
from signoff.schemas.evaluation import CheckResult, Evaluation, Requirements
from signoff.schemas.request import Rationale, Request, Risk

__all__ = [
    "Action",
    "ActionSpace",
    "AgentSnapshot",
    "BlockedAction",
    "CheckResult",
    "Client",
    "ConfigError",
    "Conflict",
    "Decision",
    "Evaluation",
    "Governance",
    "InvalidAction",
    "InvalidRequest",
    "NotFound",
    "Option",
    "Policy",
    "Rationale",
    "Request",
    "Requirements",
    "Risk",
    "SignoffError",
    "Status",
    "Unavailable",
    "load_policies",
]
