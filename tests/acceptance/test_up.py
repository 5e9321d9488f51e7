"""`signoff init` and `signoff up`, as on a new user's machine."""

import os
import pty
import re
import shutil
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from urllib.request import urlopen

import httpx2
import pytest
import redis

from signoff import Client
from signoff.cli import local_archive
from signoff.settings import Settings
from signoff.store import keys
from signoff.store.connection import Connection
from signoff.store.status import Worker, live_workers
from tests.support.stack import SIGNOFF, Process, RedisServer, clean_environment, run_cli
from tests.support.waiting import free_port, until

CONFIG = "policies: {open: {chooser: first, default_tier: 1}}"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "signoff.yaml").write_text(CONFIG)
    return tmp_path


def cli(folder, *arguments, **environment):
    return run_cli(*arguments, env=clean_environment(**environment), cwd=folder)


def processes():
    """The parent of each live process, by its id."""
    if shutil.which("ps"):
        listing = subprocess.check_output(["ps", "-A", "-o", "pid=,stat=,ppid="], text=True)
        rows = [row.split() for row in listing.splitlines()]
    else:  # Slim Linux images have no ps.
        rows = []
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                rows.append([stat.parent.name, *stat.read_text().rpartition(")")[2].split()[:2]])
    return {int(pid): int(parent) for pid, state, parent in rows if not state.startswith("Z")}


def children(up):
    return {pid for pid, parent in processes().items() if parent == up.popen.pid}


@contextmanager
def running(folder, port=0, **environment):
    command = [*SIGNOFF, "up", "--port", str(port)]
    up = Process(command, folder, "up", clean_environment(**environment)).start()
    try:
        yield up.logged("Signoff is up")
    finally:
        up.popen.terminate()
        up.popen.wait(60)


def assert_stops_cleanly(up, number):
    started = children(up)
    up.popen.send_signal(number)
    assert up.popen.wait(60) == 0
    assert started
    assert not started & processes().keys()
    assert "Traceback" not in up.log


def test_it_archives_in_its_data_folder_where_commands_find_it(tmp_path):
    folder = tmp_path / "50% off?"
    folder.mkdir()
    (folder / "signoff.yaml").write_text(CONFIG.replace("1}", "1, claim_within: 0.1s}"))
    with running(folder, SIGNOFF_ARCHIVE_AFTER="0.1s") as up:
        link = re.search(r"Open the inbox as .+: (\S+)", up.log)[1]
        assert httpx2.post(link, timeout=60).headers["location"] == "/inbox"
        url = (folder / ".signoff/redis.url").read_text()
        with Client(url) as client, closing(Connection(url)) as connection:
            decision = client.decide({"policy": "open", "action": {"name": "go"}})
            until(lambda: not connection.call("EXISTS", "signoff:all"))
        assert [row["id"] for row in cli(folder, "list", "--json").rows] == [decision.id]
    assert (folder / ".signoff/archive.db").stat().st_mode & 0o077 == 0


def test_it_archives_a_named_redis_too_unless_that_is_shared(folder):
    (folder / "signoff.yaml").write_text(CONFIG.replace("1}", "1, claim_within: 0.1s}"))
    server = RedisServer(folder).start()
    with ExitStack() as exits:
        exits.callback(server.kill)
        connection = exits.enter_context(closing(Connection(server.url)))

        def settings(url=server.url, data=".signoff"):
            return Settings(redis_url=url, database_url=None, data_dir=folder / data)

        def why_off(data=".signoff"):
            with ExitStack() as held:
                why = local_archive.turn_on(settings(data=data), connection, held)
            assert bool(why) != bool(settings(data=data).find_database())
            return why

        def report(host, pid):
            worker = Worker(host=host, pid=pid, version="1", queues=(), concurrency=1, policies=())
            connection.call("ZADD", keys.WORKERS, connection.now().timestamp(), worker.to_json())

        report(socket.gethostname(), 2**30)  # It was killed.
        assert why_off() is None
        report("elsewhere", 1)
        assert "other workers" in why_off()
        connection.call("DEL", keys.WORKERS)

        with running(folder, SIGNOFF_REDIS_URL=server.url, SIGNOFF_ARCHIVE_AFTER="0.1s") as up:
            assert why_off() is None  # A second one in this folder.
            with Client(server.url) as client:
                decision = client.decide({"policy": "open", "action": {"name": "go"}})
            until(lambda: not connection.call("EXISTS", keys.ALL))
        assert "archive is off" not in up.log
        listed = cli(folder, "list", "--json", SIGNOFF_REDIS_URL=server.url)
        assert [row["id"] for row in listed.rows] == [decision.id]
        assert settings(server.url.replace("://", "://:new@")).find_database()
        for other in (None, "redis://127.0.0.1:1", f"{server.url}?db=1"):
            assert settings(other).find_database() is None

        report("elsewhere", 1)
        assert why_off() is None  # Redis relies on this folder by now.
        assert "another database" in why_off("another folder")
        connection.call("HSET", keys.ARCHIVE, "name", "another")
        assert "another database" in why_off()


def test_a_waiting_decision_survives_up_being_killed_and_ctrl_c_leaves_nothing(tmp_path):
    folder = tmp_path / ("too long for a socket " * 6).strip()
    folder.mkdir()
    assert cli(folder, "init").returncode == 0
    url_file = folder / ".signoff" / "redis.url"

    with running(folder) as up, Client(url_file.read_text()) as client:
        [decision] = cli(folder, "submit", "request.json", "--json").rows
        until(lambda: client.get(decision["id"]).status == "waiting")
        started = children(up)
        up.kill()
        until(lambda: not started & processes().keys(), timeout=60, what="the orphans to stop")

    with running(folder) as up:
        [answered] = cli(folder, "approve", decision["id"], "--as", "me", "--json").rows
        assert answered["status"] == "approved"
        assert_stops_cleanly(up, signal.SIGINT)


def test_its_own_redis_is_private_durable_unshared_and_started_again(folder):
    port, data = free_port(), folder / ".signoff"
    with running(folder, port) as up:
        url = (data / "redis.url").read_text()
        with urlopen(f"http://127.0.0.1:{port}/healthz") as health:
            assert health.status == 200
        with redis.Redis.from_url(url, decode_responses=True) as server:
            wanted = {
                "port": "0",
                "appendonly": "yes",
                "appendfsync": "always",
                "maxmemory-policy": "noeviction",
            }
            assert {name: server.config_get(name)[name] for name in wanted} == wanted
            pid = server.info()["process_id"]

        second = cli(folder, "up", "--port", 0)
        assert second.returncode == 2
        assert "stop the other `signoff up`" in second.stderr

        assert pid in children(up)
        os.kill(pid, signal.SIGKILL)
        until(lambda: (data / "redis.log").read_text().lower().count("ready to accept") == 2)
        assert_stops_cleanly(up, signal.SIGTERM)


def test_it_follows_the_file_and_outlives_a_bad_one(folder):
    file, request = folder / "signoff.yaml", {"policy": "open", "action": {"name": "a"}}
    half = "policies:\n  open:\n    chooser: first\n    default_tier: 2\n"
    rest = "    rules: [{name: shut, when: 'true', deny: Shut.}]\n"
    with running(folder) as up:
        url = (folder / ".signoff" / "redis.url").read_text()
        with Client(url) as client, closing(Connection(url)) as connection:
            with file.open("w", buffering=1) as slowly:
                slowly.write(half)
                up.popen.send_signal(signal.SIGHUP)
                time.sleep(0.6)  # The editor's pause, in which the file is valid.
                slowly.write(rest)
            up.logged("Changed open")
            assert client.decide(request, 30).status == "denied"
            assert connection.call("HLEN", "signoff:texts") == 2

            (folder / "new").write_text(half + "    rulse: []\n")
            (folder / "new").rename(file)
            up.logged("the old policies stay in force: signoff.yaml, line 5")
            [judge] = [w for w in live_workers(connection) if "approve" in w.queues]
            assert judge.pid in children(up)
            os.kill(judge.pid, signal.SIGKILL)
            assert client.decide(request, 30).status == "denied"
        assert_stops_cleanly(up, signal.SIGTERM)


def test_sighup_reloads_it_and_a_closed_terminal_stops_it(folder):
    ours, theirs = pty.openpty()
    screen = bytearray()

    def shown(text):
        with suppress(BlockingIOError):
            screen.extend(os.read(ours, 65536))
        return text in screen

    os.set_blocking(ours, False)
    # Opened by a session's leader, the terminal becomes that session's own.
    command = ["sh", "-c", 'exec "$@" <>"$0" >&0 2>&0', os.ttyname(theirs), *SIGNOFF, "up"]
    options = {"cwd": folder, "env": clean_environment(), "start_new_session": True}
    with subprocess.Popen([*command, "--port", "0"], **options) as up:
        try:
            until(lambda: shown(b"Ctrl-C stops it"), 60, screen.decode)
            up.send_signal(signal.SIGHUP)
            until(lambda: shown(b"No policy changed"), 60, screen.decode)
            started = {pid for pid, parent in processes().items() if parent == up.pid}
            os.close(theirs)
            os.close(ours)
            assert up.wait(60) == 0
        finally:
            up.terminate()
    assert started
    assert not started & processes().keys()


def test_a_redis_named_in_the_environment_is_used_and_left_running(folder):
    server = RedisServer(folder).start()
    try:
        with Client(server.url) as client:
            with running(folder, SIGNOFF_REDIS_URL=server.url, PATH=folder):
                decision = client.decide({"policy": "open", "options": [{"name": "a"}]}, 30)
            assert client.get(decision.id).approved
    finally:
        server.kill()
    assert not list(folder.glob(".signoff/redis.*"))


def test_with_no_server_it_gives_the_install_command(folder):
    done = cli(folder, "up", "--port", 0, PATH=folder)
    assert done.returncode == 2
    assert " install " in done.stderr.split("`")[1]


def test_a_busy_port_is_refused_before_anything_starts(folder):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        done = cli(folder, "up", "--port", busy.getsockname()[1])
    assert done.returncode == 2
    assert "choose another with --port" in done.stderr
    assert not (folder / ".signoff").exists()


def test_init_overwrites_nothing(folder):
    rows = cli(folder, "init", "--json").rows
    assert [row["file"] for row in rows if not row["written"]] == ["signoff.yaml"]
    assert (folder / "signoff.yaml").read_text() == CONFIG
