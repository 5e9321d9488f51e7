"""A mistake in signoff.yaml is reported with the file, the line, the key and the fix."""

import sys
from datetime import timedelta

import pytest

from signoff.errors import ConfigError
from signoff.policies.config import load_policies
from tests.support.deciding import decide

START = """\
roles:
  finance: [U01ALICE]
policies:
  refunds:
    rules:
      - name: large
"""
GOOD = START + "        when: action.arguments.amount > 100\n        tier: 3\n"


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def load(text):
        path = tmp_path / "signoff.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_policies(path)

    return load


def complaint(load, text):
    with pytest.raises(ConfigError) as caught:
        load(text)
    return str(caught.value)


@pytest.mark.parametrize(
    ("line", "key", "fix"),
    [
        ("    defualt_tier: 1", "policies.refunds.defualt_tier", "did you mean 'default_tier'?"),
        ("    default_tier: 5", "default_tier", "less than or equal to 4"),
        ("    default_tier: true", "default_tier", "integer"),
        ("    approval: {timeout: 300}", "approval.timeout", "such as 30s, 5m"),
        ("    approval: {role: finanse}", "approval.role", "did you mean 'finance'?"),
        ("    model: #claude", "model", "starts with # needs quotes"),
        ("    model: 5", "model", "put it in quotes"),
        ("    chooser: frist", "chooser", "must be llm, first, random"),
        ("    chooser: {random: true}", "chooser", "{random: SEED}"),
        ("    chooser: no_such_module:pick", "chooser", "put it beside the configuration"),
        ("    chooser: datetime:date", "chooser", "name an instance"),
        ("        deny:", "rules[0].deny", "give it one or remove it"),
        ("        risk: {impact: huge}", "risk.impact", "'low', 'medium' or 'high'"),
        ("        tier: 1", "tier", "keep one"),
        ("\tchooser: first", "chooser", "spaces, not tabs"),
        ("   chooser: first", "chooser", "indent it like"),
        ("    mask: [a, b", "mask", "close the bracket"),
        ("    instructions: 'Be kind", "instructions", "close the quote"),
    ],
)
def test_a_mistake_is_pointed_at(load, line, key, fix):
    message = complaint(load, f"{GOOD}{line}\n\n\n")
    assert "signoff.yaml, line 9: " in message
    assert f"{key}: " in message
    assert fix in message


@pytest.mark.parametrize(
    ("when", "fix"),
    [
        ("action.name = 'a'", "write it like"),
        ("amount > 100", "known: action, facts, entity_states, agent"),
        ("action.name == refund", "text goes in quotes"),
        ("action.args.amount > 100", "did you mean 'arguments'?"),
        ("true", "put it in quotes"),
        ("!has(facts.x)", "single quotes"),
        ('! (action.name == "read")', "single quotes"),
        ('!(action.name == "read")', "single quotes"),
        ('!action.name.contains("read")', "single quotes"),
        ("! 'facts.ok'", "single quotes"),
        ("&anchor ! facts.ok", "single quotes"),
        ("!!facts.ok || facts.other", "single quotes"),
        ("+".join("1" * 40), "nested too deeply"),
        ('"a" == action.name', "single quotes"),
    ],
)
def test_a_rule_that_can_never_work_is_refused_at_start_up(load, when, fix):
    message = complaint(load, f"{START}        when: {when}\n        tier: 3\n")
    assert "signoff.yaml, line 7: " in message
    assert "when: " in message
    assert fix in message


@pytest.mark.parametrize(
    "when",
    [
        'action.name == "action.undo"',
        "facts.action.kind == 1",
        "facts.log.exists(action, action.kind == 1)",
        "type(action.arguments.amount) == int",
        "size(agent) > 1.5 && ! facts.ok",
        "facts.a.all(x, x > 0) && x > 0",
    ],
)
def test_an_unusual_rule_is_not_mistaken_for_a_typo(load, when):
    assert load(f"{START}        when: {when}\n        tier: 3\n")["refunds"].rules[0].when == when


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_is_read_and_keeps_its_line_numbers(load, encoding):
    def saved(text):
        return text.replace("\n", "\r\n").encode(encoding)

    assert load(saved(GOOD))["refunds"].fingerprint == load(GOOD)["refunds"].fingerprint
    assert "line 9: policies.refunds.x" in complaint(load, saved(GOOD + "    x: 1\n"))


def test_a_file_in_another_encoding_says_how_to_save_it(load):
    message = complaint(load, f"{GOOD}    instructions: café au lait\n".encode("latin-1"))
    assert "line 9" in message
    assert "UTF-8" in message


@pytest.mark.parametrize("text", ["", "hello", "policies: {}", "a: !!bool x", "a: &a [*a]"])
def test_a_file_that_is_no_configuration_is_refused_by_name(load, text):
    assert "signoff.yaml" in complaint(load, text)


def test_a_missing_file_says_how_to_get_one(tmp_path):
    with pytest.raises(ConfigError, match="signoff init"):
        load_policies(tmp_path / "signoff.yaml")


def test_a_duplicate_key_is_reported_without_its_values(load):
    assert "hunter" not in complaint(load, GOOD + "    model: hunter2\n    model: hunter3\n")


def test_policies_can_share_settings_through_anchors(load):
    policies = load(
        "policies:\n  a: &base {approval: {timeout: 2h}}\n  b: {<<: *base, default_tier: 1}\n"
    )
    assert policies["b"].approval.timeout == timedelta(hours=2)
    statuses = [decide(policy, action={"name": "pay"}).status for policy in policies.values()]
    assert statuses == ["waiting", "approved"]


@pytest.mark.parametrize(
    "policy",
    [
        "{<<: {default_tier: 1}, rules: [], rules: []}",
        "{rules: [], 'rules': [], <<: {default_tier: 1}}",
        "{<<: {default_tier: 4, default_tier: 1}}",
        "{<<: [{model: a}, {default_tier: 4, default_tier: 1}]}",
        "{<<: {default_tier: 4}, <<: {default_tier: 1}}",
        "{rules: [{<<: {name: r}, when: 'true', tier: 4, tier: 1}]}",
    ],
)
def test_a_repeated_key_is_refused_beside_a_merge_and_inside_one(load, policy):
    message = complaint(load, f"policies:\n  p: {policy}\n")
    assert "line 2" in message
    assert "duplicate key" in message


def test_x_keys_hold_anchors_whose_keys_can_be_overridden(load):
    policy = load(
        "x-empty:\n"
        "x-base: &base {default_tier: 4, claim_within: 1 hour}\n"
        "x-more: &more {<<: *base, default_tier: 2, approval: {timeout: 1h30m}}\n"
        "policies: {x-p: {<<: *more, default_tier: 1, model: !!str 5, instructions: Hi!}}\n"
    )["x-p"]
    assert (policy.default_tier, policy.model) == (1, "5")
    assert policy.claim_within == timedelta(hours=1)
    assert policy.approval.timeout == timedelta(minutes=90)
    assert "unknown key" in complaint(load, "policies: {p: {x-note: a}}")
