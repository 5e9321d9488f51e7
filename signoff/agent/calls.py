"""The one way from a proposed action to a running tool."""

import asyncio
import contextvars
import inspect
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass
from typing import Any

from signoff.agent.results import IterationResult
from signoff.awaiting import awaited
from signoff.client.functions.tool import Tool, Values
from signoff.errors import ConfigError, InvalidRequest, PolicyViolation
from signoff.inline.cases import approvals
from signoff.inline.policy_classes import CLAIMS, AgentPolicy, Claims, decide_with
from signoff.policies.privacy import Privacy
from signoff.schemas.actions import BOUND, Action, ActionSpace, AgentSnapshot
from signoff.schemas.decision import Decision
from signoff.schemas.request import MAX_REQUEST_BYTES, admit
from signoff.schemas.values import encode

Function = Callable[..., Any]
Tools = Iterable[Function] | Mapping[str, Function]

FINISH, QUERY, RUN_CODE = "finish", "llm_query", "run_code"


def toolbox(tools: Tools) -> dict[str, Tool]:
    if callable(tools):
        raise ConfigError("tools must be a list of functions, even if there is only one")
    named = tools.items() if isinstance(tools, Mapping) else ((None, tool) for tool in tools)
    box: dict[str, Tool] = {}
    for tool in (Tool.of(function, name) for name, function in named):
        name = tool.option.name
        if name in (FINISH, QUERY, RUN_CODE):
            raise ConfigError(
                f"{name} is the loop's own action, which asks nobody; rename the tool"
            )
        if inspect.isgeneratorfunction(tool.function) or inspect.isasyncgenfunction(tool.function):
            raise ConfigError(f"{name} is a generator, so a call would do nothing; return a list")
        if name in box:
            raise ConfigError(f"two tools are named {name}; give tools as a dict to rename one")
        box[name] = tool
    return box


def _bound(tools: dict[str, Tool], proposed: str) -> dict[str, Any]:
    """The other tools' too, while they fit, since an approver may put one of them in its place."""
    found: dict[str, Any] = {}
    room = MAX_REQUEST_BYTES // 4
    for name in sorted(tools, key=lambda name: name != proposed):
        with suppress(InvalidRequest):
            values = tools[name].bound()
            if values and ((size := len(encode(values))) <= room or name == proposed):
                found[name], room = values, room - size
    return found


def taken_by(decide: Function, fields: dict[str, Any]) -> dict[str, Any]:
    """A `decide` of the user's own that lists its keywords may know nothing of runs."""
    if getattr(decide, "__func__", None) is AgentPolicy.decide:
        return fields
    parameters = inspect.signature(decide).parameters
    if any(one.kind is one.VAR_KEYWORD for one in parameters.values()):
        return fields
    return {name: value for name, value in fields.items() if name != "run" or name in parameters}


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


@dataclass
class Call:
    """`action` and `decision` say how far it got, for the audit entry if something raises."""

    action: Action
    decision: Decision | None = None

    def make(
        self,
        tools: dict[str, Tool],
        policy: AgentPolicy,
        privacy: Privacy,
        validate: Callable[[Action], None],
        observe: Callable[[], AgentSnapshot],
        **case: Any,
    ) -> IterationResult:
        """`case` holds further fields of the request, such as `goal` and `reasoning`."""
        snapshot, bound = observe(), _bound(tools, self.action.name)
        if bound:  # As facts, since the planner is told the action.
            snapshot = snapshot.model_copy(update={"facts": {**snapshot.facts, BOUND: bound}})
        space = ActionSpace(options=tuple(tool.option for tool in tools.values()))
        asked = {"policy": type(policy).__name__, "action_space": space, "snapshot": snapshot}
        try:
            values = self._complete(tools, space)
            tools[self.action.name].bound()  # Raises if they cannot be shown.
            request = admit({**asked, "action": self.action, **case})
        except InvalidRequest as error:
            validate(self.action)  # A forbidden call is a violation even if it is malformed too.
            return self._ended("failed", reason=str(error))
        validate(self.action)

        claims: Claims = []
        collecting = CLAIMS.set(claims)
        try:
            with privacy.applied(), approvals() as given:
                if decide := getattr(policy, "decide", None):
                    action = self.action.model_copy(deep=True)
                    decision = awaited(
                        decide(space, snapshot, action=action, **taken_by(decide, case))
                    )
                else:
                    decision = decide_with(policy, request)
        finally:
            CLAIMS.reset(collecting)
        self.decision = decision
        proposed, self.action = self.action, decision.action or self.action
        if not decision.approved or decision.action is None:
            return self._ended(decision.status.value, reason=decision.reason)
        if not decision.action.same_as(proposed):
            try:
                unedited = values if decision.action.name == proposed.name else None
                values = self._complete(tools, space, unedited)
            except InvalidRequest as error:
                return self._ended("failed", reason=f"the edited call is invalid: {error}")
            validate(self.action)
        try:
            if tools[self.action.name].bound() != bound.get(self.action.name, {}):
                raise InvalidRequest(
                    "its bound values have changed since they were shown, or were not"
                )
        except InvalidRequest as error:
            return self._ended("failed", reason=str(error))
        # Observed again, since critical facts may have changed while a person was being asked.
        stored = [claim(observe()) for action, claim in claims if action.same_as(decision.action)]
        stored += [one.executing() for one in given if one.approves(decision.action)]
        return self._execute(tools[self.action.name], values, stored)

    def _complete(
        self, tools: dict[str, Tool], space: ActionSpace, given: Values | None = None
    ) -> Values:
        """Spell the action out as it will run: defaults filled in, and types converted."""
        checked = space.check(self.action)
        tool = tools[checked.name]
        values = tool.read(checked, given)
        self.action = tool.action(values)
        return values

    def _execute(
        self, tool: Tool, values: Values, claims: list[AbstractContextManager[object]]
    ) -> IterationResult:
        """The only place where a tool runs. Each claim reports the outcome as it closes."""
        started = False
        try:
            with ExitStack() as claimed:
                for claim in claims:
                    claimed.enter_context(claim)
                started = True
                result = on_own_loop(tool.call(values))
        except PolicyViolation:
            raise
        except Exception as error:
            if not started:
                return self._ended("failed", reason=f"its approval could not be claimed: {error}")
            return self._ended("error", reason=describe(error))
        return self._ended("ran", result=result)

    def _ended(self, status: str, **outcome: Any) -> IterationResult:
        return IterationResult(status, self.action, decision=self.decision, **outcome)


def on_own_loop(result: Any) -> Any:
    """Awaits work that may block for long, which must not hold up the loop that channels share."""
    if not inspect.isawaitable(result):
        return result

    async def main() -> Any:
        return await result

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:  # As in a notebook, where this thread's loop is blocked on us.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(contextvars.copy_context().run, asyncio.run, main()).result()
    return asyncio.run(main())
