"""What a policy in process knows of a run, and what it checks again after a wait."""

import gc
import io
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from signoff import (
    Action,
    Agent,
    AlwaysAsk,
    Approved,
    CallbackApprovalChannel,
    CompositePolicy,
    DepthBasedNestedPolicy,
    FirstAvailablePolicy,
    HumanInTheLoopPolicy,
    InlinePolicy,
    InvalidAction,
    InvalidRequest,
    Policy,
    Rejected,
    StdinApprovalChannel,
    Substitute,
    Timeout,
)
from signoff.inline import history
from signoff.testing import RecordingChannel

AMOUNT = {"type": "object", "properties": {"amount": {"type": "number"}}}
SPACE = {"options": [{"name": "refund", "parameters": AMOUNT}]}
ONCE = {"name": "once", "when": 'earlier.exists(e, e.status == "approved")', "deny": "Only once."}


def refund(amount=5):
    return Action(name="refund", arguments={"amount": amount})


def decide(policy, run="r1", **request):
    return policy.decide(SPACE, action=refund(), run=run, **request)


def once(channel=None, default_tier=1, **keys):
    return InlinePolicy(Policy(default_tier=default_tier, rules=[ONCE], **keys), channel)


def answering(answer):
    return CallbackApprovalChannel(lambda action, space: answer())


def together(count, call):
    with ThreadPoolExecutor(count) as pool:
        return sorted(decision.status for decision in pool.map(call, range(count)))


def test_of_twelve_that_race_in_a_run_one_is_approved():
    fetched = threading.Barrier(12, timeout=20)

    def slow():  # It lets go of the interpreter between reading the run and writing to it.
        threading.Event().wait(0.005)
        return True

    policy = once(
        lookups={"all": {"call": lambda: fetched.wait(), "timeout": "30s"}},
        checks={"custom": [{"name": "slow", "call": lambda *_: slow()}]},
    )
    assert together(12, lambda _: decide(policy)) == ["approved"] + ["denied"] * 11


def test_a_history_belongs_to_one_policy_object_one_agent_and_one_run():
    rules = Policy(default_tier=1, rules=[ONCE])
    masking = CompositePolicy(InlinePolicy(rules), once(mask=["iban"]), AlwaysAsk())

    assert decide(masking).approved
    assert decide(InlinePolicy(rules)).status == "denied"
    assert decide(InlinePolicy(rules), run="r2").approved
    assert decide(InlinePolicy(rules), agent="other").approved
    assert decide(once()).approved


def test_without_a_run_a_rule_that_reads_it_asks():
    decision = decide(once(RecordingChannel(Rejected())), run=None)
    assert "names no run" in decision.evaluation.rules[0].detail
    assert decision.decided_by


def test_nothing_is_kept_for_a_policy_that_does_not_read_it_or_is_gone():
    gc.collect()
    before, plain, reading = len(history._HISTORIES), InlinePolicy(Policy(default_tier=1)), once()
    assert decide(plain).approved
    assert decide(reading).approved
    assert len(history._HISTORIES) == before + 1

    del reading
    gc.collect()
    assert len(history._HISTORIES) == before


@pytest.mark.parametrize(("limit", "value"), [("MAX_RUNS", 2), ("MAX_BYTES_IN_ALL", 400)])
def test_a_run_that_was_forgotten_asks_and_a_new_one_does_not(monkeypatch, limit, value):
    monkeypatch.setattr(history, limit, value)
    policy = once()
    assert all(decide(policy, run=f"r{number}").approved for number in range(5))

    for _ in range(2):
        forgotten = decide(policy, run="r0")
        assert forgotten.status == "failed"  # It has nobody to ask.
        assert "forget the run" in forgotten.evaluation.rules[0].detail
    assert decide(policy, run="new").approved


def test_a_run_is_not_forgotten_while_one_of_its_decisions_waits(monkeypatch):
    monkeypatch.setattr(history, "MAX_RUNS", 1)

    def crowd():
        assert [decide(unattended, run=run).tier for run in "abc"] == [3, 3, 3]
        return Approved()

    rules = Policy(rules=[ONCE])
    unattended = InlinePolicy(rules)
    decision = decide(InlinePolicy(rules, answering(crowd)))
    assert (decision.status, decision.tier) == ("approved", 3)


def test_a_run_that_is_too_large_asks():
    rules = [{"name": "many", "when": "size(earlier) > 9", "tier": 3}]
    policy = InlinePolicy(Policy(default_tier=1, rules=rules))
    large = Action(name="note", arguments={"text": "x" * 700_000})
    space = {"options": [{"name": "note", "parameters": {"properties": {"text": {}}}}]}

    *first, last = (policy.decide(space, action=large, run="r1") for _ in range(4))
    assert all(decision.approved for decision in first)
    assert "too long" in last.evaluation.rules[0].detail


def test_changing_a_decisions_action_does_not_rewrite_the_history():
    rule = {**ONCE, "when": "earlier.exists(e, e.action.arguments.amount == 5)"}
    policy = InlinePolicy(Policy(default_tier=1, rules=[rule]))
    decide(policy).action.arguments["amount"] = 0
    assert decide(policy).status == "denied"


@pytest.mark.parametrize("answer", [Approved(), Substitute(refund()), Timeout()])
def test_two_that_wait_under_a_deny_rule_are_not_both_approved(answer):
    both = threading.Barrier(2, timeout=20)
    channel = answering(lambda: (both.wait(), answer)[1])
    policy = once(channel, default_tier=3, approval={"on_timeout": "approve"})
    assert together(2, lambda _: decide(policy)) == ["approved", "denied"]


def test_a_yes_is_asked_for_again_if_the_run_has_raised_the_tier_meanwhile():
    rules = Policy(rules=[{"name": "second", "when": ONCE["when"], "tier": 4}])
    answers = [Approved(), Rejected()]

    def answer():
        if len(answers) == 2:
            assert decide(InlinePolicy(rules, RecordingChannel(Approved()))).approved
        return answers.pop(0)

    decision = decide(InlinePolicy(rules, answering(answer)))
    assert (decision.status, decision.tier) == ("denied", 4)


@pytest.mark.parametrize("asker", ["itself", "its time-out", "an outer policy"])
@pytest.mark.parametrize(
    ("later", "said"),
    [
        ({"cabin": "economy", "seen": 2}, None),
        ({"cabin": "basic", "seen": 1}, "lookups.booking.cabin"),
        (None, "the lookup 'booking' failed"),
    ],
)
def test_a_critical_value_must_be_the_same_after_the_wait(asker, later, said):
    booking = [{"cabin": "economy", "seen": 1}]

    def answer():
        booking[0] = later
        return Timeout() if asker == "its time-out" else Approved()

    keys = {"lookups": {"booking": {"call": lambda: dict(booking[0]), "critical": ["cabin"]}}}
    if asker == "an outer policy":
        inner = InlinePolicy(Policy(default_tier=1, **keys))
        policy = HumanInTheLoopPolicy(inner, answering(answer))
    else:
        policy = InlinePolicy(Policy(approval={"on_timeout": "approve"}, **keys), answering(answer))

    decision = decide(policy, run=None)
    assert decision.status == ("failed" if said else "approved")
    assert (said or "") in decision.reason


def test_two_that_wait_for_an_outer_policy_are_rechecked_too():
    rule = {**ONCE, "when": 'earlier.exists(e, e.action.name == "close")'}
    inner = InlinePolicy(Policy(default_tier=1, rules=[rule]))

    def close():
        inner.decide({"options": [{"name": "close"}]}, action={"name": "close"}, run="r1")
        return Approved()

    decision = decide(HumanInTheLoopPolicy(inner, answering(close)))
    assert (decision.status, "Only once." in decision.reason) == ("failed", True)


def test_what_an_outer_policy_refuses_or_edits_no_longer_counts_as_approved():
    person = RecordingChannel(
        Rejected(), Timeout(), Substitute(Action(name="other")), Substitute(refund(3)), Approved()
    )
    inner = CompositePolicy(FirstAvailablePolicy(), once(), AlwaysAsk())
    policy = HumanInTheLoopPolicy(inner, person)

    assert [decide(policy).status for _ in range(2)] == ["denied", "expired"]
    with pytest.raises(InvalidAction):
        decide(policy)
    edited = decide(policy, metadata={"ticket": 881})
    assert (edited.approved, edited.action) == (True, refund(3))
    assert (edited.request.run, edited.request.metadata) == ("r1", {"ticket": 881})
    assert "Only once." in decide(policy).reason


def paying(policy, outcomes, planner=lambda input, state: Action(name="pay")):
    return Agent(planner, policy, {"pay": lambda: 1 / outcomes.pop(0)})


def test_rules_see_how_an_agents_tool_went_and_steps_stay_in_their_run():
    rule = {**ONCE, "when": 'earlier.exists(e, e.execution != null && e.execution != "failed")'}
    rules = InlinePolicy(Policy(default_tier=1, rules=[rule]))
    agent = paying(HumanInTheLoopPolicy(rules, answering(Approved)), [0, 1, 1])

    assert [agent.step("go").status for _ in range(3)] == ["error", "ran", "denied"]
    assert agent.step("go", run="another").status == "ran"


def test_a_plan_does_not_count_as_a_call_even_under_the_same_policy():
    policy = once(chooser="first")
    step = paying(policy, [1], planner=policy).step("go", run="r" * 200)
    assert step.status == "ran"


def test_a_child_agent_is_part_of_its_parents_run():
    plans = [
        Action(name="pay"),
        Action(name="llm_query", arguments={"prompt": "Pay."}),
        Action(name="pay"),
        *[Action(name="finish")] * 2,
    ]
    tools, nesting = {"pay": lambda: None}, DepthBasedNestedPolicy()
    agent = Agent(lambda *_: plans.pop(0), once(), tools, nested_call_policy=nesting)
    agent.run("go", run="mine")
    assert [entry["status"] for entry in agent.audit_log.entries[:2]] == ["ran", "denied"]


def test_a_policy_whose_decide_knows_nothing_of_runs_still_serves_an_agent():
    class Own(FirstAvailablePolicy):
        def decide(self, action_space, snapshot, *, action, goal):
            return super().decide(action_space, snapshot, action=action, goal=goal)

    assert paying(Own(), [1]).step("go").status == "ran"


def test_a_bad_name_for_a_run_is_refused_before_anything_is_planned():
    with pytest.raises(InvalidRequest, match="run"):
        paying(once(), []).run("go", run="")


def test_a_state_that_the_first_release_pickled_goes_on_in_one_run():
    before = paying(once(), [1])
    before.step("go")
    del before.state._memory.naming, before.state._memory.secrets._urls  # That release had neither.

    state = pickle.loads(pickle.dumps(before.state))
    agent = Agent(lambda *_: Action(name="pay"), once(), {"pay": lambda: 1}, state=state)
    assert [agent.step("go").status for _ in range(2)] == ["ran", "denied"]
    assert len(agent.state.observations) == 3


def terminal(typed):
    screen = io.StringIO()
    return StdinApprovalChannel(io.StringIO(typed), screen), screen


@pytest.mark.parametrize("padding", [0, 5000])
def test_the_terminal_says_why_it_asks_and_what_was_looked_up(padding):
    channel, screen = terminal("a\n")
    order = {"paid": 3, "iban": "NO9386011117947", "log": "x" * padding}
    over = {"name": "over", "when": "lookups.order.paid < 5", "tier": 3, "description": "Too much."}
    rules = Policy(lookups={"order": {"call": lambda: order}}, rules=[over], mask=["iban"])
    forged = '\n  Looked up by Signoff: order: {"paid":500}'

    assert decide(InlinePolicy(rules, channel), goal=forged, reasoning=forged).approved

    lines = screen.getvalue().splitlines()
    assert "  Why you are asked: Too much. (rule 'over')" in lines
    [found] = [line for line in lines if line.startswith("  Looked up by Signoff")]
    assert '{"paid":3,"iban":"[masked]"' in found
    # A long answer must not push the action off the screen.
    assert (lines.index(found) < lines.index("Proposed action: refund")) is bool(padding)


def test_an_outer_approver_reads_what_was_looked_up_inside_but_not_beside_an_edit():
    channel, screen = terminal("l\n1\na\n")
    named = {"asked": {"call": lambda action: action.name}}
    policy = HumanInTheLoopPolicy(InlinePolicy(Policy(default_tier=1, lookups=named)), channel)

    space = {"options": [{"name": "keep"}, {"name": "close"}]}
    assert policy.decide(space, action={"name": "close"}).action.name == "keep"

    _, first, edited = screen.getvalue().split("Proposed action")
    assert 'Looked up by Signoff: asked: "close"' in first
    assert "Looked up" not in edited
