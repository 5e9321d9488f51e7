"""What one policy masks or shows holds for the agent and the policies around it."""

import pytest

from signoff import (
    Action,
    Agent,
    AgentPolicy,
    AlwaysAsk,
    Approved,
    CompositePolicy,
    FirstAvailablePolicy,
    HumanInTheLoopPolicy,
    InlinePolicy,
    Policy,
)
from signoff.testing import RecordingChannel, ScriptedModel

SEND = Action(name="send", arguments={"token": "USDC"})
TOOLS = {"send": lambda token: {"token": token}}


def rules(**keys):
    return InlinePolicy(Policy(default_tier=1, **keys))


def shown_by(policy, **settings):
    """Whether the model's first prompt, the observation and the audit entry hold the value."""
    model = ScriptedModel(SEND, Action(name="finish"))
    agent = Agent(model, policy, TOOLS, state={"token": "USDC"}, **settings)
    step = agent.run("Send 5 USDC").steps[0]
    assert step.result == {"token": "USDC"}
    seen = (model.calls[0][-1].content, step.response, str(agent.audit_log.entries[0]))
    assert all(("USDC" in text) != ("[masked]" in text.split('"goal"')[-1]) for text in seen)
    return ["USDC" in text for text in seen]


SHOWS = rules(unmask=["token"])


@pytest.mark.parametrize(
    ("policy", "settings", "shown"),
    [
        (rules(), {}, False),
        (SHOWS, {}, True),
        (rules(), {"unmask": ["token"]}, True),
        (
            CompositePolicy(rules(), CompositePolicy(rules(), SHOWS, AlwaysAsk()), AlwaysAsk()),
            {},
            True,
        ),
        (SHOWS, {"mask": ["token"]}, False),
        (CompositePolicy(SHOWS, rules(mask=["token"]), AlwaysAsk()), {}, False),
        (CompositePolicy(rules(mask=["token"]), SHOWS, AlwaysAsk()), {}, False),
    ],
)
def test_the_loop_shows_what_a_policy_unmasks_unless_any_part_masks_it(policy, settings, shown):
    assert shown_by(policy, **settings) == [shown] * 3


def test_a_person_sees_what_another_part_of_the_policy_unmasks():
    channel = RecordingChannel(Approved())
    person = HumanInTheLoopPolicy(FirstAvailablePolicy(), channel)
    decision = CompositePolicy(person, SHOWS, AlwaysAsk()).decide(
        {"options": [{"name": "send"}]}, action=SEND
    )
    assert (channel.requests[0].action, decision.unmasked) == (SEND, ("token",))


def test_a_name_that_a_decision_reports_is_shown_only_while_its_policy_says_so():
    class Remote(AgentPolicy):
        unmasked = ("token",)

        def decide(self, *args, **request):
            return rules().decide(*args, **request).model_copy(update={"unmasked": self.unmasked})

    policy = Remote()
    agent = Agent(lambda input, state: SEND, policy, TOOLS)
    assert "USDC" in agent.step("go").response
    policy.unmasked = ()
    assert "USDC" not in agent.step("go").response


def test_a_tools_own_policy_shows_no_more_for_being_inside_an_agent():
    channel = RecordingChannel(Approved())
    own = HumanInTheLoopPolicy(FirstAvailablePolicy(), channel)
    tools = {"send": lambda token: own.decide({"options": [{"name": "send"}]}, action=SEND).status}
    assert Agent(lambda input, state: SEND, SHOWS, tools).step("go").result == "approved"
    assert channel.requests[0].action.arguments == {"token": "[masked]"}


def test_a_policy_keeps_its_fingerprint_inside_an_agent():
    policy = Policy(default_tier=1)
    agent = Agent(lambda input, state: SEND, InlinePolicy(policy), TOOLS, mask=["iban"])
    assert agent.step("go").decision.fingerprint == policy.fingerprint
