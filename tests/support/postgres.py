"""A real PostgreSQL in a scratch folder. Import the fixtures `postgres` and `database_url`."""

import itertools
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psycopg
import pytest

from tests.support.waiting import free_port, until

PASSWORD = "elephant-never-logged"


def programs():
    """The folder that has `initdb`. Debian keeps it off PATH."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    tools = Path(__file__).parents[2] / ".tools" / "postgres" / "bin"
    path = os.pathsep.join(map(str, [os.environ.get("PATH", ""), *debian, tools]))
    found = shutil.which("initdb", path=path)
    assert found, "these tests need PostgreSQL's initdb and postgres; see `make test`"
    return Path(found).resolve().parent


class Postgres:
    """Running inside its `with`. `database()` gives the URL of a new, empty database."""

    def __init__(self, *options, fsync=False):
        self.port = free_port()
        self._options = [*options, *([] if fsync else ["-F"])]
        self._names = (f"signoff_{number}" for number in itertools.count())
        self._as = {}
        self.popen = None

    def __enter__(self):
        # PostgreSQL refuses to run as root, and no other user may enter pytest's folders.
        self.folder = Path(tempfile.mkdtemp(prefix="signoff-postgres-"))
        (self.folder / "password").write_text(PASSWORD)
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            self._as = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in (self.folder, self.folder / "password"):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
        command = [programs() / "initdb", "-D", "data", "-U", "signoff", "--pwfile", "password"]
        command += ["-A", "scram-sha-256", "-E", "UTF8", "--no-locale", "--no-sync"]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, **self._as)
        assert done.returncode == 0, done.stderr
        return self.start()

    def __exit__(self, *exception):
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def start(self):
        command = [programs() / "postgres", "-D", "data", "-p", str(self.port), "-h", "127.0.0.1"]
        command += ["-k", "", *self._options]

        def ready():
            # After a kill it refuses to start until the last of the old processes has gone.
            if self.popen is None or self.popen.poll() is not None:
                with (self.folder / "log").open("a") as log:
                    self.popen = subprocess.Popen(
                        command, cwd=self.folder, stdout=log, stderr=log, **self._as
                    )
            with suppress(psycopg.OperationalError), psycopg.connect(self.url("postgres")):
                return True

        until(ready, timeout=60, what=(self.folder / "log").read_text)
        return self

    def url(self, name):
        return f"postgresql://signoff:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    def database(self):
        name = next(self._names)
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def kill(self):
        """With no checkpoint, as in a crash. Unlike SIGKILL, it leaves no shared memory behind."""
        if self.popen.poll() is None:
            self.thaw()
            self.popen.send_signal(signal.SIGQUIT)
            self.popen.wait()

    def freeze(self):
        """Its sockets stay open, and nothing answers."""
        self._signal_all(signal.SIGSTOP)

    def thaw(self):
        self._signal_all(signal.SIGCONT)

    def _signal_all(self, number):
        pid = self.popen.pid
        os.kill(pid, number)
        with suppress(OSError):
            for stat in Path("/proc").glob("[0-9]*/stat"):
                with suppress(OSError):
                    if int(stat.read_text().rpartition(")")[2].split()[1]) == pid:
                        os.kill(int(stat.parent.name), number)


@pytest.fixture(scope="module")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path):
    """An empty database of each kind."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/archive.db"
    return request.getfixturevalue("postgres").database()
