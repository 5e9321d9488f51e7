"""An agent's `Client` on a real Redis. No worker runs, so only the tests end decisions."""

import socket
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from decimal import Decimal

import pytest

from signoff import Client, ConfigError, Conflict, InvalidRequest, NotFound, Unavailable
from signoff.store import keys
from tests.support.stack import Stack
from tests.support.waiting import until


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("stack"), "", slack=False, fsync="always") as stack:
        yield stack


class Spy(Client):
    """Notes each read, and can act just after one."""

    def __init__(self, url):
        super().__init__(url)
        self.reads = []
        self.after_read = lambda: None
        get = self._backend.get

        def counted(id):
            decision = get(id)
            self.reads.append(decision.status)
            self.after_read()
            return decision

        self._backend.get = counted


@pytest.fixture
def spy(stack):
    with Spy(stack.url) as spy:
        yield spy


def refund(amount=5, **request):
    return {"policy": "p", "action": {"name": "refund", "arguments": {"amount": amount}}, **request}


def start_waiting(spy, decision):
    """A wait with no time-out, which has read on starting, on watching and on subscribing."""
    result = Future()

    def wait():
        try:
            result.set_result(spy.wait(decision.id))
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=wait, daemon=True).start()
    until(lambda: len(spy.reads) >= 3)
    return result


def test_the_same_key_returns_the_same_decision_as_it_now_stands(stack):
    first = stack.client.submit(refund(key="repeat"))
    stack.client.cancel(first.id)

    again = stack.client.submit(dict(reversed(refund(5.0, key="repeat").items())))

    assert (again.id, again.status) == (first.id, "cancelled")


def test_the_same_key_with_another_body_is_a_conflict_and_stores_nothing(stack):
    first = stack.client.submit(refund(1, key="conflict"))
    stored = stack.redis.dbsize()

    for amount in (2, True, "1"):
        with pytest.raises(Conflict, match=first.id):
            stack.client.submit(refund(amount, key="conflict"))

    assert stack.redis.dbsize() == stored


def test_only_one_agents_one_key_joins_requests(stack):
    requests = [refund(key="k", agent="a"), refund(key="k", agent="b"), refund(), refund()]
    assert len({stack.client.submit(request).id for request in requests}) == 4


def test_racing_submits_with_one_key_make_one_decision_and_one_task(stack):
    before = stack.redis.zcard(keys.ALL), stack.redis.llen("propose")
    together = threading.Barrier(8)

    def submit(key):
        together.wait(20)
        return stack.client.submit(refund(key=key)).id

    with ThreadPoolExecutor(8) as pool:
        for race in range(10):
            assert len(set(pool.map(submit, [f"race-{race}"] * 8))) == 1

    assert stack.redis.zcard(keys.ALL) == before[0] + 10
    assert stack.redis.llen("propose") == before[1] + 10


@pytest.mark.parametrize(
    "amount", [2**64 + 1, 0.1, 5.0, Decimal("19.90"), Decimal("0.12345678901234567890123")]
)
def test_numbers_come_back_exactly_as_sent(stack, amount):
    decision = stack.client.get(stack.client.submit(refund(amount)).id)
    assert f'"amount":{amount}}}' in decision.to_json()


@pytest.mark.parametrize("amount", [float("nan"), {1, 2}, "x" * 1_000_001], ids=type)
def test_a_refused_request_stores_nothing(stack, amount):
    stored = stack.redis.dbsize()
    with pytest.raises(InvalidRequest):
        stack.client.submit(refund(amount, key="refused"))
    assert stack.redis.dbsize() == stored


@pytest.mark.parametrize("call", ["get", "wait", "cancel"])
def test_an_unknown_id_is_not_found(stack, call):
    with pytest.raises(NotFound, match="nope"):
        getattr(stack.client, call)("nope")


def test_a_wait_that_times_out_returns_the_open_decision(stack):
    decision = stack.client.decide(refund(), timeout="0.05s")
    assert (decision.status, decision.ended, decision.approved) == ("proposing", False, False)
    assert stack.client.wait(decision.id, timeout=0) == decision


def test_a_wait_reads_again_only_when_its_own_decision_ends(stack, spy):
    mine, other = stack.submit("p", "a"), stack.submit("p", "a")
    waiting = start_waiting(spy, mine)

    stack.client.wait(other.id, timeout=1.5)  # Long enough for any polling to show.
    stack.client.cancel(other.id)
    stack.client.cancel(mine.id)

    assert waiting.result(20).status == "cancelled"
    assert spy.reads == ["proposing"] * 3 + ["cancelled"]


def test_an_ending_just_after_a_read_is_not_missed(stack, spy):
    for _ in range(10):  # The first finds no subscription yet, and the others find one.
        decision = stack.submit("p", "a")
        spy.reads.clear()
        spy.after_read = lambda id=decision.id: len(spy.reads) == 2 and stack.client.cancel(id)
        assert start_waiting(spy, decision).result(20).status == "cancelled"


def test_an_ending_whose_wake_up_was_lost_with_the_connection_is_not_missed(stack, spy):
    decision = stack.submit("p", "a")
    waiting = start_waiting(spy, decision)

    stack.redis.client_kill_filter(_type="pubsub")
    stack.client.cancel(decision.id)

    assert waiting.result(20).status == "cancelled"


def test_closing_the_client_does_not_strand_a_wait(stack, spy):
    decision = stack.submit("p", "a")
    waiting = start_waiting(spy, decision)

    spy.close()
    until(lambda: len(spy.reads) > 3)
    stack.client.cancel(decision.id)

    assert waiting.result(20).status == "cancelled"


def test_a_wait_sits_out_a_restart_of_redis_while_other_calls_fail(stack, spy):
    decision = stack.submit("p", "a")
    waiting = start_waiting(spy, decision)

    stack.redis_server.kill()
    try:
        with pytest.raises(Unavailable, match=f"cannot reach Redis at .*{stack.redis_server.port}"):
            stack.client.submit(refund())
    finally:
        stack.redis_server.start()
    stack.client.cancel(decision.id)

    assert waiting.result(20).status == "cancelled"


def test_a_redis_that_never_answers_is_an_error_without_the_password():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        with (
            Client(f"redis://:hunter2@{address}/0?socket_timeout=0.2") as client,
            pytest.raises(Unavailable, match=address) as raised,
        ):
            client.submit(refund())
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("url", ["127.0.0.1:1", "redis://127.0.0.1:x", "redis://127.0.0.1?typo=1"])
def test_a_bad_url_is_refused_with_an_example(url):
    with pytest.raises(ConfigError, match="redis://host:6379/0"):
        Client(url)
