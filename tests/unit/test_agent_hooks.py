"""Stopping, compressing and nesting."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from signoff import (
    Action,
    Agent,
    BudgetCompressor,
    DebugStoppingPolicy,
    DefaultStoppingPolicy,
    DepthBasedNestedPolicy,
    EIGStoppingPolicy,
    EntropyStoppingPolicy,
    InlinePolicy,
    LlmError,
    MaxIterationsExceeded,
    Policy,
    PolicyViolation,
    SummarizingCompressor,
    TruncationCompressor,
)
from signoff.testing import ScriptedModel

NO_PURGE = {"name": "no-purge", "when": 'action.name == "purge"', "deny": "Never."}
RULES = InlinePolicy(Policy(default_tier=1, rules=[NO_PURGE]))


def call(name, **arguments):
    return Action(name=name, arguments=arguments)


def polling(hook, poll=lambda: "pending", **settings):
    planner = lambda input, state: call("poll")  # noqa: E731
    return Agent(planner, RULES, {"poll": poll}, stopping_policy=hook, **settings)


class Recorder:
    def __init__(self, seen):
        self.seen, self.count, self.cancelled = seen, 0, False

    def should_stop(self, context):
        return self.count == 2 or self.cancelled

    def on_iteration_complete(self, context, result):
        self.count += 1
        self.seen.append(context)


def test_each_run_starts_a_hook_afresh_and_its_owner_sees_every_call():
    seen = []
    hook = Recorder(seen)
    results = [polling(hook).run("go") for _ in range(2)]
    assert [(r.stop_reason, r.iterations) for r in results] == [("stopped", 2)] * 2
    assert [context["iteration"] for context in seen] == [0, 1, 0, 1]
    assert (hook.count, hook.seen is seen) == (2, True)
    assert seen[3] == {
        "iteration": 1,
        "max_iterations": 50,
        "depth": 0,
        "agent_mode": "tools",
        "correlation_id": results[1].correlation_id,
        "action_entropy": 1.0,
    }
    assert results[0].correlation_id != results[1].correlation_id


def test_concurrent_runs_share_neither_hook_state_nor_observations():
    hook, in_step = Recorder([]), threading.Barrier(3, timeout=20)
    agent = polling(hook, lambda: in_step.wait())
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(agent.run, "abc"))
    assert [result.iterations for result in results] == [2, 2, 2]
    assert (len(hook.seen), len(agent.state.observations)) == (6, 2)


@pytest.mark.parametrize("container", [list, tuple])
def test_the_hooks_inside_a_hook_start_afresh_too(container):
    class AnyOf:
        def __init__(self, hooks):
            self.hooks = hooks

        def should_stop(self, context):
            return any(hook.should_stop(context) for hook in self.hooks)

        def on_iteration_complete(self, context, result):
            for hook in self.hooks:
                hook.on_iteration_complete(context, result)

    inner = Recorder([])
    agent = polling(AnyOf(container([EIGStoppingPolicy(), inner])))
    assert ([agent.run("go").iterations for _ in range(2)], len(inner.seen)) == ([2, 2], 4)


def test_one_hook_in_two_roles_has_one_memory():
    class Frugal(BudgetCompressor, DefaultStoppingPolicy):
        def should_stop(self, context):
            return self.used_tokens >= self.total_budget

    hook, model = Frugal(10), ScriptedModel(*["because"] * 4)
    planner = lambda input, state: call("llm_query", prompt="why?")  # noqa: E731
    agent = Agent(planner, RULES, llm=model, stopping_policy=hook, context_compressor=hook)
    assert [agent.run("go").iterations for _ in range(2)] == [2, 2]


def test_a_flag_set_on_a_hook_during_the_run_is_heard():
    hook = Recorder([])
    assert polling(hook, lambda: setattr(hook, "cancelled", True)).run("go").iterations == 1


@pytest.mark.parametrize("hook", [EIGStoppingPolicy, EntropyStoppingPolicy])
def test_an_agent_that_repeats_itself_is_stopped_in_every_run(hook):
    agent = polling(hook())
    assert [agent.run("go").iterations for _ in range(2)] == [3, 3]


@pytest.mark.parametrize("hook", [EIGStoppingPolicy, EntropyStoppingPolicy])
def test_an_agent_that_makes_progress_is_not_stopped(hook):
    words = ["ash", "elm", "oak", "fir", "yew", "box"]
    model = ScriptedModel(*(call("read", word=word) for word in words), call("finish"))
    tools = {"read": lambda word: f"{word}s grow {word}wards"}
    assert Agent(model, RULES, tools, stopping_policy=hook()).run("go").done


def test_the_debug_hook_emits_two_events_an_iteration():
    events = []
    hook = DebugStoppingPolicy(lambda name, data: events.append((name, data)))
    assert polling(hook, max_iterations=2).run("go").stop_reason == "stopped"
    pair = ["iteration_check", "iteration_complete"]
    assert [name for name, _ in events] == [*pair, *pair, "iteration_check"]
    assert "pending" in events[1][1]["response"]


def test_a_hook_that_was_passed_is_asked_at_the_limit():
    agent = polling(DefaultStoppingPolicy(), max_iterations=3)
    result = agent.run("go")
    assert (result.stop_reason, result.iterations) == ("stopped", 3)
    assert [entry["status"] for entry in agent.audit_log.entries] == ["ran"] * 3 + ["stopped"]
    for hook in (None, EntropyStoppingPolicy(0)):
        with pytest.raises(MaxIterationsExceeded):
            polling(hook, max_iterations=3).run("go")


def test_the_default_hook_stops_a_run_whose_children_used_up_its_iterations():
    def planner(input, state):
        return call("llm_query", prompt="part") if state["task"] == "whole" else call("poll")

    hooks = {"stopping_policy": DefaultStoppingPolicy()}
    hooks["nested_call_policy"] = DepthBasedNestedPolicy()
    result = Agent(planner, RULES, {"poll": lambda: 1}, max_iterations=4, **hooks).run("whole")
    assert (result.stop_reason, result.iterations) == ("stopped", 1)


class Writing(EntropyStoppingPolicy):
    def __init__(self, write):
        self.write = write

    def on_iteration_complete(self, context, result):
        self.write(context)


def test_what_a_hook_writes_to_the_context_lasts_for_that_run_and_no_other():
    def halve(context):
        context["calls"] = context.get("calls", 0) + 1
        context["action_entropy"] = 8 / 2 ** context["calls"]

    agent = polling(Writing(halve))
    assert [agent.run("go").iterations for _ in range(2)] == [5, 5]


def test_an_entropy_written_once_lasts_even_if_it_is_the_one_that_was_measured():
    def once(context):
        if context["iteration"] == 0:
            context.update(action_entropy=1.0)

    with pytest.raises(MaxIterationsExceeded):
        polling(Writing(once), max_iterations=6).run("go")


@pytest.mark.parametrize("written", [0, 99])
def test_no_write_to_the_context_changes_the_loops_limits(written):
    seen = []

    def meddle(event, context):
        seen.append((context["max_iterations"], context["depth"], context.get("note")))
        context.update(iteration=written, max_iterations=written, depth=written, note=event)

    assert polling(DebugStoppingPolicy(meddle), max_iterations=2).run("go").iterations == 2
    notes = [None, *["iteration_check", "iteration_complete"] * 2]
    assert seen == [(2, 0, note) for note in notes]


@pytest.mark.parametrize(
    ("compressor", "budget", "length"),
    [
        (TruncationCompressor(10), None, 10),
        (TruncationCompressor(10), 20, 20),
        (BudgetCompressor(30), 20, 20),
        (None, 20, 20),
        (None, None, 100),
    ],
)
def test_a_budget_is_passed_to_the_compressor_which_else_keeps_its_own(compressor, budget, length):
    model = ScriptedModel("x" * 100)
    agent = Agent(model, RULES, context_compressor=compressor, context_budget=budget)
    assert len(agent.llm_query("why?")) == length


@given(st.lists(st.text(max_size=30), max_size=4), st.integers(0, 20))
def test_compressors_stay_within_their_limits_and_leave_short_text_alone(texts, limit):
    budget = BudgetCompressor(limit)
    assert sum(len(budget.compress(text)) for text in texts) <= limit
    for text in texts:
        for compressor in (
            TruncationCompressor(),
            BudgetCompressor(),
            SummarizingCompressor(ScriptedModel("wordy " * 10)),
            SummarizingCompressor(ScriptedModel(LlmError("down"))),
        ):
            kept = compressor.compress(text, limit)
            assert kept == text if len(text) <= limit else len(kept) <= limit


def test_a_query_is_a_plain_call_by_default_and_each_run_has_the_whole_budget():
    turn = [call("llm_query", prompt="why?"), "because " * 5, call("finish")]
    model = ScriptedModel(*turn, *turn)
    agent = Agent(model, RULES, [], llm=model, context_compressor=BudgetCompressor(10))
    assert [agent.run("go").steps[0].result for _ in range(2)] == ["because..."] * 2
    assert [message.content for message in model.calls[1]] == ["why?"]


class Nest:
    def __init__(self, **config):
        self.config = config

    def should_orchestrate(self, prompt, depth):
        return True

    def get_nested_config(self):
        return self.config


def delegating(child_does):
    def planner(input, state):
        if state["observations"]:
            return call("finish", answer=state["observations"][-1]["status"])
        return call("llm_query", prompt="part") if state["task"] == "whole" else child_does

    return planner


def test_a_childs_own_tools_are_governed_by_the_parents_policy_under_its_id():
    def purge():
        raise AssertionError

    agent = Agent(delegating(call("purge")), RULES, [], nested_call_policy=Nest(tools=[purge]))
    result = agent.run("whole")
    assert result.steps[0].result == "denied"
    assert {e["correlation_id"] for e in agent.audit_log.entries} == {result.correlation_id}


def test_a_child_cannot_raise_the_depth_limit():
    def planner(input, state):
        return call("finish") if state["observations"] else call("llm_query", prompt="deeper")

    model = ScriptedModel("bottom")
    agent = Agent(planner, RULES, [], llm=model, max_depth=2, nested_call_policy=Nest(max_depth=9))
    assert agent.run("go").done
    assert (max(e["depth"] for e in agent.audit_log.entries), len(model.calls)) == (2, 1)


def test_a_child_spends_its_parents_iterations():
    def planner(input, state):
        return call("llm_query", prompt="part") if state["task"] == "whole" else call("poll")

    polls = []
    tools = {"poll": lambda: polls.append(1)}
    nest = Nest(max_iterations=99)
    with pytest.raises(MaxIterationsExceeded) as error:
        Agent(planner, RULES, tools, max_iterations=5, nested_call_policy=nest).run("whole")
    assert len(polls) == 4
    assert "gave no answer" in error.value.result.reason


def test_a_violation_under_a_tools_own_query_ends_the_whole_run():
    def planner(input, state):
        return call("research" if state["task"] == "whole" else "purge")

    agent = Agent(
        planner,
        RULES,
        {"research": lambda: agent.llm_query("part")},
        validator=lambda action, state: action.name != "purge",
        nested_call_policy=DepthBasedNestedPolicy(),
    )
    with pytest.raises(PolicyViolation):
        agent.run("whole")
    assert agent.audit_log.entries[0]["depth"] == 1
