"""Functions as options, and approved actions as calls."""

from datetime import UTC, datetime
from decimal import Decimal
from enum import Enum
from functools import partial

import pytest
from pydantic import BaseModel, Field

from signoff import Action, ActionSpace, ConfigError, InvalidAction
from signoff.client.functions.tool import Tool


class Speed(Enum):
    SLOW = "slow"
    FAST = "fast"


class Address(BaseModel):
    city: str
    country: str = "NO"


def ship(to: Address, fee: Decimal, /, at: "datetime", *, speed: Speed = Speed.SLOW) -> "Unknown":  # noqa: F821
    """Send a parcel.

    Args:
        fee: What it costs,
            in kroner.
    """
    return to, fee, at, speed


NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)
SHIPPING = {"to": {"city": "Oslo"}, "fee": Decimal("19.90"), "at": "2030-01-01T12:00:00Z"}


def allowed(tool, action):
    return ActionSpace(options=[tool.option]).check(action)


def test_the_option_comes_from_the_signature_and_the_docstring():
    option = Tool.of(ship).option
    assert (option.name, option.description) == ("ship", "Send a parcel.")
    assert option.parameters["required"] == ["to", "fee", "at"]
    fee = {"type": "number", "description": "What it costs, in kroner."}
    assert option.parameters["properties"]["fee"] == fee


def test_arguments_arrive_as_their_types_and_the_action_shows_every_default():
    tool = Tool.of(ship)
    values = tool.read(Action(name="ship", arguments=SHIPPING))
    assert tool.call(values) == (Address(city="Oslo"), Decimal("19.90"), NOON, Speed.SLOW)
    assert str(values["fee"]) == "19.90"
    shown = allowed(tool, tool.action(values)).to_json()
    for part in ('"country":"NO"', '"fee":19.90', '"speed":"slow"'):
        assert part in shown


def test_only_an_edited_argument_is_a_new_object():
    tool, address = Tool.of(ship), Address(city="Oslo")
    values = tool.bind((address, Decimal(5), NOON), {})
    edited = Action(name="ship", arguments={**tool.action(values).arguments, "fee": 7})
    to, fee, at, _ = tool.call(tool.read(edited, values))
    assert (to is address, at is NOON, fee, type(fee)) == (True, True, 7, Decimal)


def test_an_object_changed_while_the_approver_looked_runs_as_it_was_approved():
    tool, address = Tool.of(ship), Address(city="Oslo")
    values = tool.bind((address, Decimal(5), NOON), {})
    approved = tool.action(values)
    address.city = "Bergen"
    assert tool.call(tool.read(approved, values))[0].city == "Oslo"


def test_variable_arguments_are_shown_and_passed_on():
    def tag(first, *rest: int, **labels: str):
        return first, rest, labels

    tool = Tool.of(tag)
    action = allowed(tool, tool.action(tool.bind(("a", 1, 2), {"env": "prod"})))
    assert action.arguments == {"first": "a", "rest": [1, 2], "env": "prod"}
    assert tool.call(tool.read(action)) == ("a", (1, 2), {"env": "prod"})


def test_values_that_are_not_data_pass_through_untouched():
    class Connection:
        pass

    unset, connection, rows = object(), Connection(), iter([1])

    def load(db: Connection, rows, limit: int = None, order: str = unset):  # noqa: RUF013
        return db, list(rows), limit, order

    tool = Tool.of(load)
    values = tool.bind((connection, rows), {})
    action = allowed(tool, tool.action(values))
    assert tool.call(tool.read(action, values)) == (connection, [1], None, unset)


def test_a_field_gives_bounds_and_a_fresh_default_for_each_call():
    def note(tags: list[str] = Field(default_factory=list), size: int = Field(gt=0)):  # noqa: B008
        tags.append("seen")
        return tags

    tool = Tool.of(note)
    action = Action(name="note", arguments={"size": 1})
    assert [tool.call(tool.read(action)) for _ in range(2)] == [["seen"], ["seen"]]
    with pytest.raises(InvalidAction, match="size must be more than 0"):
        allowed(tool, Action(name="note", arguments={"size": 0}))


def test_a_keyword_bound_by_partial_cannot_be_chosen():
    def read(tenant, path):
        return tenant, path

    def write(tenant, **fields):
        return tenant

    tool = Tool.of(partial(read, tenant="acme"))
    assert tool.call(tool.read(Action(name="read", arguments={"path": "a"}))) == ("acme", "a")
    for function in (read, write):
        with pytest.raises(InvalidAction, match="tenant"):
            Tool.of(partial(function, tenant="acme")).read(
                Action(name="x", arguments={"tenant": "other"})
            )


def test_bound_values_can_be_shown_but_are_no_part_of_the_planners_option():
    def read(region, path, tenant):
        return region, path, tenant

    tool = Tool.of(partial(partial(read, "eu"), tenant="acme"))
    assert tool.bound() == {"region": "eu", "tenant": "acme"}
    assert tool.option.parameters["properties"].keys() == {"path"}


def test_a_tool_that_returns_a_generator_has_not_run():
    def export():
        return (row for row in [1])

    with pytest.raises(ConfigError, match="returned a generator"):
        Tool.of(export).call({})


def test_a_wrong_value_is_refused_by_name_without_being_quoted():
    with pytest.raises(InvalidAction, match=r"^at: ") as refusal:
        Tool.of(ship).read(Action(name="ship", arguments={**SHIPPING, "at": "hunter2"}))
    assert "hunter2" not in str(refusal.value)


def test_a_lambda_needs_a_name():
    with pytest.raises(ConfigError, match="as a dict"):
        Tool.of(lambda: None)
