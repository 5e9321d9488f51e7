"""Splits the reading of many decisions by their size, so that large ones come a few at a time."""

from collections.abc import Iterator, Sequence

from signoff.store import keys
from signoff.store.archive import access
from signoff.store.connection import Connection

_MOST_BYTES = 1_000_000
# A key of the wrong type counts as empty: whoever reads it says what is wrong.
_SIZES = """
local sizes = {}
for at = 1, #KEYS, 2 do
  local record = tonumber(redis.pcall('HSTRLEN', KEYS[at], 'record')) or 0
  local events = tonumber(redis.pcall('LLEN', KEYS[at + 1])) or 0
  sizes[#sizes + 1] = record + events * tonumber(ARGV[1])
end
return sizes
"""
_EVENT_BYTES = 1000


def batches(
    redis: Connection, ids: Sequence[str], *, events: bool = False, archived: bool = True
) -> Iterator[list[str]]:
    """The ids in order, in runs that are each about a megabyte at most, or one decision."""
    names = [key for name in ids for key in (keys.decision(name), keys.audit(name))]
    found = redis.evaluate(_SIZES, names, [_EVENT_BYTES if events else 0])
    sizes = dict(zip(ids, found, strict=True))
    away = [name for name, size in sizes.items() if archived and not size]
    if away and (archive := access.holding(redis, away)):
        sizes |= archive.sizes(away, events=events)
    run: list[str] = []
    taken = 0
    for name, size in sizes.items():
        if run and taken + size > _MOST_BYTES:
            yield run
            run, taken = [], 0
        run.append(name)
        taken += size
    if run:
        yield run
