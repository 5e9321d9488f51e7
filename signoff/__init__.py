"""Signoff decides what AI agents may do. `__all__` is the public API; the rest may change."""

from typing import TYPE_CHECKING, Any

from signoff.agent.agent import Agent
from signoff.agent.hooks import (
    BudgetCompressor,
    ContextCompressor,
    DebugStoppingPolicy,
    DefaultStoppingPolicy,
    DepthBasedNestedPolicy,
    EIGStoppingPolicy,
    EntropyStoppingPolicy,
    NestedCallPolicy,
    NestedConfig,
    NoOpContextCompressor,
    SimpleNestedCallPolicy,
    StoppingPolicy,
    SummarizingCompressor,
    TruncationCompressor,
)
from signoff.agent.journal import AuditLog
from signoff.agent.programs import CodeExecutor
from signoff.agent.results import IterationResult, RunResult
from signoff.agent.state import State
from signoff.client.clients import AsyncClient, Client
from signoff.client.guard import Guard, NotApproved
from signoff.errors import (
    ConfigError,
    Conflict,
    Forbidden,
    InvalidAction,
    InvalidRequest,
    LlmError,
    MaxIterationsExceeded,
    NotFound,
    PolicyViolation,
    SignoffError,
    TooManyOpen,
    Unavailable,
)
from signoff.inline.approval_channels import CallbackApprovalChannel, StdinApprovalChannel
from signoff.inline.composite import CompositePolicy, HumanInTheLoopPolicy, TimeoutBehavior
from signoff.inline.policy_classes import (
    AgentPolicy,
    FirstAvailablePolicy,
    InlinePolicy,
    LlmPolicy,
    PriorityPolicy,
    RandomPolicy,
)
from signoff.inline.predicates import (
    AlwaysAsk,
    ApprovalPredicate,
    EntityStatePredicate,
    FlowIdPredicate,
    NeverAsk,
    ThresholdPredicate,
)
from signoff.policies.config import load_policies
from signoff.policies.governance import Governance
from signoff.policies.policy import Policy
from signoff.schemas.actions import Action, ActionSpace, AgentSnapshot, BlockedAction, Option
from signoff.schemas.approval import (
    ApprovalChannel,
    ApprovalResult,
    Approved,
    Rejected,
    Substitute,
    Timeout,
)
from signoff.schemas.decision import Decision, Status
from signoff.schemas.evaluation import CheckResult, Evaluation, Requirements
from signoff.schemas.llm import LlmClient, Message
from signoff.schemas.request import Rationale, Request, Risk

if TYPE_CHECKING:
    from signoff.llm.claude import AnthropicClient

# Tenor's names, which read as the opposite of what they do: "always require approval".
AlwaysApprove = AlwaysAsk
NeverApprove = NeverAsk

__all__ = [
    "Action",
    "ActionSpace",
    "Agent",
    "AgentPolicy",
    "AgentSnapshot",
    "AlwaysApprove",
    "AlwaysAsk",
    "AnthropicClient",
    "ApprovalChannel",
    "ApprovalPredicate",
    "ApprovalResult",
    "Approved",
    "AsyncClient",
    "AuditLog",
    "BlockedAction",
    "BudgetCompressor",
    "CallbackApprovalChannel",
    "CheckResult",
    "Client",
    "CodeExecutor",
    "CompositePolicy",
    "ConfigError",
    "Conflict",
    "ContextCompressor",
    "DebugStoppingPolicy",
    "Decision",
    "DefaultStoppingPolicy",
    "DepthBasedNestedPolicy",
    "EIGStoppingPolicy",
    "EntityStatePredicate",
    "EntropyStoppingPolicy",
    "Evaluation",
    "FirstAvailablePolicy",
    "FlowIdPredicate",
    "Forbidden",
    "Governance",
    "Guard",
    "HumanInTheLoopPolicy",
    "InlinePolicy",
    "InvalidAction",
    "InvalidRequest",
    "IterationResult",
    "LlmClient",
    "LlmError",
    "LlmPolicy",
    "MaxIterationsExceeded",
    "Message",
    "NestedCallPolicy",
    "NestedConfig",
    "NeverApprove",
    "NeverAsk",
    "NoOpContextCompressor",
    "NotApproved",
    "NotFound",
    "Option",
    "Policy",
    "PolicyViolation",
    "PriorityPolicy",
    "RandomPolicy",
    "Rationale",
    "Rejected",
    "Request",
    "Requirements",
    "Risk",
    "RunResult",
    "SignoffError",
    "SimpleNestedCallPolicy",
    "State",
    "Status",
    "StdinApprovalChannel",
    "StoppingPolicy",
    "Substitute",
    "SummarizingCompressor",
    "ThresholdPredicate",
    "Timeout",
    "TimeoutBehavior",
    "TooManyOpen",
    "TruncationCompressor",
    "Unavailable",
    "load_policies",
]


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name == "AnthropicClient":  # Its SDK takes a second to import, and most never need it.
            from signoff.llm.claude import AnthropicClient

            return AnthropicClient
        raise AttributeError(f"module 'signoff' has no attribute {name!r}")
