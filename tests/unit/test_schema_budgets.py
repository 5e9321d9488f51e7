"""No legal schema or argument costs more than its budget, and what real tools bring still works."""

import json
import sys
import tracemalloc
import weakref

import pytest
import regex
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from signoff import Action, ActionSpace, Option, Policy
from signoff.errors import InvalidAction, InvalidRequest
from signoff.llm.reply_schema import reply_schema
from signoff.schemas import base, parameters, patterns
from signoff.schemas.record import Record
from signoff.schemas.request import admit
from signoff.schemas.validator import Validator
from signoff.schemas.values import decode, parse
from tests.support.deciding import decide, requiring

SLOW_NAME = "billing_address_secondary_street_line2"
SNAKE = "^([a-z]+_?)*$"
ALLOW = Policy(name="p", default_tier=1, chooser="first")


def check(schema, arguments):
    space = ActionSpace(options=[Option(name="act", parameters=schema)])
    return space.check(Action(name="act", arguments=arguments))


def peak(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def doubling(keyword, last, **rest):
    chain = {f"d{n}": {keyword: [{"$ref": f"#/$defs/d{n + 1}"}] * 2, **rest} for n in range(40)}
    return {"$ref": "#/$defs/d0", "$defs": {**chain, "d40": last}, "type": "object"}


@pytest.mark.parametrize(
    ("schema", "problem"),
    [
        ({"patternProperties": {SNAKE: {}}, "unevaluatedProperties": False}, "not a known"),
        ({"patternProperties": {SNAKE: {}}, "additionalProperties": False}, "not a known"),
        ({"allOf": [{"patternProperties": {SNAKE: {}}}], "unevaluatedProperties": False}, "known"),
        ({"propertyNames": {"pattern": SNAKE}}, "must match"),
        ({"additionalProperties": {"pattern": r"^(\w|\w\w|\w)+!$"}}, "must match"),
        (doubling("allOf", {"required": ["a"]}), "a is required"),
        (doubling("anyOf", {"required": ["a"]}), "must satisfy the schema's anyOf"),
        (doubling("anyOf", {}, unevaluatedProperties=False), "not a known|anyOf"),
    ],
)
def test_what_would_take_a_naive_check_years_gets_its_true_verdict(schema, problem):
    with pytest.raises(InvalidAction, match=problem):
        check(schema, {SLOW_NAME: SLOW_NAME * 2})


def test_a_part_that_is_reached_in_a_trillion_ways_is_judged_once():
    assert check(doubling("allOf", {"properties": {"a": {"default": 1}}}), {"b": None})


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"$ref": "#"}, "a \\$ref leads to itself"),
        ({"propertyNames": {"pattern": "^(?=a)(a|a)+$"}}, "a pattern takes too long"),
        (
            {"patternProperties": {r"^(a|a)+\1$": {}}, "unevaluatedProperties": False},
            "a pattern takes too long",
        ),
        ({"not": {"propertyNames": {"pattern": "^(?=a)(a|a)+$"}}}, "a pattern takes too long"),
        (requiring(x={"items": {"allOf": [{"minimum": 0}] * 5_000}}), "it takes too long"),
    ],
)
def test_a_check_past_its_budget_refuses_the_action_with_the_cause(schema, cause, monkeypatch):
    monkeypatch.setattr(parameters, "MAX_CHECK_SECONDS", 0.2)
    with pytest.raises(InvalidAction, match=f"cannot be applied: {cause}"):
        check(schema, {"a" * 50 + "!": 1, "x": list(range(20_000))})


@pytest.mark.parametrize(
    "pattern",
    [
        "^([0-9a-f]{2048}){1000}$",
        "(?=a)" + "(?:" * 30 + "a" + ")+" * 30,
        "(((){1000}){1000}){1000}",
        "(a{2000})(?#){2000}",
        "(a{2000})(?i){2000}",
        "(?x)(a{2000}) {2000}",
        "(?x)#[\na{ 4000000 }",
        r"(?fi)[\x00-\uffff]{9000}",
        "(?=a)" + "ab|" * 10_000,
    ],
    ids=lambda pattern: pattern[:30],
)
def test_a_pattern_too_large_to_compile_blocks_its_tool_and_says_why(pattern):
    tools = [{"name": "big", "parameters": requiring(x={"pattern": pattern})}, {"name": "other"}]
    decision = decide(ALLOW, options=tools)
    assert decision.action.name == "other"
    assert "at most" in decision.blocked[0].reason


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        (r"^(?![\.\-])([-a-z0-9\.])+([a-z0-9])$", "a.b", ".ab"),
        (r"^(['\"]).*\1$", "'a'", "'a\""),
        (r"^[0-9a-f]{2048}$", "f" * 2048, "f" * 2047),
        (r"^[A-Za-z0-9+/]*={0,2}$", "QUJD" * 200_000, "QUJD" * 200_000 + "!"),
        (r"^\w+\s\d$", "blåbær ٣", "blåbær!"),
        (r"(?x) ^ (\d{3} -)+ \d{4} $  # a telephone number", "555-0100", "555"),
    ],
    ids=lambda text: text[:20],
)
def test_the_patterns_that_real_tools_bring_keep_their_meaning(pattern, good, bad):
    assert check(requiring(x={"pattern": pattern}), {"x": good})
    with pytest.raises(InvalidAction, match="x must match"):
        check(requiring(x={"pattern": pattern}), {"x": bad})


PIECES = r"a A é . ^ * + ? | ( ) [^a] [\w-.] \d \w \s \b {2} {,2} \xe9 \u00e9 (?i) (?m) \Z".split()  # noqa: SIM905


@settings(max_examples=300)
@given(
    st.lists(st.sampled_from(PIECES), max_size=5).map("".join), st.text("aAéÉ1٣ \n\v", max_size=4)
)
def test_a_pattern_means_the_same_whichever_engine_runs_it(pattern, text):
    if not patterns.flaw(pattern):
        assert patterns.matches(pattern, text) is bool(regex.search(pattern, text))


@pytest.mark.parametrize(
    "pattern",
    ["a" * 19_000 + "(?=b)", "[" + "".join(chr(0x400 + 2 * n) for n in range(9_000)) + "](?=b)"],
    ids=["literal", "set"],
)
def test_a_scan_that_no_time_out_would_stop_is_not_begun(pattern):
    with pytest.raises(InvalidAction, match="a pattern takes too long"):
        check(requiring(x={"pattern": pattern}), {"x": "a" * 900_000})


@pytest.mark.parametrize(("members", "length"), [(3_000, 500_000), (100, 5_000)])
def test_one_large_default_is_not_copied_for_every_argument(members, length):
    links = {f"m{n}": {"$ref": "#/$defs/a"} for n in range(members)}
    schema = {"properties": links, "$defs": {"a": {"default": "x" * length}}}
    assert Option(name="act", parameters=schema).fill() is None


def test_compiled_patterns_are_not_hoarded():
    compiled = [weakref.ref(patterns._backtracking(f"[0-9a-f]{{{5_000 + n}}}")) for n in range(12)]
    assert 0 < sum(sys.getsizeof(kept()) for kept in compiled if kept()) < 8_000_000


def test_long_lists_are_not_compared_item_by_item():
    same_hash = [n * (2**61 - 1) for n in range(20_000)]
    schema = requiring(
        x={"uniqueItems": True, "items": {"enum": same_hash}}, y={"uniqueItems": True}
    )
    assert check(schema, {"x": same_hash, "y": [{"n": n} for n in range(5_000)]})


def test_a_number_with_many_digits_is_judged_exactly():
    schema = requiring(x={"multipleOf": parse("1e-300")})
    assert check(schema, {"x": parse("1e299")})
    with pytest.raises(InvalidAction, match="must be a multiple"):
        check(schema, {"x": parse("1." + "0" * 100_000 + "1")})


def test_references_that_would_be_copied_without_end_block_their_tool():
    members = {f"m{n}": {"$ref": "#/$defs/a"} for n in range(3_000)}
    schema = {"properties": members, "$defs": {"a": {"enum": list(range(3_000))}}}
    assert "its references stand for over" in parameters.flaw(schema)


def test_a_list_that_references_repeat_is_not_written_out_for_the_model():
    links = [{"$ref": f"#/$defs/d{n + 1}"} for n in range(8)]
    defs = {f"d{n}": requiring(a=link, b=link) for n, link in enumerate(links)}
    schema = {"$ref": "#/$defs/d0", "$defs": {**defs, "d8": {"enum": list(range(20_000))}}}
    assert not parameters.flaw(schema)
    assert reply_schema({"act": schema}) is None


def test_tools_that_there_is_no_time_to_read_are_blocked_the_longest_first(monkeypatch):
    monkeypatch.setattr(parameters, "MAX_READ_SECONDS", 0.05)
    slow = requiring(**{f"m{n}": {"pattern": f"(?=a){n}" + "[a-z]b+" * 100} for n in range(500)})
    tools = [{"name": "slow", "parameters": slow}, {"name": "quick", "parameters": requiring()}]
    decision = decide(ALLOW, options=tools)
    assert decision.action.name == "quick"
    assert "s to read" in decision.blocked[0].reason


def test_a_list_of_tools_is_read_once_and_not_when_a_record_is_loaded(monkeypatch):
    tools = [{"name": f"t{n}", "parameters": requiring(**{f"once{n}": {}})} for n in range(50)]
    first = decide(ALLOW, options=tools, action={"name": "t0", "arguments": {"once0": 1}})
    stored = Record(format=1, version=1, decision=first).stored()
    monkeypatch.setattr(parameters, "_translate", None)
    assert decide(ALLOW, options=tools, action={"name": "t1", "arguments": {"once1": 1}}).approved
    monkeypatch.setattr(base, "plain", None)
    assert Record.read(decode(stored)).decision == first


def test_a_stored_record_opens_though_its_schema_is_over_a_budget():
    data = decode(
        Record(format=1, version=1, decision=decide(ALLOW, options=[{"name": "t"}])).stored()
    )
    schema = requiring(x={"pattern": "^([0-9a-f]{2048}){1000}$"})
    data["decision"]["request"]["options"][0]["parameters"] = schema
    assert Record.read(data).decision.request.options[0].parameters == schema


@pytest.mark.parametrize(
    "fields",
    [
        {"action_space": {"blocked": [{}] * 100_000}},
        {"action_space": {"verdicts": [1] * 100_000}},
        {"options": [{"type": "namespace", "name": "n" * 100_000, "tools": [{"name": "t"}] * 900}]},
    ],
)
def test_a_request_full_of_mistakes_is_refused_at_the_first(fields):
    def refuse():
        with pytest.raises(InvalidRequest):
            admit({"policy": "p", **fields})

    assert peak(refuse) < 10_000_000


def schemas(inner):
    some, names = st.lists(inner, min_size=1, max_size=2), st.sampled_from("ab")
    keywords = {
        "type": st.sampled_from(["object", "array", "string", "integer"]),
        "enum": st.lists(VALUES, max_size=2),
        "const": VALUES,
        "required": st.lists(names, unique=True),
        "uniqueItems": st.booleans(),
        "dependentRequired": st.just({"a": ["b"]}),
        "patternProperties": st.dictionaries(st.just("^a"), inner),
        **dict.fromkeys(("properties", "dependentSchemas"), st.dictionaries(names, inner)),
        **dict.fromkeys(("minimum", "maxLength", "minItems", "maxContains"), st.integers(0, 2)),
        **dict.fromkeys(("items", "contains", "additionalProperties", "propertyNames"), inner),
        **dict.fromkeys(("not", "if", "then", "unevaluatedItems", "unevaluatedProperties"), inner),
        **dict.fromkeys(("anyOf", "oneOf", "allOf", "prefixItems"), some),
    }
    pairs = st.one_of(st.tuples(st.just(key), value) for key, value in keywords.items())
    return st.lists(pairs, min_size=1, max_size=4).map(dict)


VALUES = st.recursive(
    st.sampled_from([None, True, 0, 1, 1.0, 2.5, "a", "ab"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("abc"), inner),
    max_leaves=4,
)


@settings(max_examples=200)
@given(st.recursive(st.booleans(), schemas, max_leaves=6), st.lists(VALUES, min_size=5, max_size=5))
def test_every_verdict_is_the_one_that_jsonschema_gives(part, values):
    schema = parameters.standard(json.loads(json.dumps(requiring(x=part))))
    for arguments in ({"x": value} for value in values):
        expected = Draft202012Validator(dict(schema)).is_valid(arguments)
        assert Validator(schema).holds(schema, arguments) is expected
        assert any(Validator(schema).misfits(schema, arguments)) is not expected
