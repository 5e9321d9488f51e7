"""An index from terms to decisions, newest first. A term is a number below 2**31, and no more."""

from collections.abc import Mapping, Sequence

from sqlalchemy import Connection, text

from signoff.store.archive import search_postgresql, search_sqlite


def enter(connection: Connection, entries: Mapping[str, Sequence[int]]) -> None:
    """Give each id these terms, in place of any that it had."""
    if entries and connection.dialect.name == "sqlite":
        search_sqlite.replace(connection, entries)
    elif entries:
        search_postgresql.enter(connection, entries)


def forget(connection: Connection, ids: Sequence[str]) -> None:
    """Called in the transaction that removes these decisions, before their rows go."""
    if ids and connection.dialect.name == "sqlite":
        search_sqlite.replace(connection, dict.fromkeys(ids))
    elif ids:
        search_postgresql.forget(connection, ids)


def find(
    connection: Connection, wanted: Sequence[Sequence[int]], after: str, before: str, most: int
) -> list[str]:
    """The newest ids strictly between the two that have a term from each list, and rarely others.

    There are fewer than `most` only if there are no more.
    """
    if not wanted:
        every = "SELECT id FROM decisions WHERE id > :after AND id < :before"
        span = {"after": after, "before": before, "most": most}
        return list(connection.scalars(text(f"{every} ORDER BY id DESC LIMIT :most"), span))
    dialect = search_sqlite if connection.dialect.name == "sqlite" else search_postgresql
    found: list[str] = dialect.find(connection, wanted, after, before, most)
    return found
