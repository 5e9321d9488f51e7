"""Nobody gets round an approval: not by a claim, an omission, a retry or an unseen edit."""

import uuid
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from signoff import Conflict
from signoff.audit.verify import verify_redis
from tests.support.stack import Stack
from tests.support.waiting import until

ANN, BOB = "U01ANN", "U02BOB"
CONFIG = """
roles: {finance: [U01ANN, U02BOB], others: [olga]}
policies:
  refunds:
    default_tier: 1
    critical_facts: [version]
    rules:
      - {name: large, when: 'action.arguments.amount > 100', tier: 3}
      - {name: kept, when: 'has(facts.returned) && !facts.returned', tier: 3}
    approval: {channel: C0REFUNDS, role: finance, override_role: finance}
  other: {approval: {role: others}}
"""
KEY = "dummy-audit-key"


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("stack"), CONFIG, SIGNOFF_AUDIT_KEY=KEY) as stack:
        yield stack.start()
        assert verify_redis(stack.url, KEY) == []
        assert '"level": "error"' not in stack.logs


@pytest.fixture
def refund(stack):
    """Asks as one agent, and returns the decision once it is governed."""
    agent = f"agent-{uuid.uuid4().hex[:8]}"

    def ask(amount, facts=None, **more):
        request = {"agent": agent, "snapshot": {"facts": facts or {}}, **more}
        asked = stack.submit("refunds", "refund", {"amount": amount}, **request)
        return stack.until(asked, lambda d: d.ended or d.status == "waiting")

    return ask


def http(stack, token, method, path, **options):
    headers = {"Authorization": f"Bearer {token}"}
    url = f"{stack.http}/v1/decisions/{path}"
    return httpx2.request(method, url, headers=headers, timeout=40, **options)


def answer(stack, decision, verb, name=ANN, **body):
    token = stack.token(name, kind="approver")
    return http(stack, token, "POST", f"{decision.id}/{verb}", json=body)


def edit(stack, decision, amount, name):
    action = {"name": "refund", "arguments": {"amount": amount}}
    assert answer(stack, decision, "modify", name, action=action).status_code == 200
    return stack.waiting(decision, round=decision.round + 1)


def test_an_approval_that_names_no_round_does_not_take_someone_elses_edit(stack, refund):
    decision = edit(stack, refund(501), 5000, BOB)

    for flags in ((), ("--override", "--reason", "Urgent")):
        refused = stack.cli("approve", decision.id, "--as", ANN, *flags)
        assert refused.returncode == 1
        assert f"modified by {BOB}" in refused.stderr
        assert "--round 2" in refused.stderr
    assert "`round`" in answer(stack, decision, "approve").json()["error"]["message"]
    assert stack.status(decision) == "waiting"
    assert stack.cli("approve", decision.id, "--as", ANN, "--round", 2).returncode == 0


def test_an_approval_that_was_found_stale_stays_refused(stack, refund):
    decision = refund(5, {"version": 7})

    for snapshot in ({"facts": {"version": 8}}, None, {"facts": {"version": 7}}):
        with pytest.raises(Conflict, match=r"critical facts have changed .*: version"):
            stack.client.claim(decision.id, decision.action, snapshot=snapshot)

    assert stack.client.get(decision.id).stale == ("version",)


def test_the_card_says_who_changed_this_same_request_and_to_what(stack, refund):
    first = edit(stack, refund(500), 50, BOB)
    meanwhile = refund(500)
    answer(stack, first, "approve", round=2)

    for again, then in ((meanwhile, "waiting"), (refund(500.0), "approved")):
        told = f"{BOB} changed this same request earlier ({first.id}, now {then}): amount to 50"
        assert told in stack.card(again).text
    assert refund(501).evaluation.warnings == ()


def test_only_a_true_repeat_is_denied_again(stack, refund):
    facts = {"returned": False, "version": 1, "fetched_at": 1}
    first = refund(5, facts, on_behalf_of="kim")
    answer(stack, first, "deny", reason="Not returned.")

    assert refund(5, {**facts, "fetched_at": 2}, on_behalf_of="@Kim").repeats == first.id
    for differs, again in {
        "the fact returned": refund(5, {**facts, "returned": True}, on_behalf_of="kim"),
        "the fact version": refund(5, {**facts, "version": 2}, on_behalf_of="kim"),
        "whom it is for": refund(5, facts, on_behalf_of="lee"),
    }.items():
        assert again.status == "waiting", "the agent's word alone must not undo a denial"
        [warning] = again.evaluation.warnings
        assert f"denied by {ANN}: Not returned." in warning
        assert warning.endswith(differs)
    answer(stack, again, "deny")
    assert refund(5, facts, on_behalf_of="kim").repeats == first.id
    assert refund(5, facts, on_behalf_of="lee").repeats == again.id


def test_spelling_out_a_default_does_not_escape_a_denial(stack):
    schema = {"properties": {"amount": {"type": "number"}, "notify": {"default": True}}}
    asked = {"agent": "speller", "options": [{"name": "refund", "parameters": schema}]}
    first = stack.waiting(stack.submit("refunds", "refund", {"amount": 500}, **asked))
    answer(stack, first, "deny")

    again = stack.submit("refunds", "refund", {"amount": 500, "notify": True}, **asked)

    assert stack.ended(again).repeats == first.id


def test_an_operator_can_lift_a_denial(stack, refund):
    first = refund(500)
    answer(stack, first, "deny")
    repeat = refund(500)

    assert stack.cli("lift", repeat.id, "--as", "ops", "--reason", "Sorted out.").returncode == 0

    assert (refund(500).status, stack.status(first)) == ("waiting", "denied")
    [lifted] = [event for event in stack.events(first) if event["kind"] == "lifted"]
    assert lifted["actor"] == "ops"
    twice = stack.cli("lift", first.id)
    assert (twice.returncode, "still being repeated" in twice.stderr) == (1, True)


@pytest.mark.parametrize("kind", ["agent", "approver"])
def test_a_poll_whose_token_is_revoked_meanwhile_gets_nothing(stack, refund, kind):
    decision = refund(500)
    token = stack.token(decision.agent if kind == "agent" else BOB, "refunds", kind=kind)

    stack.card(decision)
    before = stack.hash_reads()
    with ThreadPoolExecutor() as pool:
        poll = pool.submit(http, stack, token, "GET", decision.id, params={"wait": 30})
        until(lambda: stack.hash_reads() >= before + 2)  # The token, and the watched read.
        assert stack.cli("token", "revoke", token).returncode == 0
        assert not poll.done()
        answer(stack, decision, "approve")
        assert poll.result().status_code == 401


def test_an_outsider_cannot_tell_a_decision_from_none(stack, refund):
    decision, token = refund(500), stack.token("olga", kind="approver")
    unknown = decision.id[:-6] + "000000"

    def tries():
        for verb, body in (("approve", {}), ("deny", {}), ("modify", {"feedback": "Less."})):
            real, none = (
                http(stack, token, "POST", f"{one}/{verb}", json=body)
                for one in (decision.id, unknown)
            )
            assert (real.status_code, real.text) == (404, none.text.replace(unknown, decision.id))

    tries()
    assert [e["actor"] for e in stack.events(decision) if e["kind"] == "refused"] == ["olga"] * 3
    answer(stack, decision, "approve")
    tries()
