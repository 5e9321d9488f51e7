"""A new policy can tighten what is waiting or unclaimed, and never loosens it."""

from datetime import timedelta

import pytest

from signoff import Action, Policy
from signoff.machine import answers, steps
from signoff.machine.clock import tick
from signoff.machine.recheck import recheck
from signoff.policies.known import NOTHING
from signoff.policies.people import Person
from signoff.schemas.decision import Delivery
from tests.support.deciding import NOW, decide

ROLES = {"ops": ["ann", "bob", "cy"], "legal": ["lee", "ann"], "boss": ["boss"]}
GO = {"name": "go", "arguments": {"n": 1}}


def policy(roles=(), approval=(), **keys):
    return Policy(roles=ROLES | dict(roles), approval={"role": "ops", **dict(approval)}, **keys)


def rule(**keys):
    return [{"name": "new", "when": "true", **keys}]


def voted(decision, *names):
    for name in names:
        done = answers.approve(decision, Person(name, "test"), NOW)
        assert not done.refusal
        decision = done.decision
    return decision


def again(decision, new, after=timedelta(0)):
    return recheck(decision, new, NOW + after, NOTHING, new_policy=True).decision


def refusal(decision, name):
    return answers.approve(decision, Person(name, "test"), NOW).refusal


def test_a_new_deny_rule_denies_what_waits_and_revokes_what_is_unclaimed():
    waiting, new = decide(policy(), action=GO), policy(rules=rule(deny="Never."))
    denied = again(waiting, new)
    assert (denied.status, denied.decided_by) == ("denied", ())
    assert (denied.reason, denied.fingerprint) == ("Never. (rule 'new')", new.fingerprint)
    revoked = again(voted(waiting, "ann"), new)
    assert (revoked.status, revoked.revoked) == ("approved", "Never. (rule 'new')")
    assert again(revoked, policy()) == revoked


@pytest.mark.parametrize(
    "looser",
    [
        policy(default_tier=1),
        policy({"ops": ["ann", "bob", "cy", "mallory"]}),
        policy(approval={"on_timeout": "approve", "override_role": "boss", "timeout": "9h"}),
        policy(rules=rule(deny="No.", shadow=True), claim_within="9h"),
        policy(unmask=["password"]),
    ],
)
def test_a_looser_policy_changes_nothing(looser):
    waiting = voted(decide(policy(approval={"quorum": 2}), action=GO), "ann")
    assert again(waiting, looser) == waiting
    assert again(approved := voted(waiting, "bob"), looser) == approved


def test_time_alone_does_not_fail_the_snapshots_age():
    same = policy(default_tier=1, checks={"max_snapshot_age": "1m"})
    approved = decide(same, action=GO, snapshot={"observed_at": NOW.isoformat()})
    assert approved.approved
    assert again(approved, same, timedelta(minutes=10)) == approved


def test_a_removed_member_cannot_answer_and_their_vote_no_longer_counts():
    waiting = voted(decide(policy(approval={"quorum": 2}), action=GO), "bob")
    without = policy({"ops": ["ann", "cy"]}, {"quorum": 2})
    after = again(waiting, without)
    assert after.votes == ()
    assert "not permitted" in refusal(after, "bob")
    assert voted(after, "ann", "cy").decided_by == ("ann", "cy")
    assert again(voted(waiting, "ann"), without).revoked == "it now has 1 of 2 approvals from ops"
    assert not again(voted(waiting, "ann"), policy({"ops": ["bob", "ann"]})).revoked


def test_a_member_is_the_same_under_another_name_and_a_renamed_role_keeps_its_members():
    approved = voted(decide(policy(), action=GO), "bob")
    assert not again(approved, policy({"ops": ["U0BOB"]}, people={"Bob": ["U0BOB"]})).revoked
    renamed = Policy(roles={"team": ["bob"]}, approval={"role": "team"})
    assert not again(approved, renamed).revoked
    assert voted(again(decide(policy(), action=GO), renamed), "bob").approved


def test_two_names_that_become_one_person_have_one_vote():
    two = {"quorum": 2}
    approved = voted(decide(policy(approval=two), action=GO), "ann", "bob")
    assert again(approved, policy(approval=two, people={"ann": ["bob"]})).revoked


def test_a_vote_through_a_group_stands_for_as_long_as_the_group_does():
    waiting = decide(policy({"ops": ["S0GROUP01", "ann"]}), action=GO)
    approved = answers.approve(waiting, Person("U1", "slack", groups={"S0GROUP01": {"U1"}}), NOW)
    assert not again(approved.decision, policy({"ops": ["S0GROUP01"]})).revoked
    assert again(approved.decision, policy({"ops": ["ann"]})).revoked


def test_a_new_role_or_tier_is_needed_beside_the_old():
    waiting = decide(policy(), action=GO)
    after = again(waiting, policy(rules=rule(tier=4), escalation={"role": "legal"}))
    assert (after.tier, after.requirements.can_modify) == (4, False)
    assert after.expires_at == waiting.expires_at
    assert voted(after, "lee").status == voted(after, "bob").status == "waiting"
    assert voted(after, "lee", "bob").approved
    both = policy(rules=rule(role="legal"))
    assert again(voted(waiting, "bob"), both).revoked == "it now has 0 of 1 approvals from legal"
    assert not again(voted(waiting, "ann"), both).revoked


def test_an_automatic_approval_that_would_now_ask_is_revoked_but_not_for_its_run_alone():
    approved, asks = decide(policy(default_tier=1), action=GO), policy(rules=rule(tier=3))
    assert again(approved, asks).revoked == "it now needs a person (rule 'new')"
    assert recheck(approved, asks, NOW, NOTHING, new_policy=False).decision == approved
    broken = policy(
        default_tier=1, rules=[{"name": "b", "when": "size(earlier) > 0", "deny": "No."}]
    )
    assert recheck(approved, broken, NOW, NOTHING, new_policy=False).decision.revoked


def test_an_override_or_a_time_out_must_still_be_allowed():
    lenient = {"override_role": "boss", "on_timeout": "approve", "quorum": 2}
    waiting = decide(policy(approval=lenient), action=GO)
    overridden = answers.override(waiting, Person("boss", "test"), NOW, reason="Now.").decision
    shown = waiting.model_copy(update={"delivery": Delivery(state="delivered")})
    lapsed = tick(shown, waiting.expires_at).decision
    for approved in (overridden, lapsed):
        assert approved.approved
        assert not again(approved, policy(approval=lenient, mask=["x"])).revoked
        assert again(approved, policy()).revoked
    assert again(overridden, policy({"boss": ["other"]}, lenient)).revoked
    after = again(waiting, policy()).requirements
    assert (after.on_timeout, after.override) == ("expire", None)


def test_an_editors_own_approval_falls_once_editors_may_not_approve():
    edit = Action(name="go", arguments={"n": 2})
    edited = answers.modify(decide(policy(), action=GO), Person("ann", "test"), NOW, action=edit)
    approved = voted(steps.approve(edited.decision, policy(), NOW).decision, "ann")
    assert not again(approved, policy(mask=["x"])).revoked
    assert again(approved, policy(approval={"editor_may_approve": False})).revoked


def test_a_new_mask_and_shorter_terms_apply():
    new = policy(mask=["n"], claim_within="1m", critical_facts=["version"])
    done = recheck(decide(policy(), action=GO), new, NOW, NOTHING, new_policy=True)
    assert done.events[0].action.arguments == {"n": "[masked]"}
    assert done.decision.terms == new._terms
