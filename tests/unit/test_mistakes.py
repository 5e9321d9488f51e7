"""A newcomer's slip gets a message that names the fix, before anything is stored."""

import pytest

from signoff import (
    Agent,
    AnthropicClient,
    Client,
    ConfigError,
    EntityStatePredicate,
    FirstAvailablePolicy,
    Governance,
    HumanInTheLoopPolicy,
    InlinePolicy,
    InvalidRequest,
    LlmPolicy,
    StdinApprovalChannel,
    load_policies,
)
from signoff.schemas.request import admit
from signoff.testing import ScriptedModel

FIRST = FirstAvailablePolicy()
REQUEST = {"policy": "refunds", "action": {"name": "refund"}}


@pytest.fixture
def client(tmp_path):
    """Any call that got as far as Redis would raise Unavailable."""
    with Client(f"unix://{tmp_path}/none") as client:
        yield client


@pytest.mark.parametrize(
    ("slip", "advice"),
    [
        (lambda _: InlinePolicy("refunds"), r"load_policies\(\)\[name\], not a str"),
        (lambda _: Governance({}), r"load_policies\(\)\[name\], not a dict"),
        (lambda _: LlmPolicy(AnthropicClient), r"pass an instance: AnthropicClient\(\)"),
        (lambda _: HumanInTheLoopPolicy(FirstAvailablePolicy, None), "delegate is a class"),
        (lambda _: HumanInTheLoopPolicy(FIRST, StdinApprovalChannel), "approval_channel is a"),
        (lambda _: HumanInTheLoopPolicy(FIRST, StdinApprovalChannel(), "5"), "timeout: .* 5m"),
        (lambda _: EntityStatePredicate(("Order", "open")), "must be pairs"),
        (lambda _: Agent(ScriptedModel("{}"), FIRST, print), "must be a list of functions"),
        (lambda client: client.guard(print), "needs the name of a policy"),
        (lambda client: client.decide(REQUEST, timeout="soon"), "timeout: must be a duration"),
    ],
)
def test_a_wrong_argument_is_named(client, slip, advice):
    with pytest.raises(ConfigError, match=advice):
        slip(client)


@pytest.mark.parametrize("method", ["get", "wait", "cancel"])
def test_an_object_in_place_of_an_id_is_refused(client, method):
    with pytest.raises(InvalidRequest, match=r"such as decision\.id, not a Request"):
        getattr(client, method)(admit(REQUEST))


def test_deny_false_is_not_told_to_become_a_reason(tmp_path):
    path = tmp_path / "signoff.yaml"
    path.write_text("policies: {p: {rules: [{name: r, when: 'true', deny: false}]}}")
    with pytest.raises(ConfigError, match="remove it to allow") as refusal:
        load_policies(path)
    assert "quotes" not in str(refusal.value)
