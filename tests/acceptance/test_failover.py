"""With replicas, nothing that was acknowledged or acted on is undone by a failover."""

import asyncio
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress

import pytest

from signoff import AsyncClient, Client
from signoff.errors import Conflict, Unavailable
from signoff.store import connection, health, history, pauses_and_limits, tokens
from signoff.store.connection import Connection
from tests.support.replicated import Replicated
from tests.support.stack import Stack
from tests.support.waiting import until

CONFIG = """
roles: {finance: [U01ALICE]}
policies:
  refunds:
    rules: [{name: small, when: 'action.name == "credit"', tier: 1}]
    approval: {channel: C0REFUNDS, role: finance}
"""
CREDIT = {"policy": "refunds", "action": {"name": "credit"}}


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(connection, "_CONFIRM_WITHIN", 0)


def insist(attempt):
    def once():
        with suppress(Unavailable):
            return attempt()

    return until(once, timeout=60)


@contextmanager
def writing(url):
    """Write for as long as the block lasts. Gives the numbers that were acknowledged."""
    acknowledged, stop = [], threading.Event()

    def write(redis):
        for number in itertools.count():
            with suppress(Unavailable):
                redis.commit([], [("SADD", "numbers", number)])
                acknowledged.append(number)
            if stop.wait(0.002):
                return

    with closing(Connection(url)) as redis, ThreadPoolExecutor(1) as pool:
        writer = pool.submit(write, redis)
        try:
            until(lambda: acknowledged)
            yield acknowledged
        finally:
            stop.set()
            writer.result()


def lost(acknowledged, group):
    """Once writing has gone on at the new primary."""
    acknowledged, primary = set(acknowledged), group.primary.client
    return acknowledged - set(map(int, primary.smembers("numbers")))


def test_a_planned_failover_loses_nothing_though_one_replica_goes_on_confirming(tmp_path):
    with Replicated(tmp_path) as group, ExitStack() as exits:
        old = group.primary
        safe = exits.enter_context(writing(group.url))
        # The same check fails for a writer that is content with any one replica.
        naive = exits.enter_context(closing(Connection(f"{old.url}?replicas=1")))
        promoted, other = group.replicas
        promoted.client.execute_command("REPLICAOF", "NO", "ONE")  # Sentinel's first step.
        naive.call("SADD", "numbers", -1)
        assert other.client.sismember("numbers", -1)
        assert not promoted.client.sismember("numbers", -1)
        with closing(Connection(group.url)) as late, pytest.raises(Unavailable, match="1 of the 2"):
            late.call("SADD", "numbers", -2)
        assert set(safe) <= set(map(int, promoted.client.smembers("numbers")))


def test_a_replica_that_lags_can_be_promoted_without_loss(tmp_path, impatient):
    with Replicated(tmp_path, down_after_ms=30_000) as group, writing(group.url) as acknowledged:
        lagging, other = group.replicas
        other.client.config_set("replica-priority", 0)
        # Only the link is cut: to the sentinels it looks well.
        lagging.client.config_set("masterauth", "wrong")
        lagging.client.execute_command("CLIENT", "KILL", "TYPE", "master")
        until(lambda: other.client.scard("numbers") > lagging.client.scard("numbers") + 2)

        group.fail_over()

        assert group.primary is lagging
        so_far = len(acknowledged)
        until(lambda: len(acknowledged) > so_far + 5, timeout=60)
        assert lost(acknowledged, group) == set()


def test_the_service_goes_on_through_failovers_and_the_loss_of_any_one_process(tmp_path):
    secrets = {"password": "hunter2/", "sentinel_password": "Zq9#"}
    with Replicated(tmp_path, **secrets) as group, ExitStack() as exits:
        url = group.url.replace("//", "//:hunter2%2F@") + "?sentinel_password=Zq9%23"
        settings = {"SIGNOFF_REDIS_URL": url, "SIGNOFF_LOG_LEVEL": "debug", "SIGNOFF_LEASE": "2s"}
        stack = exits.enter_context(Stack(tmp_path, CONFIG, **settings)).start()
        client = stack.client = exits.enter_context(Client(url))
        claimed = stack.ended(client.submit(CREDIT))
        client.claim(claimed.id, claimed.action)
        asked, card = stack.ask("refunds", "refund")
        waiters = exits.enter_context(ThreadPoolExecutor())

        async def wait():
            async with AsyncClient(url) as other:
                return await other.wait(asked.id, timeout=60)

        waits = [waiters.submit(client.wait, asked.id, 60), waiters.submit(asyncio.run, wait())]

        def works(key):
            decision = insist(lambda: client.submit(CREDIT | {"key": key}))
            assert insist(lambda: client.wait(decision.id, timeout=40)).approved
            with pytest.raises(Conflict):
                insist(lambda: client.claim(claimed.id, claimed.action))

        group.sentinels[2].kill()
        group.fail_over()
        works("after a planned failover")
        stack.user("U01ALICE").click(card, "Approve")
        assert [waiter.result().status for waiter in waits] == ["approved"] * 2
        until(lambda: stack.celery("inspect", "ping").returncode == 0, timeout=60)
        for sentinel in group.sentinels[:2]:
            sentinel.kill()
        works("without sentinels")

        assert [process.popen.poll() for process in stack.processes] == [None, None]
        assert "hunter2" not in stack.logs
        assert "Zq9" not in stack.logs


def test_a_worker_that_starts_while_the_primary_is_down_waits_unless_its_url_is_wrong(tmp_path):
    shape = {"replicas": 1, "sentinels": 1, "down_after_ms": 60_000, "password": "hunter2"}
    with Replicated(tmp_path, **shape) as group, ExitStack() as exits:
        url = group.url.replace("//", "//:hunter2@")
        stack = exits.enter_context(Stack(tmp_path, CONFIG, SIGNOFF_REDIS_URL=url))
        wrong = {"refused the password": url.replace("hunter2", "x"), "no sentinel": url[:-2] + "x"}
        for cause, mistyped in wrong.items():
            done = stack.cli("worker", SIGNOFF_REDIS_URL=mistyped)
            assert (done.returncode, cause in done.stderr) == (2, True), done.stderr

        group.primary.kill()
        worker = stack.spawn("worker").logged("waiting for redis")
        group.primary.start()

        worker.logged("worker ready")
        client = exits.enter_context(Client(url))
        decision = insist(lambda: client.submit(CREDIT | {"key": "after"}))
        assert insist(lambda: client.wait(decision.id, timeout=40)).approved


def test_writes_go_on_once_the_sentinels_have_given_up_on_a_replica(tmp_path):
    with Replicated(tmp_path) as group, closing(Connection(group.url)) as redis:
        health.check(redis)
        with group.replicas[0].frozen():
            insist(lambda: redis.commit([], []))


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pair")
    with Replicated(folder, replicas=1, sentinels=0) as group:
        group.url = f"{group.primary.url}?replicas=1"
        group.stack = Stack(folder, CONFIG, SIGNOFF_REDIS_URL=group.url, SIGNOFF_LEASE="2s")
        with group.stack, Client(group.url) as group.stack.client:
            yield group


def test_an_unconfirmed_write_is_not_acknowledged_nor_is_a_retry_that_finds_it(pair, impatient):
    client, request = pair.stack.client, CREDIT | {"key": "once"}
    with Client(pair.primary.url) as careless, pair.replicas[0].frozen():
        made = careless.submit(request)
        for attempt in (lambda: client.submit(request), lambda: client.cancel(made.id)) * 2:
            with pytest.raises(Unavailable, match="0 of the 1 replicas"):
                attempt()
    assert insist(lambda: client.submit(request)).id == made.id


def test_no_reader_is_given_an_unconfirmed_write(pair, impatient):
    client = pair.stack.client
    with (
        closing(Connection(pair.url)) as redis,
        Client(pair.primary.url) as careless,
        pair.replicas[0].frozen(),
    ):
        redis.unconfirmed().call("DBSIZE")
        made = careless.cancel(careless.submit(CREDIT).id)
        _, secret = tokens.create(redis.unconfirmed(), "agent", "bot", ["refunds"])
        for read in (
            lambda: client.get(made.id),
            lambda: client.wait(made.id, timeout=0),
            lambda: tokens.find(redis, secret),
            lambda: tokens.every(redis),
            lambda: pauses_and_limits.pauses(redis),
            lambda: list(history.read(redis, [made.id])),
        ):
            with pytest.raises(Unavailable, match="replicas"):
                read()


def test_no_worker_takes_a_step_or_posts_a_card_on_an_unconfirmed_write(pair):
    stack = pair.stack
    worker = stack.worker()
    with Client(pair.primary.url) as careless, pair.replicas[0].frozen():
        made = careless.submit({"policy": "refunds", "action": {"name": "refund"}})
        worker.logged("left to the sweeper")
        assert careless.get(made.id).status == "proposing"
        assert stack.slack.cards(made.id) == []
    assert stack.card(made)
