"""Whatever befalls Redis, no process exits, the checks say so, and service resumes by itself."""

import gc
import threading
import time
from contextlib import ExitStack, closing, contextmanager

import httpx2
import pytest

from signoff import Client
from signoff.errors import ConfigError, Conflict, Unavailable
from signoff.store import links, tokens
from signoff.store.connection import Connection
from tests.support.relay import Relay
from tests.support.replicated import Replicated
from tests.support.stack import RedisServer, Stack
from tests.support.waiting import free_port, until

CONFIG = """
roles: {finance: [U01ALICE]}
policies:
  refunds:
    rules: [{name: small, when: 'action.name == "credit"', tier: 1}]
    approval: {channel: C0REFUNDS, role: finance}
"""
CREDIT = {"policy": "refunds", "action": {"name": "credit"}}


def get(stack, path):
    return httpx2.get(stack.http + path, timeout=30, trust_env=False, verify=False)


def assert_serves(stack, url):
    """From a submission over HTTP to a click, with the processes that it began with."""
    until(lambda: get(stack, "/readyz").status_code == 200)
    assert "signoff_redis_writable 1.0" in get(stack, "/metrics").text
    with closing(Connection(url)) as redis:
        token = tokens.create(redis, "agent", "bot", ["refunds"])[1]
    with Client(stack.http, token) as agent:
        asked = agent.submit({"policy": "refunds", "action": {"name": "refund"}})
        stack.user("U01ALICE").click(stack.card(asked), "Approve")
        assert agent.wait(asked.id, timeout=30).approved
    assert [process.popen.poll() for process in stack.processes] == [None] * len(stack.processes)
    assert "crashed" not in stack.logs


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("stack"), CONFIG) as stack:
        yield stack.start()


@contextmanager
def setting(stack, name, value, usual):
    stack.redis.config_set(name, value)
    try:
        yield
    finally:
        stack.redis.config_set(name, usual)


@contextmanager
def full(stack):
    stack.redis.setrange("another program's", 20_000_000, "x")
    with setting(stack, "maxmemory", 10_000_000, 0):
        yield


@contextmanager
def failing_disk(stack):
    """Redis answers MISCONF after a failed snapshot, as it does after a failed append."""
    (stack.folder / "dump.rdb").mkdir(exist_ok=True)
    with setting(stack, "save", "3600 1000000", ""):
        stack.redis.bgsave()
        until(lambda: stack.redis.info()["rdb_last_bgsave_status"] == "err")
        yield


@contextmanager
def demoted(stack):
    stack.redis.execute_command("REPLICAOF", "127.0.0.1", free_port())
    try:
        yield
    finally:
        stack.redis.execute_command("REPLICAOF", "NO", "ONE")


@pytest.mark.parametrize(
    ("fault", "cause"), [(full, "maxmemory"), (failing_disk, "MISCONF"), (demoted, "read only")]
)
def test_a_redis_that_answers_but_saves_nothing_is_reported_and_sat_out(stack, fault, cause):
    worker = stack.processes[0]
    outages = worker.log.count("redis is unavailable")
    with fault(stack):
        late = stack.spawn("worker")
        with pytest.raises(Unavailable, match=cause):
            stack.client.submit(CREDIT)
        assert get(stack, "/readyz").status_code == 503
        figures = get(stack, "/metrics").text
        assert "signoff_redis_up 1.0" in figures
        assert "signoff_redis_writable 0.0" in figures
        doctor = stack.cli("doctor", "--json")
        [complaint] = [row["detail"] for row in doctor.rows if row["result"] == "error"]
        assert (doctor.returncode, cause in complaint) == (1, True)
        assert cause in stack.cli("status", "--json").rows[0]["redis_trouble"]
        until(lambda: worker.log.count("redis is unavailable") > outages)
        late.logged("redis is unavailable")

    late.logged("worker ready")
    assert_serves(stack, stack.url)
    stack.processes.pop().kill()


def test_a_socket_that_was_in_use_when_its_store_closed_is_not_left_open(stack):
    with closing(Connection(stack.url)) as redis:
        link = redis.links.take()
    assert link.is_connected
    redis.links.give_back(link)
    assert not link.is_connected


def test_a_store_that_is_dropped_closes_its_sockets(stack):
    redis = Connection(stack.url)
    redis.links.give_back(link := redis.links.take())
    del redis
    gc.collect()
    assert not link.is_connected


def test_a_full_redis_still_takes_a_pause_and_lifts_it(stack):
    approved = stack.ended(stack.client.submit(CREDIT))
    with full(stack):
        stack.redis.script_flush()
        assert stack.cli("pause", "--reason", "x" * 500).returncode == 0
        assert stack.cli("pause", "--policy", "refunds").returncode == 0
        assert stack.cli("resume", "--policy", "refunds").returncode == 0
    with pytest.raises(Conflict, match="everything is paused"):
        stack.client.claim(approved.id, approved.action)
    assert stack.cli("resume").returncode == 0


@pytest.mark.parametrize("query", ["", "?replicas=1"])
def test_everything_follows_an_address_that_moves_to_the_new_primary(tmp_path, query):
    with ExitStack() as exits:
        old, new = exits.enter_context(Replicated(tmp_path, replicas=1, sentinels=0)).nodes
        relay = exits.enter_context(Relay(old.port))
        url = relay.url + query
        stack = exits.enter_context(Stack(tmp_path, CONFIG, SIGNOFF_REDIS_URL=url)).start()
        assert_serves(stack, url)

        relay.target = new.port
        old.client.execute_command("FAILOVER")
        until(lambda: new.client.role()[0] == b"master")

        assert_serves(stack, url)
        until(lambda: stack.celery("inspect", "ping").returncode == 0, timeout=60)


def test_no_request_fails_on_a_connection_that_a_firewall_has_forgotten(stack, monkeypatch):
    monkeypatch.setattr(links, "_MAY_BE_CLOSED_AFTER", 0)
    monkeypatch.setattr(links, "_MAY_BE_FORGOTTEN_AFTER", 0)
    with Relay(stack.redis_server.port) as relay, Client(relay.url) as client:
        pool = client._backend.links
        for link in [pool.take() for _ in range(20)]:
            pool.give_back(link)

        relay.forget()

        assert all(client.decide(CREDIT, timeout=30).approved for _ in range(20))


@pytest.mark.parametrize("channels", [(), ("&signoff:*",)], ids=["none", "its own"])
def test_a_user_who_may_not_use_every_channel_is_served(tmp_path, channels):
    with Stack(tmp_path, CONFIG) as stack:
        rights = ("on", ">dummy", "~*", "resetchannels", *channels, "+@all", "-config", "-info")
        stack.redis.execute_command("ACL", "SETUSER", "narrow", *rights)
        url = stack.env["SIGNOFF_REDIS_URL"] = stack.url.replace("//", "//narrow:dummy@")
        stack.start()

        with Client(url) as client:
            assert client.decide(CREDIT, timeout=30).approved
        assert_serves(stack, url)


@pytest.mark.parametrize("database", [0, 1])
def test_a_cluster_node_is_refused_at_the_start_by_everything(stack, tmp_path, database):
    options = ("--cluster-enabled", "yes", "--cluster-port", str(free_port()))
    node = RedisServer(tmp_path, *options).start()
    url = f"{node.url[:-1]}{database}"
    try:
        with Client(url) as client, pytest.raises(ConfigError, match="is a Cluster node"):
            client.submit(CREDIT)
        commands = [["worker"], ["serve", "--port", 0], ["up", "--port", 0], ["doctor", "--json"]]
        for command in commands if database == 0 else []:
            done = stack.cli(*command, SIGNOFF_REDIS_URL=url)
            assert done.returncode in (1, 2)
            assert "is a Cluster node" in done.stdout + done.stderr
    finally:
        node.kill()


def test_a_worker_leaves_the_backlog_in_a_full_redis(tmp_path):
    with Stack(tmp_path, CONFIG, slack=False) as stack:
        waiting = [stack.client.submit(CREDIT) for _ in range(40)]
        with full(stack):
            stack.worker()
            stack.redis.config_resetstat()
            until(
                lambda: stack.redis.info("errorstats").get("errorstat_OOM", {}).get("count", 0) > 40
            )
            assert stack.redis.llen("propose") == 40

        assert all(stack.ended(decision).approved for decision in waiting)
        assert "job lost" not in stack.logs


def test_a_reply_that_waits_out_an_outage_is_not_taken_for_a_stuck_step(tmp_path):
    config = "policies: {model: {chooser: llm, default_tier: 1}}"
    limits = {"SIGNOFF_STEP_TIMEOUT": "3s", "SIGNOFF_MODEL_TIMEOUT": "3s"}
    with Stack(tmp_path, config, slack=False, **limits) as stack:
        answer = threading.Event()
        stack.claude.default = lambda _: answer.wait(30) and {"action": {"name": "go"}}
        stack.worker()
        asked = [stack.submit("model", options=[{"name": "go"}]) for _ in range(16)]
        until(lambda: len(stack.claude.requests) == 16)
        overdue = time.monotonic() + 7
        with full(stack):
            answer.set()
            until(lambda: time.monotonic() > overdue)

        assert {stack.ended(decision).status for decision in asked} == {"approved"}
        assert "job stuck" not in stack.logs
