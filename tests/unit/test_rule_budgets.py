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
