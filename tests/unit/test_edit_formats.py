"""A person's edit must keep to its format. What the agent sent need not."""

import pytest

from signoff.errors import InvalidAction
from signoff.schemas.formats import require_formats
from tests.support.deciding import requiring

DATE = {"type": "string", "format": "date"}


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("date", ["2028-02-29"], ["2030-02-30", "20300131", "2030-1-3", "2030-01-31\n"]),
        ("date-time", ["2030-01-31T09:30:00.5+01:00"], ["2030-01-31", "2030-01-31T09:30:00"]),
        ("time", ["09:30:00Z"], ["25:00:00Z", "9am"]),
        ("duration", ["P1DT12H", "PT0.5S", "P2W"], ["P", "PT", "1h"]),
        ("email", ["a.b+c@example.com", "å@blåbær.no"], ["a@", "@b.c", "a b@c.d", "a@b.c, d@e.f"]),
        ("uri", ["https://example.com/a?b=%20", "urn:a:b"], ["example.com", "http://", "a:b c"]),
        ("uuid", ["123E4567-e89b-12d3-a456-426614174000"], ["123e4567e89b"]),
        ("ipv4", ["192.0.2.1"], ["192.0.2.256", "192.0.2"]),
        ("ipv6", ["2001:db8::1"], ["192.0.2.1", ":::"]),
        ("hostname", ["db-1.example.com"], ["-a.example.com", "a..b", "http://a"]),
    ],
)
def test_an_edit_that_breaks_a_common_format_is_refused(name, good, bad):
    schema = requiring(x={"type": "string", "format": name})
    for text in good:
        require_formats(schema, {"x": text}, {})
    for text in (*bad, "", "next week"):
        with pytest.raises(InvalidAction, match="x must be a") as refusal:
            require_formats(schema, {"x": text}, {"x": good[0]})
        assert refusal.value.field == "x"
        assert "next week" not in str(refusal.value)


@pytest.mark.parametrize(
    "day",
    [
        DATE,
        {"$ref": "#/$defs/day", "nullable": True},
        {"anyOf": [DATE, {"type": "null"}]},
        {"oneOf": [{"type": "integer"}, DATE]},
    ],
)
def test_only_what_was_changed_is_held_to_its_format_at_any_depth(day):
    leg = {"anyOf": [requiring(day=day), {"type": "null"}]}
    schema = {"$defs": {"day": DATE}} | requiring(legs={"items": leg}, note={})
    before = {"legs": [{"day": "soon"}], "note": "tomorrow"}
    require_formats(schema, {**before, "legs": [{"day": "2030-01-31"}, {"day": "soon"}]}, before)
    with pytest.raises(InvalidAction, match=r"legs\[1\].day must be a date") as refusal:
        require_formats(schema, {**before, "legs": [{"day": "soon"}, {"day": "tomorrow"}]}, before)
    assert refusal.value.field == "legs"


def test_text_that_another_variant_or_an_unknown_format_takes_is_let_through():
    schema = requiring(x={"anyOf": [DATE, {"const": "never"}]}, y={"format": "colour"})
    require_formats(schema, {"x": "never", "y": "?"}, {})
    with pytest.raises(InvalidAction):
        require_formats(schema, {"x": "always", "y": "?"}, {})


def test_a_time_that_came_without_a_zone_may_stay_without():
    schema, before = requiring(x={"format": "date-time"}), {"x": "2030-01-31T09:30:00"}
    require_formats(schema, {"x": "2030-01-31T10:30:00"}, before)
    with pytest.raises(InvalidAction):
        require_formats(schema, {"x": "2030-01-32T10:30:00"}, before)
