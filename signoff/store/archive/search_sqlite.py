"""The index on FTS5, which can walk any term's rows backwards and stop early.

A row's number is a microsecond, so that rows are in the order of ids. The rare decisions that share
one also share its row: `ids` has each of them, and `terms` a line for each.
"""

from collections.abc import Mapping, Sequence
from contextlib import closing

from sqlalchemy import Connection

from signoff.schemas.values import dumps
from signoff.store.archive.search_times import time_in

_HELD = (
    "SELECT search.rowid, ids, terms FROM json_each(?) CROSS JOIN search ON search.rowid = value"
)
_FIND = "SELECT ids FROM search WHERE search MATCH ? AND rowid BETWEEN ? AND ? ORDER BY rowid DESC"


def replace(connection: Connection, entries: Mapping[str, Sequence[int] | None]) -> None:
    """None takes an id out."""
    # FTS5 writes a new segment whenever a row's number is not above the last.
    rows: dict[int, dict[str, str]] = {time: {} for time in sorted(map(time_in, entries))}
    held = connection.exec_driver_sql(_HELD, (dumps(list(rows)),)).all()
    for time, ids, lines in held:
        rows[time] = dict(zip(ids.split(), lines.split("\n"), strict=True))
    for name, terms in entries.items():
        if terms is None:
            rows[time_in(name)].pop(name, None)
        else:
            rows[time_in(name)][name] = dumps(terms)
    if held:
        connection.exec_driver_sql("DELETE FROM search WHERE rowid = ?", [row[:1] for row in held])
    if new := [(time, " ".join(row), "\n".join(row.values())) for time, row in rows.items() if row]:
        connection.exec_driver_sql("INSERT INTO search (rowid, ids, terms) VALUES (?, ?, ?)", new)


def find(
    connection: Connection, wanted: Sequence[Sequence[int]], after: str, before: str, most: int
) -> list[str]:
    match = " AND ".join(f"({' OR '.join(map(str, terms))})" for terms in wanted)
    found: list[str] = []
    with closing(
        connection.exec_driver_sql(_FIND, (match, time_in(after), time_in(before)))
    ) as rows:
        for (ids,) in rows:
            found += sorted((name for name in ids.split() if after < name < before), reverse=True)
            if len(found) >= most:
                break
    return found[:most]
