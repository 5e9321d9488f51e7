"""What reports add up. A decision that has no row here is read whole."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    by_bytes = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
    op.create_table(
        "summaries",
        sa.Column("id", by_bytes, primary_key=True),
        sa.Column("alone", sa.Boolean, nullable=False),
        sa.Column("policy", by_bytes, nullable=False),
        sa.Column("status", by_bytes, nullable=False),
        sa.Column("agent", by_bytes, nullable=False),
        sa.Column("at", sa.BigInteger, nullable=False),
        sa.Column("input_tokens", sa.BigInteger, nullable=False),
        sa.Column("output_tokens", sa.BigInteger, nullable=False),
        sa.Column("cache_read_tokens", sa.BigInteger, nullable=False),
        sa.Column("cache_written_tokens", sa.BigInteger, nullable=False),
        sa.Column("waits", sa.Text, nullable=False),
        sa.Column("case_action", sa.BigInteger),
        sa.Column("case_run", sa.BigInteger),
        sa.Column("story", by_bytes, nullable=False),
        sqlite_with_rowid=False,
    )
