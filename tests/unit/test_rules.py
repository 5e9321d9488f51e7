"""A rule gives the answer that its author meant, or none."""

import json
import subprocess
import sys
from collections import Counter
from decimal import Decimal

import pytest

from signoff.policies.expressions import Broken, facts_read, paths_in
from signoff.policies.scope import Scope
from signoff.schemas.actions import Option
from signoff.schemas.request import admit

ASKS = "asks"


def scope(action=None, agent="bot", **facts):
    action = action or {"name": "t"}
    request = admit({"policy": "p", "agent": agent, "action": action, "snapshot": {"facts": facts}})
    return Scope(request).about(request.action)


def answer(source, x=None, y=None):
    """`X` and `Y` stand for two facts."""
    try:
        return scope(x=x, y=y).holds(source.replace("X", "facts.x").replace("Y", "facts.y"))
    except Broken:
        return ASKS


COMPARISONS = [
    "X == Y",
    "!(X != Y)",
    "X in [Y]",
    "[[X]] == [[Y]]",
    "{'k': X} == {'k': Y}",
    "{'k': [X]} in [{'k': [Y]}]",
    "[X].exists(i, i == Y)",
    "[X].existsOne(i, i in [Y])",
    "[X].filter(list, [list] == [Y]).size() == 1",
    "cel.bind(map, X, map == Y)",
    "facts.?x == facts.?y",
    "facts.?x.orValue(0) == (true ? Y : 0)",
]


@pytest.mark.parametrize("source", COMPARISONS)
def test_a_comparison_between_types_asks_and_any_other_has_its_answer(source):
    for x, y in [("500", 500), ("true", True), (1, True), (["KP"], "KP"), ({}, []), ([1], ["1"])]:
        assert (answer(source, x, y), answer(source, y, x)) == (ASKS, ASKS), (x, y)
    for x, y in [(500.0, 500), ("a", "a"), (None, None), ([1, "a"], [1.0, "a"])]:
        assert answer(source, x, y) is True, (x, y)
    for x, y in [(1.5, 1), ("a", "b"), (None, "a"), (1, None), ([], [1]), ({"a": 1}, {"b": "1"})]:
        assert answer(source, x, y) is False, (x, y)


@pytest.mark.parametrize(
    ("source", "x", "expected"),
    [
        ("X == 666", "666", ASKS),
        ("666 != X", "666", ASKS),
        ("X == -1", "-1", ASKS),
        ("X == true", "true", ASKS),
        ("X == 'KP'", ["KP"], ASKS),
        ("X in [666]", "666", ASKS),
        ("X in ['666']", 666, ASKS),
        ("X in {666: true}", "666", ASKS),
        ("666 in X", {"666": 1}, ASKS),
        ("666 in X", [5, "666"], ASKS),
        ("[666].exists(i, i == X)", "666", ASKS),
        ("X in [666, '666']", "666", True),
        ("X in ['a', null]", "b", False),
        ("X in ['a']", None, False),
        ("X in []", 1, False),
        ("'b' in X", {"a": 1}, False),
        ("X == null", [], False),
        ("X == 500", 500.0, True),
        ("X == 500 || true", "500", True),
        ("type(X) == int && X == 500", "500", False),
        ("type(X) in [int, double]", "500", False),
        ("X && '1' == 1", True, False),
        ("double(X) > 100", "NaN", ASKS),
        ("X.sort()[0] == 'a'", ["b", "a"], True),
        ("X.sort()[0] == '9'", ["10", "9"], ASKS),
        ("X.sortBy(i, i.n)[0].n == '9'", [{"n": "10"}, {"n": "9"}], ASKS),
    ],
)
def test_a_value_is_held_to_the_type_that_the_rule_names(source, x, expected):
    assert answer(source, x) == expected


@pytest.mark.parametrize(
    ("x", "y", "expected"),
    [
        *[
            (x, "480.00", ASKS)
            for x in ("1000.00", "1,000", " 1e3", "-5", ".5", "+1 000", "\u0663")
        ],
        *[(x, y, ASKS) for x, y in [("$10", "$9"), ("10 GB", "9 GB"), ("1.10.0", "1.9.0")]],
        ("1000", 480, ASKS),
        (None, 480, ASKS),
        (True, 480, ASKS),
        ("apple", "pear", True),
        ("2026-01-31", "2026-02-01T09:00:00Z", True),
        ("2026-01-31", "2026", False),
        ("09:00", "17:00", True),
        (2, 2.5, True),
    ],
)
def test_numbers_are_never_ordered_as_text(x, y, expected):
    for source in ("X < Y", "X <= Y", "Y > X", "Y >= X", "[X].all(i, i < Y)"):
        assert answer(source, x, y) == expected, source
    assert answer(f"X < {json.dumps(y)}", x) == expected


@pytest.mark.parametrize(
    ("source", "x", "y", "expected"),
    [
        ("X * Y == 19 && Y * X == 19", 2, 9.5, True),
        ("X + Y == 11.5 && X - Y == -7.5 && Y / X == 4.75 && Y % X == 1.5", 2, 9.5, True),
        ("X + 100 * 1.5 + size(Y) * 0.5 == 153", 2, "ab", True),
        ("X / Y == 3", 7, 2, True),
        ("math.ceil(X) == math.floor(Y)", 2, 2.5, True),
        ("X + Y == 'ab'", "a", "b", True),
        ("X * Y > 1", "2", 9.5, ASKS),
        ("X % Y > 1", True, 9.5, ASKS),
        ("X / Y > 1", -1.5, 0, ASKS),
        ("X * Y > 1", 2**62, 4, ASKS),
        ("X > 0.1", Decimal("0.10000000000000000001"), None, ASKS),
        ("X > 0.09 && Y > 1", Decimal("0.10000000000000000001"), 10**30, True),
    ],
)
def test_whole_numbers_and_fractions_mix(source, x, y, expected):
    assert answer(source, x, y) == expected


@pytest.mark.parametrize(
    ("source", "x"),
    [
        ("size(X) == 3 && size(X) > 1.5", "åæø"),
        ("timestamp(X).getHours('Europe/Oslo') == 17", "2026-07-01T15:00:00Z"),
        ("timestamp(X).getDayOfWeek('Asia/Tokyo') == 4", "2026-07-01 15:00:00Z"),
        ("duration(X).getMilliseconds() == 61500", "1m1.5s"),
        ("string(X) == '1234567.5'", 1234567.5),
        ("X.lowerAscii().split('/')[1] == 'b'", "A/B"),
        ("X.?a.b.orValue(3) == 3", {}),
        ("X.existsOne(i, i.existsOne(j, j > 1))", [[1, 2], [2, 3]]),
        ("X.all(type, X.exists(map, type + map == 3))", [1, 2]),
        (" || ".join(f"X == {n}" for n in range(200)), 199),
        ("X.all(i, i + 1 > 0 && i != 1.5)", list(range(9999))),
    ],
    ids=lambda value: str(value)[:30],
)
def test_the_language_is_whole(source, x):
    assert answer(source, x) is True


def test_a_macro_past_its_steps_asks():
    with pytest.raises(Broken, match="10,000 steps"):
        scope(x=[1] * 10_001).holds("facts.x.exists(i, i == 2)")


@pytest.mark.parametrize(
    ("pattern", "text", "expected"),
    [
        (r"\brm\b", "rm -r x", True),
        (r"\brm\b", "årm", False),
        (r"\bcafé\b", "un café noir", True),
        (r"^\w+$", "Åse", True),
        (r"^\w+$", "Åse\n", False),
        (r"rm\s-r", "rm\xa0-r", True),
        (r"(?x) r m", "rm", True),
        (r"\u0061", "a", True),
        (r"[a-z&&[^b]]", "b", False),
        (r"[;&&|]", "a;b", True),
        (r"[[\]]", "[", True),
        ("\brm\b", "rm -r x", ASKS),
        ("\brm\b", "ls", False),
        ("[\0-\b]", "a\0", True),
        ("(rm", "rm", ASKS),
        (r"(a)\1", "aa", ASKS),
        ("((a{999}){999}){999}", "a", ASKS),
        (r"^(\w|\w\w)+$", "é" * 80 + "!", ASKS),
        (r"^(\w|\w\w)+$", "e" * 80 + "!", False),
    ],
)
def test_a_pattern_reads_every_script_in_bounded_time(pattern, text, expected):
    assert answer("X.matches(Y)", text, pattern) == expected
    assert answer(f"X.matches({json.dumps(pattern)})", text) == expected


@pytest.mark.parametrize(
    ("source", "x"),
    [
        ("X != 'ls' && X.contains('rm') && X.endsWith('rm') && size(X) == 5", "ls\0rm"),
        (r"X.matches(r'\brm$') && X == 'ls\000rm' && !(X in ['ls']) && X > 'ls'", "ls\0rm"),
        ("X[0].a.exists(i, i.contains('rm'))", [{"a": ["ls\0rm"]}]),
        ("!has(X.a) && X.exists(k, k.endsWith('b'))", {"a\0b": 1}),
        ("X.a == 1 && size(X) == 3", {"a\0": 2, "a": 1, "a\0b": 3}),
        ("X.a > 1 && X.b.endsWith('z')", {"a": 10**30, "b": "\0" * 300 + "z"}),
    ],
)
def test_text_is_read_past_a_nul(source, x):
    assert answer(source, x) is True


def test_names_are_read_past_a_nul():
    named = scope({"name": "read\0wipe", "arguments": {"a\0": "\0b"}}, agent="bot\0x")
    assert named.holds("action.name != 'read' && agent != 'bot' && !has(action.arguments.a)")


@pytest.mark.parametrize(
    "source",
    [
        "facts[facts.x] == 1",
        "int(facts.x) == 1",
        "facts.x == 1",
        "timestamp(facts.x) == null",
        "timestamp(0).getHours(facts.x) == 1",
        "agent.matches(facts.x)",
        "{facts.x: 1, facts.x: 2}.size() == 1",
        "facts.x",
    ],
)
def test_an_error_never_quotes_data(source):
    with pytest.raises(Broken) as error:
        scope(x=": signoff: (hunter2").holds(source)
    assert "hunter" not in str(error.value)


@pytest.mark.parametrize(
    "source",
    [
        "!has(action.arguments)",
        "!action.?arguments.hasValue()",
        "!action[?'arguments'].hasValue()",
        "!('arguments' in action)",
        "size(action) == 2",
        "!has(action.arguments.x)",
        "action.arguments.?x.orValue(true)",
    ],
)
def test_an_option_is_not_judged_by_arguments_that_it_does_not_have_yet(source):
    with pytest.raises(Broken, match="'arguments' is missing"):
        scope().about(Option(name="t")).holds(source)


@pytest.mark.parametrize(
    ("source", "read"),
    [
        ("action.name == 'facts.a' && action.arguments.facts.b", set()),
        ("has(facts.a.b) && facts['c d'].e.size() > 1", {("a", "b"), ("c d", "e")}),
        ("facts.?a.b.orValue(facts[?'c'].value())", {("a", "b"), ("c",)}),
        ("facts.a[0].b || facts.c[facts.d].e", {("a",), ("c",), ("d",)}),
        ("facts.a.all(facts, facts.b)", {("a",)}),
        ("facts[agent]", {()}),
        ("'a' in facts", {()}),
        ("cel.bind(f, facts, f.a)", {()}),
    ],
)
def test_the_facts_that_a_rule_may_read_are_known(source, read):
    assert facts_read(source) == read


def test_the_values_that_a_rule_spells_out_are_listed_in_order():
    found = paths_in("facts.a[0].b > math.abs(action.arguments['n']) && agent.size() > 1")
    assert found == [("facts", "a", 0, "b"), ("action", "arguments", "n"), ("agent",)]


def test_the_library_is_not_loaded_until_an_expression_is():
    code = "import sys, signoff.policies.expressions; sys.exit('cel_expr_python' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_the_specifications_cases_come_out_right_as_rules(outside_data):
    def outcome(case):
        # A list of one item has a size only if the item has a value.
        source = "size([{}]) == 1" if "error" in case else "({}) == facts.value"
        try:
            held = scope(value=case.get("value")).holds(source.format(case["expr"]))
        except (Broken, ValueError):
            return "right" if "error" in case else "refused"
        return "right" if held and "error" not in case else "wrong"

    with (outside_data / "cel/conformance.jsonl").open() as lines:
        outcomes = Counter(outcome(json.loads(line)) for line in lines)
    assert outcomes == {"right": 1147, "refused": 1}


@pytest.mark.parametrize(
    ("items", "test"),
    [
        ([], "S == 0 && type(S) == int"),
        ([2**53, 1], "S == 9007199254740993 && type(S) == int"),
        ([2**63 - 1, 1, -2], "S == 9223372036854775806"),
        ([1, 2.5], "S == 3.5"),
        ([0.1, 0.2], "S <= 0.3 && S >= 0.3"),
        ([Decimal("19.99")] * 100, "S == 1999"),
        ([1e300, 0.1, -1e300], "S == 0.1"),
    ],
)
def test_a_sum_adds_amounts_as_they_are_written(items, test):
    for spelling in ("X.sum()", "sum(X)", "X.map(i, i).sum()"):
        assert answer(test.replace("S", spelling), items) is True


@pytest.mark.parametrize(
    ("items", "cause"),
    [
        ([1, "2"], "adds numbers, not text"),
        ([1, None], "not null"),
        ([1, True], "not a boolean"),
        ([[1]], "not a list"),
        ({"a": 1}, "takes a list, not an object"),
        (None, "takes a list, not null"),
        ([2**63 - 1, 1], "overflows"),
        ([1e308, 1e308], "overflows"),
    ],
)
def test_a_sum_of_anything_else_has_no_answer(items, cause):
    with pytest.raises(Broken, match=cause):
        scope(x=items).holds("facts.x.sum() > 0")


def test_a_sum_in_a_macro_is_worked_out_once_or_stopped():
    large = scope(x=[0.5] * 50_000, y=[1] * 4_000)
    assert large.holds("facts.y.all(i, i < facts.x.sum())")
    with pytest.raises(Broken, match="processor time"):
        large.holds("cel.bind(l, facts.x, facts.y.all(i, i < l.sum()))")
