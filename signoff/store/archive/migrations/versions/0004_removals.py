"""What retention has removed lately, for a Redis that goes back to before that."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    by_bytes = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
    op.create_table(
        "removals",
        sa.Column("at", sa.BigInteger, primary_key=True),
        sa.Column("id", by_bytes, primary_key=True),
        sa.Column("head", sa.Text, nullable=False),
        sa.Column("key_digest", by_bytes),
        sa.Column("run_digest", by_bytes),
        sqlite_with_rowid=False,
    )
