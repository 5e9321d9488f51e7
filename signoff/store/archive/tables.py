"""The archive's tables as they are today. Only the migrations create or change them."""

from datetime import UTC, datetime
from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Connection,
    DateTime,
    Dialect,
    MetaData,
    Table,
    Text,
    TypeDecorator,
)
from sqlalchemy.dialects import postgresql, sqlite

Id = Text().with_variant(Text(collation="C"), "postgresql")
"""Sorts by bytes, as Redis does."""


class Moment(TypeDecorator[datetime]):
    """SQLite would drop a time's offset without converting it."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC)

    def process_result_value(self, value: Any, dialect: Dialect) -> datetime | None:
        if value is None:
            return None
        moment: datetime = value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)
        return moment


metadata = MetaData()

# Indexed by id, and by each of policy, agent_digest and status with id. `record` and `trail` are
# the truth, byte for byte what Redis held: JSON in which NUL is escaped, an event a line.
decisions = Table(
    "decisions",
    metadata,
    Column("id", Id, primary_key=True),
    Column("policy", Text, nullable=False),
    Column("agent", Text, nullable=False),
    Column("agent_digest", Id, nullable=False),  # keys.digest(agent)
    Column("status", Id, nullable=False),
    Column("created_at", Moment, nullable=False),
    Column("ended_at", Moment, nullable=False),
    Column("claimed", Boolean, nullable=False),
    Column("version", BigInteger, nullable=False),
    Column("nonce", Text, nullable=False),
    Column("written", BigInteger, nullable=False),  # `identity.writes`, when it was last put.
    Column("size", BigInteger, nullable=False),  # Bytes, of the record alone.
    Column("trail_size", BigInteger, nullable=False),
    Column("head", Text, nullable=False),  # Its chain's.
    Column("key_digest", Id),  # keys.digest(agent, key)
    Column("run_digest", Id),  # keys.digest(agent, run)
    Column("run_entry", Text),  # What rules see of it in `earlier`.
    Column("outlets", Text),
    Column("record", Text, nullable=False),
    Column("trail", Text, nullable=False),
)

# What retention has removed lately, for a Redis that a crash or a backup takes back to before that.
removals = Table(
    "removals",
    metadata,
    Column("at", BigInteger, primary_key=True),  # Microseconds, which Redis notes as `expired`.
    Column("id", Id, primary_key=True),
    Column("head", Text, nullable=False),
    Column("key_digest", Id),
    Column("run_digest", Id),
    sqlite_with_rowid=False,
)

# One row, by which Redis knows this database from another, and from an older backup of it.
identity = Table(
    "identity",
    metadata,
    Column("name", Text, primary_key=True),
    Column("writes", BigInteger, nullable=False),
)


def plain(text: str) -> str:
    """For a column that is searched: PostgreSQL refuses NUL, and both refuse lone surrogates."""
    return text.replace("\0", "\ufffd").encode(errors="replace").decode()


def insert(connection: Connection, table: Table) -> postgresql.Insert | sqlite.Insert:
    """The dialect's own, which has `on_conflict_do_update` and `on_conflict_do_nothing`."""
    return (sqlite if connection.dialect.name == "sqlite" else postgresql).insert(table)  # type: ignore[no-any-return]
