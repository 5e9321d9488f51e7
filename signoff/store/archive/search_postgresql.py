"""The index on GIN, which finds rare terms at once but knows no order.

So a search first reads the newest rows one by one, which fills a page if its terms are common.
Then it asks GIN. If that has too many to sort, it asks for a shorter and newer span of time: each
row also has a term for its minute, its hour and so on, since GIN can only skip by terms.

Each statement has one possible plan, as the planner's guesses at how common a term is can be stale.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from sqlalchemy import Connection, text

from signoff.schemas.values import dumps
from signoff.store.archive.search_times import start_of, time_in

_READ_FIRST = 1000
_MOST_SORTED = 1000
_ERAS = (26, 32, 38, 44)  # In bits of microseconds: about a minute, an hour, 3 days and 200 days.
_MOST_ERAS = 65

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
# The || keeps it from walking the primary key.
_BY_TERMS = "SELECT id FROM search WHERE {has} AND id || '' > :after AND id || '' < :before"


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
    span = max(after, start_of(time_in(oldest))), min(before, start_of(time_in(latest) + 1))
    return list(islice(_by_terms(connection, wanted, *span, most), most))


def _by_terms(
    connection: Connection, wanted: Sequence[Sequence[int]], after: str, before: str, most: int
) -> Iterator[str]:
    first, last = time_in(after), time_in(before)
    bits = next(
        (bits for bits in _ERAS if (last >> bits) - (first >> bits) < _MOST_ERAS), _ERAS[-1]
    )
    eras = [_era(bits, number) for number in range(first >> bits, (last >> bits) + 1)]
    query, span = _BY_TERMS.format(has=_has([*wanted, eras])), {"after": after, "before": before}
    if last - first < 2 ** _ERAS[0]:
        yield from connection.scalars(text(f"{query} ORDER BY id || '' DESC LIMIT {most}"), span)
        return
    found = list(connection.scalars(text(f"{query} LIMIT {_MOST_SORTED}"), span))
    if len(found) < _MOST_SORTED:
        yield from sorted(found, reverse=True)
        return
    middle = start_of((first + last) // 2)
    yield from _by_terms(connection, wanted, middle, before, most)
    yield from _by_terms(connection, wanted, after, middle, most)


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
