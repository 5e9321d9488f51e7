"""Groups of the identity provider, vouched names, and what the directory says of someone."""

import pytest

from signoff import Action, Policy
from signoff.machine import answers
from signoff.policies.config import load_policies
from signoff.policies.directory import Directory, Standing
from signoff.policies.lint import lint
from signoff.policies.names import claim_to, spelling, subject_name
from signoff.policies.people import Person
from signoff.policies.tightening import is_out_of_reach, override_stands, standing_votes, tightened
from tests.support.deciding import NOW, decide

FINANCE = "group:finance"
ANN = {"ann": ["ann@example.com", "U01ANN"]}
DIRECTORY = Directory(
    roles={"finance": ("ann", "U02BOB", "S0STAFF", "cy@example.com", FINANCE), "sre": ("dee",)},
    people={"dee": ("00uDee", "dee@example.com", "U04DEE")},
    auditors=("finance", "eve@example.com"),
    operators=("sre",),
)


def policy(*members, people=(), leads=("lead",), **approval):
    approval = {"role": "finance", "override_role": "leads", "quorum": 2, **approval}
    roles = {"finance": members, "leads": leads}
    return Policy(roles=roles, people=dict(people), approval=approval)


def ask(under, **request):
    return decide(under, action={"name": "refund"}, **request)


def approve(decision, name, *vouched):
    return answers.approve(decision, Person(name, "web", vouched=frozenset(vouched)), NOW)


def rejudged(decision, under):
    old = decision.requirements
    return decision, old, tightened(decision, old, ask(under).requirements, under)


@pytest.mark.parametrize(
    ("name", "vouched", "admitted"),
    [
        ("kim", ["group:Finance"], True),
        ("kim", ["Cy@example.com"], True),
        (FINANCE, [], False),
        ("kim", ["finance", "group:sales"], False),
        ("kim", ["group:<@ann>", "group:ann"], False),
        ("kim", ["<@ann>@example.com", "\N{FULLWIDTH LATIN SMALL LETTER C}y@example.com"], False),
    ],
)
def test_only_what_is_vouched_for_admits_someone_who_is_not_named(name, vouched, admitted):
    decision = ask(policy("ann", "cy@example.com", FINANCE))
    assert bool(approve(decision, name, *vouched).decision.votes) == admitted


def test_a_vote_is_known_by_each_name_that_came_with_it():
    decision = ask(policy("ann", "ann@example.com", FINANCE))
    voted = approve(decision, "ann", "ann@example.com", FINANCE, "group:chess").decision

    assert voted.votes[0].vouched == ("ann@example.com", FINANCE)
    assert "already approved" in approve(voted, "ANN@example.com").refusal
    assert approve(voted, "kim", FINANCE).decision.approved


def test_whoever_comes_through_a_group_is_still_known_by_people():
    decision = ask(policy("lou", FINANCE, people={"kim": ["kim@example.com", "k.lee"]}))
    voted = approve(decision, "kim@example.com", FINANCE).decision
    assert "already approved" in approve(voted, "k.lee", FINANCE).refusal


@pytest.mark.parametrize("principal", ["Kim <kim@example.com>", "00uKim"])
def test_a_vouched_name_bars_an_approval_of_ones_own_request(principal):
    decision = ask(policy(FINANCE), on_behalf_of=principal)
    done = approve(decision, "kim", FINANCE, "kim@example.com", subject_name("00uKim"))
    assert "on your behalf" in done.refusal


def test_a_name_that_is_only_claimed_keeps_someone_out_and_never_lets_them_in():
    claim, under = claim_to("Ann@example.com"), policy("ann", FINANCE, people=ANN)
    kim_first = approve(ask(under), "kim", FINANCE, claim).decision
    ann_first = approve(ask(under), "U01ANN").decision

    assert "not permitted" in approve(ask(under), "kim", claim).refusal
    assert "your behalf" in approve(ask(under, on_behalf_of="ann"), "kim", FINANCE, claim).refusal
    assert "already approved" in approve(kim_first, "U01ANN").refusal
    assert "already approved" in approve(ann_first, "kim", FINANCE, claim).refusal


def test_an_editor_is_known_by_each_name_that_came_with_the_edit():
    under = policy("kim@example.com", "lou", FINANCE, editor_may_approve=False)
    kim = Person("kim", "web", vouched=frozenset([FINANCE, "kim@example.com"]))
    first = decide(under, action={"name": "refund", "arguments": {"amount": 2}})
    edit = Action(name="refund", arguments={"amount": 1})
    changes = answers.modify(first, kim, NOW, action=edit).decision.changes
    edited = first.model_copy(update={"changes": changes})

    assert "You modified" in approve(edited, "kim@example.com").refusal
    assert not approve(edited, "lou").refusal


@pytest.mark.parametrize(("gone", "stands"), [(FINANCE, False), ("group:sales", True)])
def test_a_vote_stands_while_the_role_names_its_own_group(gone, stands):
    members = {"S0STAFF", FINANCE, "group:sales"}
    voted = approve(ask(policy(*members)), "kim", FINANCE).decision
    assert bool(list(standing_votes(*rejudged(voted, policy(*members - {gone}))))) == stands


@pytest.mark.parametrize("way_in", ["group:leads", "kim@example.com"])
def test_an_override_stands_while_the_role_keeps_every_way_in(way_in):
    kim = Person("kim", "web", vouched=frozenset([way_in]))
    decision = ask(policy("ann", leads=["lead", way_in]))
    decision = answers.override(decision, kim, NOW, reason="Urgent.").decision

    assert override_stands(*rejudged(decision, policy("ann", leads=[way_in])))
    assert not override_stands(*rejudged(decision, policy("ann", leads=["lead"])))


def test_a_role_of_one_group_can_meet_any_quorum():
    assert not is_out_of_reach(ask(policy(FINANCE)).requirements)


@pytest.mark.parametrize(
    ("subject", "email", "name"),
    [
        ("ann", None, "ann"),
        ("00uDee", None, "dee"),
        ("ann", "other@example.com", "ann"),
        ("dee", "other@example.com", "other@example.com"),
        ("ann", "dee@example.com", "dee"),
        ("123", "Dee@Example.com", "dee"),
        ("123", "new@example.com", "new@example.com"),
        ("123", None, "sso:123"),
        ("123", "ann", "sso:123"),
        ("123", "<@U02BOB>@example.com", "sso:123"),
    ],
)
def test_someone_is_named_by_subject_or_else_by_address(subject, email, name):
    assert DIRECTORY.name_for(subject, email) == name


def test_a_subject_passes_for_nobody_else():
    subjects = ["U02BOB", "u02bob", "U04DEE", "S0STAFF", FINANCE, "cy@example.com", "ANN", "Ann"]
    subjects += ["<@ann>", "ann ", "sre", "x" * 255, "x" * 254]
    names = [DIRECTORY.name_for(subject, None) for subject in subjects]

    assert {DIRECTORY.standing(Person(name, "web")) for name in names} == {Standing()}
    assert len(set(map(spelling, names))) == len(subjects)
    assert max(map(len, names)) <= 200


@pytest.mark.parametrize(
    ("name", "vouched", "standing"),
    [
        ("kim", [FINANCE], Standing(auditor=True, roles=("finance",))),
        ("eve@example.com", [], Standing(auditor=True)),
        ("U04DEE", [], Standing(auditor=True, operator=True, roles=("sre",))),
        ("finance", [], Standing()),
    ],
)
def test_auditors_and_operators_are_roles_or_members(name, vouched, standing):
    assert DIRECTORY.standing(Person(name, "web", vouched=frozenset(vouched))) == standing


CONFIG = """
roles: {finance: ['group:finance', ann@example.com], security: [U05SEC]}
policies: {refunds: {approval: {channel: C0MONEY, role: finance, quorum: 3}}}
"""


@pytest.mark.parametrize(
    ("more", "finding"),
    [
        ("auditors: [security, 'group:audit', eve@example.com, U06EVE]", None),
        ("operators: [security, Finanse]", "did you mean the role 'finance'"),
        ("operators: [security, sre]", "is no role"),
        ("auditors: [security, 'group:']", "names no group"),
        ("auditors: [security, 'groups:audit']", "group:NAME"),
        ("auditors: [security, a@example.com b@example.com]", "each address by itself"),
        ("auditors: [security]\npeople: {ann: ['group:finance']}", "no person's name"),
    ],
)
def test_slips_are_found_and_overseers_leave_the_fingerprint_alone(tmp_path, more, finding):
    path, before = tmp_path / "signoff.yaml", tmp_path / "before.yaml"
    path.write_text(CONFIG + more)
    before.write_text(CONFIG)

    found = [one.message for one in lint(path)]

    assert any(finding in message for message in found) if finding else not found
    same = len({load_policies(one)["refunds"].fingerprint for one in (path, before)}) == 1
    assert same == ("people" not in more)
