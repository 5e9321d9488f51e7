"""The variables beyond the action, and a rule's description, channel, shadow and sample."""

from dataclasses import replace

import pytest

from signoff import Policy
from signoff.machine import steps
from signoff.policies.known import NOTHING
from signoff.policies.limits import charges
from signoff.schemas.record import format_for
from signoff.schemas.request import admit
from tests.support.deciding import NOW, decide

GO = {"name": "go"}


def rule(name="r", when="true", **keys):
    return {"name": name, "when": when, **keys}


@pytest.mark.parametrize(
    "when",
    [
        'goal.contains("refund") && on_behalf_of == "ann" && run == "r1"',
        "metadata.ticket == 7 && !has(metadata.other)",
        'now.getHours("Europe/Oslo") == 1 && now > timestamp("2029-12-31T00:00:00Z")',
        "[1].exists(run, run == 1) && [2].all(now, now == 2)",
    ],
)
def test_rules_see_the_request_and_the_time(when):
    said = {"goal": "a refund", "on_behalf_of": "ann", "run": "r1", "metadata": {"ticket": 7}}
    assert decide(Policy(rules=[rule(when=when, tier=2)]), action=GO, **said).tier == 2


def test_new_fields_that_were_not_set_are_not_echoed_and_need_no_new_format():
    policy = Policy(rules=[rule(tier=3, description="Why."), rule("s", deny="No.", shadow=True)])
    decision = decide(policy, action=GO)
    assert not {"run", "metadata"} & decision.request.model_dump().keys()
    assert not {"lookups", "revoked"} & decision.model_dump().keys()
    assert format_for(decision) == 1
    assert format_for(decide(policy, action=GO, run="r")) == 2
    assert format_for(decide(policy, action=GO, metadata={"a": 1})) == 2


def test_a_secret_in_the_metadata_is_masked_where_it_is_repeated():
    secret = "tok_8fK2mQ9xLp4Zr7Vb"
    request = admit({"policy": "p", "action": GO, "metadata": {"api_key": secret}})
    decision = steps.propose(steps.submit(request, NOW).decision, Policy(), NOW).decision
    check = {"name": "c", "call": lambda action, snapshot: f"bad {secret}"}
    assert secret not in str(
        steps.approve(decision, Policy(checks={"custom": [check]}), NOW).events
    )


@pytest.mark.parametrize("said", ['goal == "x"', "has(metadata.x)", 'run == "x"'])
def test_what_an_agent_says_cannot_trade_two_approvers_for_tier_4s_one(said):
    policy = Policy(
        roles={"a": ["ann", "bob"]},
        rules=[rule(when=said, tier=4)],
        approval={"role": "a", "quorum": 2},
        escalation={"role": "a"},
    )
    decision = decide(policy, action=GO, goal="x", metadata={"x": 1}, run="x")
    assert (decision.tier, decision.requirements.needs[0].quorum) == (4, 2)


@pytest.mark.parametrize(
    ("tiers", "channel"),
    [([3], "C3"), ([1, 3, 3], "C3"), ([3, 4], "C4"), ([3, None], "ESCALATE"), ([2], "C2")],
)
def test_the_highest_rule_that_names_a_channel_gets_the_card(tiers, channel):
    rules = [
        rule(f"r{n}", tier=tier or 4, **({"channel": f"C{tier}"} if tier else {}))
        for n, tier in enumerate(tiers)
    ]
    policy = Policy(rules=rules, approval={"channel": "ASK"}, escalation={"channel": "ESCALATE"})
    found = decide(policy, action=GO).evaluation
    assert (found.notice_channel or found.requirements.channel) == channel


@pytest.mark.parametrize(
    ("keys", "default", "would"),
    [
        ({"deny": "No."}, 1, "deny"),
        ({"tier": 4, "role": "a", "channel": "C"}, 1, "ask"),
        ({"tier": 1}, 3, "approve"),
        ({"tier": 1, "sample": 1.0}, 1, "approve"),
        ({"when": "facts.absent", "deny": "No."}, 1, "ask"),
        ({"when": "size(earlier) > 0", "tier": 1}, 1, "ask"),
    ],
)
def test_a_shadow_rule_is_recorded_and_changes_nothing(keys, default, would):
    shared = {"default_tier": default, "roles": {"a": ["ann"]}, "chooser": "first"}
    without = decide(Policy(**shared), options=[GO])
    found = decide(Policy(**shared, rules=[rule(**keys, shadow=True)]), options=[GO]).evaluation
    assert [one.would for one in found.shadows] == [would]
    assert found.model_copy(update={"shadows": ()}) == without.evaluation


def test_a_shadow_rule_that_approves_would_not_outweigh_one_that_asks():
    policy = Policy(rules=[rule(tier=3), rule("s", tier=1, shadow=True)])
    assert decide(policy, action=GO).evaluation.shadows[0].would == "ask"


def sampled(share, key, /, agent="a", arguments=None, **request):
    approval = {"on_timeout": "approve", "channel": "C"}
    policy = Policy(rules=[rule(tier=1, sample=share)], approval=approval)
    action = {"name": "go", "arguments": arguments or {}}
    asked = admit({"policy": "p", "agent": agent, "action": action, **request})
    proposed = steps.propose(steps.submit(asked, NOW).decision, policy, NOW).decision
    return steps.approve(proposed, policy, NOW, known=replace(NOTHING, key=key)).decision


def test_sampling_takes_its_share_by_a_key_and_no_time_out_approves_it():
    picks = [
        {n for n in range(500) if not sampled(0.2, key, arguments={"n": n}).approved}
        for key in (b"one", b"two")
    ]
    assert all(75 < len(some) < 125 for some in picks)
    assert len(picks[0] & picks[1]) < 40
    decision = sampled(0.2, b"one", arguments={"n": min(picks[0])})
    assert (decision.evaluation.causes, decision.tier) == (("sample:r",), 3)
    assert decision.requirements.on_timeout == "expire"


def test_asking_again_in_other_words_does_not_escape_a_sample():
    for n in range(30):
        first = sampled(0.5, b"k", arguments={"n": n, "m": 1})
        said = {"goal": "again", "run": "other", "key": "k", "metadata": {"try": 2}}
        assert sampled(0.5, b"k", arguments={"m": 1.0, "n": n}, **said).status == first.status


@pytest.mark.parametrize(
    "keys", [{"tier": 3, "sample": 0.1}, {"deny": "No.", "sample": 0.1}, {"tier": 1, "sample": 5}]
)
def test_only_a_share_of_approvals_can_be_sampled(keys):
    with pytest.raises(ValueError, match="sample"):
        Policy(rules=[rule(**keys)])


@pytest.mark.parametrize(
    ("customer", "owner"),
    [("17", "17"), (17, "17"), (17.0, "17"), (None, None), ({}, None), ("", None)],
)
def test_a_limit_is_kept_for_each_value_and_asks_without_one(customer, owner):
    limit = {"name": "l", "max": 1, "window": "1h", "per": "action.arguments.customer"}
    policy = Policy(limits=[limit])
    [charge] = charges(policy, decide(policy, action={**GO, "arguments": {"customer": customer}}))
    assert (charge.owner, bool(charge.problem)) == (owner, owner is None)


def test_a_misspelt_per_or_lookup_is_refused():
    with pytest.raises(ValueError, match=r"policy, agent or an expression.*did you mean 'agent'"):
        Policy(limits=[{"name": "l", "max": 1, "window": "1h", "per": "agnet"}])
    with pytest.raises(ValueError, match="did you mean 'booking'"):
        Policy(
            lookups={"booking": {"call": dict}}, rules=[rule(when="has(lookups.bookng)", tier=3)]
        )
