"""Whoever comes first brings the tables up to date, in one transaction, while the others wait."""

from pathlib import Path

from sqlalchemy import Connection, inspect, text

from signoff.store.archive.access import WrongDatabase

_MIGRATIONS = Path(__file__).with_name("migrations")
_LOCK = int.from_bytes(b"signoff")


def is_current(connection: Connection, address: str) -> bool:
    """Known without Alembic, which is slow to import: a file's name starts with its revision."""
    if not inspect(connection).has_table("alembic_version"):
        return False
    known = sorted(path.name[:4] for path in _MIGRATIONS.glob("versions/[0-9]*.py"))
    found = connection.scalar(text("SELECT version_num FROM alembic_version"))
    if found is not None and found not in known:
        raise WrongDatabase(
            f"the database at {address} has schema {found[:40]!r}, and this version knows up to "
            f"{known[-1]!r}; upgrade Signoff, or check that the database is Signoff's own"
        )
    return bool(found == known[-1])


def migrate(connection: Connection, address: str) -> None:
    """On SQLite the writing transaction is itself the lock."""
    from alembic import command
    from alembic.config import Config

    if connection.dialect.name == "postgresql":
        connection.execute(text("SELECT pg_advisory_xact_lock(:lock)"), {"lock": _LOCK})
    if not is_current(connection, address):
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
        command.upgrade(config, "head")
