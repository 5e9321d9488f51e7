"""Multiplies an archive of 30 days, much more quickly than workers could fill it.

Each copy of the whole is 38 days older than the last, by its ids, and has order numbers of its own:
A-17 becomes A1-17, A2-17 and so on. Records, trails and summaries are copied in SQL. The search
index is given each copy's terms by the product's own code. A copy keeps the times and the hashes
that are inside its record and trail, so only the originals pass `audit verify`.
"""

import re
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from sqlalchemy import Connection, Table, func, literal, select, text

from signoff.audit.search import _numbered
from signoff.audit.search_text import terms_in
from signoff.schemas.values import decode
from signoff.store.archive import search
from signoff.store.archive.database import Archive
from signoff.store.archive.summaries import summaries
from signoff.store.archive.tables import decisions

_STEP = 3  # In the third hexadecimal digit of an id's time, which counts 12.7 days.
_STEP_SECONDS = _STEP * 16**10 // 10**6
_BATCH = 10_000
_ORDER = re.compile(r'"order":"A-(\d+)"')

Original = tuple[str, list[int], str | None]
"""An id, its terms but for those of its order number, and that number."""


def multiply(url: str, times: int) -> float:
    """Until the archive is so many times its size. Gives the seconds that it took."""
    started = time.perf_counter()
    with closing(Archive(url)) as archive:
        engine = archive.engine.execution_options(writes=True)
        with engine.begin() as connection:
            originals = sorted(_originals(connection))
        heads = sorted({name[:4] for name, _, _ in originals})

        def rows() -> None:
            for copy in range(times - 1, 0, -1):
                for head in heads:
                    with engine.begin() as connection:
                        if engine.name == "postgresql":  # Its default is several times slower.
                            connection.execute(text("SET LOCAL default_toast_compression = lz4"))
                        for table in (decisions, summaries):
                            _copy(connection, table, head, originals[0][0], copy)

        def terms() -> None:
            for copy in range(times - 1, 0, -1):
                for start in range(0, len(originals), _BATCH):
                    entries = dict(_entry(one, copy) for one in originals[start : start + _BATCH])
                    with engine.begin() as connection:
                        search.enter(connection, entries)

        with ThreadPoolExecutor(1 if engine.name == "sqlite" else 2) as pool:
            for done in [pool.submit(rows), pool.submit(terms)]:
                done.result()
        if engine.name == "postgresql":  # As autovacuum would have, over the months.
            with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
                connection.execute(text("VACUUM (ANALYZE, PROCESS_TOAST false)"))
                connection.execute(text("CHECKPOINT"))
    return time.perf_counter() - started


def _originals(connection: Connection) -> Iterator[Original]:
    if connection.dialect.name == "sqlite":
        held = {
            name: decode(line)
            for ids, lines in connection.execute(text("SELECT ids, terms FROM search"))
            for name, line in zip(ids.split(), lines.split("\n"), strict=True)
        }
    else:  # Those below zero stand for its time, and `enter` makes them anew.
        found = connection.execute(text("SELECT id, terms FROM search"))
        held = {name: [term for term in terms if term >= 0] for name, terms in found}
    records = select(decisions.c.id, decisions.c.record).execution_options(yield_per=1000)
    for name, record in connection.execute(records):
        order = found[1] if (found := _ORDER.search(record)) else None
        own = set(_numbered(terms_in(f"a-{order}") - {order, "-"})) if order else ()
        yield name, [term for term in held[name] if term not in own], order


def _older(name: str, copy: int) -> str:
    return f"d{int(name[1:4], 16) - _STEP * copy:03x}{name[4:]}"


def _entry(original: Original, copy: int) -> tuple[str, list[int]]:
    name, terms, order = original
    new = _numbered([f"a{copy}", f"a{copy}-{order}"]) if order else []
    return _older(name, copy), terms + new


def _copy(connection: Connection, table: Table, head: str, oldest: str, copy: int) -> None:
    """The originals whose ids start with `head`."""
    old = table.c
    new_id = literal(_older(head, copy)) + func.substr(old.id, 5)
    if table is summaries:
        changed = {"at": old.at - copy * _STEP_SECONDS}
        changed |= {name: old[name] + copy for name in ("case_action", "case_run")}
    else:
        texts = {"record": func.replace(old.record, old.id, new_id), "trail": old.trail}
        changed = {name: func.replace(one, '"A-', f'"A{copy}-') for name, one in texts.items()}
    changed["id"] = new_id
    rows = select(*(changed.get(column.name, column) for column in old))
    rows = rows.where(old.id >= max(head, oldest), old.id < f"{head}~").order_by(old.id)
    connection.execute(table.insert().from_select(list(old), rows))
