"""A policy that extends another is the same as one that is written out in full."""

import pickle
import sys

import jsonschema
import pytest
from pydantic import ValidationError

from signoff import Policy, load_policies
from signoff.errors import ConfigError
from signoff.policies.config import loader
from signoff.policies.config_schema import config_schema
from signoff.policies.lint import lint
from signoff.policies.texts import text_of
from signoff.schemas.config import Approval

ROLES = "roles: {staff: [U01ANN, U02BEN], lead: [U03LEE]}\npolicies:\n"
NEVER = {"name": "never", "when": 'action.name == "purge"', "deny": "Never."}


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def write(*lines):
        """They start on line 3."""
        (tmp_path / "signoff.yaml").write_text(ROLES + "".join(f"  {line}\n" for line in lines))
        return tmp_path / "signoff.yaml"

    return write


def errors(path):
    return [(f.line, f.key, f.message) for f in lint(path) if f.level == "error"]


def test_a_chain_gives_the_policy_that_is_written_out(write):
    a, b = (f"{{name: {name}, when: 'true', tier: 3}}" for name in "ab")
    x, y = (f"{{name: {name}, max: 1, window: 1h}}" for name in "xy")
    c, d = (f"{{name: {name}, require: 'true'}}" for name in "cd")
    first, second = "z: {get: 'https://a.example'}", "a: {get: 'https://a.example/{lookups.z}'}"
    path = write(
        f"p: {{extends: middle, rules: [{b}], mask: [pin, iban], lookups: {{{second}}},",
        f"  default_tier: 3, checks: {{required_arguments: {{t: [n]}}, custom: [{d}]}}}}",
        f"middle: {{extend: base, approval: {{quorum: 2}}, limits: [{y}]}}",
        f"base: {{rules: [{a}], mask: [pin], default_tier: 1, limits: [{x}], lookups: {{{first}}},",
        "  approval: {role: staff, timeout: 1h}, max_rounds: 2,",
        f"  checks: {{quality: true, required_arguments: {{t: [m]}}, custom: [{c}]}}}}",
    )
    built = pickle.loads(pickle.dumps(loader(path)))()
    whole = load_policies(
        write(
            f"p: {{rules: [{a}, {b}], mask: [pin, iban], limits: [{x}, {y}], max_rounds: 2,",
            f"  lookups: {{{first}, {second}}}, approval: {{role: staff, timeout: 1h, quorum: 2}},",
            f"  checks: {{quality: true, required_arguments: {{t: [m, n]}}, custom: [{c}, {d}]}}}}",
        )
    )["p"]
    assert (built["p"].fingerprint, text_of(built["p"])) == (whole.fingerprint, text_of(whole))
    assert (len(built["base"].rules), built["base"].approval.quorum) == (1, 1)


@pytest.mark.parametrize(
    "part",
    [
        "rules: [{name: n, when: 'true', deny: Never.}]",
        "limits: [{name: n, max: 1, window: 1h}]",
        "lookups: {n: {get: 'https://a.example'}}",
    ],
)
def test_an_heir_cannot_replace_what_its_base_named(write, part):
    path = write(f"base: {{{part}}}", "middle: {extend: base}", f"p: {{extend: middle, {part}}}")
    with pytest.raises(ConfigError, match=r"line 5: policies\.p\..* 'n', which cannot be replaced"):
        load_policies(path)


@pytest.mark.parametrize(
    ("extend", "said"),
    [
        ("extend: bsae", "did you mean 'base'?"),
        ("extend: p", "'p' extends 'p', which is a circle"),
        ("extend: [base]", "one policy"),
        ("extend: ", "has no value"),
        ("extend: base, extends: base", "not both"),
        ("extnd: base", "did you mean 'extend'?"),
    ],
)
def test_a_bad_base_is_reported_once(write, extend, said):
    [(line, _, message)] = errors(write("base: {}", "q: {extend: p}", f"p: {{{extend}}}"))
    assert line == 5
    assert said in message


def test_a_circle_is_reported_once(write):
    [(_, _, message)] = errors(write("a: {extend: b}", "b: {extend: c}", "c: {extend: a}"))
    assert "'c' extends 'a' extends 'b' extends 'c'" in message


@pytest.mark.parametrize(
    "wrong",
    [
        "rules: [{name: a, when: 'true', tier: 9}]",
        "rules: [{name: a, when: 'amount > 1', tier: 3}]",
        "rules: [{name: a, when: 'has(lookups.x)', tier: 3}]",
        "approval: {role: staf}",
        "approval: {role: staff, quorum: 3}",
        "approval: {escalate_after: 1m}",
        "model: ",
        "colour: red",
    ],
)
def test_a_mistake_in_a_base_is_reported_once_at_its_own_line(write, wrong):
    own = "rules: [{name: b, when: 'true', tier: 3}], approval: {timeout: 1h}"
    own += ", lookups: {y: {get: 'https://a.example'}}"
    path = write(f"p: {{extend: base, {own}}}", "q: {extend: p}", f"base: {{{wrong}}}")
    [(line, key, _)] = errors(path)
    assert (line, key.split(".")[1]) == (5, "base")


def test_a_mistake_in_an_heir_has_the_place_that_it_has_in_the_file(write):
    path = write(
        "base: {rules: [{name: a, when: 'true', tier: 3}], approval: {role: staff, quorum: 2}}",
        "p:",
        "  extend: base",
        "  approval: {role: lead}",
        "  rules:",
        "    - {name: b, when: 'len(agent) > 1', tier: 3}",
        "    - {name: c, when: 'true', tier: 3}",
        "q: {extend: p}",
    )
    quorum, rule = errors(path)
    assert quorum[:2] == (3, "policies.base.approval.quorum")
    assert quorum[2].startswith("as 'p' inherits it: needs 2 approvals from 'lead'")
    assert rule[:2] == (8, "policies.p.rules[0].when")


def test_a_base_may_leave_the_role_to_its_heirs(write):
    named = "{extend: base, approval: {role: staff, override_role: lead}}"
    found = lint(write("base: {}", f"p: {named}", "q: {extend: base}"))
    assert [finding.key for finding in found] == ["policies.q.approval"]


def test_in_python_the_base_is_a_policy():
    roles = {"staff": ["ann", "ben"]}
    base = Policy(name="base", rules=[NEVER], roles=roles, approval={"role": "staff"})
    small = {"name": "small", "when": "true", "tier": 1}
    heir = Policy(extend=base, rules=[small], approval=Approval(quorum=2))
    whole = Policy(rules=[NEVER, small], roles=roles, approval={"role": "staff", "quorum": 2})
    assert heir.fingerprint == whole.fingerprint
    with pytest.raises(ValidationError, match="cannot be replaced"):
        Policy(extend=base, rules=[small | {"name": "never"}])
    with pytest.raises(ValidationError, match="takes a Policy"):
        Policy(extend="base")


def test_the_schema_knows_both_spellings():
    policies = {"a": {}, "b": {"extend": "a"}, "c": {"extends": "b"}}
    jsonschema.validate({"policies": policies}, config_schema())
