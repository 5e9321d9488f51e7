from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from signoff import Governance, InvalidAction, Policy

ROLES = {"finance": ["ann", "ben"], "legal": ["lee"], "directors": ["dee"]}
LEVELS = {
    "impact": ["low", "medium", "high"],
    "reversibility": ["full", "partial", "none"],
    "sensitivity": ["none", "pii", "phi"],
}
ranks = st.tuples(*[st.integers(0, 2)] * 3)


def risk(rank):
    return {part: levels[n] for (part, levels), n in zip(LEVELS.items(), rank, strict=True)}


def judge(request=None, **policy):
    policy = Policy(
        **{"roles": ROLES, "default_tier": 1, "approval": {"role": "finance"}, **policy}
    )
    action = {"name": "refund", "arguments": {"amount": 50, "order": "A-1"}}
    return Governance(policy).evaluate({"action": action, **(request or {})})


def rule(when="true", name="rule", **effect):
    return {"name": name, "when": when, **effect}


@given(ranks, ranks, ranks)
def test_more_risk_never_lowers_the_tier_whoever_states_it(base, more, claimed):
    higher = tuple(map(max, base, more))
    before = judge(rules=[rule(risk=risk(base))]).tier
    assert judge(rules=[rule(risk=risk(higher))]).tier >= before
    assert judge(rules=[rule(risk=risk(base)), rule(name="other", risk=risk(more))]).tier >= before
    rationale = {"risk": risk(claimed), "confidence": 1}
    assert judge({"rationale": rationale}, rules=[rule(risk=risk(base))]).tier >= before


@pytest.mark.parametrize(
    ("stated", "tier"),
    [
        ({}, 1),
        ({"impact": "medium"}, 2),
        ({"reversibility": "partial"}, 2),
        ({"impact": "high"}, 3),
        ({"sensitivity": "pii"}, 3),
        ({"sensitivity": "phi"}, 3),
        ({"reversibility": "none"}, 4),
    ],
)
def test_a_risk_has_its_tier(stated, tier):
    assert judge(rules=[rule(risk=stated)]).tier == tier
    assert judge({"rationale": {"risk": stated}}).tier == tier


def test_a_denial_beats_every_tier():
    found = judge(rules=[rule(tier=1), rule(name="no", deny="No.")])
    assert (found.denied, found.needs_approval) == (True, False)


@pytest.mark.parametrize("when", ["facts.absent > 1", "action.arguments.order > 1", "1 + 1"])
@pytest.mark.parametrize(
    ("effect", "default", "tier"),
    [({"tier": 1}, 1, 3), ({"tier": 4}, 1, 4), ({"tier": 1}, 4, 4), ({"deny": "No."}, 1, 4)],
)
def test_a_rule_that_cannot_be_evaluated_asks_and_says_why(when, effect, default, tier):
    found = judge(rules=[rule(name="fine", tier=1), rule(when, **effect)], default_tier=default)
    assert (found.tier, found.needs_approval) == (tier, True)
    assert "rule 'rule' could not be evaluated" in found.warnings[0]


def ago(**delta):
    """Counted from when the test runs, which may be minutes after it was collected."""
    age = timedelta(**delta)
    return lambda: {"snapshot": {"observed_at": (datetime.now(UTC) - age).isoformat()}}


def facts(**values):
    return {"snapshot": {"facts": values}}


def blank(value):
    return {"reasoning": "Because.", "action": {"name": "send", "arguments": {"to": [value]}}}


def small(action, snapshot):
    return action.arguments["amount"] < snapshot.facts["limit"] or "it is over the limit"


@pytest.mark.parametrize(
    ("checks", "good", "bad", "said"),
    [
        ({"required_facts": ["a.b"]}, facts(a={"b": 0}), facts(a={}), "the fact a.b is missing"),
        (
            {"required_arguments": {"refund": ["order"]}},
            {},
            {"action": {"name": "refund"}},
            "order",
        ),
        ({"match_facts": {"order": "order"}}, facts(order="A-1"), facts(order="A-2"), "differs"),
        ({"match_facts": {"order": "order"}}, facts(order="A-1"), {}, "differs"),
        ({"max_snapshot_age": "5m"}, ago(minutes=1), ago(minutes=6), "older than 5m"),
        ({"max_snapshot_age": "5m"}, ago(minutes=1), ago(hours=-1), "in the future"),
        ({"max_snapshot_age": "5m"}, ago(minutes=1), {}, "observed_at"),
        ({"quality": True}, {"reasoning": "Because."}, {"reasoning": " "}, "no reasoning"),
        ({"quality": True}, blank("ann"), blank(" "), "to[0] is blank"),
        ({"quality": True}, blank("a <b> c"), blank("<customer name>"), "placeholder"),
        ({"quality": True}, blank("today"), blank("TODO"), "placeholder"),
        ({"min_confidence": 0.8}, {"rationale": {"confidence": 0.8}}, {}, "no confidence"),
        (
            {"min_confidence": 0.8},
            {"rationale": {"confidence": 1}},
            {"rationale": {"confidence": 0.7}},
            "below 0.8",
        ),
        ({"custom": [{"name": "c", "require": "facts.ok"}]}, facts(ok=True), {}, "'ok' is missing"),
        ({"custom": [{"name": "c", "call": small}]}, facts(limit=99), facts(limit=9), "over the"),
        ({"custom": [{"name": "c", "call": small}]}, facts(limit=99), {}, "crashed with KeyError"),
    ],
)
def test_each_check_can_pass_and_fail_and_a_failure_asks(checks, good, bad, said):
    good, bad = (request() if callable(request) else request for request in (good, bad))
    assert judge(bad).tier == 1, "off until it is configured"
    assert judge(good, checks=checks).tier == 1
    found = judge(bad, checks=checks)
    assert (found.tier, found.checks[0].passed) == (3, False)
    assert said in found.warnings[0]


@pytest.mark.parametrize(
    ("states", "tier"),
    [("open", 1), ({"o-1": "open"}, 1), ("shut", 3), ({"o-1": "shut"}, 3), ({"o-2": "open"}, 3)],
)
def test_a_flow_that_its_snapshot_contradicts_asks(states, tier):
    flow = {"flow_id": "close", "instance_bindings": {"Order": ["o-1"]}}
    flow["affected_entities"] = [{"entity_id": "Order", "current_state": "open"}]
    request = {
        "action_space": {"actions": [flow]},
        "action": {"flow_id": "close", "instance_bindings": {"Order": "o-1"}},
        "snapshot": {"entity_states": {"Order": states}},
    }
    assert judge(request).tier == tier


@pytest.mark.parametrize("text", ["", "  ", "\t\r\n", "\xa0", "\u3000", "\u200b", "\u3164", "\0"])
def test_text_that_shows_nothing_is_missing(text):
    def tiers(text):
        action = {"name": "t", "arguments": {"reason": text}}
        request = {"action": action, "reasoning": "Because.", **facts(reason=text)}
        wanted = {"required_arguments": {"t": ["reason"]}, "required_facts": ["reason"]}
        each = {**wanted, "quality": True}.items()
        return [judge(request, checks={key: value}).tier for key, value in each]

    assert tiers(text) == [3, 3, 3]
    assert tiers(f"{text}x") == [1, 1, 1]


def test_a_check_cannot_alter_the_action_or_leak_a_secret():
    def meddle(action, snapshot):
        return f"I saw {action.arguments.pop('token')}"

    request = {"action": {"name": "go", "arguments": {"token": "s3cr3t"}}}
    checks = {"custom": [{"name": name, "call": meddle} for name in ("one", "two")]}
    assert [c.detail for c in judge(request, checks=checks).checks[:2]] == ["I saw [masked]"] * 2


def test_a_long_secret_that_a_check_quotes_is_masked_whole():
    request = {"action": {"name": "go", "arguments": {"private_key": "k" * 1600}}}
    checks = {"custom": [{"name": "c", "call": lambda action, _: action.arguments["private_key"]}]}
    assert judge(request, checks=checks).checks[0].detail == "[masked]"


def test_rules_add_their_roles_and_quorums_to_the_tiers_own():
    rules = [rule(role="legal"), rule(name="two", quorum=2), rule("false", "off", role="directors")]
    needs = judge(rules=rules).requirements.needs
    assert [(need.role.name, need.quorum) for need in needs] == [("finance", 2), ("legal", 1)]


@pytest.mark.parametrize(
    ("extra", "on_timeout"),
    [
        ({"rules": [rule(tier=3)]}, "approve"),
        ({"rules": [rule(tier=4)]}, "expire"),
        ({"rules": [rule(risk={"sensitivity": "pii"})]}, "expire"),
        ({"rules": [rule("facts.absent", tier=3)]}, "expire"),
        ({"checks": {"quality": True}}, "expire"),
    ],
)
def test_a_time_out_may_approve_only_a_clean_tier_3(extra, on_timeout):
    found = judge(approval={"role": "finance", "on_timeout": "approve"}, **extra)
    assert found.requirements.on_timeout == on_timeout


def test_governance_stands_on_its_own():
    governance = Governance(Policy(roles=ROLES, approval={"role": "finance", "timeout": "2m"}))
    request = {"action": {"name": "refund"}}
    assert governance.classify(request) == 3
    assert all(check.passed for check in governance.verify(request))
    assert governance.requirements(request).timeout == timedelta(minutes=2)
    with pytest.raises(InvalidAction, match="no option 'refund'"):
        governance.evaluate({**request, "options": [{"name": "credit"}]})


def test_a_key_with_a_dot_cannot_stand_in_for_a_nested_argument():
    def tier(arguments):
        request = {"action": {"name": "pay", "arguments": arguments}, **facts(payee="good")}
        return judge(request, checks={"match_facts": {"pay.to": "payee"}}).tier

    assert (tier({"pay": {"to": "good"}}), tier({"pay.to": "good"})) == (1, 1)
    assert tier({"pay": {"to": "evil"}, "pay.to": "good"}) == 3
    assert tier({"pay": {"to": "good"}, "pay.to": "evil"}) == 3
