"""Signoff decides what AI agents may do. `__all__` is the public API; the rest may change.

A name is loaded when it is first used, so that a program pays only for the parts that it needs.
Type checkers read `__init__.pyi`, which lists the same names.
"""

from importlib import import_module
from threading import RLock

_NAMES = {
    "agent.agent": "Agent",
    "agent.hooks": (
        "BudgetCompressor ContextCompressor DebugStoppingPolicy DefaultStoppingPolicy "
        "DepthBasedNestedPolicy EIGStoppingPolicy EntropyStoppingPolicy NestedCallPolicy "
        "NestedConfig NoOpContextCompressor SimpleNestedCallPolicy StoppingPolicy "
        "SummarizingCompressor TruncationCompressor"
    ),
    "agent.journal": "AuditLog",
    "agent.programs": "CodeExecutor",
    "agent.results": "IterationResult RunResult",
    "agent.state": "State",
    "client.clients": "AsyncClient Client",
    "client.guard": "Guard",
    "client.steps": "NotApproved",
    "errors": (
        "ConfigError Conflict Forbidden InvalidAction InvalidRequest LlmError "
        "MaxIterationsExceeded NotFound PolicyViolation SignoffError TooManyOpen Unavailable"
    ),
    "inline.approval_channels": "CallbackApprovalChannel StdinApprovalChannel",
    "inline.composite": "CompositePolicy HumanInTheLoopPolicy TimeoutBehavior",
    "inline.policy_classes": (
        "AgentPolicy FirstAvailablePolicy InlinePolicy LlmPolicy PriorityPolicy RandomPolicy"
    ),
    "inline.predicates": (
        "AlwaysAsk ApprovalPredicate EntityStatePredicate FlowIdPredicate NeverAsk "
        "ThresholdPredicate"
    ),
    "llm.claude": "AnthropicClient",
    "policies.config": "load_policies",
    "policies.governance": "Governance",
    "policies.policy": "Policy",
    "schemas.actions": "Action ActionSpace AgentSnapshot BlockedAction Option",
    "schemas.approval": "ApprovalChannel ApprovalResult Approved Rejected Substitute Timeout",
    "schemas.decision": "Decision Status",
    "schemas.evaluation": "CheckResult Evaluation Requirements",
    "schemas.llm": "LlmClient Message",
    "schemas.request": "Rationale Request Risk",
}
_MODULES = {name: module for module, names in _NAMES.items() for name in names.split()}
# Tenor's names, which read as the opposite of what they do: "always require approval".
_ALIASES = {"AlwaysApprove": "AlwaysAsk", "NeverApprove": "NeverAsk"}
# Threads that enter one package by different modules can be handed a half-run one.
_one_at_a_time = RLock()

__all__ = sorted([*_MODULES, *_ALIASES])


def __getattr__(name: str) -> object:
    if name in _NAMES:  # As in `except signoff.errors.Conflict`.
        return import_module(f"signoff.{name}")
    if name not in __all__:
        raise AttributeError(f"module 'signoff' has no attribute {name!r}")
    own = _ALIASES.get(name, name)
    with _one_at_a_time:
        globals()[name] = getattr(import_module(f"signoff.{_MODULES[own]}"), own)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
