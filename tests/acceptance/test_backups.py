"""The manual's steps for backing up, restoring and adding the archive, on both databases."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, chdir, closing, suppress
from pathlib import Path

import pytest
import redis
from typer.testing import CliRunner

from signoff import Client, SignoffError
from signoff.cli import app
from signoff.errors import NotFound
from signoff.store import keys
from signoff.store.archive import moves
from signoff.store.archive.backlog import backlog
from signoff.store.decisions import Store
from tests.support import history
from tests.support.postgres import Postgres, programs
from tests.support.stack import ROOT, SIGNOFF, Process, RedisServer, Stack, clean_environment
from tests.support.waiting import until

pytestmark = pytest.mark.skipif(not shutil.which("redis-cli"), reason="backups need redis-cli")

MANUAL = (ROOT / "docs/operations.md").read_text()
KEY = "a-dummy-audit-key-of-sufficient-length"
SETTINGS = {"SIGNOFF_AUDIT_KEY": KEY, "SIGNOFF_ARCHIVE_AFTER": "0.1s"}
_COMMAND = re.compile(r"^signoff .+$", re.MULTILINE)


def scripts(heading):
    section = re.split(r"\n##+ ", MANUAL.partition(f"\n### {heading}\n")[2])[0]
    return re.findall(r"```sh\n(.*?)```", section, re.DOTALL)


def follow(script, folder, **variables):
    path = os.pathsep.join([str(Path(sys.executable).parent), str(programs()), os.environ["PATH"]])
    env = clean_environment(PATH=path, PYTHONPATH=ROOT, **SETTINGS, **variables)
    done = subprocess.run(
        ["sh", "-ec", script], cwd=folder, env=env, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


class Up:
    """`signoff up`, with SQLite."""

    def __init__(self, folder, exits):
        if not shutil.which("sqlite3"):
            pytest.skip("its backup needs sqlite3")
        self.folder, self.exits, self.variables, self.env = folder, exits, {}, SETTINGS
        self.backup, self._restore = scripts("Under `signoff up`")
        self.url = f"unix://{folder}/.signoff/redis.sock"
        self.database = f"sqlite:///{folder}/.signoff/archive.db"
        (folder / "signoff.yaml").write_text(history.CONFIG)
        command = [*SIGNOFF, "up", "--port", "0"]
        self._up = Process(command, folder, "up", clean_environment(**SETTINGS))
        self._running = exits.enter_context(ExitStack())

    def begin(self):
        self.start()
        return 0

    def start(self):
        self.stop()
        popen = self._up.start().popen
        self._running.callback(popen.wait, 60)
        self._running.callback(popen.terminate)
        self._up.logged("Signoff is up")

    def stop(self):
        self._running.close()

    def restore(self, follow):
        """Leaves Redis running, as the other kind does."""
        self.stop()
        data = self.folder / ".signoff"
        shutil.rmtree(self.folder / ".signoff.old", ignore_errors=True)
        try:
            said = follow(self._restore, self.folder)
        except BaseException:
            with suppress(OSError):  # The script's own Redis.
                os.kill(int((data / "redis.pid").read_text()), signal.SIGKILL)
            raise
        server = RedisServer(data, "--unixsocket", "redis.sock")
        self._running.callback(server.start().kill)
        return said


class Production:
    """A worker, with PostgreSQL."""

    def __init__(self, folder, exits):
        self.folder, self.exits = folder, exits
        self.backup, *self._restore = scripts("With PostgreSQL")
        self._postgres = exits.enter_context(Postgres())
        self.stack = exits.enter_context(Stack(folder, history.CONFIG, slack=False, **SETTINGS))
        self.url, self.database = self.stack.url, self._postgres.database()
        self.stack.redis_server.command += ["--dir", folder / "data"]

    @property
    def variables(self):
        return {"REDIS": self.url, "DATABASE": self.database, "DATA": self.folder / "data"}

    @property
    def env(self):
        return {**SETTINGS, "SIGNOFF_REDIS_URL": self.url, "SIGNOFF_DATABASE_URL": self.database}

    def begin(self):
        """Add the archive to a Redis that has history. Returns how many decisions that is."""
        [held_back] = re.findall(r"with `SIGNOFF_ARCHIVE_AFTER=(\w+)` on the workers", MANUAL)
        history.seed(self.url, self.folder / "signoff.yaml", 30, audit_key=KEY)
        self.start(SIGNOFF_ARCHIVE_AFTER=held_back)
        store = store_of(self)
        assert until(lambda: backlog(store)).count == store.archive.count() == 0
        self.start()
        until(lambda: not store.call("EXISTS", keys.ALL), timeout=60, what="history to move")
        assert verified(self) == store.archive.count() == 30
        return 30

    def start(self, **settings):
        self.stop()
        self.stack.worker(**self.env | settings)

    def stop(self):
        for process in self.stack.processes:
            process.kill()

    def restore(self, follow):
        self.stop()
        self.stack.redis_server.kill()
        shutil.rmtree(self.folder / "data", ignore_errors=True)
        self.database = self._postgres.database()
        follow(self._restore[0], self.folder, **self.variables)
        self.stack.redis_server.start()
        return follow(self._restore[1], self.folder, **self.variables)


def command(site, *arguments):
    with chdir(site.folder):
        return CliRunner().invoke(app, arguments, env=site.env, catch_exceptions=False)


def verified(site):
    """How many decisions there are, all of which must verify."""
    done = command(site, "audit", "verify", "--json")
    assert done.exit_code == 0, done.output
    return json.loads(done.stdout)["decisions"]


def store_of(site):
    return site.exits.enter_context(closing(Store(site.url, database_url=site.database)))


def request(name, key):
    action = {"name": name, "arguments": {"amount": 5, "order": key}}
    return {"policy": "refunds", "agent": "bot", "key": key, "action": action}


def back_up(site, name, between=lambda: None):
    """`between` runs when one store has been copied, whichever the manual names first."""
    with redis.Redis.from_url(site.url) as server:
        server.config_set("repl-diskless-sync-delay", 0)  # Or the backup idles for 5 s.
    *first, last = site.backup.splitlines()
    follow("\n".join(first), site.folder, **site.variables)
    between()
    follow(last, site.folder, **site.variables)
    return (site.folder / "backup").rename(site.folder / name)


def restore(site, *, redis_from, database_from):
    """Returns how many decisions the database is said to lack."""
    backup = shutil.copytree(database_from, site.folder / "backup", dirs_exist_ok=True)
    shutil.copy(redis_from / "redis.rdb", backup)
    if redis_from == database_from:
        return int(re.search(r"lacks\s+(\d+)", site.restore(follow))[1])
    # To save time, these start none of Signoff's commands.
    site.restore(lambda script, *at, **given: follow(_COMMAND.sub("", script), *at, **given))
    store = store_of(site)
    return moves.accept(store, store.archive, "ann")


@pytest.fixture(params=[Up, Production])
def site(request, tmp_path_factory):
    with ExitStack() as exits:  # In a folder with a short name, for the sake of Redis's socket.
        yield request.param(tmp_path_factory.mktemp("b"), exits)


def test_a_backup_taken_while_decisions_move_restores_as_the_manual_says(site):
    before = site.begin()
    client, store = site.exits.enter_context(Client(site.url)), store_of(site)

    def ended(name, key):
        return client.wait(client.submit(request(name, key)).id, timeout=40)

    def archived(decision):
        until(lambda: not store.call("EXISTS", keys.decision(decision.id)), timeout=60)
        return decision

    def let_it_move():
        client.outcome(moving.id, True)
        archived(moving)

    old = archived(ended("purge", "old"))
    unclaimed, moving = ended("refund", "unclaimed"), ended("refund", "moving")
    client.claim(moving.id, moving.action)  # It stays in Redis until it has an outcome.
    waiting = client.submit(request("credit", "waiting"))
    until(lambda: client.get(waiting.id).status == "waiting")
    early = back_up(site, "early", between=let_it_move)
    client.claim(unclaimed.id, unclaimed.action)
    later = archived(ended("purge", "later"))
    late = back_up(site, "late")

    # Only Redis is old: what was archived since is kept, and has its key before any worker runs.
    assert restore(site, redis_from=early, database_from=late) == 0
    assert verified(site) == before + 5
    assert store_of(site).submit(later.request).id == later.id

    # Only the database is old, as also if it had been copied first.
    assert restore(site, redis_from=late, database_from=early) == 1
    assert verified(site) == before + 4
    with pytest.raises(SignoffError, match="missing from the database"):
        store_of(site).submit(later.request)

    assert restore(site, redis_from=early, database_from=early) == 0
    site.start()
    client, store = site.exits.enter_context(Client(site.url)), store_of(site)
    assert command(site, "approve", waiting.id, "--as", "ann").exit_code == 0
    assert client.get(waiting.id).approved
    let_it_move()
    assert verified(site) == before + 4
    for kept in (old, moving):
        assert client.submit(kept.request).id == kept.id
        assert kept.id in command(site, "audit", "search", kept.key, "--json").stdout
    with pytest.raises(NotFound):
        store.get(later.id)
    # As the manual warns: the claim is forgotten, and only the pause stops a second one.
    assert client.get(unclaimed.id).execution is None
    with pytest.raises(SignoffError, match="pause"):
        client.claim(unclaimed.id, unclaimed.action)
