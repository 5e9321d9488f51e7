"""The three kinds of planner, each asked in its own way for the same thing."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from signoff.agent.calls import FINISH, QUERY, taken_by
from signoff.agent.results import IterationResult
from signoff.awaiting import awaited
from signoff.errors import ConfigError, InvalidRequest, LlmError
from signoff.inline.policy_classes import AgentPolicy, LlmPolicy, decide_with, wants_person
from signoff.llm.replies import ask
from signoff.schemas.actions import Action, AgentSnapshot, Option
from signoff.schemas.decision import Status
from signoff.schemas.llm import DEFAULT_MODEL, LlmClient, Message, Prompt
from signoff.schemas.request import admit, read


def text_option(name: str, argument: str, description: str) -> Option:
    parameters = {"properties": {argument: {"type": "string"}}, "required": [argument]}
    return Option(name=name, description=description, parameters={"type": "object", **parameters})


FINISH_OPTION = Option(
    name=FINISH,
    description=(
        "End the run once the task is complete, with the answer for whoever set it. The fact "
        "`observations` lists what you have done so far, and what came of it."
    ),
    parameters={"type": "object", "properties": {"answer": {"type": "string"}}},
)
QUERY_OPTION = text_option(
    QUERY, "prompt", "Hand a question or a subtask to a model that sees nothing but the prompt."
)


@dataclass(frozen=True)
class Plan:
    action: Action
    case: dict[str, Any] = field(default_factory=dict)
    """The `reasoning` and `rationale`, for the approver."""


def as_planner(planner: Any) -> Any:
    """An AgentPolicy, or a function of the input and the state."""
    if callable(getattr(planner, "plan", None)):
        return planner.plan
    if isinstance(planner, AgentPolicy):
        return planner
    if isinstance(planner, LlmClient):
        return LlmPolicy(planner)
    if not callable(planner):
        raise ConfigError("planner must be a function, or have plan(), choose() or complete()")
    return planner


def read_plan(given: object) -> Plan | IterationResult:
    """What a planning function returned."""
    if given is None:
        return IterationResult("abstained", reason="the planner proposed nothing")
    case = {}
    if isinstance(given, Mapping):
        case = {name: given[name] for name in ("reasoning", "rationale") if name in given}
        given = {name: value for name, value in given.items() if name not in case}
    try:
        return Plan(read(Action, given), case)
    except InvalidRequest as error:
        return IterationResult("failed", reason=f"the planner gave no valid action: {error}")


def choose_plan(
    planner: AgentPolicy, options: list[Option], snapshot: AgentSnapshot, **request: Any
) -> Plan | IterationResult:
    space = {"options": options}
    if decide := getattr(planner, "decide", None):
        decision = awaited(decide(space, snapshot, **taken_by(decide, request)))
    else:
        asked = {"policy": "planner", "action_space": space, "snapshot": snapshot, **request}
        decision = decide_with(planner, admit(asked))
    if decision.action and (decision.approved or wants_person(planner, decision)):
        case = {"reasoning": decision.reasoning, "rationale": decision.rationale}
        return Plan(decision.action, case)
    status = "abstained" if decision.status is Status.ABSTAINED else "failed"
    return IterationResult(status, reason=decision.reason, decision=decision)


def ask_model(llm: LlmPolicy | None, prompt: str) -> str:
    if llm is None:
        raise LlmError("there is no model to ask; give the Agent an llm")
    policy, messages = llm._policy, [Message("user", prompt)]
    model = policy.model or DEFAULT_MODEL
    reply = ask(llm._client, Prompt(messages, model, None, policy.max_tokens, policy.effort))
    if reply.error or reply.flaw:
        raise reply.error or LlmError(str(reply.flaw))
    return reply.text
