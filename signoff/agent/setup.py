"""What a run is made of, and what a child takes over from its parent."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from signoff.agent.calls import FINISH, QUERY, RUN_CODE, toolbox
from signoff.agent.hooks import (
    AgentMode,
    ContextCompressor,
    NestedCallPolicy,
    NestedConfig,
    StoppingPolicy,
)
from signoff.agent.journal import AuditLog, KnownPrivacy
from signoff.agent.programs import CodeExecutor, require_python_names
from signoff.agent.sandbox import Sandbox, require_monty
from signoff.agent.state import State
from signoff.client.functions.tool import Tool
from signoff.errors import ConfigError
from signoff.inline.policy_classes import AgentPolicy, LlmPolicy, require_policy
from signoff.schemas.actions import Action, ActionSpace
from signoff.schemas.base import suggest

_HOOKS: dict[str, type] = {
    "stopping_policy": StoppingPolicy,
    "context_compressor": ContextCompressor,
    "nested_call_policy": NestedCallPolicy,
    "executor": CodeExecutor,
}


@dataclass(frozen=True)
class Setup:
    planner: Any
    policy: AgentPolicy
    tools: dict[str, Tool]
    state: State
    audit_log: AuditLog
    validator: Callable[[Action, dict[str, Any]], object] | None
    max_iterations: int
    max_depth: int
    stopping_policy: StoppingPolicy | None
    context_compressor: ContextCompressor
    context_budget: int | None
    nested_call_policy: NestedCallPolicy
    agent_mode: AgentMode
    llm: LlmPolicy | None
    offers_query: bool
    name: str | None
    privacy: KnownPrivacy
    executor: CodeExecutor

    def __post_init__(self) -> None:
        require_policy("policy", self.policy)
        for name, protocol in _HOOKS.items():
            hook = getattr(self, name)
            if hook is not None and (not isinstance(hook, protocol) or isinstance(hook, type)):
                raise ConfigError(f"{name} must be an object with {protocol.__name__}'s methods")
        least_of = {"max_iterations": 1, "max_depth": 0}
        if self.context_budget is not None:
            least_of["context_budget"] = 1
        for name, least in least_of.items():
            if type(limit := getattr(self, name)) is not int or limit < least:
                raise ConfigError(f"{name} must be a whole number, at least {least}")
        if not callable(getattr(self.audit_log, "record", None)):
            raise ConfigError("audit_log must have a record(entry) method")
        if not (self.validator is None or callable(self.validator)):
            raise ConfigError("validator must be a function, or have validate(action, state)")
        if self.agent_mode not in ("tools", "code"):
            raise ConfigError("agent_mode must be 'tools' or 'code'")
        if self.agent_mode == "code":
            require_python_names(self.tools)
            if isinstance(self.executor, Sandbox):
                require_monty()

    @cached_property
    def space(self) -> ActionSpace:
        return ActionSpace(options=tuple(tool.option for tool in self.tools.values()))

    @property
    def own_actions(self) -> tuple[str, ...]:
        return (FINISH, QUERY, RUN_CODE) if self.agent_mode == "code" else (FINISH, QUERY)

    def for_child(self, config: NestedConfig, iterations_left: int) -> Self:
        known = NestedConfig.__annotations__
        if unknown := next((key for key in config if key not in known), None):
            raise ConfigError(f"the nested config has no {unknown!r}; {suggest(unknown, known)}")
        return replace(
            self,
            tools=toolbox(config["tools"]) if "tools" in config else self.tools,
            agent_mode=config.get("agent_mode", self.agent_mode),
            max_iterations=min(iterations_left, config.get("max_iterations", iterations_left)),
            max_depth=min(self.max_depth, config.get("max_depth", self.max_depth)),
        )
