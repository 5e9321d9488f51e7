"""An agent's approver sees what its tools have bound, and its planner does not."""

import io
from functools import partial
from types import SimpleNamespace

from signoff import (
    Action,
    Agent,
    Approved,
    FirstAvailablePolicy,
    HumanInTheLoopPolicy,
    StdinApprovalChannel,
)
from signoff.testing import ScriptedModel


def run(payee, answer):
    def pay(amount: int, payee):
        return "paid"

    model = ScriptedModel(Action(name="pay", arguments={"amount": 5}), Action(name="finish"))
    policy = HumanInTheLoopPolicy(FirstAvailablePolicy(), SimpleNamespace(request_approval=answer))
    Agent(model, policy, [partial(pay, payee=payee)]).run("Pay.")
    return str(model.calls[-1])


def test_bound_values_reach_the_approver_and_not_the_planner():
    seen = []

    told = run({"iban": "NO93"}, lambda *asked: seen.append(asked[-1].facts) or Approved())

    assert seen[0]["bound_values"] == {"pay": {"payee": {"iban": "NO93"}}}
    assert "paid" in told
    assert "NO93" not in told


def test_a_bound_value_that_changes_during_the_wait_stops_the_call():
    payee = {"iban": "NO93"}

    told = run(payee, lambda *_: payee.update(iban="XX00") or Approved())

    assert "have changed since they were shown" in told
    assert "paid" not in told


def test_bound_values_are_shown_beside_the_arguments_with_secrets_masked():
    screen = io.StringIO()
    terminal = StdinApprovalChannel(io.StringIO("a\n"), screen)

    run({"iban": "NO93", "api_key": "sk-123456"}, terminal.request_approval)

    assert '(bound) payee: {"iban":"NO93","api_key":"[masked]"}' in screen.getvalue()


def test_tools_run_on_an_object_with_a_large_store():
    class Shop:
        def __init__(self):
            self.stock = {f"item-{n}": "x" * 40 for n in range(12_000)}

        def look_up(self, item: str):
            return self.stock[item]

        def count(self):
            return f"{len(self.stock)} in stock"

    shop, model = Shop(), ScriptedModel(Action(name="count"), Action(name="finish"))
    Agent(model, FirstAvailablePolicy(), [shop.look_up, shop.count]).run("Count.")

    assert "12000 in stock" in str(model.calls[-1])


def test_what_other_tools_have_bound_does_not_stop_a_call():
    def search(text):
        return len(text)

    tools = {name: partial(search, text="x" * 600_000) for name in ("a", "b")}
    model = ScriptedModel(Action(name="b"), Action(name="ping"), Action(name="finish"))
    Agent(model, FirstAvailablePolicy(), {**tools, "ping": lambda: "pong"}).run("Ping.")

    assert "600000" in str(model.calls[-1])
    assert "pong" in str(model.calls[-1])
