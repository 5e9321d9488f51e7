"""One action space, with one check, whatever wrote its schemas."""

import enum

import pytest
from pydantic import BaseModel, Field

from signoff.errors import InvalidAction
from signoff.schemas.actions import Action, ActionSpace, Option
from signoff.schemas.values import parse
from tests.support.deciding import requiring

DRAFT_4 = "http://json-schema.org/draft-04/schema#"
DRAFT_7 = "http://json-schema.org/draft-07/schema#"
FLOW = {
    "flow_id": "release",
    "persona_id": "seller",
    "instance_bindings": {"Order": ["o-1", "o-2"], "Account": ["_default"]},
}


class Speed(enum.StrEnum):
    SLOW = "slow"
    FAST = "fast"


class Parcel(BaseModel):
    speed: Speed
    weight: int = Field(1, gt=0)
    note: str | None = None
    inside: list["Parcel"] | None = None


def check(schema, arguments):
    space = ActionSpace(options=[Option(name="act", parameters=schema)])
    return space.check(Action(name="act", arguments=arguments))


@pytest.mark.parametrize(
    ("schema", "good", "bad", "problem"),
    [
        ({"type": "integer"}, 5, True, 'x must be of type "integer"'),
        ({"enum": [1]}, 1.0, True, "x must be one of [1]"),
        ({"multipleOf": 0.01}, 19.99, 19.999, "x must be a multiple of 0.01"),
        ({"maximum": 0.1}, 0.1, parse("0.100000000000000001"), "x must be at most 0.1"),
        ({"pattern": "^[a-z$]+$"}, "a$", "main\n", "x must match"),
        ({"pattern": r"^(?<word>\p{L}+)$"}, "é", "1", "x must match"),
        ({"uniqueItems": True}, [1, True, "1"], [{"a": 1}, {"a": 1.0}], "uniqueItems"),
        ({"anyOf": [{"type": "integer"}, {"type": "null"}]}, None, "5", '["integer","null"]'),
        ({"properties": {"a": True, "b": False}}, {"a": 1}, {"b": 1}, "the schema forbids"),
        ({"additionalProperties": {"type": "string"}}, {"a": ""}, {"a": 1}, "x.a must be of type"),
        ({"patternProperties": {"^n": {"type": "number"}}}, {"a": ""}, {"n": ""}, "x.n must be"),
        (
            {"patternProperties": {"^n": {}}, "additionalProperties": False},
            {"n": 1},
            {"m": 1},
            "x.m is not a known argument",
        ),
    ],
)
def test_arguments_must_fit_their_schema(schema, good, bad, problem):
    assert check(requiring(x=schema), {"x": good}).arguments == {"x": good}
    with pytest.raises(InvalidAction) as refusal:
        check(requiring(x=schema), {"x": bad})
    assert problem in str(refusal.value)


def test_pydantics_recursive_schema_is_filled_and_checked_to_any_depth():
    schema = Parcel.model_json_schema()
    assert Option(name="send", parameters=schema).fill().arguments == {"speed": "slow", "weight": 1}
    with pytest.raises(InvalidAction, match=r"inside\[0\].weight must be more than 0") as refusal:
        check(schema, {"speed": "fast", "inside": [{"speed": "slow", "weight": 0}]})
    assert refusal.value.field == "inside"


@pytest.mark.parametrize(
    "argument",
    [
        {"$ref": "#/definitions/a~1b"},
        {"allOf": [{"$ref": "#/definitions/a~1b"}], "description": "As older pydantic writes it."},
        {"$ref": "#/properties/other"},
        {"anyOf": [{"type": "string", "const": "a"}, {"type": "string", "const": "b"}]},
    ],
)
def test_an_enum_is_found_however_its_generator_wrote_it(argument):
    letters = {"enum": ["a", "b"]}
    schema = {"$schema": DRAFT_7, "definitions": {"a/b": letters}}
    schema |= requiring(x=argument, other=letters)
    assert Option(name="act", parameters=schema).fill().arguments == {"x": "a", "other": "a"}
    with pytest.raises(InvalidAction):
        check(schema, {"x": "c", "other": "a"})


def test_an_argument_may_be_named_like_a_keyword():
    names = ["type", "properties", "required", "enum", "default", "$ref", "$schema", "allOf"]
    schema = requiring(**{name: {"enum": ["object"]} for name in names})
    arguments = Option(name="act", parameters=schema).fill().arguments
    assert check(schema, arguments).arguments == dict.fromkeys(names, "object")
    with pytest.raises(InvalidAction, match=r"\$schema must be one of"):
        check(schema, {**arguments, "$schema": "other"})


def test_an_older_draft_is_read_by_its_own_rules():
    with pytest.raises(InvalidAction, match="x must be more than 0"):
        check(
            {"$schema": DRAFT_4, **requiring(x={"minimum": 0, "exclusiveMinimum": True})}, {"x": 0}
        )
    with pytest.raises(InvalidAction, match=r"x\[0\] must be of type"):
        check({"$schema": DRAFT_7, **requiring(x={"items": [{"type": "string"}]})}, {"x": [1]})


def test_numbers_stay_exact_behind_a_reference_to_the_root():
    properties = {"price": {"multipleOf": 0.01}, "part": {"$ref": "#"}}
    assert check({"$schema": DRAFT_7, "properties": properties}, {"part": {"price": 19.99}})


@pytest.mark.parametrize(
    "schema",
    [{"type": "number"}, {"enum": ["a"]}, {"maxLength": 2}, {"pattern": "^a"}, {"not": {}}, False],
)
def test_a_refusal_never_quotes_the_value(schema):
    with pytest.raises(InvalidAction) as refusal:
        check(requiring(x=schema), {"x": "hunter2"})
    assert "hunter2" not in str(refusal.value)


def test_an_action_alone_admits_only_the_same_names_and_types():
    space = ActionSpace.of(Action(name="pay", arguments={"amount": 5}))
    assert space.check(Action(name="pay", arguments={"amount": 7.5}))
    for arguments in ({}, {"amount": "5"}, {"amount": 5, "to": "me"}):
        with pytest.raises(InvalidAction):
            space.check(Action(name="pay", arguments=arguments))


def test_a_flow_takes_one_listed_instance_for_each_entity_and_its_own_persona():
    space = ActionSpace.model_validate({"persona_id": "seller", "actions": [FLOW]})
    bindings = {"Order": "o-2", "Account": "_default"}
    picked = space.check(
        Action.model_validate({"flow_id": "release", "instance_bindings": bindings})
    )
    assert picked == Action(name="release", arguments=bindings, persona="seller")
    for flaw in (
        {"arguments": {**bindings, "Order": "o-3"}},
        {"arguments": {**bindings, "Order": ["o-1", "o-2"]}},
        {"arguments": {"Order": "o-1"}},
        {"arguments": {**bindings, "Other": "x"}},
        {"persona": "admin"},
        {"name": "Release"},
    ):
        with pytest.raises(InvalidAction):
            space.check(picked.model_copy(update=flaw))


@pytest.mark.parametrize(
    "reason",
    [
        {"type": "PersonaNotAuthorized"},
        {"type": "PreconditionNotMet", "missing_verdicts": ["delivered"]},
        {"type": "EntityNotInSourceState", "entity_id": "Order", "current_state": "(unknown)"},
        {"type": "MissingFacts", "fact_ids": ["total"]},
    ],
)
def test_a_blocked_flow_is_refused_with_all_of_tenors_reason(reason):
    space = ActionSpace.model_validate({"blocked_actions": [{"flow_id": "f", "reason": reason}]})
    with pytest.raises(InvalidAction, match="'f' is blocked") as refusal:
        space.check(Action(name="f"))
    for part in reason.values():
        assert (part[0] if isinstance(part, list) else part) in str(refusal.value)


def test_the_nulls_of_tenors_go_sdk_are_empty():
    flows = [
        {"flow_id": "absent"},
        {"flow_id": "null", "instance_bindings": None, "enabling_verdicts": None},
        {"flow_id": "no-candidate", "instance_bindings": {"Order": None}},
    ]
    space = {"actions": flows, "blocked_actions": None, "current_verdicts": None}
    assert ActionSpace.model_validate(space).actions == [Action(name="absent"), Action(name="null")]
