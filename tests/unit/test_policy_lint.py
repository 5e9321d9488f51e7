"""`policy check` finds what workers refuse, and what they would start with and regret."""

import json
import re
import sys

import jsonschema
import pytest
from ruamel.yaml import YAML

from signoff import load_policies
from signoff.policies.config_schema import config_schema
from signoff.policies.lint import lint
from signoff.policies.texts import text_of
from tests.support.stack import ROOT

STARTER = ROOT / "signoff/cli/files/signoff.yaml"


@pytest.fixture
def check(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def check(*keys, roles="{finance: [ann, ben]}", people="{}"):
        """The policy's keys start on line 5."""
        lines = [f"roles: {roles}", f"people: {people}", "policies:", "  p:"]
        check.path.write_text("\n".join(lines + [f"    {key}" for key in keys]))
        return lint(check.path)

    check.path = tmp_path / "signoff.yaml"
    return check


def places(findings):
    return [(f.level, f.line, f.key.removeprefix("policies.p.")) for f in findings]


def test_the_starter_configuration_has_no_findings():
    assert lint(STARTER) == []


def test_an_empty_role_is_an_error_though_workers_accept_it(check):
    found = check("approval: {role: finance, quorum: 2}", roles="{finance: []}")
    assert places(found) == [("error", 5, "approval.role")]
    assert load_policies(check.path)


@pytest.mark.parametrize(
    ("members", "people", "reachable"),
    [
        ("[ann, ben]", "{}", True),
        ("[ann, ANN]", "{}", False),
        ("[ann, U01ANN]", "{ann: [U01ANN]}", False),
        ("[S01GROUP]", "{}", True),
    ],
)
def test_a_quorum_is_held_against_distinct_people(check, members, people, reachable):
    roles = f"{{finance: {members}}}"
    found = check("approval: {role: finance, quorum: 2}", roles=roles, people=people)
    assert places(found) == ([] if reachable else [("error", 5, "approval.quorum")])


@pytest.mark.parametrize(("more", "role"), [("", "finance"), (", role: legal", "legal")])
def test_a_rules_quorum_is_held_against_the_role_that_it_asks(check, more, role):
    found = check(
        "approval: {role: finance, override_role: legal}",
        f"rules: [{{name: r, when: 'true', quorum: 3{more}}}]",
        roles="{finance: [ann, ben], legal: [lee]}",
    )
    assert places(found) == [("error", 6, "rules[0].quorum")]
    assert f"3 approvals from '{role}'" in found[0].message


def test_a_quorum_that_an_edit_carries_into_tier_4_is_a_warning(check):
    keys = ("approval: {role: finance, quorum: 2}", "escalation: {role: directors}")
    roles = "{finance: [ann, ben], directors: [dee]}"
    assert places(check(*keys, roles=roles)) == [("warning", 5, "approval.quorum")]
    assert len(check(*keys, "max_rounds: 1", roles=roles)) == 1, "a claim still takes it there"


@pytest.mark.parametrize(
    ("when", "fix"),
    [
        ('agent.startswith("a")', "did you mean 'startsWith'?"),
        ("len(agent) > 1", "no function 'len'"),
        ('contains(agent, "a")', "write x.contains"),
        ("facts.items.exists(i, i.name.lower() == agent)", "no function 'lower'"),
        ("facts.a.sum(x, x.price) > 1", "list.map(x, x.amount).sum()"),
        ("sum(facts.a, facts.b) > 1", "sum takes one list"),
        ("facts.a.summ() > 1", "did you mean 'sum'?"),
        ("sum(facts.a) > facts.b.map(x, x.price).sum()", None),
        ("agent.int() > 1", "write int(x)"),
        ("agent.startsWith(1)", "cannot be applied"),
        ("facts.a.all(x, x > 0) && x > 0", "unknown variable 'x'"),
        ('timestamp(facts.at).getHours("Europe/Olso") > 1', "no time zone"),
        (r'agent.matches("\brm\b")', "backspace"),
        (r'matches(agent, "\x08rm")', "backspace"),
        (r'agent.matches("\b" + facts.word)', "backspace"),
        (r'["ls", "\brm"].exists(p, agent.matches(p))', "backspace"),
        (r'cel.bind(p, "\brm", agent.matches(p))', "backspace"),
        ('agent.matches("(rm")', "not a valid regular"),
        ('agent.matches("(r" + "m")', "not a valid regular"),
        ('agent.matches("rm(?! -i)")', "not a valid regular"),
        ('["ls", "*rm"].exists(p, agent.matches(p))', "not a valid regular"),
        (r'agent.matches(r"\brm\b") && !agent.contains("\b") || agent.matches(facts.p)', None),
        ('agent.matches("(" + facts.word + ")") && agent.matches("(?x) a")', None),
        ("size(agent) > 1.5 && size(agent) * 1.5 == 3 && facts.a.existsOne(x, x > 1)", None),
        ('math.abs(facts.?n.orValue(1)) > timestamp(facts.at).getHours("Europe/Oslo")', None),
        ('agent.startsWith("a") && agent.endsWith("b") || agent.matches("len(x)")', None),
        ("has(facts.a) && facts.a.all(x, x in (facts.b)) && size(agent) == agent.size()", None),
        ('timestamp(facts.at).getHours() < int(double(facts.n)) && duration("1h") != null', None),
        ('type(agent) == string && string(uint(1)) != "" && bytes(agent) != dyn(1)', None),
    ],
)
def test_only_a_call_that_can_never_work_is_an_error(check, when, fix):
    found = check("approval: {role: finance}", f"rules: [{{name: r, when: '{when}', tier: 3}}]")
    assert places(found) == ([("error", 6, "rules[0].when")] if fix else [])
    assert all(fix in finding.message for finding in found)


@pytest.mark.parametrize(
    ("keys", "asks_nobody"),
    [
        (["default_tier: 3"], True),
        (["default_tier: 1"], False),
        (["default_tier: 1", "checks: {quality: true}"], True),
        (["default_tier: 1", "rules: [{name: r, when: 'true', deny: Never.}]"], False),
        (["default_tier: 1", "rules: [{name: r, when: 'true', tier: 4}]"], True),
    ],
)
def test_a_policy_that_can_ask_should_name_a_role(check, keys, asks_nobody):
    assert places(check(*keys, roles="{}")) == [("warning", 4, "approval")] * asks_nobody


def test_every_mistake_is_reported_once_and_in_order(check):
    found = check(
        "rules:",
        "  - {name: a, when: 'amount > 1', tier: 3}",
        "  - {name: b, when: 'action.name ==', role: finanse}",
        "limits: [{name: c, when: 'len(agent) > 1', max: 1, window: 1h}]",
    )
    assert places(found) == [
        ("warning", 1, "roles.finance"),
        ("error", 6, "rules[0].when"),
        ("error", 7, "rules[1].when"),
        ("error", 7, "rules[1].role"),
        ("error", 8, "limits[0].when"),
    ]


def test_a_backspace_that_yaml_made_is_reported(check):
    rules = r"""rules: [{name: r, when: "agent.matches(r'\brm\b')", tier: 3}]"""
    [found] = check("approval: {role: finance}", rules)
    assert "backspace" in found.message


@pytest.mark.parametrize("word", ["no", "No", "OFF", "n", "yes", "on", "'false'", "none", "' '"])
def test_a_reason_that_reads_as_a_switch_is_an_error(check, word):
    def found(deny):
        return check("approval: {role: finance}", f"rules: [{{name: r, when: 'true', {deny}}}]")

    assert places(found(f"deny: {word}")) == [("error", 6, "rules[0].deny")]
    assert found("deny: No refunds") == []


@pytest.mark.parametrize(
    ("member", "people", "sound"),
    [
        ("ann@example.com", "{}", True),
        ("'@ann'", "{}", False),
        ("ursula", "{}", False),
        ("WENDY", "{}", False),
        ("u1@example.com", "{}", True),
        ("ann", "{ann: [ann@example.com]}", True),
        ("U01ANN", "{}", True),
        ("'<@W01ANN|ann>'", "{}", True),
        ("S01GROUP", "{}", True),
        ("'@Ann'", "{ann: [U01ANN]}", True),
        ("ann@example.com", "{ann: [ann@example.com, U01ANN]}", True),
        ("ann", "{U01ANN: [ann]}", True),
    ],
)
def test_a_member_whom_no_click_can_match_is_a_warning(check, member, people, sound):
    given = {"roles": f"{{finance: [{member}]}}", "people": people}
    expected = [] if sound else [("warning", 1, "roles.finance[0]")]
    assert places(check("approval: {role: finance, channel: C01}", **given)) == expected
    inherited = ("approval: {channel: C01}", "default_tier: 1", "escalation: {role: finance}")
    assert places(check(*inherited, **given)) == expected
    assert check("approval: {role: finance}", **given) == []


def test_every_wrong_value_is_reported(check):
    found = check("default_tier: 9", "model:", "approval: {timeout: 5}")
    assert [finding.line for finding in found] == [5, 6, 7]


@pytest.mark.parametrize(
    ("key", "fix"),
    [("chooser:\xa0llm", "no-break space"), ('default_tier: "3"', "without quotes")],
)
def test_text_pasted_from_elsewhere_is_told_what_to_change(check, key, fix):
    [found] = check(key, "instructions: Be kind.")
    assert found.line == 5
    assert fix in found.message


def test_the_published_schema_is_current_and_describes_every_key():
    schema = config_schema()
    published = json.loads((ROOT / "docs/signoff.schema.json").read_text())
    assert published == schema, "run: signoff policy schema > docs/signoff.schema.json"
    for model in (schema, *schema["$defs"].values()):
        assert [key for key, part in model["properties"].items() if "description" not in part] == []


def test_the_schema_accepts_the_starter_and_every_configuration_in_the_docs():
    validator = jsonschema.Draft202012Validator(config_schema())
    validator.check_schema(validator.schema)
    texts = [STARTER.read_text()]
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        texts += re.findall(r"^```yaml\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    assert len(texts) > 3
    for data in map(YAML(typ="safe").load, texts):
        validator.validate(data if "policies" in data else {"policies": {"p": data}})
    validator.validate({"x-base": [], "policies": {"p": {"approval": {"timeout": "1h30m"}}}})
    for wrong in ({"defualt_tier": 1}, {"model": None}, {"approval": {"timeout": "soon"}}):
        assert not validator.is_valid({"policies": {"p": wrong}})


def test_a_shadow_rule_asks_nobody(check):
    keys = ("default_tier: 1", "rules: [{name: r, when: 'true', %s, shadow: true}]")
    assert check(keys[0], keys[1] % "tier: 3", roles="{}") == []
    assert check(keys[0], keys[1] % "role: finance, quorum: 3, channel: C01") == []
    assert check(keys[0], keys[1] % "role: finance", roles="{finance: []}") == []


@pytest.mark.parametrize(
    ("key", "asks"),
    [
        ("rules: [{name: r, when: 'true', tier: 1, sample: 0.05}]", True),
        ("rules: [{name: r, when: 'true', tier: 1, sample: 0}]", False),
        ("lookups: {a: {get: 'https://a.example', critical: [x]}}", True),
        ("lookups: {a: {get: 'https://a.example'}}", False),
    ],
)
def test_a_sample_or_a_critical_lookup_needs_a_role(check, key, asks):
    assert places(check("default_tier: 1", key, roles="{}")) == [("warning", 4, "approval")] * asks


@pytest.mark.parametrize(
    ("effect", "members"),
    [
        ("tier: 3", ["finance"]),
        ("tier: 1, sample: 0.1", ["finance"]),
        ("role: legal", ["finance", "legal"]),
        ("tier: 4", ["legal"]),
        ("tier: 2", []),
    ],
)
def test_whoever_a_rule_asks_in_its_own_channel_needs_a_slack_id(check, effect, members):
    found = check(
        "approval: {role: finance}",
        "escalation: {role: legal}",
        f"rules: [{{name: r, when: 'true', channel: C01, {effect}}}]",
        roles="{finance: [ann], legal: [lee]}",
    )
    assert [finding.key for finding in found] == [f"roles.{role}[0]" for role in members]


@pytest.mark.parametrize(
    ("url", "headers", "key"),
    [
        ("/a", "Authorization: Bearer hunter2hunter2", "headers.Authorization"),
        ("/a", "X-Api-Key: hunter2hunter2", "headers.X-Api-Key"),
        ("/a?id={agent}&api_key=hunter2hunter2", "", "get"),
        ("/a?key=hunter2", "", "get"),
        ("/hooks/hunter20123456789abcdefgh/{agent}", "", "get"),
        ("/a", "Authorization: 'Basic ${USER}:hunter2'", "headers.Authorization"),
        ("/bookings-v2-by-customer?passengers=2&keyword=a&author=b", "X-Signoff-Team: c", None),
        ("/a?api_key=${KEY}&token={facts.?token.orValue(1)}&v=2", "Accept: text/json", None),
        ("/tokens/{facts.token}", "Authorization: 'Bearer ${TOKEN}'", None),
    ],
)
def test_a_secret_that_is_written_into_a_lookup_is_a_warning(check, url, headers, key):
    lookups = f"lookups: {{a: {{get: 'https://a.example{url}', headers: {{{headers}}}}}}}"
    found = check("approval: {role: finance}", lookups)
    assert places(found) == ([("warning", 6, f"lookups.a.{key}")] if key else [])
    assert "hunter2" not in str(found)
    assert ("[masked]" in text_of(load_policies(check.path)["p"])) == bool(key)
