"""A schema means what its author meant, at any depth and whatever `$schema` says."""

from copy import deepcopy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft7Validator, Draft202012Validator

from signoff.errors import InvalidAction
from signoff.schemas.actions import Action, ActionSpace, Option
from signoff.schemas.parameters import choices, flaw, properties, resolve, standard
from signoff.schemas.validator import Validator
from tests.support.deciding import requiring

DRAFTS = [f"http://json-schema.org/draft-0{n}/schema#" for n in (3, 4, 7)]
DRAFTS += [f"https://json-schema.org/draft/{date}/schema" for date in ("2019-09", "2020-12")]
NUMBER, TEXT = {"type": "number"}, {"type": "string"}
LETTERS = {"enum": ["a", "b"]}


def fits(schema, arguments):
    space = ActionSpace(options=[Option(name="t", parameters=schema)])
    assert space._unusable() == ()
    try:
        return space.check(Action(name="t", arguments=arguments)).arguments == arguments
    except InvalidAction:
        return False


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({**TEXT, "nullable": True}, [None, "a"], [1]),
        ({**TEXT, "nullable": False}, ["a"], [None]),
        ({**TEXT, **LETTERS, "x-nullable": True}, [None, "a"], ["c"]),
        ({"const": "a", "nullable": True}, [None, "a"], ["b"]),
        ({"$ref": "#/definitions/letters", "nullable": True}, [None, "a"], ["c"]),
        ({"oneOf": [NUMBER, TEXT], "nullable": True}, [None, 1], [True]),
        ({"type": ["string", "null"], **LETTERS}, [None, "a"], ["c"]),
        ({"items": [NUMBER, TEXT]}, [[1, "a"], [1, "a", 2]], [["a", 1]]),
        ({"items": [NUMBER], "additionalItems": False}, [[1]], [[1, 2]]),
        ({"items": NUMBER, "additionalItems": False}, [[1, 2]], [["a"]]),
        ({"prefixItems": [NUMBER], "items": TEXT}, [[1, "a"]], [[1, 2], ["a"]]),
        ({"minimum": 0, "exclusiveMinimum": True}, [1], [0]),
        ({"maximum": 0, "exclusiveMaximum": False}, [0], [1]),
        ({"exclusiveMaximum": 5}, [4], [5]),
        ({"type": "OBJECT", "properties": {"a": {"type": "STRING"}}}, [{"a": ""}], [{"a": 1}, 1]),
        ({"type": ["String", "NULL"]}, ["a", None], [1]),
        ({"type": "ARRAY", "maxItems": "1"}, [[1]], [[1, 2]]),
        ({"type": "INTEGER", "format": "enum", "enum": ["101"]}, [101], ["101", 102]),
        ({"any_of": [{"min_length": 2}], "enum": None, "items": None}, ["ab"], ["a"]),
        ({"properties": {"a": {"required": True}, "b": {"required": False}}}, [{"a": 1}], [{}]),
        ({"type": "object", "properties": [], "required": [], "examples": "{}"}, [{}], [[]]),
        ({"dependencies": {"a": ["b"], "c": requiring(d={})}}, [{"b": 1}], [{"a": 1}, {"c": 1}]),
        ({"pattern": "^[^]*$"}, ["a\nb", ""], []),
        ({"pattern": "^[^]*[a-z]$"}, ["1\na"], ["1"]),
        ({"pattern": "^(a|[])$"}, ["a"], ["b", ""]),
        ({"pattern": "^[^]a]+$"}, ["b"], ["]", "a"]),
        ({"pattern": r"^[\u{1F600}-\u{1F64F}]\u{41}$"}, ["😀A"], ["aA"]),
        ({"pattern": r"^[\uD800-\uDBFF][\uDC00-\uDFFF]$"}, ["😀"], ["é"]),
        ({"pattern": r"^(?<$q>['x])a\k<$q>$"}, ["'a'"], ["'ax"]),
        ({"pattern": r"^\cJ[\cI]\e\/\0$"}, ["\n\te/\0"], ["cJ"]),
        ({"pattern": r"^[\w-.]+\p{Script=Greek}$"}, ["a-.λ"], ["a"]),
        ({"pattern": "^a{e}b{2,}$"}, ["a{e}bb"], ["abb"]),
        ({"pattern": "/^a$/i"}, ["A"], ["b"]),
        ({"pattern": r"(?i)\A(?P<a>[[:alpha:]$])(?P=a)\Z"}, ["aA", "$$"], ["11"]),
        ({"patternProperties": {"^[^]$": NUMBER}}, [{"ab": ""}], [{"a": ""}]),
    ],
)
def test_a_dialect_takes_and_refuses_what_its_author_meant(schema, good, bad):
    deep = {"type": "array", "items": {"anyOf": [{"$ref": "#/components/it"}]}}
    for draft in (None, *DRAFTS):
        root = {"$schema": draft, "definitions": {"letters": LETTERS}, "components": {"it": schema}}
        top, nested = root | requiring(x=schema), root | requiring(x=deep)
        sent = deepcopy(top)
        for value, expected in [(v, True) for v in good] + [(v, False) for v in bad]:
            assert fits(top, {"x": value}) is expected, (draft, value)
            assert fits(nested, {"x": [value]}) is expected, (draft, value)
        assert Option(name="t", parameters=top).parameters == sent


@pytest.mark.parametrize(
    ("reference", "rest"),
    [
        ("#/definitions/pair/items/1", {"definitions": {"pair": {"items": [TEXT, NUMBER]}}}),
        ("#/$defs/a/allOf/0", {"$defs": {"a": {"allOf": [NUMBER], "nullable": True}, "0": TEXT}}),
        ("#n", {"$defs": {"a": {"$anchor": "n", **NUMBER}, "unused": {"type": "strng"}}}),
        ("#n", {"$schema": DRAFTS[1], "definitions": {"a": {"id": "#n", **NUMBER}}}),
        ("N", {"$id": "https://example.com/t", "$defs": {"a": {"$id": "N", **NUMBER}}}),
        (
            "#/$defs/a",
            {"$defs": {"n": TEXT, "a": {"$id": "a", "$ref": "#/$defs/n", "$defs": {"n": NUMBER}}}},
        ),
    ],
)
def test_a_reference_still_finds_its_target(reference, rest):
    schema = rest | requiring(x={"$ref": reference})
    assert [fits(schema, {"x": value}) for value in (1, "a", None)] == [True, False, False]
    assert properties(schema)["x"]["type"] == "number"


def test_only_the_older_drafts_ignore_what_stands_beside_a_reference():
    schema = {"definitions": {"n": NUMBER}} | requiring(x={"$ref": "#/definitions/n", "maximum": 1})
    assert fits({"$schema": DRAFTS[2], **schema}, {"x": 2})
    assert not fits(schema, {"x": 2})


def test_those_who_read_a_schema_get_it_in_one_spelling():
    letter = {"$ref": "#/definitions/letter", "nullable": True, "description": "One."}
    schema = {"definitions": {"letter": {"type": "STRING", **LETTERS}}}
    schema |= requiring(x=letter, many={"type": "ARRAY", "items": letter})
    expected = {"type": ["string", "null"], "enum": ["a", "b", None], "description": "One."}
    declared = properties(schema)
    assert declared["x"] == expected
    assert resolve(schema, letter) == resolve(schema, declared["many"]["items"]) == expected
    assert choices({**LETTERS, "nullable": True}) == ["a", "b", None]


def schemas(inner):
    some = st.lists(inner, min_size=1, max_size=2)
    keywords = {
        "type": st.sampled_from(["object", "array", "string", "integer"]),
        "properties": st.dictionaries(st.sampled_from("ab"), inner),
        "required": st.lists(st.sampled_from("ab"), unique=True),
        "dependencies": st.dictionaries(st.just("a"), inner | st.just(["b"])),
        "items": inner | some,
        "minimum": st.integers(0, 2),
        **dict.fromkeys(("additionalItems", "additionalProperties", "not", "if", "else"), inner),
        **dict.fromkeys(("anyOf", "oneOf", "allOf"), some),
    }
    pairs = st.one_of(st.tuples(st.just(key), value) for key, value in keywords.items())
    return st.lists(pairs, max_size=3).map(dict)


VALUES = st.recursive(
    st.none() | st.integers(0, 2) | st.just("a"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("abc"), inner),
    max_leaves=4,
)


@settings(max_examples=100)
@given(st.recursive(st.booleans(), schemas, max_leaves=6), st.lists(VALUES, min_size=4, max_size=4))
def test_a_draft_7_schema_means_what_it_does_to_jsonschema(part, values):
    schema = {"$schema": DRAFTS[2], "definitions": {"x": part}}
    schema |= requiring(x={"$ref": "#/definitions/x"})
    Draft202012Validator.check_schema(standard(schema))
    assert standard(dict(standard(schema))) == standard(schema)
    for value in values:
        expected = Draft7Validator(schema).is_valid({"x": value})
        assert Validator(standard(schema)).holds(standard(schema), {"x": value}) is expected


@pytest.mark.parametrize("keyword", sorted(Draft202012Validator.VALIDATORS))
def test_a_keyword_is_either_found_invalid_or_valid_by_the_meta_schema(keyword):
    for value in (-1, 1.5, "a", True, [], ["a", "a"], [{}], [1], {}, {"a": 1}, {"a": ["b"]}):
        schema = requiring(x={keyword: value})
        if not flaw(schema):
            Draft202012Validator.check_schema(standard(schema))
