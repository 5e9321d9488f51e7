"""What reports add up."""

from collections.abc import Sequence

from sqlalchemy import Connection


def forget(connection: Connection, ids: Sequence[str]) -> None:
    """Called in the transaction that removes these decisions, before their rows go."""
