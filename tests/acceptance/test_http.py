"""The HTTP API, tokens, claims and the guard."""

import asyncio
import hashlib
import json
import resource
import socket
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx2
import pytest

from signoff import AsyncClient, Client, Conflict, Forbidden, NotApproved, NotFound, Unavailable
from tests.support.stack import Stack
from tests.support.waiting import until

ALICE = "U01ALICE"
CONFIG = """
roles: {finance: [U01ALICE, bob]}
policies:
  refunds:
    critical_facts: [order.state]
    mask: [iban]
    rules:
      - {name: no-purge, when: 'action.name == "purge"', deny: Never.}
      - {name: small, when: 'action.name == "refund"', tier: 1}
      - {name: large, when: 'action.name == "refund" && action.arguments.amount > 100', tier: 3}
    approval: {channel: C0REFUNDS, role: finance}
  fleeting: {default_tier: 1, claim_within: 0.2s}
  brief: {approval: {role: finance, timeout: 1s}}
"""


def refund(amount=5, **more):
    return {
        "policy": "refunds",
        "action": {"name": "refund", "arguments": {"amount": amount}},
        **more,
    }


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("stack"), CONFIG, SIGNOFF_MAX_OPEN=30) as stack:
        yield stack.start()
        assert '"level": "error"' not in stack.logs


@pytest.fixture
def token(stack):
    return stack.token(f"agent-{uuid.uuid4().hex[:8]}", "refunds", "fleeting", "brief")


@pytest.fixture
def client(stack, token):
    with Client(stack.http, token=token) as client:
        yield client


@pytest.fixture(scope="module")
def call(stack):
    with httpx2.Client(base_url=f"{stack.http}/v1", limits=httpx2.Limits(), timeout=30) as http:

        def call(token, method, path="", **options):
            headers = {"Authorization": f"Bearer {token}"} if token else {}
            return http.request(method, f"/decisions{path}", headers=headers, **options)

        yield call


def test_a_token_is_shown_once_stored_hashed_and_can_be_revoked(stack, call):
    [made] = stack.cli("token", "create", "--agent", "bot", "--policy", "refunds", "--json").rows
    assert call(made["token"], "POST", json=refund(agent="another")).json()["agent"] == "bot"
    assert made["token"] not in str(stack.redis.hgetall("signoff:tokens")) + stack.logs
    listed = stack.cli("token", "list", "--json")
    assert (made["id"] in listed.stdout, made["token"] in listed.stdout) == (True, False)

    stack.cli("token", "revoke", made["id"])

    assert call(made["token"], "GET").status_code == 401


def test_every_route_needs_a_token(stack, call):
    paths = httpx2.get(f"{stack.http}/openapi.json").json()["paths"]
    routes = [(m, p) for p, methods in paths.items() if p.startswith("/v1") for m in methods]
    assert len(routes) == 14
    for method, path in routes:
        for token in (None, "signoff_guess"):
            assert call(token, method, "/.." + path.removeprefix("/v1")).status_code == 401


def test_an_agent_sees_only_its_own_decisions_and_can_never_answer(stack, call, token, client):
    mine = stack.waiting(client.submit(refund(500)))
    # Even an agent whose name is that of an approver.
    namesake = stack.token("bob", "refunds")
    own = call(namesake, "POST", json=refund(500)).json()
    for verb in ("approve", "deny", "modify"):
        assert call(namesake, "POST", f"/{own['id']}/{verb}").status_code == 403
    with Client(stack.http, namesake) as other:
        for look in (other.get, other.cancel, lambda id: other.claim(id, mine.action)):
            with pytest.raises(NotFound):
                look(mine.id)
        with pytest.raises(Forbidden, match="not for 'brief'"):
            other.submit(refund(policy="brief"))
    assert [d["id"] for d in call(token, "GET").json()["decisions"]] == [mine.id]
    assert stack.status(mine) == "waiting"


def test_an_approver_answers_as_a_named_person_and_sees_no_secret(stack, call, client):
    action = {"name": "refund", "arguments": {"amount": 500, "iban": "NO9386011117947"}}
    echoes = dict.fromkeys(("goal", "key", "on_behalf_of"), "To NO9386011117947")
    decision = stack.waiting(client.submit(refund(action=action, **echoes)))
    bob, eve = (stack.token(name, kind="approver") for name in ("bob", "eve"))
    assert call(eve, "GET", f"/{decision.id}").status_code == 404
    assert call(eve, "POST", f"/{decision.id}/approve").status_code == 404
    assert call(bob, "POST", json=refund()).status_code == 403
    inbox = call(bob, "GET", params={"status": "waiting"}).text
    assert (decision.id in inbox, "NO938" in inbox) == (True, False)

    edit = {"name": "refund", "arguments": {"amount": 400, "iban": "[masked]"}}
    assert "NO938" not in call(bob, "POST", f"/{decision.id}/modify", json={"action": edit}).text
    stack.waiting(decision, round=2)
    for unseen in ({"round": 1}, {}):
        assert call(bob, "POST", f"/{decision.id}/approve", json=unseen).status_code == 409
    assert call(bob, "POST", f"/{decision.id}/approve", json={"round": 2}).status_code == 200

    answer = client.wait(decision.id)
    assert (answer.decided_by, answer.action.arguments["iban"]) == (("bob",), "NO9386011117947")


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ('{"policy": "refunds", "action": {"name": 5}}', "action.name"),
        ('{"policy": "refunds", "actoin": {}}', "actoin"),
        ('{"action": {"name": "a"}}', "policy"),
        ('{"policy": "refunds", "action": {"name": "a", "arguments": {"n": NaN}}}', None),
        ('{"\\ud800": 1}', "?"),
        ("[" * 100_000, None),
        (b"\xff", None),
    ],
    ids=range(7),
)
def test_a_bad_body_gets_json_that_names_the_field(call, token, body, field):
    response = call(token, "POST", content=body)
    assert response.status_code == 422
    assert field in (None, "?") or response.json()["error"]["field"] == field
    assert call(token, "GET").json() == {"decisions": [], "next": None}


@pytest.mark.parametrize("id", ["", "..", "a/", "a/cancel", "a?wait=1"])
def test_an_odd_id_is_not_found_just_as_over_redis(stack, client, id):
    for each in (client, stack.client):
        with pytest.raises(NotFound):
            each.get(id)


def test_an_oversize_body_is_refused_before_it_is_sent(stack, token, call):
    with socket.create_connection(("127.0.0.1", stack.port), timeout=10) as connection:
        head = f"Host: x\r\nAuthorization: Bearer {token}\r\nContent-Length: 900000000"
        connection.sendall(f"POST /v1/decisions HTTP/1.1\r\n{head}\r\n\r\n".encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 413")
    assert call(token, "POST", content=iter([b" " * 100_000] * 11)).status_code == 413


def test_numbers_and_keys_behave_as_over_redis(call, token):
    body = '{"policy":"refunds","key":"k","action":{"name":"refund","arguments":{"amount":19.90}}}'
    first, again = (call(token, "POST", content=body) for _ in range(2))
    assert ('"amount":19.90' in first.text, first.json()["id"]) == (True, again.json()["id"])
    assert call(token, "POST", content=body.replace("19.90", "20")).status_code == 409


def test_an_agent_at_its_cap_gets_429_and_its_list_comes_in_pages(stack, call, token, client):
    with ThreadPoolExecutor(8) as pool:
        replies = list(
            pool.map(lambda n: call(token, "POST", json=refund(500, key=str(n))), range(36))
        )
    accepted = [reply.json() for reply in replies if reply.status_code == 200]
    refused = [(r.status_code, r.headers["Retry-After"]) for r in replies if r.status_code != 200]
    assert (len(accepted), refused) == (30, [(429, "5")] * 6)
    assert client.submit(refund(500, key=accepted[0]["key"])).id == accepted[0]["id"]

    seen, cursor = [], {}
    while cursor is not None:
        page = call(token, "GET", params={"limit": 7, **cursor}).json()
        seen += [decision["id"] for decision in page["decisions"]]
        cursor = page["next"] and {"cursor": page["next"]}
    assert seen == sorted((decision["id"] for decision in accepted), reverse=True)
    for decision_id in seen:
        client.cancel(decision_id)
    assert client.decide(refund()).approved


def test_twenty_racing_claims_have_one_winner(stack, call, token, client):
    decision = client.decide(refund())
    body = {"action": refund()["action"]}
    with ThreadPoolExecutor(20) as pool:
        claims = pool.map(
            lambda _: call(token, "POST", f"/{decision.id}/claim", json=body), range(20)
        )
        assert sorted(claim.status_code for claim in claims) == [200] + [409] * 19
    kinds = [event["kind"] for event in stack.events(decision)]
    assert (kinds.count("claimed"), kinds.count("refused")) == (1, 19)


def test_a_claim_needs_the_very_action_in_time_and_unchanged_critical_facts(client):
    def facts(state, other):
        return {"facts": {"order": {"state": state}, "other": other}}

    decision = client.decide(refund(1, snapshot=facts("paid", 1)))
    for wrong in ({"amount": 2}, {"amount": True}, {"amount": "1"}, {"amount": 1, "to": "me"}):
        with pytest.raises(Conflict, match="not the action"):
            client.claim(decision.id, {"name": "refund", "arguments": wrong})
    for stale in (facts("refunded", 1), {}):
        other = client.decide(refund(1, snapshot=facts("paid", 1)))
        with pytest.raises(Conflict, match=r"order\.state"):
            client.claim(other.id, other.action, snapshot=stale)
    assert client.claim(decision.id, decision.action, snapshot=facts("paid", 2)).claim

    denied = client.decide(refund(action={"name": "purge"}))
    with pytest.raises(Conflict, match="is denied"):
        client.claim(denied.id, denied.action)
    old = client.decide(refund(policy="fleeting"))
    until(lambda: datetime.now(UTC) > old.ended_at + timedelta(seconds=0.2))
    with pytest.raises(Conflict, match="too old"):
        client.claim(old.id, old.action)


def test_a_refused_claim_is_audited_without_its_secrets(stack, client):
    decision = client.decide(refund())
    other = {"name": "refund", "arguments": {"to": "NO9386011117947", "iban": "DE8937040044"}}
    with pytest.raises(Conflict):
        client.claim(decision.id, other, snapshot={"facts": {"iban": "NO9386011117947"}})
    tried = json.loads(stack.events(decision)[-1]["details"]["action"])
    assert tried["arguments"] == {"to": "NO9386011117947", "iban": "[masked]"}


def test_only_the_same_key_claims_again_and_only_until_there_is_an_outcome(client):
    decision = client.decide(refund())
    with pytest.raises(Conflict, match="not been claimed"):
        client.outcome(decision.id, True)
    first = client.claim(decision.id, decision.action, key="mine")
    assert client.claim(decision.id, decision.action, key="mine").claim == first.claim
    for key in (None, "theirs", first.claim.key):
        with pytest.raises(Conflict, match="already been claimed"):
            client.claim(decision.id, decision.action, key=key)

    assert client.outcome(decision.id, False) == client.outcome(decision.id, False)
    with pytest.raises(Conflict, match="already recorded"):
        client.outcome(decision.id, True)
    with pytest.raises(Conflict, match="already been claimed"):
        client.claim(decision.id, decision.action, key="mine")


def test_a_claim_without_an_outcome_is_unknown_until_a_person_settles_it(stack, client):
    decision = stack.waiting(client.submit(refund(500)))
    stack.user(ALICE).click(stack.card(decision), "Approve")
    client.claim(decision.id, decision.action)
    stack.slack.card(decision.id, text="Unknown")
    assert decision.id in stack.cli("list", "--unknown").stdout

    stack.cli("outcome", decision.id, "failed", "--as", "bob", "--detail", "No money moved")

    stack.slack.card(decision.id, text="It failed: No money moved")
    assert stack.redis.zscore("signoff:unknown", decision.id) is None


def test_the_guard_runs_what_was_approved_once_with_every_argument_shown(stack, client):
    ran = []

    class Till:
        @client.guard("refunds", key=lambda self, order, *_, **__: order)
        def refund(self, order, /, amount: int, currency="EUR"):
            ran.append((order, amount, currency))
            return "done"

    with ThreadPoolExecutor() as pool:
        calling = pool.submit(Till().refund, "order-77", 500)
        card = stack.slack.card("order-77", button="Modify")
        assert "order: order-77\namount: 500\ncurrency: EUR" in card.text
        alice = stack.user(ALICE)
        alice.submit(alice.open(card, "Modify"), {"amount": "300", "currency": None})
        second = stack.slack.card("Round 2: changed", button="Approve", text="order-77")
        assert "currency: EUR" in second.text, "what will run as a default is shown"
        alice.click(second, "Approve")
        assert calling.result(30) == "done"
    stack.slack.card("order-77", text="It succeeded")

    with pytest.raises(Conflict, match="already been claimed"):
        Till().refund("order-77", 500)
    assert ran == [("order-77", 300, "EUR")]


def test_the_guard_serves_async_functions_and_reports_failures(stack, call, token, client):
    guard = client.guard("refunds")

    @guard
    async def refund(amount):
        raise OSError("the bank is down")

    @guard
    async def purge():
        pytest.fail("it ran")

    with pytest.raises(OSError, match="bank"):
        asyncio.run(refund(5))
    with pytest.raises(NotApproved, match="Never"):
        asyncio.run(purge())
    with pytest.raises(NotApproved, match="cancelled"):
        asyncio.run(client.guard("refunds", timeout=0.2)(refund.__wrapped__)(500))
    listed = call(token, "GET").json()["decisions"]
    assert [d["execution"] for d in listed] == [None, None, "failed"]


@pytest.mark.parametrize(
    ("step", "left"), [("submit", ("cancelled", None)), ("claim", ("approved", "failed"))]
)
def test_a_task_cancelled_in_mid_call_leaves_nothing_open_or_unknown(
    call, token, client, step, left
):
    @client.guard("refunds")
    async def refund(amount):
        pytest.fail("it ran")

    async def main():
        task, loop = asyncio.current_task(), asyncio.get_running_loop()
        send = getattr(client._backend, step)

        def cancelling(*arguments):
            loop.call_soon_threadsafe(task.cancel)
            return send(*arguments)

        setattr(client._backend, step, cancelling)
        await refund(500 if step == "submit" else 5)

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(main())
    assert [(d["status"], d["execution"]) for d in call(token, "GET").json()["decisions"]] == [left]


def test_the_guard_takes_its_snapshot_again_before_it_runs(client):
    states = iter(["paid", "refunded"])

    @client.guard("refunds", snapshot=lambda amount: {"facts": {"order": {"state": next(states)}}})
    def refund(amount):
        pytest.fail("it ran")

    with pytest.raises(Conflict, match="critical facts"):
        refund(5)


def test_two_hundred_agents_each_get_the_right_ending(stack):
    cases = [
        (refund(5), "approved"),
        (refund(action={"name": "purge"}), "denied"),
        (refund(policy="brief"), "expired"),
        (refund(options=[], action=None), "abstained"),
    ] * 50
    tokens = [stack.token(f"crowd-{n}", "refunds", "brief") for n in range(200)]

    async def agent(n):
        async with AsyncClient(stack.http, token=tokens[n]) as client:
            decision = await client.decide({**cases[n][0], "key": "same-for-all"}, timeout=90)
        return decision.agent, decision.status

    async def crowd():
        return await asyncio.gather(*map(agent, range(200)))

    assert asyncio.run(crowd()) == [(f"crowd-{n}", case[1]) for n, case in enumerate(cases)]


def test_a_thousand_long_polls_share_a_few_threads_and_connections(stack, token, client):
    decision = stack.waiting(client.submit(refund(500)))
    card = stack.card(decision)
    ask = f"GET /v1/decisions/{decision.id}?wait=60 HTTP/1.1\r\nHost: x\r\n"
    ask += f"Authorization: Bearer {token}\r\nConnection: close\r\n\r\n"

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2048), hard))
    before = stack.hash_reads()
    with ExitStack() as sockets:
        address = ("127.0.0.1", stack.port)
        polls = [sockets.enter_context(socket.create_connection(address, 60)) for _ in range(1000)]
        for poll in polls:
            poll.sendall(ask.encode())
        # For each: its token, its access, and the watched read.
        until(lambda: stack.hash_reads() >= before + 2000, timeout=60)
        tasks = Path(f"/proc/{stack.processes[1].popen.pid}/task")
        assert not tasks.exists() or len(list(tasks.iterdir())) < 100
        assert stack.redis.info("clients")["connected_clients"] < 150

        assert stack.user(ALICE).click(card, "Approve").status == 200

        replies = [sockets.enter_context(poll.makefile("rb")).read() for poll in polls]
    assert {json.loads(reply.split(b"\r\n\r\n")[1])["status"] for reply in replies} == {"approved"}


def test_a_crash_or_an_outage_is_a_json_error_and_a_guarded_call_does_not_run(tmp_path):
    with (
        Stack(tmp_path, CONFIG) as stack,
        Client(stack.http, stack.token("a", "refunds")) as client,
    ):
        server = stack.server()

        @client.guard("refunds")
        def guarded():
            pytest.fail("it ran")

        def get():
            return httpx2.get(f"{stack.http}/v1/decisions", headers={"Authorization": "Bearer x"})

        stack.redis.hset("signoff:tokens", hashlib.sha256(b"x").hexdigest(), "damaged")
        assert get().json()["error"]["code"] == "internal_server_error"

        stack.redis_server.kill()
        response = get()
        assert (response.status_code, response.headers["Retry-After"]) == (503, "5")
        with pytest.raises(Unavailable, match="Redis"):
            guarded()
        server.kill()
        with pytest.raises(Unavailable, match="cannot reach Signoff"):
            guarded()
