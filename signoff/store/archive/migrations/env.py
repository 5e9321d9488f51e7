"""Alembic runs this, inside the transaction and the lock that `schema.py` holds."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], transactional_ddl=True)
context.run_migrations()
