"""What an agent claims, omits or leaves to a default never makes an approval easier to get."""

import pytest

from signoff import Action, Governance, InvalidAction, Policy
from signoff.channels.view import view_of
from signoff.machine import answers, execution, steps
from signoff.machine.edges import second_opinion
from signoff.policies.limits import Denial, SharedState
from signoff.policies.people import Person
from signoff.schemas.base import parse_duration
from signoff.schemas.bodies import ClaimBody
from tests.support.deciding import NOW, decide

ROLES = {"finance": ["ann", "bob", "U01AAAAAA"], "directors": ["dee", "dan"]}
PEOPLE = {"bob": ["U02BBBBBB", "bob@example.com"]}
REFUND = {"name": "refund", "arguments": {"amount": 500}}


def policy(approval=(), **keys):
    approval = {"role": "finance", **dict(approval)}
    return Policy(roles=ROLES, people=PEOPLE, approval=approval, **keys)


def approve(decision, name):
    return answers.approve(decision, Person(name, "test"), NOW)


@pytest.mark.parametrize(
    ("rule", "request_", "quorum"),
    [
        ({"when": "true", "tier": 3}, {"rationale": {"risk": {"reversibility": "none"}}}, 2),
        ({"when": "facts.blocked", "deny": "Blocked."}, {}, 2),
        ({"when": "action.arguments.fee > 1", "tier": 4}, {}, 2),
        ({"when": "!has(facts.order)", "tier": 4}, {}, 2),
        ({"when": "facts.vip", "tier": 4}, {"snapshot": {"facts": {"vip": True}}}, 2),
        ({"when": "entity_states.size() == 0", "tier": 4}, {}, 2),
        ({"when": "!has(action.arguments.reason)", "tier": 4}, {}, 2),
        ({"when": "!('reason' in action.arguments)", "tier": 4}, {}, 2),
        ({"when": "has(action.arguments.amount) && action.arguments.amount > 9", "tier": 4}, {}, 1),
        ({"when": "action.arguments.amount > 100", "tier": 4}, {}, 1),
    ],
)
def test_only_the_action_itself_can_trade_a_quorum_for_tier_4s(rule, request_, quorum):
    strict = policy({"quorum": 2}, escalation={"role": "directors"}, rules=[{"name": "r", **rule}])

    decision = decide(strict, action=REFUND, **request_)

    assert (decision.tier, decision.requirements.needs[0].quorum) == (4, quorum)
    assert approve(decision, "dee").decision.approved == (quorum == 1)


@pytest.mark.parametrize(
    ("written", "person"),
    [
        *(
            (written, "U01AAAAAA")
            for written in (
                "<@U01AAAAAA>",
                "<@U01AAAAAA|kim>",
                "@U01AAAAAA",
                " <@u01aaaaaa> ",
                "&lt;@U01AAAAAA&gt;",
                "Kim (U01AAAAAA)",
                "<@U09ZZZZZZ> and <@U01AAAAAA>",
                "https://example.slack.com/team/U01AAAAAA",
                "U01AAA\N{ZERO WIDTH SPACE}AAA",
            )
        ),
        *(
            (written, "ann")
            for written in ("@ann", "Ann <a@example.com>", "ann (sales)", "user:ann")
        ),
        ("<@U07CCCCCC|ann>", "ann"),
        ("<@U02BBBBBB>", "bob"),
        ("Bob B <bob@example.com>", "U02BBBBBB"),
        ("<mailto:bob@example.com|bob@example.com>", "bob"),
    ],
)
def test_a_mention_means_the_person_who_therefore_cannot_approve(written, person):
    decision = decide(policy(), action=REFUND, on_behalf_of=written)

    assert "on your behalf" in approve(decision, person).refusal


@pytest.mark.parametrize("written", ["Ann Other", "ann@customer.example", "kim@ann.example"])
def test_a_namesake_bars_nobody(written):
    assert approve(decide(policy(), action=REFUND, on_behalf_of=written), "ann").decision.approved


def test_a_policy_can_require_to_know_whom_the_agent_works_for():
    wary = policy(require_on_behalf_of=True, default_tier=1)

    for missing in ({}, {"on_behalf_of": " "}, {"on_behalf_of": "<@>"}):
        decision = decide(wary, action=REFUND, **missing)
        assert (decision.status, "on_behalf_of" in decision.reason) == ("denied", True)
    assert decide(wary, action=REFUND, on_behalf_of="kim").approved


def edited_by_bob(asked_under, then_under):
    more = Action(name="refund", arguments={"amount": 5000})
    edit = answers.modify(
        decide(asked_under, action=REFUND), Person("bob", "test"), NOW, action=more
    )
    return steps.approve(edit.decision, then_under, NOW).decision


def test_a_policy_can_demand_someone_other_than_the_editor():
    strict = policy({"editor_may_approve": False, "override_role": "finance"})

    for decision in (edited_by_bob(strict, strict), edited_by_bob(strict, policy())):
        assert "You modified" in approve(decision, "U02BBBBBB").refusal
        assert answers.override(decision, Person("bob", "test"), NOW, reason="Now.").refusal
        assert approve(decision, "ann").decision.approved
    assert approve(edited_by_bob(policy(), policy()), "bob").decision.approved


def test_only_ones_own_edit_can_be_approved_without_naming_its_round():
    decision = edited_by_bob(policy(), policy())

    def refusal(name):
        person = Person(name, "test")
        return answers.unseen(decision, person, NOW, doing="approve", how="--round {}").refusal

    assert refusal("U02BBBBBB") is None
    assert "--round 2" in refusal("ann")


WIPE = {
    "name": "wipe",
    "parameters": {"properties": {"recursive": {"default": True}, "gb": {"default": 50}}},
}


def test_rules_and_claims_see_a_default_that_was_left_out():
    when = "has(action.arguments.recursive) && action.arguments.recursive"
    wary = policy(default_tier=1, rules=[{"name": "deep", "when": when, "tier": 3}])

    decision = decide(wary, options=[WIPE], action={"name": "wipe"})

    def refusal(**arguments):
        body = ClaimBody(action=Action(name="wipe", arguments=arguments))
        return execution.claim(
            approve(decision, "ann").decision, NOW, body=body, pause=None
        ).refusal

    assert decision.status == "waiting"
    assert (refusal(), refusal(recursive=True), refusal(recursive=True, gb=50.0)) == (None,) * 3
    assert "not the action" in refusal(recursive=False)


def test_governance_alone_says_that_it_keeps_no_count_and_asks_about_what_alone_exceeds(caplog):
    limit = {"name": "h", "sum": "gb", "max": 40, "window": "1h"}
    governance = Governance(Policy(default_tier=1, limits=[limit]))

    small = governance.evaluate({"action": {"name": "wipe", "arguments": {"gb": 5}}})
    large = governance.evaluate({"action": {"name": "wipe"}, "options": [WIPE]})

    assert (small.tier, large.tier, large.causes) == (1, 3, ("limit:h",))
    assert "limits were not applied" in small.warnings[0]
    assert "limits were not applied" in caplog.text


@pytest.mark.parametrize(
    "written", ["1h30m", "1 hour 30 minutes", "1 Hour and 30 mins", "1hr, 30min", "5400 seconds"]
)
def test_a_duration_is_read_as_people_write_it(written):
    assert parse_duration(written).total_seconds() == 5400


@pytest.mark.parametrize("written", ["90", 90, "1h30", "1h1h", "1 month", "h", "-1h", "1,5h"])
def test_a_duration_that_is_unclear_is_refused(written):
    with pytest.raises(ValueError, match="with its unit"):
        parse_duration(written)


def test_an_edit_that_breaks_a_format_is_refused():
    option = {"name": "ship", "parameters": {"properties": {"on": {"format": "date"}}}}
    action = {"name": "ship", "arguments": {"on": "2030-01-02"}}
    decision = decide(policy(), options=[option], action=action)

    def edit(on):
        edited = Action(name="ship", arguments={"on": on})
        return answers.modify(decision, Person("ann", "test"), NOW, action=edited).decision

    with pytest.raises(InvalidAction, match="on must be a date"):
        edit("tomorrow")
    assert edit("2030-01-03").round == 2


def test_a_refusal_is_true_as_released_programs_expect_but_testing_it_warns():
    denied = decide(policy(rules=[{"name": "no", "when": "true", "deny": "Never."}]), action=REFUND)
    waiting, approved = (decide(policy(default_tier=tier), action=REFUND) for tier in (3, 1))

    for refusal, attribute in (
        (denied, "approved"),
        (waiting, "approved"),
        (denied.evaluation, "denied"),
        (waiting.evaluation, "needs_approval"),
        (denied.evaluation.checks[0], "passed"),
    ):
        with pytest.warns(RuntimeWarning, match=f"`.{attribute}`") as warned:
            assert refusal
        assert warned[0].filename == __file__
    assert all((approved, approved.evaluation, *approved.evaluation.checks))


def test_a_claim_cannot_shed_tier_3s_role_where_tier_4s_was_needed_anyway():
    rules = [{"name": "board", "when": "true", "role": "directors"}]
    strict = policy({"quorum": 2}, escalation={"role": "directors"}, rules=rules)

    decision = decide(strict, action=REFUND, rationale={"risk": {"reversibility": "none"}})

    needs = {need.role.name: need.quorum for need in decision.requirements.needs}
    assert needs == {"directors": 2, "finance": 2}


def test_a_repeated_denial_is_masked_with_the_secrets_of_the_repeat():
    secret = {"snapshot": {"facts": {"password": "swordfish"}}, "goal": "Log in with swordfish"}
    again = second_opinion(decide(policy(), action=REFUND, **secret), evaluation=None)
    denial = Denial(decision="d1", reason="denied by ann: never use swordfish")

    repeated = steps.approve(again, policy(), NOW, SharedState(denial=denial)).decision

    assert repeated.reason == "denied by ann: never use [masked]"
    assert view_of(repeated).goal == "Log in with [masked]"


def test_an_agent_cannot_hide_whom_it_acts_for():
    hiding = {"on_behalf_of": "U01AB2CD3EF", "snapshot": {"facts": {"password": "U01AB2CD3EF"}}}
    assert view_of(decide(policy(), action=REFUND, **hiding)).agent.endswith("U01AB2CD3EF")
