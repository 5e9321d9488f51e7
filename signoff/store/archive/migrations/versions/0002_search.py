"""The index for searching."""

from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    if op.get_bind().dialect.name == "sqlite":
        op.execute(
            "CREATE VIRTUAL TABLE search USING fts5"
            "(ids UNINDEXED, terms, tokenize = 'ascii', detail = none, columnsize = 0)"
        )
        return
    op.execute('CREATE TABLE search (id text COLLATE "C" PRIMARY KEY, terms integer[] NOT NULL)')
    # No plan depends on them, and they are slow to gather.
    op.execute("ALTER TABLE search ALTER terms SET STATISTICS 0")
    # Every search reads all of the list of pending entries. The limit is in kB.
    op.execute(
        "CREATE INDEX search_by_terms ON search USING gin (terms)"
        " WITH (gin_pending_list_limit = 512)"
    )
