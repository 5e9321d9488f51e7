import io
import json
import pty
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

import signoff
from signoff import (
    Action,
    ActionSpace,
    AgentPolicy,
    AgentSnapshot,
    AlwaysApprove,
    AlwaysAsk,
    AnthropicClient,
    ApprovalChannel,
    ApprovalPredicate,
    Approved,
    CallbackApprovalChannel,
    CompositePolicy,
    ConfigError,
    EntityStatePredicate,
    FirstAvailablePolicy,
    FlowIdPredicate,
    HumanInTheLoopPolicy,
    InlinePolicy,
    InvalidAction,
    LlmClient,
    LlmError,
    LlmPolicy,
    Message,
    NeverApprove,
    NeverAsk,
    Policy,
    PriorityPolicy,
    RandomPolicy,
    Rejected,
    StdinApprovalChannel,
    Substitute,
    ThresholdPredicate,
    Timeout,
    TimeoutBehavior,
)
from signoff.schemas.approval import ASKING
from signoff.testing import RecordingChannel, ScriptedModel
from tests.support.claude_server import ClaudeServer, error
from tests.support.waiting import until

SPACE = ActionSpace.model_validate(
    {
        "persona_id": "agent",
        "actions": [
            {
                "flow_id": "release",
                "persona_id": "agent",
                "description": "Release the escrow",
                "instance_bindings": {"Escrow": ["e-1", "e-2"]},
                "enabling_verdicts": [{"verdict_type": "delivery_confirmed"}],
            },
            {"flow_id": "refund", "persona_id": "agent", "instance_bindings": {"Escrow": ["e-1"]}},
        ],
        "blocked_actions": [{"flow_id": "dispute", "reason": {"type": "PersonaNotAuthorized"}}],
        "current_verdicts": [],
    }
)
SNAPSHOT = AgentSnapshot.model_validate(
    {
        "facts": {"escrow": {"amount": "8500.00", "currency": "USD"}},
        "entity_states": {"Escrow": {"e-1": "held", "e-2": "frozen"}},
        "observed_at": "2026-01-01T00:00:00Z",
    }
)
RELEASE, REFUND = SPACE.actions
EMPTY = ActionSpace()


def supervised(*answers, **options):
    channel = RecordingChannel(*answers)
    return HumanInTheLoopPolicy(FirstAvailablePolicy(), channel, **options), channel


def test_every_public_name_exists():
    assert all(hasattr(signoff, name) for name in signoff.__all__)
    assert (AlwaysApprove, NeverApprove) == (AlwaysAsk, NeverAsk)


def test_the_protocols_need_no_inheritance():
    class Mine:
        def choose(self, action_space, snapshot): ...
        def complete(self, messages, model): ...
        def request_approval(self, action, action_space, snapshot): ...
        def requires_approval(self, action, snapshot): ...

    for protocol in (AgentPolicy, LlmClient, ApprovalChannel, ApprovalPredicate):
        assert isinstance(Mine(), protocol)
        assert not isinstance(object(), protocol)
    assert not isinstance(Mine(), RandomPolicy)


def test_a_policy_of_ones_own_inherits_decide_and_its_pick_is_checked():
    class Stubborn(AgentPolicy):
        def choose(self, action_space, snapshot):
            return Action(name="dispute")

    decision = Stubborn().decide(SPACE, SNAPSHOT)
    assert (decision.status, "blocked" in decision.reason) == ("failed", True)


def test_the_basic_policies_approve_their_own_pick_and_abstain_on_an_empty_space():
    assert FirstAvailablePolicy().choose(SPACE, SNAPSHOT) == RELEASE
    assert PriorityPolicy(["dispute", "refund"]).choose(SPACE, SNAPSHOT) == REFUND
    assert PriorityPolicy(["dispute"]).decide(SPACE, SNAPSHOT).status == "abstained"
    assert PriorityPolicy(["dispute"], fallback=True).choose(SPACE, SNAPSHOT) == RELEASE
    one, two = ([p.choose(SPACE).to_json() for _ in range(30)] for p in map(RandomPolicy, (7, 7)))
    assert (one, len(set(one))) == (two, 3)
    for policy in (FirstAvailablePolicy(), RandomPolicy(), LlmPolicy(ScriptedModel())):
        assert policy.decide(EMPTY, SNAPSHOT).status == "abstained"


@pytest.mark.parametrize(
    ("replies", "status", "calls"),
    [
        ([REFUND], "approved", 1),
        ([None], "abstained", 1),
        ([Action(name="dispute"), "no JSON", REFUND], "approved", 3),
        (["garbage"] * 9, "failed", 3),
        ([LlmError("no credit"), REFUND], "failed", 1),
        ([OSError("boom"), REFUND], "failed", 1),
        ([LlmError("busy", retryable=True, retry_after=0), REFUND], "approved", 2),
    ],
)
def test_the_model_policy_checks_repairs_and_fails_with_a_log(replies, status, calls, caplog):
    model = ScriptedModel(*replies)
    assert LlmPolicy(model).decide(SPACE, SNAPSHOT).status == status
    assert len(model.calls) == calls
    expected = REFUND if status == "approved" else None
    assert LlmPolicy(ScriptedModel(*replies)).choose(SPACE, SNAPSHOT) == expected
    assert ("decision failed" in caplog.text) == (status == "failed")


def test_the_prompt_holds_the_whole_space_the_blocked_actions_and_the_snapshot():
    model = ScriptedModel(None)
    LlmPolicy(model, system_prompt="Be careful.").choose(SPACE, SNAPSHOT)
    system, user = model.calls[0]
    assert (system.role, user.role, "Be careful." in system.content) == ("system", "user", True)
    parts = ["release", "e-2", "delivery_confirmed", '"persona":"agent"', "8500.00", "frozen"]
    assert all(part in user.content for part in [*parts, "dispute", "PersonaNotAuthorized"])


def test_the_anthropic_client_serves_the_model_policy_and_plain_calls():
    with ClaudeServer() as claude:
        client = AnthropicClient(claude.api_key, base_url=claude.url)
        claude.script("escrow", error(429, retry_after=0), {"action": REFUND.model_dump()})
        claude.script("Hello", "Hi.")
        decision = LlmPolicy(client).decide(SPACE, SNAPSHOT)
        said = client.complete([Message("system", "Be brief."), Message("user", "Hello")])
        client.close()
    assert (decision.action, decision.usage.input_tokens, said) == (REFUND, 100, "Hi.")
    assert claude.violations == []


@pytest.mark.parametrize(
    ("answers", "behavior", "status", "action"),
    [
        ([Approved()], "reject", "approved", RELEASE),
        ([Rejected("No.")], "approve", "denied", None),
        ([Substitute(REFUND), Approved()], "reject", "approved", REFUND),
        ([Substitute(REFUND), Substitute(REFUND)], "reject", "approved", REFUND),
        ([Substitute(REFUND), Rejected()], "reject", "denied", None),
        ([Substitute(REFUND), Timeout()], "approve", "expired", None),
        ([Substitute(REFUND), Substitute(RELEASE), Substitute(REFUND)], "reject", "failed", None),
        ([Timeout()], "reject", "expired", None),
        ([Timeout()], TimeoutBehavior.APPROVE, "approved", RELEASE),
        ([True], "approve", "failed", None),
        ([], "approve", "failed", None),
    ],
)
def test_a_person_settles_the_delegates_proposal(answers, behavior, status, action):
    assert supervised(*answers, timeout_behavior=behavior)[0].decide(SPACE).status == status
    assert supervised(*answers, timeout_behavior=behavior)[0].choose(SPACE) == action


@pytest.mark.parametrize(
    "substitute",
    [
        Action(name="invented"),
        Action(name="dispute"),
        Action(name="refund", arguments={"Escrow": "e-2"}),
        Action(name="release", arguments={"Escrow": "e-1"}, persona="admin"),
    ],
)
def test_an_invalid_substitute_is_an_error(substitute):
    with pytest.raises(InvalidAction):
        supervised(Substitute(substitute), Approved())[0].choose(SPACE, SNAPSHOT)


def test_nobody_is_asked_when_nothing_is_proposed():
    policy, channel = supervised(Approved())
    assert (policy.choose(EMPTY, SNAPSHOT), channel.requests) == (None, [])


def test_the_time_out_holds_against_a_channel_that_blocks():
    released = threading.Event()
    channel = CallbackApprovalChannel(lambda action, space: released.wait(30) and Approved())
    decision = HumanInTheLoopPolicy(FirstAvailablePolicy(), channel, timeout=0.05).decide(SPACE)
    released.set()
    assert decision.status == "expired"


def test_a_channel_sees_no_secret_and_cannot_alter_what_it_approves():
    def meddle(action, space):
        assert action.arguments.pop("token") == "[masked]"
        action.arguments["amount"] = 10**6
        return Approved()

    policy = HumanInTheLoopPolicy(FirstAvailablePolicy(), CallbackApprovalChannel(meddle))
    action = Action(name="pay", arguments={"amount": 1, "token": "abcd"})
    decision = policy.decide(ActionSpace.of(action), action=action)
    assert (decision.status, decision.action.arguments) == (
        "approved",
        {"amount": 1, "token": "abcd"},
    )


def test_a_substitute_is_governed_again_by_the_delegates_rules():
    rules = [{"name": "frozen", "when": 'action.arguments.Escrow == "e-2"', "deny": "Frozen."}]
    delegate = InlinePolicy(Policy(chooser="first", default_tier=1, rules=rules))
    frozen = Action(name="release", arguments={"Escrow": "e-2"})
    channel = RecordingChannel(Substitute(frozen), Approved())
    decision = HumanInTheLoopPolicy(delegate, channel).decide(SPACE, SNAPSHOT)
    assert (decision.status, decision.modified_by) == ("denied", ("approver",))


def pay(amount):
    return Action(name="pay", arguments={"amount": amount})


PAYING = {"options": [{"name": "pay"}]}
CAP = {"name": "cap", "when": "action.arguments.amount > 100", "deny": "Too much."}


@pytest.mark.parametrize(("amount", "status"), [(7, "approved"), (9999, "denied")])
def test_the_approver_sees_the_proposers_edit_of_its_own_edit(amount, status):
    proposer, _ = supervised(Approved(), Substitute(pay(amount)), Approved())
    channel = RecordingChannel(Substitute(pay(6)), Approved(), Approved())
    policy = CompositePolicy(proposer, InlinePolicy(Policy(rules=[CAP]), channel), AlwaysAsk())
    decision = policy.decide(PAYING, action=pay(5))
    assert (decision.status, decision.action, len(decision.changes)) == (status, pay(amount), 2)


def test_two_people_who_keep_undoing_each_others_edit_approve_nothing():
    def insisting_on(amount, delegate):
        channel = CallbackApprovalChannel(lambda action, space: Substitute(pay(amount)))
        return HumanInTheLoopPolicy(delegate, channel)

    policy = insisting_on(1, insisting_on(2, FirstAvailablePolicy()))
    assert policy.decide(PAYING, action=pay(5)).status == "failed"


def test_a_proposers_rules_hold_though_a_subclass_overrides_choose():
    class Logged(InlinePolicy):
        def choose(self, action_space, snapshot=None):
            return super().choose(action_space, snapshot)

    proposer = Logged(Policy(chooser="first", default_tier=1, rules=[CAP]))
    policy = CompositePolicy(proposer, supervised()[0], NeverAsk())
    assert policy.decide(PAYING, action=pay(500)).status == "denied"
    assert policy.decide(PAYING, action=pay(5)).status == "approved"


def test_a_pick_that_its_model_calls_risky_goes_to_a_person_whatever_the_predicate():
    def proposer():
        risky = {"action": REFUND.model_dump(), "rationale": {"risk": {"impact": "high"}}}
        return LlmPolicy(ScriptedModel(risky))

    human, channel = supervised(Approved())
    assert CompositePolicy(proposer(), human, NeverAsk()).choose(SPACE) == REFUND
    assert len(channel.requests) == 1
    assert CompositePolicy(proposer(), FirstAvailablePolicy(), NeverAsk()).choose(SPACE) is None


def test_what_one_part_of_a_composite_masks_no_other_part_sees():
    rules = InlinePolicy(Policy(default_tier=1, mask=["card"]))
    model, channel = ScriptedModel(pay(5)), RecordingChannel(Approved())
    policy = HumanInTheLoopPolicy(CompositePolicy(LlmPolicy(model), rules, AlwaysAsk()), channel)
    assert policy.decide(PAYING, {"facts": {"card": "4111-1111"}}).approved
    assert "4111" not in repr((model.calls, channel.requests))


def test_a_predicate_that_is_none_is_refused():
    with pytest.raises(ConfigError, match="requires_approval"):
        CompositePolicy(FirstAvailablePolicy(), FirstAvailablePolicy(), False)


@pytest.mark.parametrize(
    ("typed", "action"),
    [
        ("a\n", RELEASE),
        (" Approve\r\n", RELEASE),
        ("r\n", None),
        ("", None),
        ("yes\n2\n", None),
        ("l\n2\na\n", REFUND),
        ("l\n2\n", None),
        ("l\n2\nl\n1\nl\n2\na\n", RELEASE),  # The last round offers nothing to pick.
    ],
)
def test_the_terminal_lists_and_picks_and_the_end_of_input_never_approves(typed, action):
    screen = io.StringIO()
    channel = StdinApprovalChannel(io.StringIO(typed), screen)
    policy = HumanInTheLoopPolicy(FirstAvailablePolicy(), channel, timeout_behavior="approve")
    assert policy.choose(SPACE, SNAPSHOT) == action
    assert all(s in screen.getvalue() for s in ("release as agent", '"e-1"', "delivery_confirmed"))


@pytest.fixture
def terminal():
    """The keys, the screen, and a way to make policies that ask there."""
    keyboard, tty = pty.openpty()
    screen = io.StringIO()
    with open(tty) as source, open(keyboard, "r+b", buffering=0) as keys:  # noqa: PTH123

        def policy(*settings):
            channel = StdinApprovalChannel(source, screen)
            return HumanInTheLoopPolicy(FirstAvailablePolicy(), channel, *settings)

        yield keys, screen, policy


def test_what_was_typed_before_a_question_does_not_answer_it(terminal):
    keys, screen, policy = terminal
    keys.write(b"a\n")
    assert keys.read(1) == b"a"  # The echo: the terminal has taken the line.
    assert policy(0.3).decide(SPACE).status == "expired"
    until(lambda: "Time is up" in screen.getvalue())


def test_a_terminal_asks_one_question_at_a_time_and_an_unseen_one_never_approves(terminal):
    keys, screen, policy = terminal
    with ThreadPoolExecutor() as pool:
        first = pool.submit(policy(20).decide, SPACE)
        until(lambda: "[a]pprove" in screen.getvalue())
        second = policy(1, "approve").decide(SPACE, action=REFUND)
        keys.write(b"a\n")
    assert (first.result().status, second.status) == ("approved", "failed")
    assert "refund" not in screen.getvalue()


def test_an_interrupted_question_lets_go_of_the_terminal(terminal):
    _, screen, policy = terminal

    def interrupt():
        until(lambda: "[a]pprove" in screen.getvalue())
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    with ThreadPoolExecutor() as pool, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        pool.submit(interrupt)
        policy(60).decide(SPACE)
    signal.signal(signal.SIGUSR1, before)
    until(lambda: "Time is up" in screen.getvalue())


def test_a_program_whose_silent_input_timed_out_still_exits():
    program = (
        "from signoff import *\n"
        "policy = HumanInTheLoopPolicy(FirstAvailablePolicy(), StdinApprovalChannel(), 0.2)\n"
        "print(policy.decide({'options': [{'name': 'go'}]}).status)"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([sys.executable, "-c", program], text=True, **pipes) as child:
        assert (child.wait(30), child.stdout.read().split()[-1]) == (0, "expired")


def crash(action, snapshot):
    raise KeyError


@pytest.mark.parametrize(
    ("predicate", "answers", "status"),
    [
        (NeverAsk(), [], "approved"),
        (AlwaysAsk(), [Approved()], "approved"),
        (AlwaysAsk(), [Rejected()], "denied"),
        (crash, [Rejected()], "denied"),
        (lambda action, snapshot: None, [Rejected()], "denied"),
    ],
)
def test_a_human_approver_reviews_the_proposers_pick_with_the_alternatives(
    predicate, answers, status
):
    human, channel = supervised(*answers)
    decision = CompositePolicy(PriorityPolicy(["refund"]), human, predicate).decide(SPACE, SNAPSHOT)
    assert (decision.status, decision.action) == (status, REFUND)
    assert [(r.action, r.action_space) for r in channel.requests] == [(REFUND, SPACE)] * len(
        answers
    )


def test_the_approver_is_not_consulted_when_the_proposer_abstains():
    human, channel = supervised(Approved())
    policy = CompositePolicy(PriorityPolicy(["dispute"]), human, AlwaysAsk())
    assert (policy.decide(SPACE, SNAPSHOT).status, channel.requests) == ("abstained", [])


@pytest.mark.parametrize(
    ("pick", "status"),
    [
        (lambda space: space.actions[0], "approved"),
        (lambda _: None, "denied"),
        (lambda _: RELEASE, "failed"),
    ],
)
def test_any_other_approver_is_offered_the_pick_alone(pick, status):
    second = Action(name="release", arguments={"Escrow": "e-2"}, persona="agent")
    offered = []

    class Approver:
        def choose(self, action_space, snapshot):
            offered.extend(action_space.actions)
            return pick(action_space)

    policy = CompositePolicy(LlmPolicy(ScriptedModel(second)), Approver(), AlwaysAsk())
    decision = policy.decide(SPACE, SNAPSHOT)
    assert (decision.status, decision.action, offered) == (status, second, [second])


def test_the_flow_and_entity_predicates_ask_about_what_they_name_or_cannot_see():
    assert FlowIdPredicate(["release"]).requires_approval(RELEASE, SNAPSHOT)
    assert not FlowIdPredicate("release").requires_approval(REFUND, SNAPSHOT)
    assert EntityStatePredicate([("Escrow", "held")]).requires_approval(RELEASE, SNAPSHOT)
    frozen = EntityStatePredicate([("Escrow", "frozen")])
    assert not frozen.requires_approval(RELEASE, SNAPSHOT)
    assert frozen.requires_approval(Action(name="audit"), SNAPSHOT)
    assert frozen.requires_approval(RELEASE, AgentSnapshot())
    assert not frozen.requires_approval(RELEASE, AgentSnapshot(entity_states={"Escrow": "held"}))


@pytest.mark.parametrize(
    ("value", "currency", "asks"),
    [
        (100.1, None, False),
        ("100.10", None, False),
        (Decimal("100.10000000000000000001"), None, True),
        ({"amount": "100.10", "currency": "USD"}, "usd", False),
        ({"amount": {"value": "5"}, "currency": "USD"}, "USD", False),
        ({"amount": "100.11", "currency": "USD"}, "USD", True),
        ({"amount": "5", "currency": "EUR"}, "USD", True),
        ({"amount": "5"}, "USD", True),
        *((odd, None, True) for odd in (None, True, "NaN", "1,0", [], {}, -5)),
    ],
)
def test_a_threshold_compares_exactly_and_asks_when_it_cannot(value, currency, asks):
    action = Action(name="pay", arguments={"order": {"total": value}})
    snapshot = AgentSnapshot(facts={"total": value})
    for place in ({"argument": "order.total"}, {"fact": "total"}):
        threshold = ThresholdPredicate(100.1, currency=currency, **place)
        assert threshold.requires_approval(action, snapshot) is asks


def test_tenors_json_is_taken_as_it_is(outside_data):
    files = sorted((outside_data / "tenor").glob("*.json"))
    endings = []
    for data in (json.loads(file.read_text()) for file in files):
        space = ActionSpace.model_validate(data["action_space"])
        snapshot = AgentSnapshot.model_validate(data["snapshot"])
        endings.append(RandomPolicy(1).decide(space, snapshot).status)
    assert (endings.count("approved"), endings.count("abstained")) == (23, 15)


@pytest.mark.parametrize(
    ("answer", "after", "status"),
    [
        (Approved(by="dee"), "1ms", "approved"),
        (Rejected(by="dee"), "1ms", "denied"),
        (Approved(by="ann"), "1ms", "approved"),
        (Approved(by="eve"), "1ms", "failed"),
        (Approved(by="dee"), "10m", "failed"),
    ],
)
def test_the_role_to_escalate_to_may_answer_once_it_is_time(answer, after, status):
    def person(action, space):
        asked = ASKING.get().expires_at - timedelta(minutes=15)
        until(lambda: datetime.now(UTC) > asked + timedelta(milliseconds=1))
        return answer

    policy = Policy(
        chooser="first",
        roles={"finance": ["ann"], "directors": ["dee"]},
        approval={"role": "finance", "escalate_after": after, "escalate_to": "directors"},
    )
    decision = InlinePolicy(policy, CallbackApprovalChannel(person)).decide(SPACE)
    assert (decision.status, decision.escalated) == (status, after == "1ms")
