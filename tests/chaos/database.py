"""The archive's PostgreSQL, with a gate that holds a batch in its commit for a fault to hit."""

from contextlib import closing, contextmanager

import psycopg

from signoff.store.archive.database import Archive
from tests.support.postgres import Postgres

_GATE = """
CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql
    AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN NULL; END';
CREATE CONSTRAINT TRIGGER gate AFTER INSERT ON decisions INITIALLY DEFERRED
    FOR EACH ROW EXECUTE FUNCTION gate()
"""
_HELD = "SELECT application_name FROM pg_stat_activity WHERE wait_event = 'advisory'"


class Database(Postgres):
    def __enter__(self):
        self.archive_url = super().__enter__().database()
        with closing(Archive(self.archive_url)) as archive, archive.engine.begin() as connection:
            connection.exec_driver_sql(_GATE)
        return self

    @contextmanager
    def gate_shut(self):
        """Gives a function that names the application whose commit is held, if one is."""
        with closing(psycopg.connect(self.archive_url, autocommit=True)) as connection:
            connection.execute("SELECT pg_advisory_lock(1)")
            yield lambda: next((name for (name,) in connection.execute(_HELD)), None)

    def crash(self):
        """SIGKILL. Its other processes then quit by themselves, and the next start recovers."""
        self.popen.kill()
        self.popen.wait()

    def column(self, query):
        with psycopg.connect(self.archive_url) as connection:
            return [value for (value,) in connection.execute(query)]
