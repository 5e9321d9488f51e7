"""Real workers post to receivers that check each call with Standard Webhooks' own verifier."""

import base64
import json
import socket
import threading
import time
from collections import defaultdict
from contextlib import closing
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from urllib.request import urlopen

import pytest
from standardwebhooks.webhooks import Webhook as Verifier

from signoff.channels.outlet import CallFailed
from signoff.channels.webhooks_http import post
from signoff.cli.reload import TIMEOUT, reload_workers
from signoff.policies.config_webhooks import Receiver, lane_of
from signoff.schemas.config import Webhook
from signoff.store import keys, operations, webhooks
from signoff.store.decisions import Store
from signoff.store.status import live_workers, overview
from tests.support.loopback import LoopbackServer, Response
from tests.support.stack import Stack
from tests.support.waiting import until

SECRET, NEXT_SECRET = (f"whsec_{base64.b64encode(c * 32).decode()}" for c in (b"a", b"b"))
SLOTS = 2
POLICIES = """
roles: {finance: [ann]}
policies:
  auto: {default_tier: 1}
  asks: {remember_denials: off, approval: {role: finance}}
  cards: {approval: {channel: C0CARDS, role: finance}}
  silent: {approval: {role: finance, override_role: finance, quorum: 2}}
  private:
    default_tier: 1
    mask: [iban]
    lookups: {customer: {get: '${RECEIVER}/customer'}}
"""
OK = Response(200, "")


class Receivers:
    """One at each path. `faults` answer in their place."""

    def __init__(self):
        self.tries, self.taken, self.faults = defaultdict(list), defaultdict(list), {}
        self.server = LoopbackServer(self._respond)

    def _respond(self, verb, path, headers, body):
        if verb == "GET":
            return Response(200, {"plan": "gold", "iban": "NO-LOOKED-UP", "api_key": "LOOKED-UP"})
        name = path[1:].partition("?")[0]
        call = Verifier(SECRET).verify(body, headers) | {"headers": headers, "raw": body}
        self.tries[name].append(call)
        if (response := self.faults.get(name, lambda _: OK)(call)) is OK:
            self.taken[name].append(call)
        return response

    def of(self, name, decision, calls=None):
        return [c for c in (calls or self.taken)[name] if c["data"]["id"] == decision.id]

    def kinds(self, name, decision, last):
        """Once the `last` has arrived."""
        until(lambda: last in [call["type"] for call in self.of(name, decision)], timeout=30)
        return [call["type"] for call in self.of(name, decision)]


class Installation(Stack):
    def write(self, **listed):
        url = self.receivers.server.url.replace("//", "//me:hunter2@")
        hooks = [
            {"url": f"{url}/{name}?key=hunter3", "secret": "${HOOK_SECRET}", "name": name, **more}
            for name, more in listed.items()
        ]
        self.config_file.write_text(f"{POLICIES}webhooks: {json.dumps(hooks)}")

    def configure(self, **listed):
        self.write(**listed)
        assert not reload_workers(self.store, TIMEOUT).errors

    def work(self, **environment):
        self.working = self.worker("--concurrency", SLOTS, **environment)

    def metrics(self):
        with urlopen(f"{self.http}/metrics") as reply:
            return reply.read().decode()

    def standing(self):
        return {one.name: one for one in webhooks.survey(self.store, live_workers(self.store))}


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    receivers = Receivers()
    variables = {"HOOK_SECRET": f"{NEXT_SECRET} {SECRET}", "RECEIVER": receivers.server.url}
    folder = tmp_path_factory.mktemp("stack")
    with Installation(folder, POLICIES, SIGNOFF_LEASE="2s", **variables) as stack:
        stack.receivers = receivers
        with closing(Store(stack.url)) as stack.store:
            server = stack.spawn("serve", "--port", stack.port)
            stack.work()
            server.logged("serving")
            yield stack
    receivers.server.stop()


@pytest.fixture
def stack(installed):
    installed.release = threading.Event()
    yield installed
    installed.receivers.faults.clear()
    installed.release.set()


def lane(name):
    return lane_of(Webhook(name=name, url="", secret=""))


def test_the_first_webhook_hears_of_what_was_waiting_and_of_no_history(stack):
    old, waiting = stack.ended(stack.submit("auto", "go")), stack.submit("asks", "go")
    stack.waiting(waiting)
    assert not stack.redis.exists(webhooks.ENTRIES, keys.CHANGED)

    stack.configure(first={})
    stack.client.cancel(waiting.id)
    stack.client.claim(old.id, old.action)

    assert stack.receivers.kinds("first", waiting, "cancelled") == ["cancelled"]
    assert stack.receivers.kinds("first", old, "claimed") == ["claimed"]


def test_events_arrive_signed_masked_and_in_order(stack):
    stack.configure(every={}, endings={"events": ["approved"]})
    arguments = {"iban": "NO-SENT-93", "password": "SENT-SECRET", "amount": 12}
    decision = stack.ended(stack.submit("private", "pay", arguments, goal="Pay NO-SENT-93"))
    stack.client.claim(decision.id, decision.action)
    stack.client.outcome(decision.id, True, "paid NO-SENT-93")
    overridden = stack.waiting(stack.submit("silent", "go"))
    answer = stack.cli("approve", overridden.id, "--as", "ann", "--override", "--reason", "urgent")
    assert answer.returncode == 0, answer.stderr

    kinds = stack.receivers.kinds("every", decision, "outcome")

    assert kinds == [event["kind"] for event in stack.events(decision)]
    assert stack.receivers.kinds("endings", decision, "approved") == ["approved"]
    assert stack.receivers.kinds("endings", overridden, "override") == ["override"]
    calls = stack.receivers.of("every", decision)
    assert len({call["headers"]["webhook-id"] for call in calls}) == len(kinds)
    assert not any(b"SENT" in call["raw"] or b"LOOKED-UP" in call["raw"] for call in calls)
    last = calls[-1]
    assert last["data"]["action"]["arguments"]["amount"] == 12
    assert last["data"]["lookups"]["customer"]["value"]["plan"] == "gold"
    assert last["headers"]["authorization"] == f"Basic {base64.b64encode(b'me:hunter2').decode()}"
    assert Verifier(NEXT_SECRET).verify(last["raw"], last["headers"])["event"]["seq"] == 5


def test_whom_it_is_for_is_masked_also_if_it_ends_before_its_policy_is_applied(stack):
    stack.configure(shapes={})
    number = "987654321012"
    governed = stack.submit("private", "pay", {"iban": number}, on_behalf_of=number)
    stack.receivers.kinds("shapes", governed, "approved")
    stack.working.kill()
    early = stack.submit("private", "pay", {"iban": number}, on_behalf_of=number)
    stack.client.cancel(early.id)
    stack.work()
    stack.receivers.kinds("shapes", early, "cancelled")

    calls = [call for one in (governed, early) for call in stack.receivers.of("shapes", one)]

    assert not [call["type"] for call in calls if number in str(call["raw"])]
    assert calls[-1]["data"].keys() == calls[0]["data"].keys() - {"lookups"}


def test_a_retry_keeps_its_id_and_its_place_and_waits_as_it_was_told(stack):
    stack.configure(flaky={})
    replies = iter([Response(429, "", {"Retry-After": 1})])
    stack.receivers.faults["flaky"] = lambda _: next(replies, OK)

    decision = stack.submit("auto", "go")

    kinds = stack.receivers.kinds("flaky", decision, "approved")
    assert kinds == ["submitted", "proposed", "approved"]
    first, again = (call["headers"] for call in stack.receivers.tries["flaky"][:2])
    assert first["webhook-id"] == again["webhook-id"]
    assert int(first["webhook-timestamp"]) < int(again["webhook-timestamp"])


def test_a_receiver_that_hangs_holds_up_no_card_and_no_other(stack):
    stack.configure(hangs={"timeout": "30s"}, well={})
    stack.receivers.faults["hangs"] = lambda _: stack.release.wait(60) and OK
    asked = [stack.ask("cards", "go")[0] for _ in range(SLOTS + 1)]

    for decision in asked:
        stack.client.cancel(decision.id)
        stack.ended_card(decision)
        stack.receivers.kinds("well", decision, "cancelled")

    assert not stack.receivers.taken["hangs"]
    stack.configure(well={}, hangs={"timeout": "20s"})  # Its place and its keys may change.
    stack.release.set()
    for decision in asked:
        kinds = stack.receivers.kinds("hangs", decision, "cancelled")
        assert kinds == [event["kind"] for event in stack.events(decision)]


def test_a_dead_receiver_is_spared_and_shown_and_then_caught_up(stack):
    stack.configure(dead={"events": ["approved"]})
    stack.receivers.faults["dead"] = lambda _: Response(503, "hunter4")
    decisions = [stack.submit("auto", "go") for _ in range(30)]
    assert all(stack.ended(decision).approved for decision in decisions)
    until(lambda: stack.redis.zcard(keys.line(lane("dead"))) >= 20)
    until(lambda: stack.standing()["dead"].owed == 30)
    assert len({call["data"]["id"] for call in stack.receivers.tries["dead"]}) < 15

    owed = 'signoff_webhook_owed{webhook="dead"} 30.0'
    metrics = until(lambda: owed in (text := stack.metrics()) and text)
    status = stack.cli("status").stdout
    doctor = stack.cli("doctor", "--json").rows

    assert "The webhook dead has been failing" in status
    assert "it answered with status 503. It is owed 30 decisions." in status
    assert 'signoff_webhook_failing_seconds{webhook="dead"} 0.0\n' not in metrics
    assert "error" in [row["result"] for row in doctor if row["check"] == "webhooks"]
    stack.receivers.faults.clear()
    for decision in decisions:
        assert stack.receivers.kinds("dead", decision, "approved") == ["approved"]
    until(lambda: (stack.standing()["dead"].owed, stack.standing()["dead"].problem) == (0, None))
    written = b"".join(path.read_bytes() for path in stack.folder.rglob("*.aof"))
    assert b"it answered with status 503" in written
    for text in (written.decode("latin-1"), stack.logs, status, metrics, json.dumps(doctor)):
        assert "hunter" not in text
        assert SECRET[6:] not in text


def test_what_a_receiver_refuses_holds_up_no_other_decision_and_is_given_up(stack):
    stack.configure(picky={"events": ["approved", "claimed"], "give_up_after": "1s"})
    stack.receivers.faults["picky"] = lambda call: (
        Response(400, "") if call["event"].get("action", {}).get("name") == "odd" else OK
    )
    odd = stack.ended(stack.submit("auto", "odd"))
    stack.client.claim(odd.id, odd.action)

    assert stack.receivers.kinds("picky", stack.submit("auto", "go"), "approved")
    assert stack.receivers.kinds("picky", odd, "claimed") == ["claimed"]
    assert stack.standing()["picky"].given_up == 1


def test_a_line_that_does_not_move_is_given_up_too(stack):
    stack.configure(shut={"events": ["approved"], "give_up_after": "1s"})
    stack.receivers.faults["shut"] = lambda _: Response(503, "", {"Retry-After": 3600})

    for _ in range(6):
        stack.submit("auto", "go")

    tried = stack.receivers.tries["shut"]  # Each of those waits out its own Retry-After.
    until(lambda: stack.standing()["shut"].given_up + len(tried) == 6, what=stack.standing)
    until(lambda: stack.standing()["shut"].owed == len(tried) <= SLOTS)


def test_a_webhook_that_is_removed_lets_go_of_its_decisions(stack):
    stack.configure(gone={})
    stack.receivers.faults["gone"] = lambda _: Response(500, "")
    decisions = [stack.ended(stack.submit("auto", "go")) for _ in range(5)]
    until(lambda: stack.redis.exists(keys.line(lane("gone"))))

    stack.configure()

    until(lambda: not stack.standing() and not stack.redis.keys(f"*{lane('gone')}*"))
    until(lambda: not any(stack.store.load(one.id)[0].jobs for one in decisions))


def test_a_reload_that_lacks_a_variable_is_refused_and_both_kinds_are_in_the_trail(stack):
    stack.configure(kept={})
    stack.write(kept={}, new={"secret": "${NOT_SET}"})

    [error] = reload_workers(stack.store, TIMEOUT).errors

    assert "webhooks[1].secret: the environment variable NOT_SET is not set" in error
    assert stack.receivers.kinds("kept", stack.submit("auto", "go"), "approved")
    entered = [one for one in operations.entries(stack.store) if one["kind"] == "reloaded"]
    taken, refused = (one["details"] for one in entered[-2:])
    [worker] = live_workers(stack.store)
    fingerprint = worker.fingerprints["auto"]
    assert taken["policies"]["auto"] == {"old": fingerprint, "new": fingerprint}
    assert (taken["worker"], taken["webhooks"]["new"]) == (worker.name, ["kept"])
    assert "refused" not in taken
    assert "NOT_SET" in refused["refused"]


def test_a_killed_workers_call_is_made_again_and_a_worker_without_it_loses_nothing(stack):
    stack.configure(lasting={})
    stack.receivers.faults["lasting"] = lambda _: stack.release.wait(60) and None
    cut_off = stack.ended(stack.submit("auto", "go"))
    until(lambda: stack.receivers.tries["lasting"])
    stack.working.kill()
    stack.receivers.faults.clear()
    unseen = stack.submit("private", "pay", {"iban": "NO-SENT-93"}, goal="Pay NO-SENT-93")
    stack.client.cancel(unseen.id)
    (older := stack.folder / "older.yaml").write_text(POLICIES)
    other = stack.worker("--queues", "propose,approve", SIGNOFF_CONFIG=older, HOOK_SECRET=None)
    meanwhile = stack.ended(stack.submit("auto", "go"))
    other.kill()

    stack.work()

    for decision in (cut_off, meanwhile):
        kinds = stack.receivers.kinds("lasting", decision, "approved")
        assert kinds == ["submitted", "proposed", "approved"]
    tries = stack.receivers.of("lasting", cut_off, stack.receivers.tries)
    assert tries[0]["headers"]["webhook-id"] == tries[1]["headers"]["webhook-id"]
    assert stack.receivers.kinds("lasting", unseen, "cancelled") == ["submitted", "cancelled"]
    assert not any(b"SENT" in call["raw"] for call in stack.receivers.of("lasting", unseen))


def test_the_archive_waits_for_a_webhook_and_its_own_backlog_shows(stack):
    folder = stack.folder / "not-yet"
    database = {"SIGNOFF_DATABASE_URL": f"sqlite:///{folder}/archive.db"}
    folder.write_text("A file is in the way.")
    stack.working.kill()
    stack.write(lasting={"events": ["cancelled"]})
    stack.receivers.faults["lasting"] = lambda _: Response(503, "", {"Retry-After": 1})
    stack.work(SIGNOFF_ARCHIVE_AFTER="100ms", **database)
    held = stack.waiting(stack.submit("asks", "go"))
    stack.client.cancel(held.id)
    free = stack.ended(stack.submit("auto", options=[]))
    until(lambda: (found := overview(stack.store).archive) and found.problem and found.count)

    metrics = stack.metrics()
    [status] = stack.cli("status", "--json").rows
    doctor = stack.cli("doctor", "--json", **database).rows

    assert "signoff_archive_failing 1.0" in metrics
    assert "signoff_archive_backlog 0.0" not in metrics
    assert "cannot use the database" in status["archive"]["problem"]
    assert [row["result"] for row in doctor if row["check"] == "database"] == ["error"] * 2
    folder.unlink()
    folder.mkdir()
    until(lambda: not stack.redis.exists(keys.decision(free.id)))
    assert stack.redis.exists(keys.decision(held.id))
    stack.receivers.faults.clear()
    until(lambda: not stack.redis.exists(keys.decision(held.id)), timeout=40)
    assert [call["type"] for call in stack.receivers.of("lasting", held)] == ["cancelled"]


def call(url, **more):
    post(Receiver.of(Webhook(url=url, secret=SECRET, **more)), "msg_1", b"{}")


@pytest.mark.parametrize(
    ("retry_after", "least", "most"),
    [("7", 7, 7), ("1e99", 0, 0), ("9" * 400, 3600, 3600), ("soon", 0, 0), (None, 500, 600)],
    ids=["seconds", "odd", "huge", "words", "date"],
)
def test_no_redirect_is_followed_and_retry_after_is_bounded(retry_after, least, most):
    paths, later = [], format_datetime(datetime.now(UTC) + timedelta(minutes=10), usegmt=True)
    moved = Response(307, "", {"Location": "/elsewhere", "Retry-After": retry_after or later})
    server = LoopbackServer(lambda verb, path, *_: paths.append(path) or moved)

    with pytest.raises(CallFailed, match="a redirect, which is not followed") as failure:
        call(server.url)

    server.stop()
    assert paths == ["/"]
    assert least <= failure.value.retry_after <= most


@pytest.mark.parametrize("head_ends", [True, False])
def test_a_reply_without_end_is_cut_off(head_ends):
    def trickle(listener):
        with listener.accept()[0] as peer, pytest.raises(ConnectionError):  # noqa: PT012
            peer.recv(65536)
            peer.sendall(b"HTTP/1.1 200 OK\r\nx: y" + b"\r\n\r\n" * head_ends)
            while True:
                peer.sendall(b"y")
                time.sleep(0.01)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := threading.Thread(target=trickle, args=(listener,), daemon=True)).start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        if head_ends:
            call(url)
        else:
            with pytest.raises(CallFailed, match=r"did not answer within 0\.2s"):
                call(url, timeout="200ms")
        until(lambda: not thread.is_alive())
