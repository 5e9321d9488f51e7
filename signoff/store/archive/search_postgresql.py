"""The index on GIN, which finds rare terms at once but knows no order.

So a search first reads the newest rows one by one, which fills a page if its terms are common.
Then it asks GIN. If that has too many to sort, it asks again for each era, newest first, and within
one that has too many for each shorter era. GIN can skip only by terms, so a row's eras are terms.

Each statement has one possible plan, as the planner's guesses at how common a term is can be stale.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from sqlalchemy import Connection, text

from signoff.schemas.values import dumps
from signoff.store.archive.search_times import time_in

_READ_FIRST = 1000
_MOST_SORTED = 1000
_ERAS = (26, 29, 32, 35, 38, 41, 44)
"""Their lengths, in bits of microseconds: from about a minute to 200 days, by factors of eight."""

_ENTER = """
INSERT INTO search SELECT id, CAST(terms AS integer[])
FROM unnest(CAST(:ids AS text[]), CAST(:terms AS text[])) AS new (id, terms)
ON CONFLICT (id) DO UPDATE SET terms = excluded.terms
"""
_FORCE = (
    "SELECT set_config('enable_seqscan', 'off', true), set_config('enable_sort', 'off', true),"
    " set_config('jit', 'off', true)"
)
_NEWEST = """
SELECT id FROM (
    SELECT * FROM search WHERE id > :after AND id < :before ORDER BY id DESC LIMIT :read
) AS newest WHERE {has} ORDER BY id DESC LIMIT :most
"""
_ENDS = "SELECT min(id), max(id) FROM search WHERE id > :after AND id < :before"
_ANY = "SELECT id FROM search WHERE {has} LIMIT :most"
# The || keeps it from walking the primary key.
_SORTED = """
SELECT id FROM search WHERE {has} AND id || '' > :after AND id || '' < :before
ORDER BY id || '' DESC LIMIT :most
"""


def enter(connection: Connection, entries: Mapping[str, Sequence[int]]) -> None:
    arrays = []
    for name, terms in entries.items():
        time = time_in(name)
        arrays.append(_array([*terms, *(_era(bits, time >> bits) for bits in _ERAS)]))
    connection.execute(text(_ENTER), {"ids": list(entries), "terms": arrays})


def forget(connection: Connection, ids: Sequence[str]) -> None:
    connection.execute(text("DELETE FROM search WHERE id = ANY(:ids)"), {"ids": list(ids)})


def find(
    connection: Connection, wanted: Sequence[Sequence[int]], after: str, before: str, most: int
) -> list[str]:
    connection.execute(text(_FORCE))
    given = {"after": after, "before": before, "read": _READ_FIRST, "most": most}
    newest = _NEWEST.format(has=_has(wanted))
    if len(found := list(connection.scalars(text(newest), given))) == most:
        return found
    oldest, latest = connection.execute(text(_ENDS), given).one()
    if latest is None:
        return []
    first, last = time_in(oldest), time_in(latest)

    def within(era: list[list[int]], start: int, end: int, shorter: Sequence[int]) -> Iterator[str]:
        has = _has([*wanted, *era])
        if era and not shorter:
            yield from connection.scalars(text(_SORTED.format(has=has)), given)
            return
        ids = list(connection.scalars(text(_ANY.format(has=has)), {"most": _MOST_SORTED}))
        if len(ids) < _MOST_SORTED:
            yield from sorted((name for name in ids if after < name < before), reverse=True)
            return
        *shorter, bits = shorter
        for number in range(end >> bits, (start >> bits) - 1, -1):
            part = max(start, number << bits), min(end, ((number + 1) << bits) - 1)
            yield from within([[_era(bits, number)]], *part, shorter)

    useful = [bits for bits in _ERAS if bits == _ERAS[0] or 2**bits < last - first]
    return list(islice(within([], first, last, useful), most))


def _era(bits: int, number: int) -> int:
    """Below zero, where no other term is."""
    return -1 - (number * len(_ERAS) + _ERAS.index(bits))


def _array(terms: Sequence[int]) -> str:
    return "{" + dumps(terms)[1:-1] + "}"


def _has(wanted: Sequence[Sequence[int]]) -> str:
    """Terms are numbers of our own making, so they can stand in the statement."""
    each = [terms[0] for terms in wanted if len(terms) == 1]
    tests = [f"terms @> '{_array(each)}'"] if each else []
    return " AND ".join(tests + [f"terms && '{_array(t)}'" for t in wanted if len(t) != 1])
