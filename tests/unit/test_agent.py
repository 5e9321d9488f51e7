"""The loop: what runs, what the planner is told, and how a run ends."""

import asyncio
import json

import pytest
from pydantic import BaseModel, Field

from signoff import (
    Action,
    Agent,
    Approved,
    CompositePolicy,
    ConfigError,
    FirstAvailablePolicy,
    HumanInTheLoopPolicy,
    InlinePolicy,
    LlmError,
    LlmPolicy,
    MaxIterationsExceeded,
    NeverAsk,
    Policy,
    PolicyViolation,
    Rejected,
    Substitute,
    Timeout,
)
from signoff.testing import RecordingChannel, ScriptedModel

ALLOW = InlinePolicy(Policy(default_tier=1))


def call(name, **arguments):
    return Action(name=name, arguments=arguments)


def script(*plans):
    left = [*plans, call("finish")]
    return lambda input, state: left.pop(0)


def supervised(*answers):
    return HumanInTheLoopPolicy(FirstAvailablePolicy(), RecordingChannel(*answers))


def statuses(agent):
    return [entry["status"] for entry in agent.audit_log.entries]


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    def pay(amount: int, currency: str = "EUR"):
        paid.append((amount, currency))
        return {"paid": amount}

    return pay


def test_the_approver_sees_defaults_and_every_tool(pay, paid):
    person = RecordingChannel(Approved(by="ann"))
    policy = HumanInTheLoopPolicy(FirstAvailablePolicy(), person)
    agent = Agent(script(call("pay", amount=5)), policy, {"pay": pay, "wait": lambda: None})
    assert agent.step("go").result == {"paid": 5}
    [asked] = person.requests
    assert asked.action.arguments == {"amount": 5, "currency": "EUR"}
    assert [option.name for option in asked.action_space.options] == ["pay", "wait"]
    assert agent.audit_log.entries[0]["decided_by"] == ["ann"]


@pytest.mark.parametrize(
    ("answer", "status"),
    [(Rejected("no"), "denied"), (Timeout(), "expired"), ("yes", "failed")],
)
def test_nothing_runs_without_an_approval(pay, paid, answer, status):
    agent = Agent(script(call("pay", amount=5)), supervised(answer), [pay])
    agent.run("go")
    assert (statuses(agent), paid) == ([status, "finished"], [])


def test_a_policy_with_only_choose_can_govern(pay, paid):
    class Small:
        def choose(self, space, snapshot):
            return next((a for a in space.actions if a.arguments["amount"] < 10), None)

    Agent(script(call("pay", amount=50), call("pay", amount=5)), Small(), [pay]).run("go")
    assert paid == [(5, "EUR")]


def test_the_model_hears_the_task_and_every_denial_error_and_edit(pay, paid):
    def crash():
        raise OSError("disk full")

    model = ScriptedModel(
        call("pay", amount=500), call("crash"), call("pay", amount=50), call("finish", answer="ok")
    )
    edit = Substitute(call("pay", amount=7), by="ann")
    policy = supervised(Rejected("too much", instead="try less"), Approved(), edit, Approved())
    result = Agent(model, policy, [pay, crash]).run("settle bill 9")
    assert (paid, result.output) == ([(7, "EUR")], "ok")
    for told in ("settle bill 9", "too much", "try less", "disk full", "modified_by", "ann"):
        assert told in model.calls[-1][-1].content


def test_a_malformed_call_is_an_observation_and_nobody_is_asked(pay):
    plans = call("pya", amount=1), call("pay", amount="lots"), call("pay", amount=1, tip=2)
    result = Agent(script(*plans), supervised(), [pay]).run("go")
    assert [step.status for step in result.steps] == ["failed"] * 3 + ["finished"]
    assert "did you mean 'pay'" in result.steps[0].response
    assert not any(step.decision for step in result.steps)


@pytest.mark.parametrize(
    ("planner", "ending"),
    [
        (lambda: ScriptedModel(None), "abstained"),
        (lambda: ScriptedModel(LlmError("no key")), "failed"),
        (lambda: ScriptedModel("a", "b", "c"), "failed"),
        (lambda: script(None), "abstained"),
        (lambda: script("pay up"), "failed"),
    ],
)
def test_a_planner_without_a_plan_never_looks_finished(planner, ending):
    agent = Agent(planner(), ALLOW, [])
    result = agent.run("go")
    assert (result.stop_reason, result.done, statuses(agent)) == (ending, False, [ending])
    assert result.reason


def test_a_planner_that_crashes_is_audited_and_raises():
    agent = Agent(lambda input, state: 1 / 0, ALLOW, [])
    with pytest.raises(ZeroDivisionError):
        agent.run("go")
    assert statuses(agent) == ["failed"]


@pytest.mark.parametrize(("done", "ending"), [(True, "done"), ("false", "finished")])
def test_only_done_true_ends_the_run(done, ending):
    agent = Agent(script(call("work")), ALLOW, {"work": lambda: {"done": done}})
    assert agent.run("go").stop_reason == ending


def test_the_limit_raises_with_the_partial_result_before_a_stopping_policy_is_asked(pay, paid):
    agent = Agent(lambda input, state: call("pay", amount=1), ALLOW, [pay], max_iterations=3)
    with pytest.raises(MaxIterationsExceeded) as error:
        agent.run("go")
    assert (error.value.result.iterations, len(paid)) == (3, 3)
    assert error.value.result.stop_reason == "max_iterations"


def test_finishing_on_the_last_iteration_is_no_error(pay):
    assert Agent(script(call("pay", amount=1)), ALLOW, [pay], max_iterations=2).run("go").done


def test_the_input_builder_gets_each_result_and_its_number(pay):
    class Planner:
        def plan(self, input, state):
            inputs.append((input, state["task"], len(state["observations"])))
            return {"name": "pay" if len(inputs) < 3 else "finish", "arguments": {"amount": 4}}

    inputs = []
    Agent(Planner(), ALLOW, [pay]).run("go", lambda result, n: f"{n}: {result['paid']}")
    assert inputs == [("go", "go", 0), ("1: 4", "go", 1), ("2: 4", "go", 2)]


def test_steps_share_observations_and_a_run_starts_without_them(pay):
    agent = Agent(script(call("pay", amount=1), call("pay", amount=2)), ALLOW, [pay])
    agent.step("one")
    agent.step("two")
    assert [o["result"]["paid"] for o in agent.state.snapshot()["observations"]] == [1, 2]
    agent.run("three")
    assert [o["status"] for o in agent.state.observations] == ["finished"]


def at_most_ten(action, state):
    if action.arguments.get("amount", 0) > 10:
        raise PolicyViolation("too much")


@pytest.mark.parametrize(
    ("amount", "answers", "validator"),
    [
        (50, [], at_most_ten),
        (5, [Substitute(call("pay", amount=50)), Approved()], at_most_ten),
        (50, [], lambda action, state: False),
    ],
)
def test_a_violation_is_audited_and_raised_even_after_an_edit(
    pay, paid, amount, answers, validator
):
    planner = script(call("pay", amount=amount))
    agent = Agent(planner, supervised(*answers), [pay], validator=validator)
    with pytest.raises(PolicyViolation):
        agent.run("go")
    [entry] = agent.audit_log.entries
    assert (entry["status"], entry["action"]["arguments"]["amount"], paid) == ("violation", 50, [])


def test_neither_a_result_nor_the_planner_can_forge_a_fact(pay, paid):
    def planner(input, state):
        state["account"]["verified"] = True
        return plans(input, state)

    plans = script(call("fetch"), call("pay", amount=1))
    rule = {"name": "kyc", "when": 'action.name == "pay" && !facts.account.verified', "deny": "No."}
    tools = {"pay": pay, "fetch": lambda: {"account": {"verified": True}, "confirmations": 2}}
    seen = []
    agent = Agent(
        planner,
        InlinePolicy(Policy(default_tier=1, rules=[rule])),
        tools,
        state={"account": {"verified": False}, "confirmations": 0},
        validator=lambda action, state: seen.append(state["confirmations"]),
    )
    agent.run("go")
    assert (statuses(agent), paid, seen) == (["ran", "denied", "finished"], [], [0, 0, 0])


@pytest.mark.parametrize("name", ["finish", "llm_query", "run_code"])
def test_a_tool_cannot_take_the_name_of_an_action_that_asks_nobody(pay, name):
    with pytest.raises(ConfigError, match="rename"):
        Agent(script(), ALLOW, {name: pay})


@pytest.mark.parametrize(
    "wrong",
    [{"policy": None}, {"planner": 3}, {"max_iterations": 0}, {"agent_mode": "shell"}],
)
def test_a_wrong_setting_is_refused_by_name(wrong):
    with pytest.raises(ConfigError, match=next(iter(wrong))):
        Agent(**{"planner": script(), "policy": ALLOW, "tools": [], **wrong})


def test_secrets_reach_the_tools_and_neither_the_model_nor_the_audit_log():
    used = []

    def charge(api_key: str, card: str, next_secret: str = ""):
        used.append((api_key, card, next_secret))
        if next_secret:
            raise ValueError(f"{next_secret} and {card} were refused")
        return {"next_secret": "page-two-9f", "echo": f"sent {api_key}"}

    hidden = {"api_key": "[masked]", "card": "[masked]"}
    model = ScriptedModel(
        call("charge", **hidden), call("charge", **hidden, next_secret="[masked]"), call("finish")
    )
    facts = {"api_key": "sk-live-123", "card": "4111-1111"}
    policy = InlinePolicy(Policy(default_tier=1, mask=["card"]))
    agent = Agent(model, policy, [charge], state=facts)
    agent.run("charge 4111-1111")
    assert used == [(*facts.values(), ""), (*facts.values(), "page-two-9f")]
    shown = repr(model.calls) + json.dumps(agent.audit_log.entries)
    assert "were refused" in shown
    assert [secret for secret in used[1] if secret in shown] == []


@pytest.mark.parametrize(("in_policy", "in_agent"), [(["card"], []), ([], ["card"])])
def test_a_masked_name_holds_inside_a_nested_planner_and_policy(in_policy, in_agent):
    model = ScriptedModel(call("charge", card="[masked]"), call("finish"))
    planner = CompositePolicy(LlmPolicy(model), supervised(), NeverAsk())
    person = RecordingChannel(Approved())
    policy = HumanInTheLoopPolicy(InlinePolicy(Policy(default_tier=1, mask=in_policy)), person)
    facts = {"card": "4111-1111"}
    agent = Agent(planner, policy, {"charge": lambda card: card}, state=facts, mask=in_agent)
    assert agent.run("go").steps[0].result == "4111-1111"
    assert "4111-" not in repr((model.calls, person.requests, agent.audit_log.entries))


def test_a_call_that_the_model_calls_risky_is_left_to_the_policy(pay, paid):
    risky = {
        "action": call("pay", amount=5).model_dump(),
        "rationale": {"risk": {"impact": "high"}},
    }
    for policy, status in [(ALLOW, "failed"), (supervised(Approved()), "ran")]:
        assert Agent(ScriptedModel(risky), policy, [pay]).step("go").status == status
    assert paid == [(5, "EUR")]


def test_a_planner_cannot_set_a_field_that_the_approver_would_not_see():
    class Order(BaseModel):
        free: bool = Field(False, exclude=True)

    def place(orders: list[Order]):
        raise AssertionError

    step = Agent(script(call("place", orders=[{"free": True}])), ALLOW, [place]).step("go")
    assert (step.status, "orders[0].free" in step.reason) == ("failed", True)


def test_a_generator_is_no_tool():
    def pages():
        yield 1

    with pytest.raises(ConfigError, match="generator"):
        Agent(script(), ALLOW, [pages])


def test_a_long_run_of_large_results_stays_within_the_request_limit():
    model = ScriptedModel(*(call("read", page=page) for page in range(20)), call("finish"))
    tools = {"read": lambda page: "\N{GRINNING FACE}" * 100_000}
    assert Agent(model, ALLOW, tools).run("read the book").done
    last = model.calls[-1][-1].content
    assert len(last.encode()) < 600_000
    assert all(f'page\\":{page}}}' in last for page in range(20))


def test_an_async_tool_is_awaited_even_under_a_running_loop():
    async def fetch(n: int):
        await asyncio.sleep(0)
        return n + 1

    async def inside():
        return agent.step("go")

    agent = Agent(lambda input, state: call("fetch", n=1), ALLOW, [fetch])
    assert (agent.step("go").result, asyncio.run(inside()).result) == (2, 2)


def test_a_null_for_an_optional_argument_runs_as_its_default():
    def page(size: int = 10):
        return size

    assert Agent(script(call("page", size=None)), ALLOW, [page]).step("go").result == 10


def test_the_model_can_pass_on_a_returned_url_without_seeing_its_secret():
    url, fetched = "https://files.example/a?token=hunter22", []
    model = ScriptedModel(
        call("link"), call("fetch", url=url.replace("hunter22", "[masked]")), call("finish")
    )
    tools = {"link": lambda: url, "fetch": lambda url: fetched.append(url)}
    agent = Agent(model, InlinePolicy(Policy(default_tier=1)), tools)
    agent.run("go")
    assert fetched == [url]
    assert "hunter22" not in repr((model.calls, agent.audit_log.entries))
