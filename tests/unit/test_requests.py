"""The gate that every request passes: a clear refusal that names the field."""

import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from signoff.errors import InvalidAction, InvalidRequest
from signoff.schemas.actions import Action
from signoff.schemas.request import MAX_REQUEST_BYTES, Request, admit
from signoff.schemas.values import decode, parse
from tests.support.deciding import requiring

ACTION = {"name": "pay"}
MANY = [{"name": f"o{n}"} for n in range(1001)]


def refusal(**request):
    with pytest.raises(InvalidRequest) as caught:
        admit({"policy": "p", **request})
    return str(caught.value)


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({}, "needs one of options, action_space or action"),
        ({"options": [], "action_space": {}}, "not both"),
        ({"acton": ACTION}, "acton: unknown key; did you mean 'action'?"),
        ({"options": "pay"}, "options: must be a list"),
        ({"options": [{}]}, "options[0].name: this is required"),
        ({"options": [ACTION, ACTION]}, "duplicate option name 'pay'"),
        ({"options": MANY}, "at most 1000"),
        ({"action_space": {"options": MANY}}, "at most 1000"),
        ({"action_space": {"actions": [{"flow_id": "f"}] * 2}}, "duplicate option name 'f'"),
        ({"action_space": {"actions": 0}}, "must be a list"),
        ({"action_space": {"error": "a fact is missing"}}, "action_space.error"),
        (
            {"action_space": {"actions": [{"flow_id": "f", "instance_bindings": {"E": "e"}}]}},
            "a list of instance ids",
        ),
        ({"action": {"name": ""}}, "action.name: must not be empty"),
        ({"action": {"name": "a", "flow_id": "b"}}, "give each part once"),
        ({"action": {**ACTION, "arguments": {"x": float("nan")}}}, "action.arguments: NaN"),
        ({"action": ACTION, "rationale": {"confidence": "high"}}, "rationale.confidence"),
        ({"action": ACTION, "goal": "\ud83d"}, "goal: text holds half of a surrogate pair"),
        ({"action": ACTION, "\ud83d": 1}, "unknown key"),
        (
            {"action": ACTION, "snapshot": {"entity_states": {"Order": {"o-1": 3}}}},
            "snapshot.entity_states.Order: must be a state",
        ),
    ],
)
def test_a_bad_request_is_refused_with_the_place_and_the_problem(fields, problem):
    assert problem in refusal(**fields)


@pytest.mark.parametrize(
    ("schema", "problem"),
    [
        (requiring(x={"type": "str"}), "properties.x.type cannot be 'str'; did you mean 'string'?"),
        (requiring(x={"required": "a"}), "properties.x.required must be a list"),
        (requiring(x={"pattern": "("}), "properties.x.pattern must be a valid regex"),
        (requiring(x={"pattern": "(a{1000}){1000}"}), "must be a valid regex"),
        (requiring(x={"items": [7]}), "must be a schema"),
        (requiring(x={"$ref": "#/$defs/gone"}), "points at nothing"),
        (requiring(x={"$ref": "#/required"}), "#/required must be a schema"),
        (requiring(x={"$ref": "http://127.0.0.1:9/x.json"}), "must point inside the schema"),
        (
            {
                "$schema": "http://json-schema.org/draft-07/schema#",
                "$defs": {"x": {"enum": 3}},
                **requiring(x={"$ref": "#/$defs/x"}),
            },
            "#/$defs/x.enum must be a list",
        ),
        ({"$schema": "http://json-schema.org/draft-03/schema#", "extends": {}}, "write allOf"),
        ({"description": {"type": "string"}}, '"properties"'),
        ({"type": "array"}, 'the type must be "object"'),
        ({"amount": {"type": "number"}}, '"properties"'),
        ([], "must be an object"),
    ],
)
def test_parameters_that_could_not_check_anything_block_their_option(schema, problem):
    space = admit({"policy": "p", "options": [{"name": "pay", "parameters": schema}]}).space
    [blocked] = space._unusable()
    assert problem in blocked.reason
    assert space.actions == []
    with pytest.raises(InvalidAction, match="'pay' is blocked"):
        space.check(Action(name="pay"))


def test_a_default_that_looks_like_a_reference_is_only_data():
    option = {"name": "a", "parameters": requiring(x={"default": {"$ref": "other.json"}})}
    [action] = admit({"policy": "p", "options": [option]}).space.actions
    assert action.arguments == {"x": {"$ref": "other.json"}}


def test_a_refusal_never_quotes_the_value():
    assert "hunter2" not in refusal(action={"name": "a", "arguments": "hunter2"})
    assert "hunter2" not in refusal(action=ACTION, rationale={"risk": {"impact": "hunter2"}})


def test_an_oversized_request_is_refused_before_it_is_read():
    started = time.process_time()
    message = refusal(action=ACTION, snapshot={"facts": {"rows": [{"a": 1}] * 2_000_000}})
    assert "the limit is 1,000,000 bytes" in message
    assert time.process_time() - started < 1.5


def test_the_size_limit_holds_for_a_request_built_in_python():
    assert admit(Request(policy="p", action=ACTION, goal="x" * (MAX_REQUEST_BYTES - 100)))
    with pytest.raises(InvalidRequest, match="too large"):
        admit(Request(policy="p", action=ACTION, goal="x" * MAX_REQUEST_BYTES))


def test_data_that_contains_itself_is_refused():
    facts = {}
    facts["again"] = facts
    assert "snapshot.facts: the data is nested" in refusal(action=ACTION, snapshot={"facts": facts})


def test_a_request_reads_back_the_same_from_its_own_json():
    sent = """{"policy": "p", "action_space": {"actions": [{"flow_id": "f", "persona_id": "x"}]},
      "snapshot": {"facts": {"n": [19.90, 0.10000000000000000001]},
                   "entity_states": {"Flat": "held", "Nested": {"n-1": "held"}}}}"""
    stored = admit(parse(sent)).to_json()
    assert "[19.90,0.10000000000000000001]" in stored
    assert admit(decode(stored)).to_json() == stored


WORDS = st.sampled_from(
    [
        *("type", "object", "properties", "required", "enum", "items", "allOf", "$ref", "$defs"),
        *("#", "#/$defs", "$id", "flow_id", "instance_bindings", "reason", "name"),
        *("function", "custom", "namespace", "tools", "input", "arguments", "nullable", "default"),
    ]
)
JUNK = st.recursive(
    st.none() | st.booleans() | st.integers(0, 2) | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=6,
)


@given(st.dictionaries(WORDS, JUNK, max_size=3))
def test_any_shape_is_either_refused_or_storable(junk):
    for fields in (
        {"options": [{"name": "a", "parameters": junk}]},
        {"options": [{"name": "a", **junk}]},
        {"action": {"name": "a", **junk}},
        {"action_space": {"actions": [{"flow_id": "f", **junk}]}},
        {"action_space": {"blocked_actions": [{"flow_id": "f", **junk}]}},
    ):
        try:
            request = admit({"policy": "p", **fields})
        except InvalidRequest:
            continue
        assert admit(decode(request.to_json())).space.actions == request.space.actions
