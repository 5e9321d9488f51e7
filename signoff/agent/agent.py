"""The agent, as its user builds and starts it."""

from collections.abc import Callable, Iterable, Mapping
from types import SimpleNamespace
from typing import Any

from signoff.agent.calls import QUERY, Tools, toolbox
from signoff.agent.hooks import (
    AgentMode,
    ContextCompressor,
    NestedCallPolicy,
    NoOpContextCompressor,
    SimpleNestedCallPolicy,
    StoppingPolicy,
    TruncationCompressor,
)
from signoff.agent.journal import AuditLog, KnownPrivacy
from signoff.agent.loop import CURRENT, InputBuilder, Run
from signoff.agent.planning import Plan, as_planner
from signoff.agent.programs import CodeExecutor
from signoff.agent.results import IterationResult, RunResult
from signoff.agent.sandbox import Sandbox
from signoff.agent.setup import Setup
from signoff.agent.state import Memory, State
from signoff.errors import ConfigError, LlmError
from signoff.inline.policy_classes import AgentPolicy, LlmPolicy, privacy_of
from signoff.policies.privacy import Privacy
from signoff.schemas.actions import Action, AgentSnapshot
from signoff.schemas.llm import LlmClient
from signoff.schemas.request import admit


class Agent:
    """`planner` proposes each call to one of `tools`, and it runs only if `policy` approves.

    The planner is a model's client, an AgentPolicy, a function `(input, state)`, or an object with
    that as `plan`. `llm` answers `llm_query`, and is the planner's model if left out. `mask` adds
    names of secrets, and `unmask` names that only look like one. `context_budget` is the
    compressor's `max_tokens`. In code mode each program runs in a sandbox that `code_seconds` and
    `code_memory` (bytes) limit, or else in `executor`. One agent may serve many runs at once.
    """

    def __init__(
        self,
        planner: Any,
        policy: AgentPolicy,
        tools: Tools = (),
        *,
        state: State | AgentSnapshot | dict[str, Any] | None = None,
        audit_log: Any = None,
        validator: Any = None,
        max_iterations: int = 50,
        stopping_policy: StoppingPolicy | None = None,
        context_compressor: ContextCompressor | None = None,
        nested_call_policy: NestedCallPolicy | None = None,
        agent_mode: AgentMode = "tools",
        llm: LlmClient | LlmPolicy | None = None,
        max_depth: int = 3,
        name: str | None = None,
        mask: Iterable[str] = (),
        code_seconds: float = 5,
        code_memory: int = 64_000_000,
        unmask: Iterable[str] = (),
        context_budget: int | None = None,
        executor: CodeExecutor | Callable[..., Any] | None = None,
    ) -> None:
        planner = as_planner(planner)
        # Unasked for, it would only tempt a planner to consult itself.
        offers_query = nested_call_policy is not None or llm is not None
        if llm is None and isinstance(planner, LlmPolicy):
            llm, offers_query = planner, offers_query or agent_mode == "code"
        privacy = Privacy(_names(mask), _names(unmask)) | privacy_of(planner, policy)
        if executor is not None and agent_mode == "tools" and nested_call_policy is None:
            raise ConfigError("an executor runs the model's programs, so set agent_mode='code'")
        compressor = NoOpContextCompressor if context_budget is None else TruncationCompressor
        self.state = _as_state(state)
        self.audit_log = _or(audit_log, AuditLog)
        self._setup = Setup(
            planner=planner,
            policy=policy,
            tools=toolbox(tools),
            state=self.state,
            audit_log=self.audit_log,
            validator=getattr(validator, "validate", validator),
            max_iterations=max_iterations,
            max_depth=max_depth,
            stopping_policy=stopping_policy,
            context_compressor=_or(context_compressor, compressor),
            context_budget=context_budget,
            nested_call_policy=_or(nested_call_policy, SimpleNestedCallPolicy),
            agent_mode=agent_mode,
            llm=llm if llm is None or isinstance(llm, LlmPolicy) else LlmPolicy(llm),
            offers_query=offers_query,
            name=name,
            privacy=KnownPrivacy(privacy),
            executor=_as_executor(executor, Sandbox(code_seconds, code_memory)),
        )

    def step(
        self, input: Any, *, run: str | None = None, metadata: Mapping[str, Any] | None = None
    ) -> IterationResult:
        """One iteration. It sees the observations in `state`, and adds its own.

        It is part of the latest run, unless `run` names another for this step.
        """
        return Run(self._setup, input, self.state._memory, **_naming(run, metadata)).step(input)

    def run(
        self,
        initial_input: Any,
        input_builder: InputBuilder | None = None,
        *,
        run: str | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> RunResult:
        """Iterate until the task ends, starting with no observations.

        `input_builder(result, iteration)` makes each later input from the tool's result, or from
        the observation if there is none. Raises MaxIterationsExceeded and PolicyViolation.
        Every request has `metadata`, and `run`, which is the result's `correlation_id` if left out.
        """
        self.state._memory = memory = Memory(naming=_naming(run, metadata))
        return Run(self._setup, initial_input, memory).to_end(input_builder)

    def llm_query(self, prompt: str) -> str:
        """Ask the model or a child agent, or raise LlmError. From a tool, it is part of the run."""
        run = CURRENT.get()
        if run is None or run.setup.privacy is not self._setup.privacy:  # Another agent's.
            run = Run(self._setup, prompt, Memory())
        outcome = run.act(Plan(Action(name=QUERY, arguments={"prompt": prompt})))
        if outcome.status != "ran":
            raise LlmError(outcome.reason)
        return str(outcome.result)


def _naming(run: str | None, metadata: Mapping[str, Any] | None) -> dict[str, Any]:
    """Checked now, or every call would fail and the planner would be told to mend it."""
    given = {name: v for name, v in {"run": run, "metadata": metadata}.items() if v is not None}
    request = admit({"policy": "agent", "options": (), **given})
    return {name: getattr(request, name) for name in given}


def _or(given: Any, default: type) -> Any:
    """An empty recorder may be falsy, so `or` will not do."""
    return default() if given is None else given


def _names(given: Iterable[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def _as_executor(given: Any, default: CodeExecutor) -> Any:
    if callable(given) and not isinstance(given, CodeExecutor | type):
        return SimpleNamespace(execute=given)
    return default if given is None else given


def _as_state(state: object) -> State:
    if isinstance(state, AgentSnapshot):
        return State(**state.model_dump())
    if state is None or isinstance(state, dict):
        return State(_or(state, dict))
    if not isinstance(state, State):
        raise ConfigError("state must be a dict of facts, a State or an AgentSnapshot")
    return state
