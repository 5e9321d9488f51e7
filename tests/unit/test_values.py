"""JSON values: numbers stay exact, and what is ambiguous is refused."""

import copy
import json
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from signoff.errors import InvalidRequest
from signoff.schemas.values import MAX_DEPTH, decode, dumps, lookup, parse, plain, same

VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


def stored(text):
    return dumps(decode(dumps(copy.deepcopy(plain(parse(text))))))


@pytest.mark.parametrize(
    "number", ["5", "5.0", "19.90", "1e2", "1E+2", "-0.0", "0.1000000000000000000001", "9" * 40]
)
def test_a_number_comes_back_as_it_was_written(number):
    assert stored(f"[{number}]") == f"[{number}]"


@given(st.decimals(-(10**30), 10**30, places=25))
def test_no_digit_is_lost(number):
    assert Decimal(stored(f"{number:f}")) == number


@given(VALUES)
def test_any_json_survives_being_stored(value):
    assert same(json.loads(stored(json.dumps(value))), value)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ('{\n"a": 1\n"b": 2}', "line 3, column 1"),
        ('{"a": NaN}', "NaN is not a JSON number"),
        ("[-Infinity]", "Infinity is not a JSON number"),
        ('{"amount": 5, "amount": 5000}', "'amount' appears twice"),
        pytest.param("9" * 5000, "out of range", id="long"),
        pytest.param("[" * 100_000, "nested more than 64 levels", id="deep"),
    ],
)
def test_bad_json_is_refused_with_its_cause(text, problem):
    with pytest.raises(InvalidRequest, match=problem):
        parse(text)


def test_a_byte_order_mark_and_windows_line_ends_are_read():
    assert parse('\ufeff{\r\n"a": 1\r\n}\r\n') == {"a": 1}


@pytest.mark.parametrize(
    "value", [float("nan"), Decimal("Infinity"), Decimal("1e400"), {1: 2}, b"x", {1}, "\ud800"]
)
def test_a_python_value_that_json_cannot_hold_is_refused(value):
    with pytest.raises(ValueError, match=r"JSON|range|text"):
        plain([value])


def test_the_depth_limit_is_exact():
    deepest = parse("[" * MAX_DEPTH + "]" * MAX_DEPTH)
    assert plain(deepest) == deepest
    with pytest.raises(ValueError, match="nested"):
        plain([deepest])


def test_equality_is_that_of_json():
    assert same({"a": 5, "b": [0.1]}, {"b": [Decimal("0.10")], "a": 5.0})
    assert not same([True], [1])
    assert not same("5", 5)
    assert not same({"a": None}, {})


def test_a_dotted_path_finds_a_nested_value_or_none():
    facts = {"order": {"total": 5}, "a.b": 1}
    assert [lookup(facts, p) for p in ("order.total", "a.b", "order.total.x")] == [5, 1, None]


def test_nan_is_reported_with_its_line():
    with pytest.raises(InvalidRequest, match="line 3: NaN"):
        parse('{"a": "NaN \\" NaN",\n "b": 1,\n "c": NaN}')
