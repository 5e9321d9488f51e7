"""The decisions, and the database's identity."""

import secrets

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    by_bytes = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
    op.create_table(
        "decisions",
        sa.Column("id", by_bytes, primary_key=True),
        sa.Column("policy", sa.Text, nullable=False),
        sa.Column("agent", sa.Text, nullable=False),
        sa.Column("agent_digest", by_bytes, nullable=False),
        sa.Column("status", by_bytes, nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("ended_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("claimed", sa.Boolean, nullable=False),
        sa.Column("version", sa.BigInteger, nullable=False),
        sa.Column("nonce", sa.Text, nullable=False),
        sa.Column("written", sa.BigInteger, nullable=False),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("trail_size", sa.BigInteger, nullable=False),
        sa.Column("head", sa.Text, nullable=False),
        sa.Column("key_digest", by_bytes),
        sa.Column("run_digest", by_bytes),
        # The long ones come last, since SQLite reads a row from its start.
        sa.Column("run_entry", sa.Text),
        sa.Column("outlets", sa.Text),
        sa.Column("record", sa.Text, nullable=False),
        sa.Column("trail", sa.Text, nullable=False),
    )
    for column in ("policy", "agent_digest", "status"):
        op.create_index(f"decisions_by_{column}", "decisions", [column, "id"])
    op.create_index("decisions_by_write", "decisions", ["written"])
    in_a_run = sa.text("run_digest IS NOT NULL")
    op.create_index(
        "decisions_by_run",
        "decisions",
        ["run_digest", "id"],
        sqlite_where=in_a_run,
        postgresql_where=in_a_run,
    )
    identity = op.create_table(
        "identity",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("writes", sa.BigInteger, nullable=False),
    )
    op.bulk_insert(identity, [{"name": secrets.token_hex(8), "writes": 0}])
