"""A new policy can tighten what is waiting or unclaimed, and never loosens it."""

from dataclasses import replace
from datetime import timedelta

import pytest

from signoff import Action, Policy
from signoff.machine import answers, steps
from signoff.machine.clock import tick
from signoff.machine.recheck import recheck
from signoff.policies.known import NOTHING
from signoff.policies.people import Person
from signoff.schemas.decision import Delivery
from signoff.schemas.request import admit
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


def again(decision, new, after=timedelta(0), known=NOTHING):
    return recheck(decision, new, NOW + after, known, new_policy=True).decision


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


def test_an_automatic_approval_that_would_now_ask_is_revoked():
    approved, asks = decide(policy(default_tier=1), action=GO), policy(rules=rule(tier=3))
    assert again(approved, asks).revoked == "it now needs a person (rule 'new')"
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


def test_a_removed_member_has_no_say_in_the_next_round():
    rules = [{"name": "first", "when": "action.arguments.n == 1", "role": "legal"}]
    edit = Action(name="go", arguments={"n": 2})
    waiting = decide(policy(rules=rules), action=GO)
    edited = answers.modify(waiting, Person("bob", "test"), NOW, action=edit).decision
    second = steps.approve(edited, policy({"legal": ["ann"]}, rules=rules), NOW).decision
    assert "not permitted" in refusal(second, "lee")
    assert voted(second, "ann").approved


def test_no_change_of_aliases_lets_anyone_in():
    roles = {"ops": ["U0ANN", "bob"]}
    own = decide(policy(roles, people={"ann": ["U0ANN"]}), action=GO, on_behalf_of="ann")
    after = again(own, policy(roles, people={"bob": ["mallory"]}))
    assert refusal(own, "U0ANN")
    assert refusal(after, "U0ANN") == refusal(own, "U0ANN")
    assert "not permitted" in refusal(after, "mallory")
    assert voted(after, "bob").approved


def test_approvers_are_told_when_too_few_of_them_are_left():
    waiting = decide(policy({"ops": ["ann"]}), action=GO)
    after = again(waiting, policy({"ops": ["ann", "bob"]}, {"quorum": 2}))
    [warning] = after.evaluation.warnings
    assert "too few of those who were asked" in warning
    warned = answers.unwarned(after, Person("ann", "test"), NOW, seen=waiting)
    assert warned.refusal.endswith(warning)


def entry(seconds):
    return {"action": GO, "status": "approved", "created_at": NOW + timedelta(seconds=seconds)}


def test_what_came_later_in_a_run_does_not_count_against_an_approval():
    once = [{"name": "once", "when": "size(earlier) > 0", "tier": 3}]
    old, new = (policy(default_tier=1, rules=once, mask=mask) for mask in ([], ["x"]))
    approved = judged(old, NOTHING.having(earlier=[]))
    assert approved.approved
    for version in (old, new):
        assert not again(approved, version, known=NOTHING.having(earlier=[entry(1)])).revoked
    before_the_rule = decide(policy(default_tier=1), action=GO)
    assert again(before_the_rule, old, known=NOTHING.having(earlier=[entry(-1)])).revoked


def looking(critical, **keys):
    lookups = {"trip": {"get": "http://127.0.0.1:1/", "critical": critical}}
    return policy(**{"default_tier": 1, "lookups": lookups, **keys})


def found(**trip):
    return replace(NOTHING, key=b"k").having(lookups={"trip": trip})


DOWN = NOTHING.having(lookups={}).lacking(("lookups", "trip"), "it is down")


def judged(version, known):
    submitted = steps.submit(admit({"policy": version.name, "action": GO}), NOW).decision
    proposed = steps.propose(submitted, version, NOW).decision
    return steps.approve(proposed, version, NOW, known=known).decision


def test_a_fresh_lookup_that_would_now_ask_revokes_under_the_same_policy():
    same = looking(["id"], rules=[{"name": "vip", "when": "lookups.trip.vip", "tier": 4}])
    approved = judged(same, found(id=1, vip=False))
    done = recheck(approved, same, NOW, found(id=1, vip=True), new_policy=False)
    assert done.decision.revoked == "it now needs a person (rule 'vip')"


@pytest.mark.parametrize("path", ["legs.1.date", "legs.date", "legs"])
def test_a_critical_path_goes_into_lists(path):
    then, now = (found(legs=[{"date": 1}, {"date": last}]) for last in (2, 3))
    approved = judged(looking([path]), then)
    assert again(approved, looking([path]), known=then) == approved
    assert again(approved, looking([path]), known=now).stale == (f"lookups.trip.{path}",)


def test_a_masked_value_that_becomes_critical_is_not_taken_to_be_the_same():
    approved = judged(looking([], mask=["pin"]), found(pin="1234"))
    assert again(approved, looking(["pin"], mask=["pin"]), known=found(pin="9999")).stale


def test_an_approval_does_not_outlive_its_critical_lookup():
    approved = judged(looking(["id"]), found(id=1))
    assert "no longer in the policy" in again(approved, policy(default_tier=1)).revoked


def test_a_source_that_is_down_does_not_keep_a_removed_member_in():
    waiting = judged(looking(["id"], default_tier=3), found(id=1))
    without = looking(["id"], default_tier=3, roles={"ops": ["ann"]})
    assert "not permitted" in refusal(again(waiting, without, known=DOWN), "bob")
    assert again(voted(waiting, "bob"), without, known=DOWN).revoked
    assert recheck(voted(waiting, "ann"), without, NOW, DOWN, new_policy=True).refusal
    assert again(voted(decide(policy(), action=GO), "ann"), without, known=DOWN).revoked


def test_a_new_mask_covers_what_was_looked_up_before():
    known = found(id=1, passport="X1234567")
    waiting = judged(looking(["id"], default_tier=3), known)
    after = again(waiting, looking(["id"], default_tier=3, mask=["passport"]), known=known)
    assert after.lookups["trip"].value == {"id": 1, "passport": "[masked]"}
