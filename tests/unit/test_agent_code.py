"""Code mode: the sandbox's limits, and its two ways out."""

import sys
import time

import pytest

from signoff import (
    Action,
    Agent,
    Approved,
    CallbackApprovalChannel,
    ConfigError,
    FirstAvailablePolicy,
    HumanInTheLoopPolicy,
    InlinePolicy,
    Policy,
    PolicyViolation,
)
from signoff.testing import ScriptedModel

LIMIT = {"name": "cap", "when": 'action.name == "pay" && action.arguments.n > 9', "deny": "Cap."}
RULES = InlinePolicy(Policy(default_tier=1, rules=[LIMIT]))


def run(code, tools=(), policy=RULES, **settings):
    model = ScriptedModel(Action(name="run_code", arguments={"code": code}))
    return Agent(model, policy, tools, agent_mode="code", **settings).step("go")


def test_each_call_is_governed_and_a_denial_can_be_caught():
    paid = []
    code = """
for n in (1, 50, 2):
    try:
        pay(n)
    except PermissionError as error:
        print(error)
llm_query("sum?") + sum()
"""
    tools = {"pay": lambda n: paid.append(n), "sum": lambda: "!"}
    step = run(code, tools, llm=ScriptedModel("three"))
    assert (paid, step.result["value"]) == ([1, 2], "three!")
    assert "Cap." in step.result["printed"]


def test_the_model_is_told_of_the_functions_and_of_what_each_call_did():
    def pay(n: int, note: str = "thanks"):
        """Send money."""

    model = ScriptedModel(Action(name="run_code", arguments={"code": "pay(50)"}), None)
    Agent(model, RULES, [pay], agent_mode="code").run("go")
    assert "pay(n, note): Send money." in model.calls[0][-1].content
    assert "Cap." in model.calls[1][-1].content


def test_code_cannot_catch_a_violation_and_carry_on():
    paid = []
    code = "for n in (5, 1):\n  try:\n    pay(n)\n  except BaseException:\n    pass"
    with pytest.raises(PolicyViolation):
        run(code, {"pay": lambda n: paid.append(n)}, validator=lambda a, _: a.arguments != {"n": 5})
    assert paid == []


def test_code_can_pass_a_secret_on_and_cannot_read_it():
    tools = {"login": lambda: {"token": "abcd-1234"}, "use": lambda token: token == "abcd-1234"}
    step = run("token = login()['token']\n[token[::-1], use(token)]", tools)
    assert step.result["value"] == ["]deksam[", True]


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("open({file!r}).read()", "PermissionError"),
        ("open({file!r}, 'w').write('x')", "PermissionError"),
        ("import os\nos.getenv('AGENT_TEST')", "not supported"),
        ("import socket", "ModuleNotFoundError"),
        ("import subprocess", "ModuleNotFoundError"),
        ("while True: pass", "TimeoutError"),
        ("'a' * 10**9", "MemoryError"),
        ("1 +", "SyntaxError"),
        ("while True: ping()", "at most 100 calls"),
        ("ping(1)", "TypeError"),
    ],
)
def test_what_the_sandbox_refuses_is_an_observation(code, error, tmp_path, monkeypatch):
    file = tmp_path / "private"
    file.write_text("kept")
    monkeypatch.setenv("AGENT_TEST", "kept")
    seconds = 0.2 if error == "TimeoutError" else 20
    step = run(code.format(file=str(file)), {"ping": lambda: None}, code_seconds=seconds)
    assert (step.status, file.read_text()) == ("error", "kept")
    assert error in step.reason


def test_waiting_for_a_person_is_not_the_sandboxs_time():
    def slow_person(action, space):
        time.sleep(1.8)  # Past the limit, and past the grace after which Monty kills its worker.
        return Approved()

    policy = HumanInTheLoopPolicy(FirstAvailablePolicy(), CallbackApprovalChannel(slow_person))
    assert run("pay(1) + 1", {"pay": lambda n: n}, policy, code_seconds=0.5).result["value"] == 2


class Exec:
    description = "It is plain CPython."

    def execute(self, code, functions):
        self.functions, names = functions, dict(functions)
        exec(code, names)
        return names.get("result")


class AsyncExec(Exec):
    async def execute(self, code, functions):
        return super().execute(code, functions)


@pytest.mark.parametrize("executor", [Exec(), AsyncExec(), Exec().execute])
def test_another_executors_calls_are_governed_alike_and_need_no_extra(executor, monkeypatch):
    monkeypatch.setitem(sys.modules, "pydantic_monty", None)
    paid = []
    tools = {"pay": lambda n: paid.append(n) or {"api_key": "abcd-1234"}}
    code = "key = pay(1)['api_key'][::-1]\ntry: pay(50)\nexcept PermissionError: result = key"
    assert (run(code, tools, executor=executor).result, paid) == ("]deksam[", [1])

    endless = run("while True: pay(2)", tools, executor=executor)
    assert (endless.status, paid.count(2)) == ("error", 100)
    assert "at most 100 calls" in endless.reason
    assert run("raise SystemExit", executor=executor).status == "error"

    swallowing = "for n in (5, 3):\n  try: pay(n)\n  except BaseException: pass"
    with pytest.raises(PolicyViolation):
        run(swallowing, tools, executor=executor, validator=lambda a, _: a.arguments != {"n": 5})
    assert not {3, 5} & set(paid)


def test_an_executor_describes_itself_and_can_call_nothing_once_its_program_has_ended():
    executor, paid = Exec(), []
    model = ScriptedModel(Action(name="run_code", arguments={"code": "pass"}))
    tools = {"pay": lambda n: paid.append(n)}
    Agent(model, RULES, tools, agent_mode="code", executor=executor).step("go")
    assert "plain CPython" in model.calls[0][-1].content
    assert "no files" not in model.calls[0][-1].content
    with pytest.raises(RuntimeError, match="has ended"):
        executor.functions["pay"](1)
    assert paid == []


@pytest.mark.parametrize(
    ("executor", "mode", "advice"),
    [
        (Exec, "code", "an object with"),
        (3, "code", "an object with"),
        (Exec(), "tools", "agent_mode"),
    ],
)
def test_an_executor_that_could_not_be_used_is_refused(executor, mode, advice):
    with pytest.raises(ConfigError, match=advice):
        Agent(ScriptedModel(), RULES, agent_mode=mode, executor=executor)


def test_tools_mode_runs_no_code():
    plan = Action(name="run_code", arguments={"code": "1"})
    assert Agent(lambda input, state: plan, RULES, []).step("go").status == "failed"


def test_without_the_extra_the_error_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "pydantic_monty", None)
    with pytest.raises(ConfigError, match=r"signoff\[code\]"):
        run("1")
