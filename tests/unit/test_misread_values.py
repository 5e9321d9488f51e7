"""A value that could be read in two ways is never read in the wrong one silently."""

import pytest

from signoff import Policy
from tests.support.deciding import decide


def outcome(when, **arguments):
    rules = [{"name": "r", "when": when, "tier": 2}]
    found = decide(
        Policy(default_tier=1, rules=rules), action={"name": "go", "arguments": arguments}
    )
    return {1: False, 2: True, 3: "asks"}[found.tier]


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        *(
            (form.format(1000), form.format(480), "asks")
            for form in ("{} euros", "kr {}", "USD{}", "R$ {}", "{} days")
        ),
        ("2 days", "1 day", "asks"),
        ("A-1017", "A-1018", True),
        ("apple", "pear", True),
        ("09:30", "17:00", True),
    ],
)
def test_amounts_beside_words_are_not_ordered_as_text(a, b, expected):
    assert outcome("action.arguments.a <= action.arguments.b", a=a, b=b) == expected


@pytest.mark.parametrize(
    ("at", "expected"),
    [("18:00:00-08:00", "asks"), ("20:00:00+01:00", True), ("09:00:00+01:00", False)],
)
def test_a_time_without_a_zone_asks_where_its_own_offset_would_answer_otherwise(at, expected):
    when = "timestamp(action.arguments.at).getHours() >= 17"
    assert outcome(when, at=f"2030-01-01T{at}") == expected


def test_null_may_fit_several_nullable_alternatives():
    either = {"oneOf": [{"type": kind, "nullable": True} for kind in ("string", "integer")]}
    option = {"name": "go", "parameters": {"properties": {"x": either}, "required": ["x"]}}

    for x, status in ((None, "approved"), (1, "approved"), ([], "failed")):
        action = {"name": "go", "arguments": {"x": x}}
        assert decide(Policy(default_tier=1), options=[option], action=action).status == status
