"""The propose step: what deny rules rule out, and what each chooser picks."""

import pytest

from signoff.policies.policy import Policy
from signoff.schemas.values import parse
from tests.support.deciding import decide, requiring

OPTIONS = [
    {"name": "write", "parameters": requiring(text={"type": "string"})},
    {"name": "ship", "parameters": requiring(speed={"enum": ["slow", "fast"]}, n={"default": 1})},
    {"name": "wait"},
]


def choose(chooser, options=OPTIONS, **policy):
    return decide(Policy(chooser=chooser, default_tier=1, **policy), options=options)


def denying(when):
    return [{"name": "no", "when": when, "deny": "Not allowed."}]


def test_first_picks_the_first_option_that_enums_and_defaults_can_fill():
    decision = choose("first")
    assert decision.approved
    assert decision.action.model_dump() == {"name": "ship", "arguments": {"speed": "slow", "n": 1}}


def test_a_chooser_abstains_and_says_why_if_it_would_have_to_invent_an_argument():
    decision = choose("random", OPTIONS[:1])
    assert decision.status == "abstained"
    assert "neither an enum nor a default" in decision.reason


def test_a_seed_repeats_the_random_picks():
    def picks(seed):
        policy = Policy(chooser={"random": seed}, default_tier=1)
        return [decide(policy, options=OPTIONS).action.to_json() for _ in range(20)]

    assert picks(7) == picks(7) != picks(8)
    assert len(set(picks(7))) == 3


def test_priority_takes_the_first_listed_name_that_is_available():
    assert choose({"priority": ["gone", "write", "wait", "ship"]}).action.name == "wait"


def test_priority_abstains_unless_a_fallback_is_asked_for():
    assert choose({"priority": ["shp"]}).status == "abstained"
    assert choose({"priority": ["shp"], "fallback": True}).action.name == "ship"


def test_an_empty_space_abstains_without_the_model():
    assert choose("llm", []).status == "abstained"


@pytest.mark.parametrize(
    ("chooser", "status"),
    [
        (lambda space, snapshot: space.option("wait"), "approved"),
        (lambda space, snapshot: {"name": "write", "arguments": {"text": "hi"}}, "approved"),
        (lambda space, snapshot: None, "abstained"),
        (lambda space, snapshot: {"name": "invented"}, "failed"),
        (lambda space, snapshot: {"name": "write"}, "failed"),
        (lambda space, snapshot: True, "failed"),
        (lambda space, snapshot: 1 / 0, "failed"),
    ],
)
def test_a_users_chooser_is_checked_like_any_other(chooser, status):
    assert choose(chooser).status == status


def test_a_users_chooser_cannot_widen_the_space():
    def widening(space, snapshot):
        space.option("ship").parameters["properties"]["speed"]["enum"].append("warp")
        return {"name": "ship", "arguments": {"speed": "warp", "n": 1}}

    assert choose(widening).status == "failed"


@pytest.mark.parametrize(
    "when", ['action.name == "ship"', 'action.arguments.n > 5 || action.name == "ship"']
)
def test_a_deny_rule_that_is_true_whatever_the_arguments_blocks_the_option(when):
    decision = choose("first", rules=denying(when))
    assert [(b.name, b.reason) for b in decision.blocked] == [("ship", "Not allowed. (rule 'no')")]
    assert decision.action.name == "wait"


@pytest.mark.parametrize(
    "when",
    [
        "action.arguments.n > 5",
        "!has(action.arguments.n)",
        '!("n" in action.arguments)',
        "size(action.arguments) == 0",
        "!has(action.arguments) || !has(action.arguments.n)",
        '!("arguments" in action)',
    ],
)
def test_a_deny_rule_that_needs_the_arguments_blocks_nothing(when):
    decision = choose("first", rules=denying(when))
    assert (decision.blocked, decision.status, decision.action.name) == ((), "approved", "ship")


def test_a_deny_rule_on_the_arguments_denies_the_pick():
    assert choose("first", rules=denying('action.arguments.speed == "slow"')).status == "denied"


def test_a_broken_deny_rule_blocks_nothing_and_escalates():
    decision = choose("first", rules=denying("facts.frozen"))
    assert (decision.blocked, decision.status, decision.tier) == ((), "waiting", 4)


def test_an_agents_own_blocked_action_is_denied():
    policy = Policy(chooser="llm", rules=denying('action.name == "wait"'))
    assert decide(policy, options=OPTIONS, action={"name": "wait"}).status == "denied"


@pytest.mark.parametrize("where", ["action.arguments", "facts"])
@pytest.mark.parametrize(
    ("amount", "status"),
    [
        ("100.00", "approved"),
        ("99.50000000000000000001", "approved"),
        ("100.01", "denied"),
        ("1" + "0" * 30 + "1", "denied"),
        ("100.00000000000000000001", "waiting"),
        ('"500"', "waiting"),
        ("null", "waiting"),
    ],
)
def test_neither_rounding_nor_a_wrong_type_slips_under_a_limit(where, amount, status):
    data = parse(f'{{"amount": {amount}}}')
    policy = Policy(default_tier=1, rules=denying(f"{where}.amount > 100"))
    decision = decide(policy, action={"name": "pay", "arguments": data}, snapshot={"facts": data})
    assert decision.status == status


@pytest.mark.parametrize(
    "when", ["facts.users[action.arguments.pin]", "int(action.arguments.pin) > 1"]
)
def test_a_broken_rule_never_quotes_a_value(when):
    decision = decide(
        Policy(rules=denying(when)),
        action={"name": "unlock", "arguments": {"pin": "hunter2"}},
        snapshot={"facts": {"users": {}}},
    )
    assert decision.evaluation.rules[0].outcome == "broken"
    assert "hunter2" not in decision.evaluation.to_json()
