"""Lookups and a run's history, on real workers."""

from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from signoff import Client, Conflict
from signoff.audit.verify import verify_redis
from signoff.policies import runs
from signoff.store import keys
from tests.support.facts_server import FactsServer
from tests.support.loopback import Response
from tests.support.stack import Stack
from tests.support.waiting import until

TOKEN = "tok_8fK2mQ9xLp4Zr7Vb"
CONFIG = """
roles: {ops: [ann, bob]}
policies:
  airline:
    chooser: llm
    default_tier: 1
    approval: {role: ops}
    mask: [passport]
    lookups:
      booking:
        when: has(action.arguments.id)
        get: '${FACTS}/b/{action.arguments.id}'
        headers: {Authorization: 'Bearer ${FACTS_TOKEN}'}
        timeout: 30s
        critical: [cabin, passport]
    rules:
      - {name: basic, when: 'has(lookups.booking) && lookups.booking.cabin == "basic"', deny: No.}
      - {name: ask, when: 'action.name == "ask"', tier: 3}
  shop:
    default_tier: 1
    approval: {role: ops}
    rules:
      - name: once
        when: >-
          action.name == "refund"
          && earlier.exists(e, e.action.name == "refund" && e.status == "approved")
        tier: 3
      - {name: long, when: 'action.name == "pay" && size(earlier) > 500', deny: Enough.}
      - {name: wire, when: 'action.name == "wire"', tier: 3}
      - name: one-wire
        when: >-
          action.name == "wire"
          && earlier.exists(e, e.action.name == "wire" && e.status == "approved")
        deny: One wire is enough.
      - name: tested
        when: >-
          action.name == "deploy" && !earlier.exists(e, e.action.name == "test"
          && e.execution == "succeeded" && now - e.created_at < duration("1h"))
        deny: Test first.
      - name: order
        when: 'action.name == "order" && earlier.map(e, e.action.name) == ["a", "b", ""]'
        tier: 2
      - {name: spot, when: 'action.name == "read"', tier: 1, sample: 0.5}
    limits:
      - {name: each, when: 'action.name == "credit"', per: metadata.customer, max: 2, window: 1h}
"""


@pytest.fixture(scope="module")
def source():
    with FactsServer() as source:
        yield source


@pytest.fixture(scope="module")
def stack(tmp_path_factory, source):
    more = {"FACTS": source.url, "FACTS_TOKEN": TOKEN}
    with Stack(tmp_path_factory.mktemp("lookups"), CONFIG, slack=False, **more) as stack:
        second = stack.spawn("worker", "--queues", "approve")
        stack.start()
        second.logged("worker ready")
        yield stack
        assert verify_redis(stack.url, None) == []
        assert TOKEN not in stack.logs


def answer(stack, decision, verb, name="ann", **body):
    headers = {"Authorization": f"Bearer {stack.token(name, kind='approver')}"}
    return httpx2.post(
        f"{stack.http}/v1/decisions/{decision.id}/{verb}", json=body, headers=headers
    )


def claim(stack, decision):
    return stack.client.claim(decision.id, stack.client.get(decision.id).action)


def test_what_was_fetched_is_kept_masked_and_is_not_sent_to_an_agents_token(stack, source):
    source.answers["/b/kept"] = {"cabin": "plus", "passport": "X1234567"}
    with Client(stack.http, stack.token("bot", "airline")) as bot:
        action = {"name": "change", "arguments": {"id": "kept"}}
        facts = {"facts": {"password": "plus"}}
        seen = bot.decide({"policy": "airline", "action": action, "snapshot": facts})
        assert (seen.approved, seen.lookups) == (True, {})
        assert bot.claim(seen.id, action).lookups == {}
    kept = {"cabin": "plus", "passport": "[masked]"}
    assert stack.client.get(seen.id).lookups["booking"].value == kept
    [approved] = [event for event in stack.events(seen) if event["kind"] == "approved"]
    assert approved["details"]["lookups"] == {"booking": {"value": kept}}
    assert source.asked[-1][1]["authorization"] == f"Bearer {TOKEN}"
    stored = stack.redis.hgetall(keys.decision(seen.id)).values()
    assert not any(b"X1234567" in value or TOKEN.encode() in value for value in stored)


def test_it_is_fetched_for_the_models_pick_and_again_after_an_edit(stack, source):
    source.answers |= {"/b/good": {"cabin": "plus"}, "/b/cheap": {"cabin": "basic"}}
    stack.claude.script("pick one", {"action": {"name": "ask", "arguments": {"id": "good"}}})
    waiting = stack.waiting(stack.submit("airline", options=[{"name": "ask"}], goal="pick one"))
    assert waiting.lookups["booking"].value == {"cabin": "plus"}
    answer(stack, waiting, "modify", action={"name": "ask", "arguments": {"id": "cheap"}})
    assert stack.ended(waiting).reason == "No. (rule 'basic')"


@pytest.mark.parametrize("field", ["cabin", "passport"])
def test_a_critical_value_that_changes_refuses_the_claim_for_good(stack, source, field):
    first = source.answers[f"/b/{field}"] = {"cabin": "plus", "passport": "X1", "seen": 1}
    same, other = (stack.ended(stack.submit("airline", "change", {"id": field})) for _ in "12")
    source.answers[f"/b/{field}"] = first | {"seen": 2}
    assert claim(stack, same).claim
    for value in ("changed", first[field]):
        source.answers[f"/b/{field}"] = first | {field: value}
        with pytest.raises(
            Conflict, match=f"changed since it was approved: lookups.booking.{field}"
        ):
            claim(stack, other)


def test_a_source_that_is_down_at_the_claim_refuses_it_until_it_is_back(stack, source):
    source.answers["/b/down"] = {"cabin": "plus"}
    approved = stack.ended(stack.submit("airline", "change", {"id": "down"}))
    source.answers["/b/down"] = Response(503, {})
    with pytest.raises(Conflict, match=r"just now: the lookup 'booking' failed: .* 503"):
        claim(stack, approved)
    source.answers["/b/down"] = {"cabin": "plus"}
    assert claim(stack, approved).claim


def test_a_person_may_approve_without_the_source_but_not_against_it(stack, source):
    blind, caught = (stack.waiting(stack.submit("airline", "go", {"id": "gone"})) for _ in "12")
    for decision in (blind, caught):
        assert answer(stack, decision, "approve").status_code == 200
    assert claim(stack, blind).claim
    source.answers["/b/gone"] = {"cabin": "basic"}
    with pytest.raises(Conflict, match=r"revoked, so ask again: No. \(rule 'basic'\)"):
        claim(stack, caught)


def test_a_denial_is_not_repeated_once_what_was_looked_up_differs(stack, source):
    source.answers["/b/again"] = {"cabin": "plus", "seen": 1}
    ask = ("airline", "ask", {"id": "again"})
    denied = stack.waiting(stack.submit(*ask, agent="again"))
    answer(stack, denied, "deny")
    source.answers["/b/again"] = {"cabin": "plus", "seen": 2}
    assert stack.ended(stack.submit(*ask, agent="again")).repeats == denied.id
    source.answers["/b/again"] = {"cabin": "first"}
    [warning] = stack.waiting(stack.submit(*ask, agent="again")).evaluation.warnings
    assert "what differs now is lookups.booking" in warning


def test_a_source_that_hangs_holds_up_no_other_decision_or_claim(stack, source):
    source.answers |= {"/b/slow": {"cabin": "plus"}, "/b/quick": {"cabin": "plus"}}
    stuck = [stack.submit("airline", "go", {"id": "slow"}, agent="one") for _ in range(80)]
    until(lambda: source.count("/b/slow") == 80)  # The two workers have 32 slots.
    assert claim(stack, stack.ended(stack.submit("airline", "go", {"id": "quick"}, agent="one")))
    assert stack.ended(stack.submit("shop", "go")).approved
    assert {stack.status(decision) for decision in stuck} == {"reviewing"}
    source.wake.set()
    assert all(stack.ended(decision).approved for decision in stuck)
    assert source.count("/b/slow") == 80


def in_run(stack, run, name, arguments=None, **more):
    return stack.submit("shop", name, arguments, **{"agent": "bot", "run": run, **more})


def settled(stack, decision):
    return stack.until(decision, lambda d: d.ended or d.status == "waiting")


def test_of_twelve_racing_refunds_one_is_approved(stack):
    for run in ("race-1", "race-2", "race-3"):
        with ThreadPoolExecutor(12) as pool:
            racing = pool.map(lambda n, run=run: in_run(stack, run, "refund", {"n": n}), range(12))
        found = sorted((settled(stack, one) for one in racing), key=lambda d: d.status)
        assert [d.status for d in found] == ["approved"] + ["waiting"] * 11
    # A person may allow a second, which takes nothing from the first.
    assert answer(stack, found[1], "approve").status_code == 200
    assert claim(stack, found[0]).claim
    assert claim(stack, found[1]).claim


def test_claims_get_through_in_a_run_that_keeps_moving(stack):
    def whole(n):
        decision = stack.ended(in_run(stack, "busy", "pay", {"n": n}))
        return stack.client.claim(decision.id, decision.action).execution

    with ThreadPoolExecutor(40) as pool:
        assert set(pool.map(whole, range(120))) == {"unknown"}


def test_two_that_wait_under_a_deny_rule_are_not_both_approved(stack):
    for run in ("wires-1", "wires-2", "wires-3"):
        both = [stack.waiting(in_run(stack, run, "wire", {"n": n})) for n in range(2)]
        with ThreadPoolExecutor(2) as pool:
            replies = list(pool.map(lambda one: answer(stack, one, "approve"), both))
        assert sorted(reply.status_code for reply in replies) == [200, 409]
        approved, denied = sorted(map(stack.ended, both), key=lambda d: d.status)
        assert denied.reason == "One wire is enough. (rule 'one-wire')"
        assert claim(stack, approved).claim


def test_a_run_shows_outcomes_in_order_and_only_the_agents_own(stack):
    test = stack.ended(in_run(stack, "ci", "test"))
    claim(stack, test)
    assert stack.ended(in_run(stack, "ci", "deploy")).status == "denied"
    stack.client.outcome(test.id, True)
    assert stack.ended(in_run(stack, "ci", "deploy")).approved
    assert stack.ended(in_run(stack, "ci", "deploy", agent="other")).status == "denied"
    assert stack.ended(in_run(stack, "other", "deploy")).status == "denied"
    stack.ended(in_run(stack, "order", "a"))
    stack.ended(stack.submit("airline", "b", agent="bot", run="order"))
    stack.ended(in_run(stack, "order", None, options=[]))
    assert stack.ended(in_run(stack, "order", "order")).tier == 2


def test_without_a_run_or_past_its_length_only_the_rules_that_read_it_ask(stack):
    assert "names no run" in stack.waiting(stack.submit("shop", "refund")).evaluation.warnings[0]
    first = stack.ended(in_run(stack, "long", "go"))
    key = keys.run("bot", "long")
    entry = stack.redis.hget(key, first.id)
    stack.redis.hset(key, mapping={f"d{n}": entry for n in range(runs.MAX_DECISIONS - 1)})
    assert stack.ended(in_run(stack, "long", "refund")).approved
    [warning] = stack.waiting(in_run(stack, "long", "refund")).evaluation.warnings
    assert "the limit is 1,000 earlier decisions" in warning
    assert stack.ended(in_run(stack, "long", "go")).approved
    for _ in range(3):
        stack.ended(in_run(stack, "large", "go", {"text": "x" * 700_000}))
    assert "2 MB" in stack.waiting(in_run(stack, "large", "refund")).evaluation.warnings[0]


def test_a_key_is_the_same_in_another_run(stack):
    first = in_run(stack, "one", "go", key="k", metadata={"try": 1})
    assert in_run(stack, "two", "go", key="k", metadata={"try": 2}).id == first.id


def test_each_customer_has_a_limit_whatever_the_run(stack):
    asked = [
        in_run(stack, f"new-{n}", "credit", metadata={"customer": customer})
        for n, customer in enumerate([7, "7", 7.0, 7, "eight"])
    ]
    found = [settled(stack, one).approved for one in asked]
    assert (sum(found[:4]), found[4]) == (2, True)
    assert stack.waiting(stack.submit("shop", "credit")).evaluation.causes == ("unmeasured:each",)


def test_every_worker_draws_the_same_sample(stack):
    asked = [[stack.submit("shop", "read", {"n": n}, agent="a") for _ in "123"] for n in range(24)]
    found = [{settled(stack, one).status for one in same} for same in asked]
    assert set(map(tuple, found)) == {("approved",), ("waiting",)}
