"""The release's own code, taken from git, beside today's."""

import json
import sys

import pytest

from signoff import Action, Client, Conflict, Decision, InvalidRequest, tracing
from signoff.store import keys
from tests.support.stack import ROOT, Process, Stack
from tests.support.waiting import until

ANN, BOB = "U01ANN", "U02BOB"
CONFIG = """
roles: {finance: [U01ANN, U02BOB]}
policies:
  refunds:
    default_tier: 1
    critical_facts: [version]
    rules: [{name: large, when: 'action.arguments.amount > 100', tier: 3}]
    approval: {channel: C0REFUNDS, role: finance}
"""
NEWER = """
  coins: {default_tier: 1, unmask: [token]}
  careful: {approval: {role: finance, editor_may_approve: false}}
"""
KEY = "dummy-audit-key"


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("stack"), CONFIG + NEWER, SIGNOFF_AUDIT_KEY=KEY) as stack:
        yield stack.start()
        assert '"level": "error"' not in stack.logs


def stored(stack, decision):
    return json.loads(stack.redis.hget(keys.decision(decision.id), "record"))


@pytest.mark.parametrize("over", ["redis", "http"])
def test_the_released_client_works_against_todays_workers_and_server(stack, released, over):
    address = [stack.url] if over == "redis" else [stack.http, stack.token("old-2", "refunds")]
    command = [sys.executable, ROOT / "tests/release/released_agent.py", released, *address]
    agent = Process(command, stack.folder, over, {**stack.env, "PYTHONPATH": str(released)})
    stack.processes.append(agent.start())
    answered, ann = set(), stack.user(ANN)

    def question():
        assert agent.popen.poll() is None, agent.log
        waiting = (name.decode() for name in stack.redis.zrange(keys.status("waiting"), 0, -1))
        found = (stack.client.get(name) for name in waiting if name not in answered)
        return [one for one in found if one.request.goal]

    for amount in (500, 700, 500):
        [decision] = until(question, timeout=60)
        answered.add(decision.id)
        assert decision.action.arguments["amount"] == amount
        if amount == 700:
            ann.submit(ann.open(stack.card(decision), "Deny"), {"Reason": "Too much."})
        else:
            ann.submit(ann.open(stack.card(decision), "Modify"), {"amount": "250"})
            ann.click(stack.card(decision, round=2), "Approve")

    assert agent.popen.wait(timeout=60) == 0, agent.log
    assert decision.evaluation.warnings


def test_the_released_client_reads_and_claims_a_record_that_has_a_trace(stack, released):
    traceparent = f"00-{'a' * 32}-{'b' * 16}-01"
    with tracing.called(traceparent):
        decision = stack.ended(stack.submit("refunds", "refund", {"amount": 2}))
    assert stored(stack, decision)["trace"] == traceparent
    program = (
        "import sys, signoff; assert signoff.__file__.startswith(sys.argv[2]); "
        "client, id = signoff.Client(), sys.argv[1]; "
        "client.claim(id, client.get(id).action); client.outcome(id, True)"
    )
    command = [sys.executable, "-c", program, decision.id, released]
    agent = Process(command, stack.folder, "traced", {**stack.env, "PYTHONPATH": str(released)})

    assert agent.start().popen.wait(timeout=60) == 0, agent.log
    assert stack.client.get(decision.id).execution == "succeeded"


def test_a_burst_shows_that_the_released_client_cancelled_one_of_it(stack, released):
    asked = [stack.submit("refunds", "refund", {"amount": 200 + n}, agent="many") for n in range(5)]
    for decision in asked:
        stack.until(decision, lambda d: d.delivery and d.delivery.state == "delivered")
    program = "import sys, signoff; signoff.Client().cancel(sys.argv[1])"
    command = [sys.executable, "-c", program, asked[-1].id]
    agent = Process(command, stack.folder, "cancels", {**stack.env, "PYTHONPATH": str(released)})
    assert agent.start().popen.wait(timeout=60) == 0, agent.log

    card = stack.slack.card("many", "Approve all 4", "*1 cancelled*")
    stack.user(ANN).click(card, "Approve all 4")
    assert all(stack.ended(decision).approved for decision in asked[:-1])


def test_the_released_worker_loses_no_question_of_a_burst(tmp_path, released):
    with Stack(tmp_path, CONFIG, SIGNOFF_LEASE="2s") as stack:
        stack.start().slack.fail("chat.update", 429, times=None, marker="Approve all 5")
        stack.ask("refunds", "refund", {"amount": 200}, agent="many")
        for amount in range(201, 204):
            stack.submit("refunds", "refund", {"amount": amount}, agent="many")
        card = stack.slack.card("many", "Approve all 4").copy()
        undrawn = stack.submit("refunds", "refund", {"amount": 204}, agent="many")
        stack.until(undrawn, lambda d: d.delivery and d.delivery.state == "retrying")
        stack.processes[0].kill()
        stack.slack.heal()
        old, ann = stack.worker(PYTHONPATH=released), stack.user(ANN)

        ann.click(stack.card(undrawn), "Approve")
        stack.ended_card(undrawn)
        ann.click(card, "Approve all 4")
        stack.slack.told(ANN, "Approved 4 requests.")
        until(lambda: not any("notify" in stored(stack, one) for one in stack.decisions()))
        old.kill()

        stack.worker()
        ann.click(card, "Approve all 4")  # The release knows no such card, so it left the buttons.
        assert not stack.slack.card("many", text="Approved: all 5 requests").buttons
        assert '"level": "error"' not in stack.logs


def test_the_release_refuses_just_the_records_that_it_would_spoil(stack, released):
    plain = stack.ended(stack.submit("refunds", "refund", {"amount": 1}))
    unmasked = stack.ended(stack.submit("coins", "send", {"token": "USDC"}))
    careful = stack.waiting(stack.submit("careful", "go"))
    stale = stack.submit("refunds", "refund", {"amount": 1}, snapshot={"facts": {"version": 7}})
    with pytest.raises(Conflict):
        stack.client.claim(stale.id, stack.ended(stale).action, snapshot={"facts": {"version": 8}})

    listed = stack.cli("list", "--json", PYTHONPATH=released)

    assert plain.id in [row["id"] for row in listed.rows]
    assert [stored(stack, one)["format"] for one in (plain, unmasked, careful, stale)] == [
        1,
        2,
        2,
        2,
    ]
    for one in (unmasked, careful, stale):
        assert f"{one.id} is stored in format 2, and this version reads up to 1" in listed.stderr


def test_a_later_versions_fields_survive_every_save_and_reach_no_reply(stack):
    decision, card = stack.ask("refunds", "refund", {"amount": 101}, snapshot={"facts": {"a": 1}})
    stack.until(decision, lambda _: "notify" not in stored(stack, decision))
    record = stored(stack, decision)

    def places(record):
        inner = record["decision"]
        need = inner["evaluation"]["requirements"]["needs"][0]
        asked = inner["request"]
        return [record, record["chain"], inner, asked, asked["snapshot"], asked["action"], need]

    for place in places(record):
        place["from_later"] = {"n": 1.5}
    stack.redis.hset(keys.decision(decision.id), "record", json.dumps(record))

    stack.user(ANN).click(card, "Approve")
    stack.client.claim(decision.id, stack.ended(decision).action)
    done = stack.client.outcome(decision.id, True)

    assert all(place["from_later"] == {"n": 1.5} for place in places(stored(stack, decision)))
    assert "from_later" not in done.to_json()


def test_a_reply_is_read_leniently_at_every_depth_and_a_submission_strictly(stack):
    asked = {"options": [{"name": "refund"}], "rationale": {"risk": {"impact": "low"}}}
    decision = stack.ended(stack.submit("refunds", "refund", {"amount": 1}, **asked))
    reply = json.loads(decision.to_json())
    request = reply["request"]
    for place in (
        reply,
        reply["action"],
        request,
        request["options"][0],
        reply["rationale"]["risk"],
    ):
        place["priority"] = 1

    assert Decision.model_validate(reply) == decision
    assert Decision.model_validate_json(json.dumps(reply)).request == decision.request
    with pytest.raises(InvalidRequest, match="priority: unknown key"):
        stack.client.submit(request)
    with pytest.raises(ValueError, match="priority: unknown key"):
        Action.model_validate(reply["action"])


def test_what_the_release_left_behind_is_carried_on_after_an_upgrade(tmp_path, released):
    with Stack(tmp_path, CONFIG, SIGNOFF_AUDIT_KEY=KEY, SIGNOFF_LEASE="2s") as stack:
        old = {"PYTHONPATH": released}
        before = stack.spawn("worker", **old), stack.spawn("serve", "--port", stack.port, **old)
        token = stack.cli("token", "create", "--agent", "bot", "--policy", "refunds", **old).stdout
        before[0].logged("worker ready")
        before[1].logged("serving")
        ann, bot = stack.user(ANN), Client(stack.http, token.strip())

        def ask(amount, **arguments):
            action = {"name": "refund", "arguments": {"amount": amount, **arguments}}
            return bot.submit({"policy": "refunds", "action": action})

        clicked, edited, denied = ask(200), ask(300, order="A-1"), ask(400)
        card, dialog = stack.card(clicked), ann.open(stack.card(edited), "Modify")
        ann.submit(ann.open(stack.card(denied), "Deny"), {"Reason": "No."})
        # Today's masking reads these differently.
        paid = ask(5, url="postgres://app:hunter22@db/x", page_token="p2abc")
        bot.claim(paid.id, stack.ended(paid).action)
        bot.outcome(paid.id, True)
        stack.ended_card(denied)
        stack.cli("audit", "export", "--output", "old.csv", **old)
        before[0].kill()
        queued = ask(6)
        bot.close()
        before[1].kill()

        stack.start()

        assert stack.ended(queued).approved
        ann.click(card, "Approve")
        assert stack.ended(clicked).decided_by == (ANN,)
        ann.submit(dialog, {"amount": "150"})
        assert stack.waiting(edited, round=2).action.arguments == {"amount": 150, "order": "A-1"}
        with Client(stack.http, token.strip()) as bot:
            assert stack.ended(ask(400)).repeats == denied.id
            assert stack.cli("lift", denied.id).returncode == 0
            stack.waiting(ask(400))
        for exported in ((), ("old.csv",)):
            verified = stack.cli("audit", "verify", *exported)
            assert verified.returncode == 0, verified.stdout + verified.stderr
