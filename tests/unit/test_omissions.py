"""What a call leaves out: nulls that stand for nothing, and defaults."""

import pytest
from pydantic import BaseModel

from signoff.errors import InvalidAction
from signoff.schemas.actions import Action, ActionSpace, Option
from signoff.schemas.defaults import as_run
from tests.support.deciding import requiring

TEXT = {"type": "string"}
NOTE = {"type": "object", "properties": {"note": TEXT}, "additionalProperties": False}
RECURSIVE = {"type": "object", "properties": {"recursive": {"type": "boolean", "default": True}}}


def offered(schema, arguments):
    space = ActionSpace(options=[Option(name="t", parameters=schema)])
    return space, Action(name="t", arguments=arguments)


def checked(schema, arguments):
    space, action = offered(schema, arguments)
    return space.check(action).arguments


def run(schema, arguments):
    return as_run(*offered(schema, arguments)).arguments


def holders(part):
    """Schemas that hold an object, each with a function that puts a value in its place."""
    return [
        (part, lambda v: v),
        (requiring(x=part), lambda v: {"x": v}),
        (requiring(x={"items": part}), lambda v: {"x": [v, v]}),
        (requiring(x={"items": [TEXT, part]}), lambda v: {"x": ["a", v]}),
        ({"additionalProperties": part}, lambda v: {"any": v}),
        ({"patternProperties": {"^x": part}}, lambda v: {"x1": v, "y": {}}),
        ({"$ref": "#/definitions/it", "definitions": {"it": part}}, lambda v: v),
        ({"allOf": [{"type": "object"}, part]}, lambda v: v),
        (requiring(x={"anyOf": [TEXT, part, {"type": "null"}]}), lambda v: {"x": v}),
        (requiring(x={"oneOf": [requiring(other={}), part]}), lambda v: {"x": v}),
        (requiring(x={"allOf": [part], "nullable": True}), lambda v: {"x": v}),
        ({"if": requiring(other={}), "else": part}, lambda v: v),
    ]


@pytest.mark.parametrize(("schema", "put"), holders(NOTE))
def test_a_null_for_an_optional_argument_means_left_out(schema, put):
    assert checked(schema, put({"note": None})) == put({})
    for wrong in ({"note": 1}, {"nite": None}):
        with pytest.raises(InvalidAction):
            checked(schema, put(wrong))


def test_a_null_that_is_allowed_stays_and_one_that_is_required_or_an_item_is_refused():
    members = {"a": TEXT, "b": {**TEXT, "nullable": True}, "c": {}, "d": {"items": TEXT}}
    schema = {"properties": members}
    assert checked(schema, dict.fromkeys("abce")) == dict.fromkeys("bce")
    with pytest.raises(InvalidAction, match="a must be of type"):
        checked({**schema, "required": ["a"]}, {"a": None})
    with pytest.raises(InvalidAction, match=r"d\[0\] must be of type"):
        checked(schema, {"d": [None]})


def test_a_null_does_not_count_as_one_of_two_alternatives():
    either = [{"required": ["id"]}, {"required": ["email"]}]
    schema = {"properties": {"id": TEXT, "email": TEXT}, "oneOf": either}
    assert checked(schema, {"id": None, "email": "a"}) == {"email": "a"}
    with pytest.raises(InvalidAction):
        checked(schema, {"id": None, "email": None})


@pytest.mark.parametrize(("schema", "put"), holders(RECURSIVE))
def test_an_action_runs_with_its_defaults_and_is_stored_without(schema, put):
    assert run(schema, put({})) == put({"recursive": True})
    assert run(schema, put({"recursive": None})) == put({"recursive": True})
    assert run(schema, put({"recursive": False})) == put({"recursive": False})
    assert checked(schema, put({})) == put({})


@pytest.mark.parametrize(
    ("member", "expected"),
    [
        ({"default": False}, {"x": False}),
        ({"default": None}, {}),
        ({"$ref": "#/$defs/five"}, {"x": 5}),
        ({"$ref": "#/$defs/five", "default": 6}, {"x": 6}),
        ({"anyOf": [{"default": 5}, {"type": "null"}]}, {"x": 5}),
        (RECURSIVE, {}),
        ({**RECURSIVE, "default": {}}, {"x": {"recursive": True}}),
        ({"$ref": "#", "default": {}}, {"x": {}}),
    ],
)
def test_a_default_is_found_however_it_is_written(member, expected):
    assert run({"properties": {"x": member}, "$defs": {"five": {"default": 5}}}, {}) == expected


class Copy(BaseModel):
    path: str
    dry_run: bool = True


class Move(BaseModel):
    path: str
    to: str = "trash"
    force: bool = True


class Job(BaseModel):
    steps: list[Copy | Move]
    then: "Job | None" = None


def test_a_union_gets_the_defaults_that_pydantic_would_give_it():
    arguments = {"steps": [{"path": "a"}], "then": {"steps": [{"path": "b", "to": "c"}]}}
    expected = Job.model_validate(arguments).model_dump(exclude_none=True)
    assert run(Job.model_json_schema(), arguments) == expected


def test_defaults_without_end_refuse_the_action_which_can_still_be_shown():
    twice = {name: {"$ref": "#", "default": {"pad": "x" * 1000}} for name in "abcdefghijkl"}
    with pytest.raises(InvalidAction, match="its defaults come to over"):
        checked({"properties": twice}, {})
    assert run({"properties": twice}, {}) == run({"type": "strng"}, {}) == {}


def test_changing_a_default_in_one_action_does_not_reach_the_next():
    schema = {"properties": {"x": {"default": [[]]}}}
    run(schema, {})["x"][0].append(1)
    assert run(schema, {}) == {"x": [[]]}
