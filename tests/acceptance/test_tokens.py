"""Auditors' tokens, and tokens that expire."""

from contextlib import closing
from datetime import timedelta
from http.client import HTTPConnection

import httpx2
import pytest

from signoff.store import operations, tokens
from signoff.store.connection import Connection
from tests.release.conftest import released  # noqa: F401
from tests.support.stack import Stack
from tests.support.waiting import free_port, until

IBAN = "NO9386011117947"
CONFIG = """
roles: {finance: [ann]}
policies:
  refunds:
    mask: [iban]
    rules: [{name: broken, when: 'int(action.arguments.iban) > 5', tier: 3}]
    approval: {role: finance}
  notes: {default_tier: 1}
"""


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("stack"), CONFIG, slack=False) as stack:
        yield stack.start()
        assert '"level": "error"' not in stack.logs


@pytest.fixture(scope="module")
def call(stack):
    with httpx2.Client(timeout=30) as http:

        def call(token, path, body=None, server=stack.http):
            headers = {"Authorization": f"Bearer {token}"}
            method = "GET" if body is None else "POST"
            return http.request(method, f"{server}/v1{path}", headers=headers, json=body)

        yield call


@pytest.fixture
def redis(stack):
    with closing(Connection(stack.url)) as connection:
        yield connection


def test_an_auditor_reads_everything_masked_and_can_do_nothing_else(stack, call):
    [made] = stack.cli("token", "create", "--auditor", "ann", "--json").rows
    token, arguments = made["token"], {"order": "A-1017", "iban": IBAN}
    waiting = stack.waiting(stack.submit("refunds", "refund", arguments, goal=f"Pay {IBAN}"))
    claimed = stack.ended(stack.submit("notes", "note", agent="ann"))
    stack.client.claim(claimed.id, claimed.action)
    trails = [stack.events(one) for one in (waiting, claimed)]

    paths = ["/decisions", "/search?text=a-1017", f"/decisions/{waiting.id}"]
    for answer in (call(token, path) for path in [*paths, f"/decisions/{waiting.id}/events"]):
        assert (answer.status_code, "A-1017" in answer.text) == (200, True)
        assert IBAN not in answer.text
    assert [event["kind"] for event in answer.json()["events"]] == [e["kind"] for e in trails[0]]

    writes = {"/decisions": {"policy": "notes", "action": {"name": "note"}}}
    writes |= {f"/decisions/{waiting.id}/{v}": {} for v in ("approve", "deny", "modify", "cancel")}
    writes |= {f"/decisions/{claimed.id}/{v}": {"success": True} for v in ("claim", "outcome")}
    assert {call(token, path, body).status_code for path, body in writes.items()} == {403}
    assert [stack.events(one) for one in (waiting, claimed)] == trails
    for kind in ("agent", "approver"):
        other = stack.token("ann", "notes", "refunds", kind=kind)
        assert call(other, f"/decisions/{claimed.id}/events").status_code == 403
    narrow = stack.token("ann", "notes", kind="auditor")
    assert call(narrow, f"/decisions/{waiting.id}/events").status_code == 404


def test_an_expired_token_is_refused_with_that_cause_and_is_listed_so(stack, call, redis):
    options = ("--agent", "bot", "--policy", "notes", "--expires", "30d", "--json")
    [lasting] = stack.cli("token", "create", *options).rows
    brief = [
        tokens.create(redis, kind, "bot", ["notes"], expires=timedelta(milliseconds=1))
        for kind in ("agent", "approver", "auditor")
    ]
    until(lambda: brief[-1][0].expired(redis.now()))

    assert call(lasting["token"], "/decisions").status_code == 200
    for _, secret in brief:
        answer = call(secret, "/decisions")
        assert (answer.status_code, "the token expired at" in answer.text) == (401, True)
    listed = {row["id"]: row for row in stack.cli("token", "list", "--json").rows}
    assert listed[lasting["id"]]["expires_at"] == lasting["expires_at"] > lasting["created_at"]
    assert [listed[id]["expired"] for id in (lasting["id"], brief[0][0].id)] == [False, True]
    assert stack.cli("token", "list").stdout.count("expired") == 3
    assert "with its unit" in stack.cli("token", "create", "--auditor", "a", "--expires", 30).stderr


def test_the_first_releases_server_knows_no_token_that_it_would_overrate(
    stack,
    call,
    redis,
    released,  # noqa: F811
):
    old = f"http://127.0.0.1:{(port := free_port())}"
    server = stack.spawn("serve", "--port", port, PYTHONPATH=released)
    theirs = stack.cli("token", "create", "--approver", "ann", PYTHONPATH=released).stdout.strip()
    ours = stack.token("ann", kind="approver")
    _, expiring = tokens.create(redis, "approver", "ann", [], expires=timedelta(days=1))
    every = (theirs, ours, expiring, stack.token("ann", kind="auditor"))
    server.logged("serving")

    assert [call(token, "/decisions").status_code for token in every] == [200] * 4
    assert [call(t, "/decisions", server=old).status_code for t in every] == [200, 200, 401, 401]
    server.kill()


def test_creating_and_revoking_are_in_the_trail_of_operations_without_the_secret(stack, redis):
    options = ("--auditor", "kim", "--expires", "1h", "--as", "olga", "--json")
    [made] = stack.cli("token", "create", *options).rows
    stack.cli("token", "revoke", made["token"], "--as", "omar")

    entries = [e for e in operations.entries(redis) if e["details"].get("id") == made["id"]]

    told = {"auditor": "kim", "id": made["id"], "policies": [], "expires_at": made["expires_at"]}
    assert [(e["kind"], e["actor"], e["details"]) for e in entries] == [
        ("token_created", "olga", told),
        ("token_revoked", "omar", told),
    ]
    assert tokens.find(redis, made["token"]) is None


def test_a_body_that_is_held_back_until_its_token_has_expired_is_refused(stack, redis):
    approved = stack.ended(stack.submit("notes", "note", agent="slow"))
    body = b'{"policy": "notes", "action": {"name": "note"}}'
    claim = b'{"action": {"name": "note"}}'
    token, secret = tokens.create(redis, "agent", "slow", ["notes"], expires=timedelta(seconds=1))
    held = []
    for path, data in (("", body), (f"/{approved.id}/claim", claim)):
        connection = HTTPConnection(stack.http.removeprefix("http://"), timeout=30)
        headers = {"Authorization": f"Bearer {secret}", "Content-Length": str(len(data))}
        connection.request("POST", f"/v1/decisions{path}", headers=headers)
        held.append((connection, data))
    until(lambda: token.expired(redis.now()))

    for connection, data in held:
        with closing(connection):
            connection.send(data)
            assert connection.getresponse().status == 401


def test_a_secret_in_on_behalf_of_reaches_no_auditor(stack, call):
    token, password, number = stack.token("kim", kind="auditor"), "hunterQ9x7Zk2p", "987654321012"
    arguments, whom = {"password": password, "iban": number}, f"bo {password} {number}"
    waiting = stack.waiting(stack.submit("refunds", "refund", arguments, on_behalf_of=whom))

    first = call(token, f"/decisions/{waiting.id}/events").json()["events"][0]

    assert first["details"] == {"on_behalf_of": "bo [masked] [masked]"}
    assert stack.events(waiting)[0]["details"] == {"on_behalf_of": whom}


def test_a_misspelt_filter_is_an_error_and_does_not_find_everything(stack, call):
    answer = call(stack.token("kim", kind="auditor"), "/search?q=A-1017")

    assert (answer.status_code, answer.json()["error"]["field"]) == (422, "q")


@pytest.mark.parametrize("command", [("list",), ("audit", "search")])
def test_an_absurd_limit_is_refused_by_name(stack, command):
    done = stack.cli(*command, "--limit", 10**20)

    assert (done.returncode, "--limit" in done.stderr, "Traceback" in done.stderr) == (
        2,
        True,
        False,
    )
