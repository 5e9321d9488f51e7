"""Rules take time and memory in line with the request, or ask and say why."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from signoff import Governance, Policy
from signoff.policies.cel import budget, variables
from signoff.policies.governance import blocked_options
from signoff.policies.masking import MASKED, Mask
from signoff.schemas.request import admit


def judged(when, facts=None, *more, **arguments):
    rules = [{"name": "costly", "when": when, "tier": 2}, *more]
    request = {"action": {"name": "go", "arguments": arguments}, "snapshot": {"facts": facts}}
    return Governance(Policy(rules=rules, default_tier=1)).evaluate(request)


def outcome(when, facts=None, **arguments):
    rules = judged(when, facts, **arguments).rules
    return rules[0].outcome if rules else "unmatched"


def test_a_filter_over_thousands_of_items_is_judged_within_the_budget():
    items = [{"sku": f"s{n}", "price": n} for n in range(5_000)]
    when = "action.arguments.items.filter(i, i.price > 0).size() == 4999"
    assert outcome(when, items=items) == "matched"


@pytest.mark.parametrize("spell", [str, int])
def test_thousands_of_items_are_each_looked_up_among_thousands(spell):
    ids = [spell(n) for n in range(5_000)]
    when = "action.arguments.ids.all(i, i in facts.allowed)"
    assert outcome(when, {"allowed": ids[::-1]}, ids=ids) == "matched"
    assert outcome(when, {"allowed": ids[1:]}, ids=ids) == "unmatched"


VALUES = st.one_of(st.none(), st.booleans(), st.integers(0, 2), st.sampled_from(["0", "a", 1.0]))


@given(VALUES, st.lists(VALUES, max_size=4))
def test_a_lookup_inside_a_macro_answers_as_one_outside_it_does(sought, allowed):
    facts = {"allowed": allowed, "sought": [sought]}
    inside = outcome("facts.sought.all(i, i in facts.allowed)", facts)
    assert inside == outcome("facts.sought[0] in facts.allowed", facts)


@pytest.mark.parametrize("size", [0, 1, 31, 32, 33, 64, 65, 200])
def test_a_long_result_keeps_its_order_and_its_inner_lists(size):
    facts = {"given": list(range(size)), "wanted": [[n] for n in range(size) if n % 3]}
    assert outcome("facts.given.filter(n, n % 3 != 0).map(n, [n]) == facts.wanted", facts) == (
        "matched"
    )


@pytest.mark.parametrize(
    "when",
    [
        "facts.items.map(i, facts.text + i).size() > 0",
        "facts.text.replace('a', facts.text).size() > 0",
        "facts.items.join(facts.text).size() > 0",
        "lists.range(facts.count).size() > 0",
    ],
)
def test_a_rule_that_would_multiply_sizes_asks_and_says_why(when):
    found = judged(when, {"items": ["x"] * 2_000, "text": "a" * 200_000, "count": 10**8})
    assert (found.tier, found.rules[0].outcome) == (3, "broken")
    assert "more than 64 MB" in found.warnings[0]


def test_a_rule_past_the_time_asks_and_a_plain_denial_after_it_still_denies(monkeypatch):
    monkeypatch.setattr(budget, "MAX_SECONDS", 0)
    facts = {"rows": [f"{n}" * 70 for n in range(3_000)]}
    when = "facts.rows.all(a, !facts.rows.join('').contains(a + '!'))"
    assert judged(when, facts).rules[0].detail == budget.OUT_OF_TIME
    assert judged(when, facts, {"name": "no", "when": "action.name == 'go'", "deny": "No."}).denied


@pytest.mark.parametrize(
    "when", ["action.name == 'tool_7'", "action.name.endsWith('_7') && facts.frozen"]
)
def test_facts_are_converted_only_if_read_and_once_for_all_options(when, monkeypatch):
    converted, readings = [], variables.readings
    monkeypatch.setattr(variables, "readings", lambda v: converted.append(v) or readings(v))
    options = [{"name": f"tool_{n}"} for n in range(10)]
    snapshot = {"facts": {"frozen": True, "rows": list(range(100))}}
    request = admit({"policy": "p", "options": options, "snapshot": snapshot})

    blocked = blocked_options(Policy(rules=[{"name": "r", "when": when, "deny": "No."}]), request)

    assert [one.name for one in blocked] == ["tool_7"]
    assert [one["facts"] for one in converted if "facts" in one] in ([], [{"frozen": True}])


def test_thousands_of_secrets_are_all_masked_and_so_are_their_copies():
    users = [{"name": f"user{n}", "password": f"pw-{n:04}-x9Kq"} for n in range(2_000)]
    request = admit({"policy": "p", "action": {"name": "add", "arguments": {"users": users}}})
    mask = Mask(Policy().mask, request)

    shown = mask.action(request.action).arguments["users"]

    assert shown == [user | {"password": MASKED} for user in users]
    assert mask.text("Use pw-1999-x9Kq for user1999.") == f"Use {MASKED} for user1999."


BIG = 10**20


@pytest.mark.parametrize("others", [0, 3, 40])
@pytest.mark.parametrize("where", ["facts", "action.arguments"])
@pytest.mark.parametrize("when", ["a > b", "a != b", "!(a in [b])", "a - b > 100"])
def test_two_numbers_that_round_to_one_double_ask(when, where, others):
    numbers = {"a": BIG + 5_000, "b": BIG + 1, "between": [BIG + 2 + n for n in range(others)]}
    bound = f"cel.bind(a, action.arguments.a, cel.bind(b, {where}.b, {when}))"
    assert outcome(f"size(facts.between) >= 0 && {bound}", numbers, **numbers) == "broken"


def test_long_numbers_that_are_equal_or_far_apart_have_an_answer():
    assert outcome("action.arguments.n == facts.n", {"n": BIG + 1}, n=BIG + 1) == "matched"
    assert outcome("action.arguments.n > facts.n", {"n": BIG + 1}, n=2 * BIG + 1) == "matched"


@pytest.mark.parametrize(
    "test",
    [
        "cel.bind(total, i.price * i.qty, total > 1000)",
        "i.?price.optMap(p, p * i.qty > 1000).orValue(false)",
        "[i.qty, i.price].sortBy(n, -n)[0] > 500",
    ],
)
def test_a_macro_may_name_a_value(test):
    when = f"action.arguments.items.exists(i, {test})"
    assert outcome(when, items=[{"price": 600, "qty": 2}]) == "matched"
    assert outcome(when, items=[{"price": 6, "qty": 2}]) == "unmatched"


@pytest.mark.parametrize(
    "test",
    [
        "i in (has(facts.ids) ? facts.ids : [])",
        "i in (i == '' ? [] : facts.ids)",
        "i in facts.ids + facts.ids",
        "(has(facts.by) ? facts.by : {})[i]",
    ],
)
def test_a_large_value_that_a_macro_only_looks_into_is_not_counted_as_built(test):
    ids = [f"id-{n}" for n in range(1_500)]
    facts = {"ids": ids, "by": dict.fromkeys(ids, True)}
    assert outcome(f"action.arguments.ids.all(i, {test})", facts, ids=ids) == "matched"


def test_distinct_takes_any_number_of_texts_but_not_of_objects():
    when = "size(facts.items.distinct()) == size(facts.items)"
    assert outcome(when, {"items": [*map(str, range(20_000))]}) == "matched"
    found = judged(when, {"items": [{"id": n} for n in range(2_001)]})
    assert "distinct() takes 2,000" in found.rules[0].detail


def test_no_other_rules_cost_turns_a_denial_into_a_question(monkeypatch):
    monkeypatch.setattr(budget, "MAX_SECONDS", 0.02)
    facts = {"rows": [f"{n}" * 70 for n in range(3_000)], "blocked": ["x" * 3_000, "eve"]}
    costly = "facts.rows.all(a, !facts.rows.join('').contains(a + '!'))"
    denial = {"name": "no", "when": "facts.blocked.exists(b, b == 'eve')", "deny": "No."}
    assert judged(costly, facts, denial).denied


def test_a_leading_dot_reads_an_option_too():
    policy = Policy(rules=[{"name": "r", "when": ".action.name.endsWith('o')", "deny": "No."}])
    request = admit({"policy": "p", "options": [{"name": "go"}, {"name": "stay"}]})
    assert [one.name for one in blocked_options(policy, request)] == ["go"]
