"""Macros give what Python's own loops give, however they are nested and combined."""

import random

import pytest

from signoff.policies.scope import Scope
from signoff.schemas.request import admit

FACTS = {"words": ["a", "B", "c"], "word": "b"}
REQUEST = admit({"policy": "p", "action": {"name": "go"}, "snapshot": {"facts": FACTS}})


def holds(source):
    return Scope(REQUEST).about(REQUEST.action).holds(source)


@pytest.mark.parametrize(
    "source",
    [
        'facts.words.exists(w, w == "a") && facts.word.lowerAscii() == "b"',
        'facts.words.all(w, w == "z") || facts.word + "!" == "b!"',
        'facts.words.all(v, facts.word == "b" && facts.words.exists(w, w == v))',
        'facts.words.exists(w, w == "a") && cel.bind(x, facts.word, x == "b")',
    ],
)
def test_a_macro_that_stops_early_leaves_nothing_behind(source):
    assert holds(source)


def text(dice, names):
    """The same text in CEL and in Python."""
    name = dice.choice([*names, "facts.word", '"a"', '"b"'])
    cel, python = name, name.replace("facts.", "")
    return dice.choice(
        [(cel, python), (f"{cel}.lowerAscii()", f"{python}.lower()"), (f'({cel} + "")', python)]
    )


def condition(dice, names, depth):
    kind, name = dice.randrange(8 if depth else 2), f"v{len(names)}"
    if kind < 2:
        (a, x), (b, y) = text(dice, names), text(dice, names)
        return (f"{a} == {b}", f"{x} == {y}") if kind else (f"{a} in facts.words", f"{x} in words")
    if kind < 4:
        (a, x), (b, y) = (condition(dice, names, depth - 1) for _ in "ab")
        ours, theirs = (("&&", "and"), ("||", "or"))[kind - 2]
        return f"({a} {ours} {b})", f"({x} {theirs} {y})"
    (a, x), (b, y) = condition(dice, [*names, name], depth - 1), text(dice, names)
    each = f"{x} for {name} in words"
    return (
        (f"facts.words.exists({name}, {a})", f"any({each})"),
        (f"facts.words.all({name}, {a})", f"all({each})"),
        (f"(size(facts.words.filter({name}, {a})) == 1)", f"(sum({each}) == 1)"),
        (f"cel.bind({name}, {b}, {a})", f"(lambda {name}: {x})({y})"),
    )[kind - 4]


def test_random_conditions_agree_with_python():
    dice = random.Random(0)
    cases = [condition(dice, [], 4) for _ in range(300)]
    assert [cel for cel, python in cases if holds(cel) is not eval(python, dict(FACTS))] == []
