"""One run: plan, validate, decide, execute, observe, audit, and go round again."""

import secrets
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from signoff.agent.calls import FINISH, QUERY, RUN_CODE, Call, describe
from signoff.agent.context import HookContext
from signoff.agent.isolation import RunHooks
from signoff.agent.journal import Journal, as_text
from signoff.agent.planning import (
    FINISH_OPTION,
    QUERY_OPTION,
    Plan,
    ask_model,
    choose_plan,
    read_plan,
)
from signoff.agent.programs import Program, code_option, read_call
from signoff.agent.results import IterationResult, RunResult, StopReason
from signoff.agent.setup import Setup
from signoff.agent.state import ONE_OBSERVATION, Memory, clip
from signoff.awaiting import awaited
from signoff.client.functions.tool import as_json
from signoff.client.run_names import run_name
from signoff.errors import InvalidRequest, LlmError, MaxIterationsExceeded, PolicyViolation
from signoff.inline.policy_classes import AgentPolicy
from signoff.schemas.actions import Action

InputBuilder = Callable[[Any, int], Any]

CURRENT: "ContextVar[Run | None]" = ContextVar("run", default=None)
"""The run whose tool is executing, so that the tool's own `llm_query` nests under it."""


class Run:
    def __init__(
        self, setup: Setup, task: Any, memory: Memory, parent: "Run | None" = None, **naming: Any
    ):
        self.setup, self._task, self._memory = setup, task, memory
        self._depth: int = parent._depth + 1 if parent else 0
        self._id: str = parent._id if parent else secrets.token_hex(8)
        self._steps: list[IterationResult] = []
        self._spent = 0
        """Its own iterations, and all its descendants'."""
        self._done = False
        self._hook = RunHooks().call
        self._context = HookContext(
            max_iterations=setup.max_iterations,
            depth=self._depth,
            agent_mode=setup.agent_mode,
            correlation_id=self._id,
        )
        memory.naming = {"run": self._id} | (memory.naming or {})
        self._case: dict[str, Any] = parent._case if parent else memory.naming | naming
        if setup.name:
            self._case["agent"] = setup.name
        heading = {"agent": setup.name, "correlation_id": self._id, "depth": self._depth}
        heading |= {"iteration": 0, "input": task}
        self._journal = Journal(
            setup.audit_log, setup.state, memory, setup.space, setup.privacy, heading
        )

    def to_end(self, input_builder: InputBuilder | None = None) -> RunResult:
        input, limit = self._task, self.setup.max_iterations
        while True:
            at_limit, index = self._spent >= limit, len(self._steps)
            # Children may have used the iterations up, which a hook must be able to tell.
            if self._stopping("should_stop", limit if at_limit else index):
                self._journal.audit(IterationResult("stopped", reason="by the stopping policy"))
                return self._result("stopped")
            if at_limit:
                why = f"the run did not end within {limit} iterations"
                self._journal.audit(IterationResult("max_iterations", reason=why))
                raise MaxIterationsExceeded(why, self._result("max_iterations"))
            if self._steps:
                last = self._steps[-1]
                seen = last.result if last.status == "ran" else self._memory.observations[-1]
                input = awaited(input_builder(seen, index)) if input_builder else last.response
            step = self.step(input)
            self._stopping("on_iteration_complete", index, step)
            if step.action is None:
                return self._result("abstained" if step.status == "abstained" else "failed")
            if step.status == "finished" or self._done:
                return self._result("done" if self._done else "finished")

    def step(self, input: Any) -> IterationResult:
        self._journal.heading.update(iteration=len(self._steps), input=input)
        self._spent += 1
        try:
            plan = self._plan(input)
        except Exception as error:
            self._journal.audit(IterationResult("failed", reason=f"planner: {describe(error)}"))
            raise
        self._steps.append(
            self.act(plan) if isinstance(plan, Plan) else self._journal.observe(plan)
        )
        return self._steps[-1]

    def _plan(self, input: Any) -> Plan | IterationResult:
        setup = self.setup
        if not isinstance(setup.planner, AgentPolicy):
            return read_plan(awaited(setup.planner(input, self._state())))
        mask = self._journal.mask()
        query = QUERY_OPTION if setup.offers_query else None
        options = [*setup.space.options, *filter(None, [query])]
        if setup.agent_mode == "code":
            options = [code_option(setup.executor, setup.tools, query, mask)]
        goal = as_text(mask.data(as_json(self._task)))
        if input is not self._task:
            latest = clip(as_text(mask.data(as_json(input))), ONE_OBSERVATION)
            goal += f"\n\nLatest input: {latest}"
        seen = self._memory.secrets.lend(setup.state._for_rules())
        facts = {**seen.facts, "observations": self._memory.recall()}
        seen = seen.model_copy(update={"facts": facts})
        options.append(FINISH_OPTION)
        # In the same run, an approved plan would count as a call that was already made.
        case = {**self._case, "run": run_name(f"{self._case['run']}/plans")}
        with setup.privacy.now.applied():
            return choose_plan(setup.planner, options, seen, goal=goal, **case)

    def act(self, plan: Plan) -> IterationResult:
        call, setup = Call(plan.action), self.setup
        token = CURRENT.set(self)
        try:
            if plan.action.name in setup.own_actions:
                self._validate(plan.action)
                outcome = self._own(plan.action)
            else:
                case = {"goal": clip(as_text(self._task), ONE_OBSERVATION), **self._case}
                case |= plan.case
                observe, privacy = setup.state._for_rules, setup.privacy.now
                # A tool may ask policies of its own, which must not show more on our account.
                with replace(privacy, unmask=()).applied():
                    outcome = call.make(
                        setup.tools, setup.policy, privacy, self._validate, observe, **case
                    )
        except BaseException as error:
            status = "violation" if isinstance(error, PolicyViolation) else "aborted"
            why = describe(error)
            self._journal.audit(IterationResult(status, call.action, None, why, call.decision))
            raise
        finally:
            CURRENT.reset(token)
        if outcome.status == "ran":
            result = outcome.result
            said = result.get("done") if isinstance(result, Mapping) else getattr(result, "done", 0)
            self._done = self._done or said is True
        return self._journal.observe(outcome)

    def _own(self, action: Action) -> IterationResult:
        """These ask nobody, since they reach the world only through further governed calls."""
        given = action.arguments
        if action.name == FINISH:
            answer = given["answer"] if given.keys() == {"answer"} else given or None
            return IterationResult("finished", action, answer)
        argument = "code" if action.name == RUN_CODE else "prompt"
        if not isinstance(given.get(argument), str):
            return IterationResult("failed", action, reason=f"{argument} must be text")
        if action.name == RUN_CODE:
            names = [*self.setup.tools, QUERY]
            return Program(self._answer_code).run(self.setup.executor, action, names)
        try:
            return IterationResult("ran", action, self._query(given[argument]))
        except LlmError as error:
            return IterationResult("error", action, reason=str(error))

    def _answer_code(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The code is the model's, so it sees no more than the model may."""
        seen = self._memory.secrets.lend(self.setup.state._for_rules())
        try:
            action = read_call(self.setup.tools.get(name), args, kwargs, self._journal.mask(), seen)
        except (TypeError, InvalidRequest) as error:
            return TypeError(f"{name}(): {error}")
        outcome = self.act(Plan(action))
        if outcome.status == "ran":
            return self._journal.mask().data(as_json(outcome.result))
        kind = RuntimeError if outcome.status in ("error", "failed") else PermissionError
        return kind(outcome.response)

    def _query(self, prompt: str) -> str:
        setup, depth, nesting = self.setup, self._depth + 1, self.setup.nested_call_policy
        prompt = self._journal.mask().text(prompt)
        left = setup.max_iterations - self._spent
        child = None
        if (
            depth <= setup.max_depth
            and left
            and self._hook(nesting, "should_orchestrate", prompt, depth)
        ):
            child = setup.for_child(self._hook(nesting, "get_nested_config"), left)
        if child and depth <= child.max_depth:
            answer = self._delegate(Run(child, prompt, Memory(self._memory.secrets), self))
        else:
            answer = ask_model(setup.llm, prompt)
        # Masked first: a cut could leave half of a secret, and a summariser is a model too.
        text = as_text(self._journal.mask().data(as_json(answer)))
        budget = {} if setup.context_budget is None else {"max_tokens": setup.context_budget}
        return str(self._hook(setup.context_compressor, "compress", text, **budget))

    def _delegate(self, child: "Run") -> Any:
        try:
            ended = child.to_end()
        except MaxIterationsExceeded as error:
            raise LlmError(f"the child agent gave no answer: {error}") from None
        finally:
            self._spent += child._spent
        if not ended.done:
            raise LlmError(f"the child agent gave no answer: {ended.stop_reason}. {ended.reason}")
        return ended.output

    def _validate(self, action: Action) -> None:
        if self.setup.validator:
            verdict = awaited(self.setup.validator(action.model_copy(deep=True), self._state()))
            if verdict is not None and verdict is not True:
                raise PolicyViolation(f"the validator refused {action.name}")

    def _state(self) -> dict[str, Any]:
        return {"task": self._task, **self.setup.state._with(self._memory)}

    def _stopping(self, method: str, iteration: int, *more: object) -> object:
        if (hook := self.setup.stopping_policy) is None:
            return None
        recent = [step.action for step in self._steps[-5:] if step.action]
        return self._hook(hook, method, self._context.next(iteration, recent), *more)

    def _result(self, stop_reason: StopReason) -> RunResult:
        return RunResult(stop_reason, tuple(self._steps), self._id)
